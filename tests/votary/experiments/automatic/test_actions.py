"""The rules of `auto`, on made-up reports."""

from collections import defaultdict

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks.automatic import plan_for
from benchmarks.trials import DAY, START, Trial
from votary.experiments.actions import at_deadline, on_failures, on_report, plan_after
from votary.experiments.bodies import Start
from votary.experiments.planning import default_margin
from votary.experiments.standing import auto_summary


def canary(rows, own, wrong, **keys):
    """A canary at 1% that has served `own` of the rows, and got `wrong` of those wrong. Control gets 86%."""
    arm, answers = np.zeros(rows, int), np.ones((rows, 2), int)
    arm[(served := np.linspace(0, rows - 1, own).astype(int))] = 1
    answers[np.arange(rows) % 50 < 7, 0], answers[served[:wrong], 1] = 0, 0
    keys = (
        plan_for("canary").model_dump(include={"mode", "shares", "stages", "margin", "centre", "auto"}) | keys
    )
    return Trial(answers, np.ones(rows, int), arm=arm, **keys)


@pytest.mark.parametrize(
    ("rows", "own", "wrong", "expected"),
    [(1900, 19, 3, None), (2000, 20, 3, "step"), (3000, 30, 11, None), (3000, 30, 25, "stop")],
)
def test_a_canary_steps_up_on_enough_of_its_own_observations_unless_they_look_bad(rows, own, wrong, expected):
    trial = canary(rows, own, wrong)
    action = on_report(trial.plan, trial.report(), START)
    assert (action and action.action) == expected


def test_default_labels_alone_move_nothing():
    trial = canary(5000, 50, 7, label_delay=1, default_label="yes")
    assert on_report(trial.plan, trial.report(trusted_only=True), START).action == "step"
    trial.skip(slice(None))
    report = trial.report(trusted_only=True)
    assert on_report(trial.plan, report, START) is None
    assert auto_summary(trial.plan, report, START).startswith("Send feedback")


def test_the_summary_says_how_long_it_will_take_and_whether_the_deadline_allows_that():
    trial = canary(1500, 15, 2, deadline=2 * DAY)
    assert "at this pace." in auto_summary(trial.plan, trial.report(), START + 10)
    assert "days at this pace, which is past the deadline" in auto_summary(
        trial.plan, trial.report(), START + DAY
    )


@pytest.mark.parametrize(
    ("own", "control", "stopped"), [(1, 0, False), (2, 0, True), (10, 990, False), (500, 990, True)]
)
def test_failures_stop_a_canary_when_its_share_does_not_explain_them(own, control, stopped):
    tallies = defaultdict(float, {("b", "own_failures"): own, ("control", "own_failures"): control})
    assert bool(on_failures(plan_for("canary"), tallies, START)) == stopped


@pytest.mark.parametrize(("own", "control", "stopped"), [(2, 0, False), (50, 50, False), (12, 0, True)])
def test_where_every_request_calls_both_arms_failures_may_fall_on_both_alike(own, control, stopped):
    tallies = defaultdict(float, {("b", "own_failures"): own, ("control", "own_failures"): control})
    tallies["b", "requests"] = tallies["control", "requests"] = 5000
    assert bool(on_failures(plan_for("canary"), tallies, START)) == stopped


def test_a_split_stops_when_its_last_arm_is_taken_out():
    plan, kinds = plan_for("split", 3), []
    for arm in "cbd":
        action = on_failures(plan, defaultdict(float, {(arm, "own_failures"): 100}), START)
        plan, kinds = plan_after(plan, action), [*kinds, action.action]
    assert kinds == ["retire", "retire", "stop"]
    assert plan.stages == [[0.25] * 4, [0.5, 0.25, 0, 0.25], [0.75, 0, 0, 0.25]]


def test_only_a_deadline_that_has_passed_stops_an_experiment():
    plan = plan_for("canary", deadline=10)
    assert at_deadline(plan, START, START + 9) is at_deadline(plan_for("split"), START, START + 1e9) is None
    assert at_deadline(plan, START, START + 10).cause == "deadline"


@pytest.mark.parametrize(
    ("accuracy", "margin"), [(0.86, 0.014), (0.98, 0.005), (0.998, 0.002), (1, 0.001), (None, 0.005)]
)
def test_a_canarys_default_margin_is_wider_but_below_controls_error(accuracy, margin):
    plan = plan_for("canary").model_copy(update={"centre": accuracy})
    assert default_margin(plan, canary=True) == pytest.approx(margin)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"mode": "canary", "arms": {"b": {}, "c": {}}}, "one arm"),
        ({"mode": "canary", "shares": {"control": 0.5, "b": 0.5}}, "its own shares"),
        ({"mode": "canary", "auto": False}, "acts by itself"),
        ({"deadline": "1d"}, '"auto": true'),
        ({"auto": True, "deadline": "1d", "label_delay": "2d"}, "longer than `label_delay`"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, cause):
    with pytest.raises(ValidationError, match=cause):
        Start.model_validate({"name": "e", "metric": "accuracy", "arms": {"b": {}}} | keys)
