# Each command sets up its own environment, from nothing but Python 3.11 or later.
PYTHON ?= python3
PIP = .venv/bin/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint format constraints

demo: .venv/demo
	.venv/bin/votary demo $(ARGS)

# ARGS=--slow adds the long tests. Some of them run uv, which they find on PATH.
test: .venv/test
	PATH="$(CURDIR)/.venv/bin:$$PATH" .venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 $(ARGS)

lint: .venv/lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-cache --no-logo
	.venv/bin/mypy

# Sorts imports and formats. Whatever else is wrong is left for `make lint` to report.
format: .venv/lint
	.venv/bin/ruff check --select I --fix --quiet .
	.venv/bin/ruff format .

# Pins every package to its newest version.
constraints: | .venv/pyvenv.cfg
	@$(PIP) uv
	.venv/bin/uv pip compile --quiet --universal --upgrade --python-version 3.11 --no-header --no-annotate \
		--all-extras --group test --group ci pyproject.toml --output-file constraints.txt

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Votary needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# Each file below is a stamp, which records that an installation is up to date.

# `pip install --group` needs pip 25.1.
.venv/pip: | .venv/pyvenv.cfg
	@$(PIP) 'pip>=25.1'
	@touch $@

.venv/demo: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing Votary into .venv, which takes about a minute."
	@$(PIP) --editable .
	@touch $@

.venv/test: pyproject.toml constraints.txt | .venv/pip
	@echo "Installing Votary and what its tests need into .venv, which takes a minute or two."
	@$(PIP) --editable '.[onnx,skops,postgres,s3]' --group test
	@touch $@ .venv/demo

# mypy reads psycopg's types.
.venv/lint: pyproject.toml constraints.txt | .venv/pip
	@echo "Installing Votary and its linters into .venv, which takes about a minute."
	@$(PIP) --editable '.[postgres]' --group lint
	@touch $@ .venv/demo
