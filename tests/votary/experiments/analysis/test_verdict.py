"""Cases in which an interval alone would give a wrong verdict, or the checks none at all."""

import numpy as np
import pytest

from benchmarks.trials import DAY, Trial, paired
from votary.experiments.plan import ABSENT, FAILED

SPLIT = {"shares": [0.5, 0.5], "centre": 0.86}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def by_mse(random, mode, rows):
    settings = {"metric": "mse", "classes": None, "range": (0, 25)}
    if mode == "split":
        return settings | {"arm": random.integers(0, 2, rows), "shares": [0.5, 0.5], "centre": 1}
    return settings | {"labels": "queue" if mode == "queue" else "all"}


def test_sparse_labels_give_a_verdict_though_the_class_mix_has_moved():
    def verdict(random):
        labels = (random.random(60_000) < 0.3).astype(int)
        answers, fair = paired(random, 60_000, 0.85, 0.87)
        answers = np.where(answers == fair[:, None], labels[:, None], 1 - labels[:, None])
        trial = Trial(answers, labels, class_shares=[0.76, 0.24])
        trial.skip(random.random(60_000) > 0.1)
        return trial.report().arms["b"].verdict

    assert {verdict(np.random.default_rng(seed)) for seed in range(10)} == {"better"}


def test_labels_of_one_class_give_no_verdict_even_if_the_answers_do_not_show_it(random):
    labels = (random.random(5000) < 0.2).astype(int)
    trial = Trial(np.tile([0, 1], (5000, 1)), labels, class_shares=[0.8, 0.2])
    trial.skip(labels == 0)
    arm = trial.report().arms["b"]
    assert arm.interval[0] > 0
    assert "all others the same; label the rest or a random sample" in arm.reason


@pytest.mark.parametrize("mode", ["shadow", "split", "queue"])
def test_clipping_does_not_crown_an_arm_with_rare_huge_errors(random, mode):
    errors = random.normal(size=(40_000, 2)) * [1, 0.8]
    errors[random.random(40_000) < 0.002, 1] = 60
    report = Trial(errors, np.zeros(40_000), **by_mse(random, mode, 40_000)).report()
    arm = report.arms["b"]
    assert arm.interval[1] < 0 < 4 < arm.unclipped_difference
    assert (arm.verdict, report.winner, arm.first_reached) == ("withheld", None, {})
    assert "it seems better only because values outside [0, 25] are clipped" in report.summary


def test_clipping_does_not_pass_a_far_worse_arm_as_equivalent(random):
    errors = np.repeat(random.normal(size=(20_000, 1)), 2, axis=1)
    errors[::5000, 1] = 1000
    trial = Trial(errors, np.zeros(20_000), metric="mae", classes=None, range=(0, 5), margin=0.02)
    assert "it seems equivalent only because" in trial.report().arms["b"].reason


def test_huge_errors_in_a_units_later_rows_also_keep_it_from_winning(random):
    errors = random.normal(size=(20_000, 2)) * [1, 0.5]
    errors[-20:, 1] = 100
    settings = {"metric": "mse", "classes": None, "range": (0, 25)}
    arms = Trial(errors, np.zeros(20_000), units=np.arange(20_000) % 1000, **settings).report().arms
    assert arms["b"].score > arms["control"].score
    assert (arms["b"].interval[1] < 0, arms["b"].verdict) == (True, "withheld")


def failing_where_wrong(random, rows):
    """The challenger is ahead on the rows that it answers, but fails on 0.9%, which control gets right."""
    answers, labels = paired(random, rows, 0.97, 0.966, 0.014)
    lost = (answers[:, 0] == labels) & (answers[:, 1] != labels)
    answers[lost, 1] = FAILED
    return answers, labels


@pytest.mark.parametrize("labels", ["all", "queue"])
def test_a_shadow_arms_failures_score_as_the_worst_value(random, labels):
    arm = Trial(*failing_where_wrong(random, 30_000), labels=labels).report().arms["b"]
    assert arm.errors < 0.01 * arm.rows
    assert (arm.verdict, arm.difference) == ("worse", pytest.approx(-0.004, abs=0.0015))


def test_a_failure_costs_a_regression_the_top_of_its_range():
    arm = Trial([[0, 1], [0, np.inf]], [0, 0], metric="mae", classes=None, range=(0, 9)).report().arms["b"]
    assert (arm.score, arm.difference, arm.errors) == pytest.approx((5, 5, 1))


@pytest.mark.parametrize("share_labelled", [1, 0.2])
def test_a_splits_failures_weigh_as_much_as_its_other_rows_however_few_are_labelled(random, share_labelled):
    answers, labels = paired(random, 40_000, 0.9, 0.9)
    arm = random.integers(0, 2, 40_000)
    failed = (arm == 1) & (random.random(40_000) < 0.1)
    answers[failed, 1] = FAILED
    trial = Trial(answers, labels, arm=arm, **SPLIT)
    trial.skip(skipped := failed | (random.random(40_000) >= share_labelled))
    report = trial.report(tallies={("b", "errors"): failed.sum()})
    found = report.arms["b"]
    assert (found.rows, found.errors, report.labelled) == (arm.sum(), failed.sum(), (~skipped).sum())
    assert (found.verdict, found.score) == ("worse", pytest.approx(0.81, abs=0.015))


def test_failures_that_left_no_record_can_undo_a_narrow_win(random):
    trial = Trial(*paired(random, 100_000, 0.855, 0.865), arm=random.integers(0, 2, 100_000), **SPLIT)
    assert trial.report().winner == "b"
    assert "the rows that it failed on" in trial.report(tallies={("b", "errors"): 490}).arms["b"].reason


def test_a_units_first_labelled_rows_count_and_the_summary_says_how_many(random):
    answers, labels = paired(random, 50_000)
    units, has_label = random.integers(0, 200, 50_000), random.random(50_000) < 0.1
    trial = Trial(answers, labels, units=units)
    trial.skip(~has_label)
    gains = np.diff((answers == labels[:, None]).astype(int))[:, 0]
    expected = np.mean([gains[has_label & (units == unit)][:10].mean() for unit in range(200)])
    report = trial.report()
    arm = report.arms["b"]
    assert (arm.observations, arm.counted, arm.difference) == (200, 2000, pytest.approx(expected))
    assert f"after 2,000 of {has_label.sum():,} labels (at most 10 count for each unit)" in report.summary


def test_a_winner_is_quoted_with_the_labels_that_counted(random):
    trial = Trial(*paired(random, 20_000, 0.7, 0.9, 0.2), units=np.arange(20_000) % 500)
    assert trial.report().summary.endswith("on 5,000 labelled rows.")


def test_a_verdict_that_was_lost_shows_when_it_was_first_reached():
    answers = np.repeat([[0, 1], [1, 1], [1, 0]], [20, 560, 20], axis=0)
    report = Trial(answers, np.ones(600, int)).report()
    arm = report.arms["b"]
    assert (arm.verdict, list(arm.first_reached)) == ("undecided", ["better"])
    assert arm.first_reached["better"].observations == 10
    assert 'though "b" was after 10 observations, up to 2023-11-14 22:13 UTC' in report.summary


def test_members_have_no_score_by_a_reward(random):
    settings = {
        "arm": random.integers(0, 2, 100),
        "metric": "reward",
        "members": {"linear": "1", "boost": "2"},
    }
    trial = Trial(np.zeros((100, 2)), random.random(100), **settings, **SPLIT)
    trial.records["answers"][:, 1:] = [0, 1]
    assert trial.report().members == {"linear": None, "boost": None}


def test_a_verdict_must_survive_the_hard_rows_that_people_skipped(random):
    def arm(accuracy):
        answers, labels = paired(random, 20_000, 0.8, accuracy, 0.2)
        trial = Trial(answers, labels)
        trial.skip((answers[:, 0] == labels) & (answers[:, 1] != labels) & (random.random(20_000) < 0.2))
        return trial.report().arms["b"]

    equal, ahead = arm(0.8), arm(0.85)
    assert equal.interval[0] > 0
    assert "more rows lack a label where it differs from control" in equal.reason
    assert ahead.verdict == "better"


def equal_arms_with_a_default(random, rows=30_000):
    """The challenger says "no" more often. Only "yes" is ever reported."""
    labels = (random.random(rows) < 0.3).astype(int)
    recall = np.array([[0.9 - 0.3 * 0.2 / 0.7, 0.9], [0.8, 0.6]])[labels]
    answers = np.where(random.random((rows, 1)) < recall, labels[:, None], 1 - labels[:, None])
    return Trial(answers, labels, label_delay=DAY, default_label="no"), answers, labels


def test_untrusted_labels_cannot_make_a_verdict_by_taking_rows_out_of_the_count(random):
    trial, answers, labels = equal_arms_with_a_default(random)
    # A caller who knows both arms' answers picks rows that the challenger wins, and others to hide that.
    differs = answers[:, 0] != answers[:, 1]
    picked = (labels == 0) & (random.random(len(labels)) < np.where(differs, 0.3, 0.2))
    trial.skip((labels == 0) & ~picked)
    trial.trusted[picked] = False
    report = trial.report(trusted_only=True)
    trial.skip(picked)
    assert report.untrusted == picked.sum()
    assert report.arms["b"].interval == trial.report(trusted_only=True).arms["b"].interval


def test_a_verdict_that_rests_on_defaults_which_untrusted_labels_dispute_is_withheld(random):
    trial, _, labels = equal_arms_with_a_default(random)
    trial.skip(labels == 0)
    trial.trusted = random.random(len(labels)) < 0.7
    arm = trial.report(trusted_only=True).arms["b"]
    assert (arm.interval[0] > 0, arm.verdict) == (True, "withheld")
    assert "untrusted label that differs from the default" in arm.reason


def test_defaults_end_where_a_feed_of_trusted_labels_broke(random):
    trial, _, labels = equal_arms_with_a_default(random)
    trial.skip((labels == 0) | (np.arange(len(labels)) >= 3000))
    assert trial.report().winner == "b"
    report = trial.report(trusted_only=True)
    assert (report.labelled, report.winner) == (labels[:3000].nonzero()[0][-1] + 1, None)


@pytest.mark.parametrize("mode", ["shadow", "split", "queue"])
def test_an_arm_so_bad_that_most_of_its_errors_are_clipped_is_worse(random, mode):
    settings = by_mse(random, mode, 2000)
    errors = random.normal(size=(2000, 2))
    assert Trial(errors * [1, 50], np.zeros(2000), **settings).report().arms["b"].verdict == "worse"
    # Where control's errors are clipped too, the range hides too much to tell.
    assert "lie outside" in Trial(errors * [5, 50], np.zeros(2000), **settings).report().arms["b"].reason


def test_the_rows_after_a_shadow_arm_was_retired_count_neither_way():
    arm = Trial([[0, 1], [1, ABSENT]], [1, 1], retired=["b"]).report().arms["b"]
    assert (arm.rows, arm.errors, arm.score, arm.observations) == (1, 0, 1, 1)
