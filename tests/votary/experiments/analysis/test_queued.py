from dataclasses import replace

import numpy as np
import pytest

from benchmarks.trials import DAY, Trial, paired
from ensembles.result import Result
from votary.experiments.estimate import estimate, least_chance
from votary.experiments.plan import ABSENT
from votary.experiments.samples import Sample


@pytest.fixture
def random():
    return np.random.default_rng(0)


def queued(trial):
    return trial.records["chance"].nonzero()[0]


def two_models(random, metric, rows=20_000):
    """The arguments of a trial in which the challenger is the better model."""
    if metric in ("mae", "mse"):
        labels = random.normal(size=rows) * 5
        answers = (labels + random.normal(size=rows))[:, None] + random.normal(size=(rows, 2)) * [0.6, 0.1]
        return (answers, labels), {
            "metric": metric,
            "classes": None,
            "range": (0, 5 if metric == "mae" else 25),
        }
    classes = 2 if metric == "recall" else 3
    labels = (classes * random.random(rows) ** 1.5).astype(int)
    logits = 2 * np.eye(classes)[labels] + random.normal(size=(rows, classes))
    chances = np.exp(logits[:, None] + random.normal(size=(rows, 2, classes)) * [[0.7], [0.1]])
    chances /= chances.sum(axis=2, keepdims=True)
    bounds = {"brier": (0, 2), "log_loss": (0, 8), "cost": (0, 5)}.get(metric, (0, 1))
    return (chances.argmax(axis=2), labels), {
        "metric": {"cost": {"a": 1, "b": 2, "c": 5}} if metric == "cost" else metric,
        "classes": list("abc"[:classes]),
        "range": bounds,
        "chances": chances if metric in ("brier", "log_loss") else None,
    }


@pytest.mark.parametrize(
    "metric", ["accuracy", "balanced_accuracy", "recall", "cost", "brier", "log_loss", "mae", "mse"]
)
def test_the_queues_labels_alone_give_the_difference_that_all_labels_do(random, metric):
    arguments, settings = two_models(random, metric)
    truth = Trial(*arguments, **settings).report().arms["b"].difference
    trial = Trial(*arguments, labels="queue", **settings)
    with_the_others = trial.report()
    trial.skip(trial.records["chance"] == 0)
    report = trial.report()
    arm = report.arms["b"]
    assert arm.interval == with_the_others.arms["b"].interval
    assert (arm.verdict, arm.counted, report.queued) == ("better", len(queued(trial)), 0)
    assert arm.counted < 0.4 * report.rows
    assert arm.interval[0] < truth < arm.interval[1]
    assert arm.difference == pytest.approx(truth, rel=0.15)
    assert (arm.score, arm.recall) == (None, None)


def test_balanced_accuracy_allows_for_class_shares_that_are_unknown_and_not_those_of_data():
    def misled(random):
        # The challenger gains 5 points on the rare class and loses 5 on the other.
        labels = (random.random(20_000) < 0.1).astype(int)
        right = random.random((20_000, 1)) < np.array([[0.9, 0.85], [0.6, 0.65]])[labels]
        answers = np.where(right, labels[:, None], 1 - labels[:, None])
        settings = {"metric": "balanced_accuracy", "class_shares": [0.7, 0.3], "salt": str(random.random())}
        return bool(Trial(answers, labels, labels="queue", **settings).report().arms["b"].first_reached)

    assert np.mean([misled(np.random.default_rng(seed)) for seed in range(60)]) < 0.05


def test_balanced_accuracy_takes_about_the_estimated_labels_when_an_arm_trades_one_class_for_another():
    def drawn(seed, rows):
        random = np.random.default_rng(seed)
        labels = (random.random(rows) < 0.2).astype(int)
        right = random.random((rows, 1)) < np.array([[0.95, 0.85], [0.5, 0.75]])[labels]
        return np.where(right, labels[:, None], 1 - labels[:, None]), labels

    settings, (answers, labels) = {"metric": "balanced_accuracy", "labels": "queue"}, drawn(99, 20_000)
    plan = Trial(answers, labels, **settings).plan
    sample = Sample(
        *(replace(Result.empty(plan.classes, ()), predictions=each) for each in answers.T), labels
    )
    plan.least_chance = settings["least_chance"] = least_chance(plan, [sample, None])
    need = estimate(plan, [("b", sample)], None).arms["b"].queue
    assert need.labels < 500

    def won(rows):
        return sum(Trial(*drawn(seed, rows), **settings).report().winner == "b" for seed in range(20))

    assert won(need.rows // 2) < 10 < won(need.rows * 2)


@pytest.mark.parametrize("labelling", ["all", "queue"])
@pytest.mark.parametrize("on_data", [None, [0.5, 0.49, 0.01]])
def test_a_rare_class_has_its_say_in_balanced_accuracy_before_its_first_label(labelling, on_data):
    def misled(random):
        # The arms are equal: what the challenger loses on the common classes, it gains on the rare one.
        labels = random.choice(3, 600, p=[0.5, 0.49, 0.01])
        right = random.random((600, 1)) < np.array([[0.95, 0.8], [0.95, 0.8], [0.6, 0.9]])[labels]
        answers = np.where(right, labels[:, None], (labels[:, None] + 1) % 3)
        settings = {"metric": "balanced_accuracy", "classes": list("abc"), "class_shares": on_data}
        trials = (Trial(answers[:n], labels[:n], labels=labelling, **settings) for n in (100, 200, 600))
        return any(trial.report().arms["b"].verdict in ("better", "worse") for trial in trials)

    assert np.mean([misled(np.random.default_rng(seed)) for seed in range(40)]) <= 0.05


@pytest.mark.parametrize(("rare", "chance"), [(0.2, 0.02), (0.01, 0.1)])
def test_a_rare_class_has_more_rows_drawn_though_the_arms_agree_on_data(rare, chance):
    labels = np.arange(100) % 2
    plan = Trial(np.zeros((100, 2)), labels, metric="balanced_accuracy", class_shares=[1 - rare, rare]).plan
    answers = replace(Result.empty(plan.classes, ()), predictions=labels)
    assert least_chance(plan, [Sample(answers, answers, labels)]) == chance


def test_the_queue_asks_for_the_rows_on_which_clipping_hides_an_arms_worst_log_loss():
    def called_better(random, rows=8000):
        # The challenger is ahead on the hard rows, but gives 0 to a class that has a chance of 0.8%.
        hard = random.random(rows) < 0.3
        truth = np.where(hard, random.uniform(0.1, 0.9, rows), 0.008)
        second = np.stack([np.where(hard, 0.5, truth), np.where(hard, truth, 0)], axis=1)
        chances, labels = np.stack([1 - second, second], axis=2), (random.random(rows) < truth).astype(int)
        settings = {"metric": "log_loss", "range": (0, np.log(100)), "salt": str(random.random())}
        trial = Trial(chances.argmax(axis=2), labels, chances=chances, labels="queue", **settings)
        arm = trial.report().arms["b"]
        assert arm.interval[1] < 0
        return arm.verdict == "better"

    assert not any(called_better(np.random.default_rng(seed)) for seed in range(10))


def test_a_backlog_that_nobody_has_reached_does_not_hold_up_a_verdict(random):
    trial = Trial(*paired(random, 50_000, 0.85, 0.88), labels="queue")
    rows = queued(trial)
    trial.skip(np.arange(50_000) >= rows[60])
    report = trial.report()
    arm = report.arms["b"]
    assert (arm.verdict, arm.observations, arm.counted, arm.skipped) == ("better", rows[60], 60, 0)
    assert report.queued == len(rows) - 60


def test_a_skipped_row_counts_as_the_worst_case_for_each_end(random):
    answers, labels = paired(random, 5000, 0.85, 0.88)
    trial = Trial(answers, labels, labels="queue")
    row = queued(trial)[3]
    trial.skip(row)
    arm, ends = trial.report().arms["b"], []
    for winner in (0, 1):
        labels[row] = answers[row, winner]
        ends.append(Trial(answers, labels, labels="queue").report().arms["b"].interval[winner])
    assert (arm.verdict, arm.skipped, arm.observations) == ("better", 1, 5000)
    assert arm.interval == pytest.approx(ends)


def test_a_verdict_from_the_rows_before_the_first_skip_stands_however_many_follow(random):
    trial = Trial(*paired(random, 100_000, 0.85, 0.88), labels="queue")
    trial.skip(queued(trial)[40::2])
    assert trial.report().arms["b"].verdict == "better"


def test_labelling_from_the_wrong_end_waits_for_the_older_rows_and_says_so(random):
    trial = Trial(*paired(random, 10_000, 0.85, 0.88), labels="queue")
    trial.skip(older := queued(trial)[:-100])
    report = trial.report()
    assert (report.arms["b"].verdict, report.queued) == ("undecided", len(older))
    assert report.summary.startswith("Label the oldest rows in the queue")
    assert f"waiting for {len(older)} skipped rows" in report.summary


def test_a_challenger_waits_only_for_the_rows_on_which_it_differs(random):
    answers, labels = paired(random, 5000, 0.85, 0.88)
    third = np.where(random.random(5000) < 0.2, 1 - answers[:, 0], answers[:, 0])
    trial = Trial(np.column_stack([answers, third]), labels, labels="queue")
    trial.skip(answers[:, 0] == answers[:, 1])
    arms = trial.report().arms
    assert (arms["b"].verdict, arms["b"].skipped, arms["b"].observations) == ("better", 0, 5000)
    assert arms["c"].verdict == "undecided"
    assert arms["c"].skipped > 900


def test_nobody_is_asked_for_what_only_a_retired_arm_needs():
    trial = Trial([[0, 1, 0], [0, 0, 1], [0, 0, ABSENT]], [0] * 3, labels="queue", retired=["c"])
    trial.skip(slice(None))
    assert trial.report().queued == 1


def test_only_a_units_first_rows_are_asked_for_and_it_counts_once(random):
    answers, labels = paired(random, 6000, disagreement=0.2)
    settings = {"units": np.arange(6000) % 300, "unit_window": 4}
    usual, trial = (Trial(answers, labels, labels=each, **settings) for each in ("all", "queue"))
    arm = trial.report().arms["b"]
    assert (arm.observations, arm.interval) == (300, pytest.approx(usual.report().arms["b"].interval))
    trial.skip(slice(None))
    assert trial.report().queued == np.count_nonzero(answers[:1200, 0] != answers[:1200, 1])


def test_young_rows_are_queued_but_count_only_after_the_delay():
    trial = Trial([[0, 1]] * 40, [1] * 40, days=np.repeat([0, 9], 20), labels="queue", label_delay=5 * DAY)
    trial.skip(slice(30, None))
    report = trial.report(10)
    assert (report.queued, report.waiting, report.arms["b"].counted) == (10, 20, 20)


def test_arms_that_never_differ_are_equivalent_without_a_label():
    trial = Trial(np.ones((5000, 2)), np.ones(5000, int), labels="queue", margin=0.002)
    trial.skip(slice(None))
    assert trial.report().summary == 'Keep control and stop the experiment: "b" is equivalent.'


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "recall", "brier", "mse"])
@pytest.mark.parametrize("rows", [0, 1, 200])
def test_a_queue_without_labels_gives_no_verdict(random, metric, rows):
    arguments, settings = two_models(random, metric, rows)
    trial = Trial(*arguments, labels="queue", units=np.arange(rows) // 2, **settings)
    trial.skip(slice(None))
    report = trial.report()
    assert (report.arms["b"].verdict, report.queued) == ("undecided", len(queued(trial)))
    assert rows < 200 or f"top of the queue, which has {report.queued} rows" in report.summary
