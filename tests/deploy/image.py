"""Follows the Dockerfile without a Docker engine: its folders are moved under one root, and its commands run.

Debian's Python stands in for the base image's. Commands that change the system itself are left out.
"""

import json
import os
import re
import shlex
import shutil
from pathlib import Path
from string import Template

from tests.needs import ROOT
from tests.programs import run

FOLDERS = re.compile(r"(?<![\w/.}])/(?:opt/votary|src|models|state|files|secrets)\b")
SYSTEM_COMMANDS = ("apt-get ", "useradd ")


class Image:
    """The image, built under `root`. Each method `_name` carries out the Dockerfile's instruction NAME."""

    def __init__(self, root, **arguments):
        self.root, self._arguments = root, arguments
        run(["uv", "venv", "--quiet", "--seed", "--python", "/usr/bin/python3", root / "base"])
        text = re.sub(r"(?m)^#.*\n|\\\n", "", (ROOT / "Dockerfile").read_text())
        self._from("")
        for line in filter(None, text.splitlines()):
            instruction, _, rest = line.partition(" ")
            getattr(self, f"_{instruction.lower()}")(self.moved(rest))

    def moved(self, text):
        """The text, with the image's absolute paths moved under `root`."""
        return FOLDERS.sub(lambda found: f"{self.root}{found[0]}", text)

    def _from(self, _):
        self.env, self.folder = {"PATH": f"{self.root}/base/bin:/usr/bin:/bin"}, self.root
        # The build inherits only the variables that it needs to reach a package index.
        wanted = re.compile(r"HOME$|PIP_|UV_|SSL_|REQUESTS_CA|\w+_PROXY$", re.IGNORECASE)
        self._build_env = {name: value for name, value in os.environ.items() if wanted.match(name)}

    def _arg(self, rest):
        name, _, default = shlex.split(rest)[0].partition("=")
        self._build_env[name] = self._arguments.get(name, default)

    def _env(self, rest):
        self.env |= dict(Template(pair).substitute(self.env).split("=", 1) for pair in shlex.split(rest))

    def _workdir(self, rest):
        self.folder = Path(rest)
        self.folder.mkdir(exist_ok=True)

    def _copy(self, rest):
        *sources, target = rest.split()
        if sources[0].startswith("--from="):
            assert sources[1:] == [target]
            shutil.rmtree(self.root / "src")  # the final image does not have the build stage's sources
            return
        allowed = re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text())
        for name in allowed if sources == ["."] else sources:
            assert name in allowed
            (copy := self.folder / target / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy)

    def _run(self, rest):
        if not rest.startswith(SYSTEM_COMMANDS):
            run(["sh", "-c", rest], cwd=self.folder, env=self._build_env | self.env, umask=0o022)

    def _user(self, rest):
        self.user, self.group = map(int, rest.split(":"))

    def _healthcheck(self, rest):
        self.health = json.loads(rest.partition(" CMD ")[2])

    def _entrypoint(self, rest):
        self.entrypoint = json.loads(rest)

    def _cmd(self, rest):
        self.command = json.loads(rest)

    def _volume(self, _):
        pass

    _expose = _volume

    def container(self, name, env):
        """Options for subprocess that give a process the image's user, and a /state of its own."""
        state = self.root / f"state-{name}"
        state.mkdir(exist_ok=True)
        os.chown(state, self.user, self.group)
        env = {key: value.replace(str(self.folder), str(state)) for key, value in self.env.items()} | env
        env["HOME"] = str(state)
        return {"env": env, "cwd": state, "user": self.user, "group": self.group, "extra_groups": []}
