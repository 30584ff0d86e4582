"""Starts and changes of a server while a native member fails on every row."""

import joblib
import pytest
from sklearn.linear_model import LinearRegression

from tests.servers import wait_for
from tests.votary.changes.helpers import ok, problems
from tests.votary.experiments.conftest import Lab
from tests.votary.isolation.test_members import X, ask, flag, serving, unruly_arm
from tests.votary.isolation.unruly import Unruly

pytestmark = pytest.mark.slow

WITH_DATA = "members: {m: own.joblib, plain: plain.joblib}\ndata: {path: fit.csv, target: y}"


@pytest.fixture
def folder(tmp_path):
    joblib.dump(Unruly().fit(X), tmp_path / "own.joblib")
    joblib.dump(LinearRegression().fit(X, 2 * X.x), tmp_path / "plain.joblib")
    X.assign(y=2 * X.x).to_csv(tmp_path / "fit.csv", index=False)
    (tmp_path / "own.yaml").write_text(WITH_DATA)
    return tmp_path


def test_a_member_that_crashes_or_hangs_on_every_row_can_be_removed(folder):
    with serving(folder, member_timeout=4) as server:
        for trouble, cause in (("broken", "crashed (Segmentation fault)"), ("stalled", "within 30 s")):
            with flag(folder, trouble):
                outcome = ok(server.admin.delete("/v1/ensembles/own/members/m", timeout=300))
                assert ask(server, 4) == pytest.approx(8)
            (warning,) = outcome["warnings"]
            assert (cause in warning, outcome["changed_share"]) == (True, None)
            ok(server.admin.post("/v1/ensembles/own/rollback"))
        outcome = ok(server.admin.delete("/v1/ensembles/own/members/m"))
        assert (outcome["warnings"], outcome["changed_share"]) == ([], 0)


def test_a_start_while_a_members_service_is_down_serves_all_that_does_not_need_it(folder):
    (folder / "compiled.yaml").write_text("members: {m: plain.joblib}")
    options = "--state", folder / "state", "--record", 1
    with serving(folder, *options) as server:
        ok(server.admin.post("/v1/ensembles/own/predict", json={"rows": [[3]], "id": "kept"}))
        Lab(server, "compiled").start(arms={"b": unruly_arm(server)}, metric="mae", range=[0, 10])
    (folder / "own.yaml").write_text("members: {m: absent.joblib}")
    (folder / "down").touch()
    with serving(folder, *options) as server:
        assert ask(server, 4, "compiled") == pytest.approx(8)
        assert 'arm "b" (version 2) cannot be loaded: Member "m" failed' in problems(server)["compiled"]
        assert ask(server, 4) == (503, "not_loaded")
        assert all(cause in problems(server)["own"] for cause in ("is down", "absent.joblib"))
        (decision,) = ok(server.admin.get("/v1/ensembles/own/predictions/kept"))["predictions"]
        assert (decision["inputs"], decision["prediction"]) == ({"x": 3}, pytest.approx(6))
        assert "is down" in decision["unexplained"]
        (folder / "down").unlink()
        wait_for(lambda: ask(server, 4) == pytest.approx(8) and "compiled" not in problems(server))
        assert ok(server.admin.get("/v1/ensembles/compiled"))["experiment"]
