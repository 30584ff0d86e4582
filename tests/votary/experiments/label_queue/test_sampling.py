import numpy as np
import pytest

from benchmarks.trials import Trial
from ensembles.metrics import ModelPredictions
from votary.experiments.label_queue.sampling import chances, draw_chances, possible_differences
from votary.experiments.plan import ABSTAINED, FAILED


def by_trying(trial, labels):
    """The least and the most that any of these labels makes of the difference, or 0."""
    plan, records = trial.plan, trial.records

    def scores(arm, label):
        given = records["probabilities"][:, arm] if plan.needs_probabilities else None
        predictions = ModelPredictions(records["answers"][:, arm], given)
        return plan.row_metric.row_scores(predictions, np.full(len(records), label)).clip(*plan.range)

    differences = np.array([scores(1, label) - scores(0, label) for label in labels])
    return differences.min(axis=0, initial=0), differences.max(axis=0, initial=0)


@pytest.mark.parametrize(
    ("metric", "classes", "bounds"),
    [
        ("accuracy", "abcd", (0, 1)),
        ("recall", "ab", (0, 1)),
        ({"cost": {"a": 5, "b": 1, "c": 0}}, "abc", (0, 5)),
        ("brier", "ab", (0, 1)),
        ("brier", "abcd", (0, 2)),
        ("log_loss", "abcd", (0.2, 4)),
    ],
)
def test_the_possible_differences_are_those_of_the_most_telling_classes(metric, classes, bounds):
    random = np.random.default_rng(0)
    given = random.dirichlet(np.full(len(classes), 0.3), (300, 2))
    answers = np.where(random.random((300, 2)) < 0.1, ABSTAINED, given.argmax(axis=2))
    given = given if metric in ("brier", "log_loss") else None
    trial = Trial(
        answers, np.zeros(300, int), chances=given, metric=metric, classes=list(classes), range=bounds
    )
    recorded = None if given is None else trial.records["probabilities"]
    found = possible_differences(trial.plan, trial.records["answers"], recorded, 1)
    np.testing.assert_allclose(found, by_trying(trial, range(len(classes))), atol=1e-6)


@pytest.mark.parametrize(("metric", "bounds"), [("mae", (0, 2)), ("mse", (0, 4)), ("mse", (1, 4))])
def test_the_possible_differences_are_those_of_the_most_telling_numbers(metric, bounds):
    answers = np.random.default_rng(0).normal(size=(100, 2)).round(2) * 2
    trial = Trial(answers, np.zeros(100), metric=metric, classes=None, range=bounds)
    found = possible_differences(trial.plan, answers, None, 1)
    np.testing.assert_allclose(found, by_trying(trial, np.arange(-500, 500) / 50), atol=1e-9)


def test_a_row_is_queued_if_any_challenger_differs_or_fails():
    answers = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 0], [1, 1, ABSTAINED], [1, FAILED, 1], [ABSTAINED] * 3])
    assert chances(Trial(answers, [0] * 6).plan, answers, None).tolist() == [0, 1, 1, 1, 1, 0]


def test_the_draw_follows_the_chance_and_depends_only_on_the_id_and_the_salt():
    def trial(salt):
        answers = np.tile([0, 0.3], (20_000, 1))
        return Trial(answers, np.zeros(20_000), metric="mae", classes=None, labels="queue", salt=salt)

    one, other = (trial(salt) for salt in "ab")
    queued = one.records["chance"] > 0
    assert one.records["chance"][queued] == pytest.approx(0.3)
    assert queued.mean() == pytest.approx(0.3, abs=0.01)
    assert (other.records["chance"][queued] > 0).mean() == pytest.approx(0.3, abs=0.02)
    assert np.array_equal(draw_chances(one.plan, one.records[::-1]) > 0, queued[::-1])
