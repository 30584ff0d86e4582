# Each command sets up its own environment, from nothing but Python 3.11 or later.
PYTHON ?= python3
PIP = .venv/bin/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test constraints

demo: .venv/demo
	.venv/bin/votary demo $(ARGS)

test: .venv/test
	.venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 $(ARGS)

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Votary needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing Votary into .venv, which takes about a minute."
	@$(PIP) --editable .
	@touch $@

.venv/test: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing Votary and what its tests need into .venv, which takes a minute or two."
	@$(PIP) 'pip>=25.1'
	@$(PIP) --editable '.[onnx,skops,postgres,s3]' --group test
	@touch $@ .venv/demo

# Pins every package to its newest version. Needs uv.
constraints:
	uv pip compile --quiet --universal --upgrade --python-version 3.11 --no-header --no-annotate \
		--all-extras --group test --group ci pyproject.toml --output-file constraints.txt
