"""Votary, installed in each way with no extras, inside a project that has a package `service` of its own."""

import json
import re
import sys
import zipfile

import pandas as pd
import pytest

from tests.needs import ROOT
from tests.programs import run
from tests.servers import Server

pytestmark = [pytest.mark.slow, pytest.mark.needs("uv")]

FEATURES = """
from sklearn.base import BaseEstimator, TransformerMixin

class Halved(TransformerMixin, BaseEstimator):
    def fit(self, rows, labels=None):
        self.feature_names_in_ = rows.columns.to_numpy()
        return self

    def transform(self, rows):
        return rows / 2
"""
TRAIN = """
import joblib
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from service.features import Halved

rows, labels = load_diabetes(return_X_y=True, as_frame=True)
joblib.dump(model := make_pipeline(Halved(), Ridge()).fit(rows, labels), "own/halved.joblib")
rows.assign(expected=model.predict(rows))[:20].to_csv("expected.csv", index=False)
"""
LOAD = """
import json
import pandas as pd
import ensembles, votary.app, service

ensemble = ensembles.load("own/progress.yaml", imports=["service.features"])
answers = ensemble.predict(pd.read_csv("expected.csv").drop(columns="expected")).tolist()
print(json.dumps({"answers": answers, "service": service.__file__, "votary": votary.__file__}))
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(["uv", "build", "--wheel", "--out-dir", folder, ROOT])
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(["uv", "venv", "--python", sys.executable, folder])
    return folder


@pytest.fixture(
    scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.needs("git")), "editable"]
)
def installed(request, venv, wheel):
    """Installs Votary into `venv`, and returns the folder that the package `votary` must then be under."""
    source = {"wheel": [wheel], "git": [f"git+{ROOT.as_uri()}"], "editable": ["--editable", ROOT]}
    install = ["uv", "pip", "install", "--python", venv, "--constraint", ROOT / "constraints.txt"]
    run([*install, "--reinstall-package", "votary", *source[request.param]])
    return ROOT if request.param == "editable" else venv


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The user's project, as the working directory and on the path."""
    (tmp_path / "service").mkdir()
    (tmp_path / "service/__init__.py").touch()
    (tmp_path / "service/features.py").write_text(FEATURES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ".")
    return tmp_path


def serving(venv, *arguments):
    return Server(".", command=[venv / "bin/votary", *arguments], env={"PYTHONPATH": "."})


def test_the_wheel_holds_two_packages_and_no_service(wheel):
    with zipfile.ZipFile(wheel) as archive:
        top_level = {name.partition("/")[0] for name in archive.namelist()}
    assert {name for name in top_level if not name.endswith(".dist-info")} == {"ensembles", "votary"}


@pytest.mark.needs("curl")
@pytest.mark.usefixtures("installed")
def test_the_demo_serves_its_examples_and_the_console(venv, project):
    with serving(venv, "demo") as server:
        printed_request = re.search(r"curl .*\\\n.*", server.log)[0]
        reply = json.loads(run(["sh", "-c", f"{printed_request} --noproxy '*'"]))
        assert len(reply["predictions"][0]["votes"]) == 3
        listed = server.http.get("/v1/ensembles").json()["ensembles"]
        assert {each["name"] for each in listed} == {"diabetes", "digits", "tumour", "wine"}
        for each in listed:
            name = f"models/{each['name']}.yaml"
            assert (project / name).read_text() == (ROOT / name).read_text()
        # The experiments' tables come from a later migration than the first.
        assert server.admin.get("/v1/ensembles/wine/experiments").json() == {"experiments": []}
        static = ROOT / "service/votary/console/static"
        for file in (path for path in static.rglob("*") if path.is_file()):
            assert server.http.get(f"/console/{file.relative_to(static)}").content == file.read_bytes(), file
        assert server.http.get("/docs").status_code == 200


def test_a_member_may_need_a_class_from_the_projects_own_service_package(installed, venv, project):
    (project / "own").mkdir()
    (project / "own/progress.yaml").write_text("members: {halved: halved.joblib}")
    run([venv / "bin/python", "-c", TRAIN])
    rows = pd.read_csv("expected.csv")
    expected = pytest.approx(rows.pop("expected").tolist())

    loaded = json.loads(run([venv / "bin/python", "-c", LOAD]))
    assert loaded["answers"] == expected
    assert loaded["service"] == str(project / "service/__init__.py")
    assert loaded["votary"].startswith(str(installed))

    with serving(venv, "serve", "own", "--import", "service.features") as server:
        predictions = server.predict("progress", rows.to_dict("records"))["predictions"]
    assert [each["prediction"] for each in predictions] == expected
