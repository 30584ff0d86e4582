import json
import re
import subprocess
import sys

import httpx
import pytest

from tests.needs import ROOT
from tests.servers import Server


def uv(*arguments):
    subprocess.run(["uv", "--quiet", *map(str, arguments)], check=True)


@pytest.mark.needs("index", "curl")
def test_the_demo_runs_from_a_wheel_and_from_a_git_url_outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    uv("venv", "--python", sys.executable, "venv")
    for source in (*tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"):
        uv(
            "pip",
            "install",
            "--python",
            "venv",
            "--reinstall-package",
            "votary",
            "-c",
            ROOT / "constraints.txt",
            source,
        )
        server = Server("models")
        server.command = ["venv/bin/votary", "demo"]
        del server.env["PYTHONPATH"]
        with server:
            request = re.search(r"curl .*\\\n.*", server.log)[0]
            reply = subprocess.run(["sh", "-c", f"{request} --noproxy '*'"], capture_output=True, check=True)
            assert len(json.loads(reply.stdout)["predictions"][0]["votes"]) == 3
            assert server.http.get("/console/").status_code == httpx.codes.OK
