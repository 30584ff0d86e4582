"""An experiment's report, from its records, its sums and the ensemble's feedback. Touches no database."""

from collections.abc import Iterable
from datetime import UTC, datetime

import numpy as np

from ensembles.result import label_text
from votary.experiments import doubts
from votary.experiments.comparison import compare
from votary.experiments.evidence import Evidence, join
from votary.experiments.logs import Sums
from votary.experiments.plan import Plan, Records
from votary.experiments.shapes import CONTROL, ArmReport, Experiment, Report
from votary.experiments.statistics import Floats
from votary.experiments.summary import summarise
from votary.store import catalog

SETTINGS = {
    "mode",
    "metric",
    "label_delay",
    "default_label",
    "alpha",
    "margin",
    "range",
    "unit_window",
    "max_rows",
}


def describe(stored: catalog.Experiment) -> Experiment:
    plan = Plan.model_validate(stored.plan)
    return Experiment.model_validate(
        plan.model_dump(include=SETTINGS)
        | {
            "name": stored.name,
            "ensemble": stored.ensemble,
            "status": stored.outcome or "running",
            "higher_is_better": plan.higher_is_better,
            "versions": {arm: stored.arms[arm] for arm in plan.arms},
            "shares": plan.shares and dict(zip(plan.arms, plan.shares, strict=True)),
            "started_at": datetime.fromtimestamp(stored.started_at, UTC),
            "ended_at": stored.ended_at and datetime.fromtimestamp(stored.ended_at, UTC),
            "promoted": stored.promoted,
        }
    )


def make_report(
    stored: catalog.Experiment, records: Records, feedback: Iterable[Records], sums: Sums, now: float
) -> Report:
    plan = Plan.model_validate(stored.plan)
    evidence = join(plan, records, feedback, (stored.started_at, stored.ended_at or np.inf), now)
    labelled, doubt = evidence.labelled, doubts.about_experiment(plan, evidence)
    control, control_scores = _measure(plan, evidence, 0, stored.arms[CONTROL], sums)
    arms = {CONTROL: control}
    for index, name in enumerate(plan.arms[1:], 1):
        arm, scores = _measure(plan, evidence, index, stored.arms[name], sums)
        arms[name] = arm
        arm.observations, arm.verdict = 0, "undecided"
        if found := compare(plan, evidence, index, scores, control_scores):
            last = found.history[-1]
            arm.observations, arm.difference, arm.interval = last.observations, last.difference, last.interval
            arm.history, arm.verdict = found.history, found.verdict
            if found.more:
                arm.labels_needed = int(float(f"{found.more * len(labelled) / last.observations:.2g}"))
        reason = doubt or doubts.about_arm(plan, arm, control)
        if reason := reason or doubts.about_verdict(plan, evidence, arm, scores, control_scores):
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
        rows=len(evidence.records),
        labelled=len(labelled),
        waiting=len(evidence.records) - evidence.due,
        defaulted=evidence.defaulted,
        without_unit=int((evidence.records["unit"] == 0).sum()),
        repeated=evidence.repeated,
        dropped=int(sums["", "dropped"]),
        unmatched_feedback=evidence.unmatched,
    )
    report.summary = summarise(report)
    return report


def _measure(
    plan: Plan, evidence: Evidence, index: int, version: int, sums: Sums
) -> tuple[ArmReport, Floats]:
    """An arm by itself, and its score for each labelled row, clipped."""
    name, records, labelled = plan.arms[index], evidence.records, evidence.labelled
    column = index if plan.mode == "shadow" else 0
    answers, scores = np.ascontiguousarray(records["answers"][:, column]), labelled.scores(column)
    if plan.mode == "split":
        answers = answers[records["arm"] == index]
        scores = np.where(labelled.records["arm"] == index, scores, np.nan)
    answered, scored = plan.answered(answers), ~np.isnan(scores)
    served, refused = int(answered.sum()), int(sums[name, "errors"])
    low, high = plan.range
    arm = ArmReport(
        version=version,
        rows=len(answers) + refused,
        labelled=int(scored.sum()),
        errors=len(answers) - served + refused,
        score=labelled.mean(scores),
        latency_ms=1000 * sums[name, "seconds"] / sums[name, "timed"] if sums[name, "timed"] else None,
    )
    if plan.metric in ("log_loss", "mae", "mse", "reward"):
        arm.clipped = int(((scores < low) | (scores > high)).sum())
    if plan.classes and plan.metric != "reward":
        right = labelled.records["answers"][:, column] == labelled.labels
        recalls = labelled.by_class(np.where(scored, right, np.nan)).tolist()
        arm.recall = {
            label_text(c): r if r == r else None for c, r in zip(plan.classes, recalls, strict=True)
        }
    if served and len(plan.classes or ()) == 2:
        arm.positive_rate = int((answers == 1).sum()) / served
    if served and index and plan.mode == "shadow":
        control = records["answers"][:, 0]
        differs = answers != control if plan.classes else ~np.isclose(answers, control, rtol=1e-9, atol=0)
        arm.disagreement = int((differs & answered).sum()) / served
    return arm, scores.clip(low, high) if arm.clipped else scores
