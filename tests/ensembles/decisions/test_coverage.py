import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.base import clone
from sklearn.linear_model import Ridge

import ensembles
from ensembles.decisions.achieved import coverage_achieved
from tests.ensembles.decisions.helpers import NUMBERS, THREE, TWO, built, codes, mean_of, pool, resampled
from tests.ensembles.samples import numbered, saying, table, trio

ROWS = table(300, 2)[0]


@pytest.mark.parametrize("by_class", [False, True])
def test_a_set_holds_the_classes_within_the_conformal_quantile_and_the_answer(by_class):
    X, y = table(499, 1, THREE)
    truth, chances = codes(y, THREE), mean_of(THREE, ROWS)
    scores = 1 - mean_of(THREE, X)[np.arange(len(y)), truth]
    groups = [scores[truth == k] if by_class else scores for k in range(3)]
    expected = 1 - chances <= [np.sort(own)[-(-(len(own) + 1) * 7 // 10) - 1] for own in groups]
    assert not expected.any(axis=1).all()
    expected[np.arange(len(ROWS)), chances.argmax(axis=1)] = True
    ensemble = built(THREE, rows=499, coverage={"level": 0.7, "by_class": by_class})
    assert ensemble.predict_set(ROWS) == [np.array(THREE)[row].tolist() for row in expected]


@pytest.mark.slow
def test_a_set_holds_the_answer_however_that_was_decided():
    for steps in ({"threshold": {"yes": 0.05}}, {"costs": {"no": 1, "yes": 50}}, {"max_error": 0.1}):
        ensemble = built(coverage=0.6, **steps)
        likeliest = np.array(TWO)[ensemble.predict_proba(ROWS).argmax(axis=1)]
        answers = [answer or other for answer, other in zip(ensemble.predict(ROWS), likeliest, strict=True)]
        assert all(
            answer in labels for answer, labels in zip(answers, ensemble.predict_set(ROWS), strict=True)
        )


@pytest.mark.parametrize(
    ("classes", "rows", "steps"),
    [
        (TWO, 39, {}),
        (THREE, 99, {"calibrate": True}),
        (TWO, 199, {"calibrate": "isotonic"}),
        (NUMBERS, 39, {}),
        (NUMBERS, 399, {"clip": [15, 95]}),
    ],
)
@pytest.mark.slow
def test_coverage_holds_over_resamples_of_few_rows(classes, rows, steps):
    results = resampled(classes, rows, 60, coverage=0.9, **steps)
    covered = [coverage_achieved(result, pool(classes).targets)["covered"] for result in results]
    assert 0.9 - 2 * np.std(covered) / 60**0.5 <= np.mean(covered) < 0.94


@pytest.mark.slow
def test_by_class_covers_the_class_that_one_quantile_leaves_short():
    def least_covered(by_class):
        (result,) = resampled(THREE, 4000, 1, coverage={"level": 0.9, "by_class": by_class})
        return min(
            each["covered"] for each in coverage_achieved(result, pool(THREE).targets)["by_class"].values()
        )

    assert least_covered(False) < 0.88 < least_covered(True)


def predictors(rows, members=None):
    votes = np.array([model.predict(rows) for model in members or trio(NUMBERS).values()]).T
    mean = votes.mean(axis=1)
    return np.c_[np.ones(len(rows)), votes.std(axis=1), np.abs(mean)], mean, votes - mean[:, None]


@pytest.mark.parametrize("weights", [None, {"linear": 1, "other": 0, "forest": 1}])
def test_an_interval_is_a_fitted_middle_plus_or_minus_a_multiple_of_the_fitted_residual(weights):
    (X, y), voters = table(2000, 1, NUMBERS), weights and [trio(NUMBERS)[m] for m in ("linear", "forest")]
    (fitted, answers, distances), (asked, means, away) = predictors(X, voters), predictors(ROWS, voters)
    lean = Ridge(30 * np.mean((y - answers) ** 2), fit_intercept=False).fit(distances, y - answers)
    residuals, middles = np.abs(y - answers - lean.predict(distances)), means + lean.predict(away)
    terms = nnls(fitted, residuals)[0]
    reach = np.quantile(residuals / (fitted @ terms), 0.9) * asked @ terms
    low, high = built(NUMBERS, {"weights": weights}, 2000, coverage=0.9).predict_interval(ROWS).T
    inside = np.abs(middles - means) < 0.9 * reach
    assert inside.mean() > 0.9
    np.testing.assert_allclose(((low + high) / 2)[inside], middles[inside])
    np.testing.assert_allclose(((high - low) / 2)[inside], reach[inside], rtol=0.02)


def test_a_poor_member_widens_an_interval_only_as_far_as_the_answer():
    (X, y), (rows, truth) = table(2000, 1, NUMBERS), table(4000, 2, NUMBERS)
    good = trio(NUMBERS)["linear"]
    members = {"good": good, "poor": clone(good).fit(X, y + 3 * y.std())}
    ensemble = ensembles.build(members, X=X, y=y, coverage=0.9, allow="weak_member")
    (low, high), answers = ensemble.predict_interval(rows).T, ensemble.predict(rows)
    assert np.all((low <= answers) & (answers <= high))
    assert np.mean((low <= truth) & (truth <= high)) > 0.88
    assert np.mean(high - low) < 0.7 * 2 * np.quantile(np.abs(truth - answers), 0.9)


@pytest.mark.slow
def test_a_rows_interval_does_not_depend_on_the_other_rows():
    ensemble = built(NUMBERS, {"kind": "gate", "top": 2}, coverage=0.9)
    alone = [ensemble.predict_interval(ROWS[row : row + 1])[0] for row in range(20)]
    np.testing.assert_allclose(ensemble.predict_interval(ROWS.iloc[np.arange(40_000) % 20]), alone * 2000)


@pytest.mark.parametrize("targets", [[5.0] * 30, [5.0] * 29 + [9.0], [4.0, 6.0] * 15])
def test_members_that_never_differ_give_finite_intervals(targets):
    ensemble = ensembles.build(
        {"a": saying(5.0)}, X=numbered(30), y=targets, coverage=0.9, allow="weak_member"
    )
    reach = abs(targets[0] - 5)
    np.testing.assert_allclose(ensemble.predict_interval(numbered(1)), [[5 - reach, 5 + reach]], atol=1e-4)


@pytest.mark.slow
def test_what_was_achieved_is_out_of_fold():
    X, y = table(200, 1)
    ensemble, sets = built(rows=200, coverage=0.95), {}
    for seen, unseen in ensemble.built.fit_data.folds():
        part = ensembles.build(trio(), X=X.iloc[seen], y=y.iloc[seen], coverage=0.95)
        sets |= zip(unseen, part.predict_set(X.iloc[unseen]), strict=True)
    covered, sizes = np.transpose([(y[row] in sets[row], len(sets[row])) for row in range(200)])
    by_class = {
        label: {
            "rows": (own := y == label).sum(),
            "covered": covered[own].mean(),
            "mean_size": sizes[own].mean(),
        }
        for label in TWO
    }
    expected = {"level": 0.95, "covered": covered.mean(), "mean_size": sizes.mean(), "by_class": by_class}
    assert ensemble.describe()["achieved"] == {"coverage": expected}


def test_asking_for_what_an_ensemble_does_not_give_names_the_fix():
    with pytest.raises(ensembles.VotaryError, match=r"no set\. Build it with `coverage`"):
        built().predict_set(ROWS)
    with pytest.raises(ensembles.VotaryError, match=r"no interval\. Use `predict_set`"):
        built(coverage=0.9).predict_interval(ROWS)
