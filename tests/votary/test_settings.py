import re
import socket
import subprocess
import sys

import pytest

from ensembles.errors import VotaryError
from tests.needs import ROOT
from votary.settings import Settings, read_settings


def test_the_docs_list_exactly_the_settings():
    names = {f.validation_alias or f"VOTARY_{name.upper()}" for name, f in Settings.model_fields.items()}
    assert set(re.findall(r"^\| `(VOTARY_\w+)`", (ROOT / "docs/settings.md").read_text(), re.M)) == names


def test_an_option_beats_the_environment_which_beats_the_default(monkeypatch):
    for name, value in {"DIR": "there", "WORKERS": "3", "MAX_BODY": "2MiB", "IMPORT": "a, b"}.items():
        monkeypatch.setenv(f"VOTARY_{name}", value)
    settings = read_settings(folder="here", workers=None)
    assert (str(settings.state), settings.workers) == ("here/.votary", 3)
    assert (settings.max_body, settings.imports, settings.port) == (2**21, ("a", "b"), 8000)


@pytest.mark.parametrize(
    ("name", "value", "rule"),
    [
        ("VOTARY_MAX_ROWS", "many", "be a valid integer"),
        ("VOTARY_WORKERS", "0", "be greater than 0"),
        ("VOTARY_MAX_BODY", "big", "be a size such as `64MiB`"),
        ("VOTARY_MAX_BODY", "3 tons", "be a size such as `64MiB`"),
        ("VOTARY_LOG_FORMAT", "xml", "be `text` or `json`"),
        ("VOTARY_PUBLIC", "maybe", "be a valid boolean"),
    ],
)
def test_a_bad_setting_is_named_with_its_rule_and_its_value(monkeypatch, name, value, rule):
    monkeypatch.setenv(name, value)
    with pytest.raises(VotaryError) as caught:
        read_settings()
    assert str(caught.value) == f'A setting is not valid. In `{name}`, it must {rule}, not "{value}".'
    assert caught.value.code == "bad_setting"


def test_a_misspelt_folder_is_refused_and_not_made(tmp_path):
    command = [sys.executable, "-m", "votary", "serve", tmp_path / "modles"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "is not a folder" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_a_port_in_use_is_one_clear_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [sys.executable, "-m", "votary", "serve", tmp_path, "--port", str(taken.getsockname()[1])]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "--port" in line) == (1, True)
