import re

import numpy as np
import pytest
from scipy.stats import binom

import ensembles
from ensembles.decisions.achieved import abstention_achieved
from tests.ensembles.decisions.helpers import THREE, TWO, built, codes, mean_of, pool, refusal, resampled
from tests.ensembles.samples import Scripted, numbered, table


def test_it_answers_the_most_rows_that_a_walk_of_binomial_tests_allows():
    X, y = table(1000, 1)
    chances = mean_of(TWO, X)
    wrong = (chances.argmax(axis=1) != codes(y, TWO))[np.argsort(-chances.max(axis=1))]
    starts, passed = [start for start in (10, 30, 60, 85) if 0.9 ** (10 * start) <= 0.05 / 4], []
    for percent in starts:
        while binom.cdf(wrong[: 10 * percent].sum(), 10 * percent, 0.1) <= 0.05 / len(starts):
            passed.append(percent)
            percent += 1
    answers = built(max_error=0.1).predict(X)
    surest = chances.max(axis=1) >= np.sort(chances.max(axis=1))[-10 * max(passed)]
    assert answers.tolist() == np.where(surest, np.array(TWO, object)[chances.argmax(axis=1)], None).tolist()
    assert 0.3 < surest.mean() < 0.9


@pytest.mark.parametrize(
    ("classes", "limit", "steps"), [(TWO, 0.1, {}), (THREE, 0.25, {"calibrate": "isotonic"})]
)
@pytest.mark.slow
def test_the_limit_is_seldom_broken(classes, limit, steps):
    results = resampled(classes, 1000, 40, max_error=limit, **steps)
    reports = [abstention_achieved(result, pool(classes).targets) for result in results]
    assert np.mean([report["error"] > limit for report in reports]) <= 0.05
    assert np.mean([report["error"] for report in reports]) > 0.6 * limit


def test_rows_with_equal_confidence_are_answered_together():
    ensemble = built(combiner={"voting": "hard"}, max_error=0.2)
    X, _ = table(300, 2)
    answered = np.not_equal(ensemble.predict(X), None)
    assert answered.tolist() == (ensemble.predict_proba(X).max(axis=1) == 1).tolist()


def test_a_limit_that_all_rows_meet_abstains_on_none():
    assert None not in built(max_error=0.6).predict(table(5000, 2)[0])


def test_the_rows_that_are_said_to_be_needed_are_enough_and_no_more():
    needed = int(re.search(r"at least (\d+) labelled rows", str(refusal(rows=50, max_error=0.05)))[1])

    def perfect(rows):
        labels, sure = np.arange(rows) % 2, np.linspace(0.6, 0.9, rows)[:, None]
        member = Scripted(np.where(np.eye(2)[labels], sure, 1 - sure))
        return ensembles.build({"m": member}, X=numbered(rows), y=labels, max_error=0.05, allow="leaked_data")

    assert perfect(needed).describe()["achieved"]["max_error"]["min_confidence"] == 0
    with pytest.raises(
        ensembles.BuildError, match=f"at least {needed} labelled rows, and `data` has {needed - 1}"
    ):
        perfect(needed - 1)


@pytest.mark.slow
def test_a_limit_that_cannot_be_shown_says_whether_more_rows_would_do():
    error = refusal(rows=200, max_error=0.04)
    needed = int(re.search(r"needs about ([\d,]+) labelled rows", str(error))[1].replace(",", ""))
    assert (error.code, needed > 200) == ("too_few_rows", True)
    error = refusal(THREE, max_error=0.01)
    assert re.search(r"cannot be met: of the surest \d+ answers on `data`, \d+ are wrong", str(error))


def test_the_report_agrees_with_the_scores():
    described = built(max_error=0.1).describe()
    report, scores = described["achieved"]["max_error"], described["scores"]
    assert report["answered"] == pytest.approx(1 - scores["abstained"])
    assert report["answered"] * (1 - report["error"]) == pytest.approx(scores["accuracy"])
    for label, own in report["by_class"].items():
        assert own["answered"] * (1 - own["error"]) == pytest.approx(described["recall_by_class"][label])
