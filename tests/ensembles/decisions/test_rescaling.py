from functools import cache

import numpy as np
import pytest
from sklearn.metrics import root_mean_squared_error

import ensembles
from tests.ensembles.decisions.helpers import NUMBERS, mean_of
from tests.ensembles.samples import saved, table, trio, unfitted


def prices(rows, seed):
    X, y = table(rows, seed, NUMBERS)
    return X, np.exp(y / 8).round()


@cache
def on_logs():
    X, y = prices(400, 0)
    return {name: model.fit(X, np.log1p(y)) for name, model in unfitted(NUMBERS).items()}


X, Y = prices(600, 1)
ROWS, TRUTH = prices(4000, 2)


@pytest.mark.parametrize("combiner", ["vote", "stack", {"weights": "greedy"}, {"voting": "median"}])
@pytest.mark.slow
def test_members_are_combined_on_the_log_scale(combiner):
    logged = ensembles.build(on_logs(), combiner, X=X, y=np.log1p(Y))
    ensemble = ensembles.build(on_logs(), combiner, X=X, y=Y, output="expm1", clip=[50, 5000])
    np.testing.assert_allclose(ensemble.predict(ROWS), np.expm1(logged.predict(ROWS)).clip(50, 5000))


def test_scores_are_on_the_targets_own_scale_and_guards_on_the_members():
    described = ensembles.build(on_logs(), X=X, y=Y, output="expm1").describe()
    logs = {name: model.predict(X) for name, model in on_logs().items()}
    whole = root_mean_squared_error(Y, np.expm1(np.mean(list(logs.values()), axis=0)))
    assert described["scores"]["rmse"] == pytest.approx(whole)
    for name, own in logs.items():
        assert described["members"][name]["scores"]["rmse"] == pytest.approx(
            root_mean_squared_error(Y, np.expm1(own))
        )
    with pytest.raises(ensembles.VotaryError, match="no better on `data` than a constant"):
        ensembles.build(on_logs(), X=X, y=Y)


@pytest.mark.parametrize("clip", [[None, 55], [45, None], (45, 45)])
def test_clip_needs_no_data(clip):
    expected = mean_of(NUMBERS, ROWS).clip(*clip)
    np.testing.assert_allclose(ensembles.build(trio(NUMBERS), clip=clip).predict(ROWS), expected)


def test_an_interval_is_rescaled_like_its_answer_and_still_covers():
    capped = ensembles.build(
        on_logs(), X=X, y=Y.clip(100, 10_000), output="expm1", clip=[100, 10_000], coverage=0.9
    )
    (low, high), answers, truth = (
        capped.predict_interval(ROWS).T,
        capped.predict(ROWS),
        TRUTH.clip(100, 10_000),
    )
    assert np.all((low >= 100) & (low <= answers) & (answers <= high) & (high <= 10_000))
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.9, abs=0.03)


def test_an_answer_that_overflows_is_refused_by_row_unless_it_is_clipped():
    rows, members = ROWS[:3].assign(a=[0, 1e6, 0]), {"linear": on_logs()["linear"]}
    with pytest.raises(ensembles.InputError, match="not a finite number") as raised:
        ensembles.build(members, output="exp").predict(rows)
    assert raised.value.row == 1
    assert ensembles.build(members, output="exp", clip=[0, 1e9]).predict(rows)[1] == 1e9


def test_a_target_that_output_cannot_give_is_refused():
    with pytest.raises(
        ensembles.BuildError, match=r"only numbers above 0, and a target in `data` is 0\. Use `expm1`"
    ):
        ensembles.build(on_logs(), X=X, y=Y.mask(Y.index == 3, 0), output="exp")


@pytest.mark.slow
def test_output_is_refused_beside_a_members_own(tmp_path):
    path = saved(tmp_path, on_logs(), "  again: {path: linear.joblib, output: expm1}\noutput: expm1")
    with pytest.raises(ensembles.BuildError, match='Member "again" has its own `output: expm1`'):
        ensembles.load(path)
    inner = ensembles.build(on_logs(), output="expm1")
    with pytest.raises(ensembles.BuildError, match='Member "inner" has its own `output: expm1`'):
        ensembles.build({"inner": inner}, output="exp")
    np.testing.assert_array_equal(ensembles.build({"inner": inner}).predict(ROWS), inner.predict(ROWS))
