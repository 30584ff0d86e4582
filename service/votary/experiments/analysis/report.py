"""An experiment's report, from its records, its tallies and the ensemble's feedback."""

from datetime import UTC, datetime

import numpy as np

from ensembles.data.table import Floats
from ensembles.result import label_text
from votary.experiments.analysis import validity
from votary.experiments.analysis.dataset import Dataset, make_dataset
from votary.experiments.analysis.interval import compare
from votary.experiments.analysis.summary import summarise
from votary.experiments.bodies import CONTROL
from votary.experiments.plan import Plan
from votary.experiments.tallies import ALL_ARMS, Tallies
from votary.records.join import SentFeedback
from votary.records.log import Records
from votary.replies import ArmReport, Experiment, Report
from votary.store import StoredExperiment

PUBLIC_PLAN_FIELDS = {
    "mode",
    "metric",
    "label_delay",
    "default_label",
    "alpha",
    "margin",
    "range",
    "unit_window",
    "max_rows",
    "labels",
    "auto",
    "deadline",
    "actions",
}


def describe(stored: StoredExperiment) -> Experiment:
    plan = Plan.model_validate(stored.plan)
    return Experiment.model_validate(
        plan.model_dump(include=PUBLIC_PLAN_FIELDS)
        | {
            "name": stored.name,
            "ensemble": stored.ensemble,
            "status": stored.outcome or "running",
            "higher_is_better": plan.row_metric.higher_is_better,
            "versions": {arm: stored.arms[arm] for arm in plan.arms},
            "shares": plan.shares and dict(zip(plan.arms, plan.shares_by_stage[-1], strict=True)),
            "started_at": datetime.fromtimestamp(stored.started_at, UTC),
            "ended_at": stored.ended_at and datetime.fromtimestamp(stored.ended_at, UTC),
            "promoted": stored.promoted,
        }
    )


def make_report(
    stored: StoredExperiment, records: Records, feedback: SentFeedback, tallies: Tallies, now: float
) -> Report:
    plan = Plan.model_validate(stored.plan)
    data = make_dataset(plan, records, feedback, (stored.started_at, stored.ended_at or np.inf), now)
    labelled, invalid = data.labelled, validity.check_experiment(plan, data)
    control, control_scores = _measure(plan, data, 0, stored.arms[CONTROL], tallies)
    arms = {CONTROL: control}
    for index, name in enumerate(plan.arms[1:], 1):
        arm, scores = _measure(plan, data, index, stored.arms[name], tallies)
        arms[name] = arm
        arm.observations, arm.verdict = 0, "undecided"
        if found := compare(plan, data, index, scores, control_scores):
            last = found.history[-1]
            arm.observations, arm.difference, arm.interval = last.observations, last.difference, last.interval
            arm.history, arm.verdict = found.history, found.verdict
            if found.observations_needed:
                needed = found.observations_needed * len(labelled) / last.observations
                arm.labels_needed = int(float(f"{needed:.2g}"))  # two significant digits
        reason = (
            invalid
            or validity.check_arm(plan, arm, control)
            or validity.check_given_up(arm, control, int(tallies[ALL_ARMS, "given_up"]))
            or validity.check_verdict(plan, data, arm, scores, control_scores)
        )
        if reason:
            arm.verdict, arm.reason, arm.labels_needed = "withheld", reason, None
    gains = {name: abs(arm.difference or 0) for name, arm in arms.items() if arm.verdict == "better"}
    report = Report(
        **dict(describe(stored)),
        summary="",
        winner=max(gains, key=gains.__getitem__, default=None),
        arms=arms,
        members={
            name: labelled.mean(labelled.scores(column))
            for column, name in enumerate(plan.members, plan.first_member)
        },
        rows=len(data.records),
        labelled=len(labelled),
        untrusted=int(data.joined.untrusted[: data.due].sum()),
        replaced=data.joined.replaced,
        overruled=data.joined.overruled,
        waiting=len(data.records) - data.due,
        defaulted=data.defaulted,
        without_unit=int((data.records["unit"] == 0).sum()),
        repeated=data.joined.repeated,
        dropped=int(tallies[ALL_ARMS, "dropped"]),
        unmatched_feedback=data.joined.unmatched,
    )
    report.summary = summarise(report, plan.row_metric)
    return report


def _measure(
    plan: Plan, data: Dataset, index: int, version: int, tallies: Tallies
) -> tuple[ArmReport, Floats]:
    """The part of an arm's report that needs no control, and its clipped score for each labelled row."""
    name, records, labelled = plan.arms[index], data.records, data.labelled
    column = index if plan.mode == "shadow" else 0
    answers, scores = np.ascontiguousarray(records["answers"][:, column]), labelled.scores(column)
    if plan.mode == "split":
        answers = answers[records["arm"] == index]
        scores = np.where(labelled.records["arm"] == index, scores, np.nan)
    answered, scored = plan.answered(answers), ~np.isnan(scores)
    served, refused = int(answered.sum()), int(tallies[name, "errors"])
    low, high = plan.range
    arm = ArmReport(
        version=version,
        rows=len(answers) + refused,
        labelled=int(scored.sum()),
        errors=len(answers) - served + refused,
        score=labelled.mean(scores),
        latency_ms=1000 * tallies[name, "seconds"] / tallies[name, "timed"]
        if tallies[name, "timed"]
        else None,
    )
    if not plan.row_metric.is_bounded:
        arm.clipped = int(((scores < low) | (scores > high)).sum())
    if plan.label_classes:
        right = labelled.records["answers"][:, column] == labelled.labels
        recalls = labelled.by_class(np.where(scored, right, np.nan)).tolist()
        arm.recall = {
            label_text(label): None if np.isnan(recall) else recall
            for label, recall in zip(plan.label_classes, recalls, strict=True)
        }
    if served and len(plan.classes or ()) == 2:
        arm.positive_rate = int((answers == 1).sum()) / served
    if served and index and plan.mode == "shadow":
        control = records["answers"][:, 0]
        differs = (
            ~np.isclose(answers, control, rtol=1e-9, atol=0) if plan.is_regression else answers != control
        )
        arm.disagreement = int((differs & answered).sum()) / served
    return arm, scores.clip(low, high) if arm.clipped else scores
