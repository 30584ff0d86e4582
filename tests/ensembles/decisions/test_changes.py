"""The steps from one version to the next: they are learned again, and the guard `worse` goes by them."""

import numpy as np
import pytest
from sklearn.metrics import root_mean_squared_error

from tests.ensembles.builds.versions import Versions
from tests.ensembles.decisions.test_rescaling import X, Y, on_logs
from tests.ensembles.samples import saved, table, trio

pytestmark = pytest.mark.slow


@pytest.fixture
def versions(tmp_path):
    return Versions(tmp_path / "files")


def test_a_change_of_members_learns_the_steps_again_and_is_compared_by_costs(versions, tmp_path):
    data, lines = table(600, 1), "costs: {no: 1, yes: 5}\ncoverage: 0.9"
    old = versions.apply(saved(tmp_path, trio(), lines, data))
    new = versions.apply(saved(tmp_path, {"forest": trio()["forest"]}, lines, data))
    assert new.decisions.calibration.slope != old.decisions.calibration.slope
    assert (new.decisions.sets.least != old.decisions.sets.least).all()
    comparison = versions.live["comparison"]
    assert comparison["metric"] == "cost"
    for when, ensemble in (("before", old), ("after", new)):
        assert comparison["error"][when] == pytest.approx(ensemble.describe()["scores"]["cost"])


def test_costs_that_are_dropped_do_not_count_against_the_live_version(versions, tmp_path):
    """Its cheap mistakes would hide a new version's worse members."""
    versions.apply(saved(tmp_path, trio(), "costs: {no: 1, yes: 20}", table(600, 1)))
    versions.apply(saved(tmp_path, trio(), "calibrate: true", table(600, 1)))
    comparison = versions.live["comparison"]
    assert (comparison["metric"], comparison["error"]["difference"]) == ("error_rate", 0)
    assert comparison["differences"]["accuracy"]["low"] > 0


def test_starting_to_abstain_is_not_worse(versions, tmp_path):
    versions.apply(saved(tmp_path, trio(), "", table(1000, 1)))
    versions.apply(saved(tmp_path, trio(), "max_error: 0.1", table(1000, 1)))
    comparison = versions.live["comparison"]
    assert comparison["error"]["difference"] == 0
    assert comparison["differences"]["accuracy"]["high"] < 0


def test_versions_with_output_are_compared_on_the_log_scale(versions, tmp_path):
    versions.apply(saved(tmp_path, on_logs(), "output: expm1", (X, Y)))
    new = versions.apply(saved(tmp_path, on_logs(), "output: expm1\ncombiner: {voting: median}", (X, Y)))
    comparison, answers = versions.live["comparison"], new.predict(X)
    assert comparison["error"]["after"] == pytest.approx(
        root_mean_squared_error(np.log1p(Y), np.log1p(answers))
    )
    assert comparison["scores_after"]["rmse"] == pytest.approx(root_mean_squared_error(Y, answers))
