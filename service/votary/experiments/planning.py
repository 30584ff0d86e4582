"""Checks a request to start against the ensemble, and fixes all that it left open."""

import math
import secrets
from collections.abc import Mapping
from typing import Any

from ensembles.data.schema import Label, Labels, spelled
from ensembles.ensemble import Ensemble
from ensembles.errors import InputError, VotaryError, listed, quoted, suggestion
from votary.experiments.evidence import MOST_ROWS
from votary.experiments.plan import Plan
from votary.experiments.shapes import CONTROL, Cost, MetricName, Start

MOST_MEMBERS = 100
MOST_BYTES = 2**29  # of records, since a report reads them all
WORST_ERROR = 5  # times control's RMSE on `data`
LEAST_ODDS = 50  # log loss is clipped at a probability this many times below a blind guess
LOSS_MARGIN, RANGE_MARGIN = 0.02, 0.001


def draft_plan(start: Start, control: Ensemble, scores: Mapping[str, Any] | None) -> Plan:
    """All that needs no arm, so that a mistake is refused before any is built. `scores` are on `data`."""
    classes, reference = control.classes, control.reference
    metric = _metric(start.metric, classes)
    centre = _centre(metric, scores or {})
    low, high = _range(start, metric, classes, (scores or {}).get("rmse"))
    loss = 0 if centre is None else 1 - centre if metric == "accuracy" else centre
    arms = [CONTROL, *start.arms]
    shares = [start.shares[arm] if start.shares else 1 for arm in arms]
    if not (shares[0] and any(shares[1:])):
        raise _refusal("Control and at least one other arm need a share above 0, or nothing can be compared.")
    return Plan(
        **start.model_dump(include={"mode", "label_delay", "alpha", "unit_window"}),
        metric=metric,
        salt=secrets.token_hex(8),
        arms=arms,
        shares=[share / sum(shares) for share in shares] if start.mode == "split" else None,
        classes=list(classes) if classes else None,
        default_label=_default_label(start, classes),
        margin=max(LOSS_MARGIN * loss, RANGE_MARGIN * (high - low)) if start.margin is None else start.margin,
        range=(low, high),
        range_given=start.range is not None,
        centre=centre,
        class_shares=None if reference is None or reference.labels is None else reference.labels.tolist(),
        data_rows=reference.rows if reference else None,
        max_rows=start.max_rows or MOST_ROWS,
    )


def finish_plan(draft: Plan, start: Start, arms: Mapping[str, Ensemble]) -> Plan:
    """`arms` has control first."""
    members: dict[str, str] = {}
    for arm, ensemble in arms.items():
        _check_arm(arm, ensemble, arms[CONTROL])
        for name, member in zip(ensemble.names, ensemble.members, strict=True):
            if len(members) < MOST_MEMBERS and member.key not in members.values():
                members[f"{arm}/{name}" if name in members else name] = member.key
    plan = Plan.model_validate(draft.model_dump() | {"members": members})
    most = min(MOST_ROWS, MOST_BYTES // plan.layout.itemsize)
    if (start.max_rows or 0) > most:
        raise _refusal(f"This experiment can record at most {most:,} rows. Lower `max_rows`.")
    plan.max_rows = start.max_rows or most
    return plan


def _refusal(message: str) -> VotaryError:
    return VotaryError(message, code="bad_experiment")


def _metric(metric: MetricName | Cost, classes: tuple[Label, ...] | None) -> MetricName | Cost:
    """A cost comes back with every class, in the classes' order."""
    if metric == "reward":
        return metric
    if not classes:
        if metric not in ("mae", "mse"):
            raise _refusal("This ensemble predicts a number, so its `metric` is mae, mse or reward.")
        return metric
    if metric in ("mae", "mse"):
        raise _refusal(
            f"{metric} is for numbers, and this ensemble predicts a class. "
            "Use accuracy, balanced_accuracy, brier, log_loss, a cost or reward."
        )
    if not isinstance(metric, Cost):
        return metric
    costs = {_class(name, classes, "`cost`"): cost for name, cost in metric.cost.items()}
    if len(costs) != len(metric.cost) or len(costs) != len(classes) or not any(costs.values()):
        raise _refusal(f"`cost` needs one number for each of {listed(classes)}, and not all 0.")
    return Cost(cost={spelled(label): costs[index] for index, label in enumerate(classes)})


def _class(value: object, classes: tuple[Label, ...], where: str) -> int:
    index = Labels(classes).find(value)
    if index is None:
        raise _refusal(f"{quoted(value)} in {where} is not a class. {suggestion(spelled(value), classes)}")
    return index


def _default_label(start: Start, classes: tuple[Label, ...] | None) -> Label | None:
    label = start.default_label
    if label is None:
        return None
    if classes and start.metric != "reward":
        return classes[_class(label, classes, "`default_label`")]
    try:
        if abs(number := float(label)) <= 1e100:
            return number
    except (ValueError, OverflowError):
        pass
    raise _refusal(f"For this metric `default_label` is a number, not {quoted(label)}.")


def _centre(metric: MetricName | Cost, scores: Mapping[str, Any]) -> float | None:
    score = None if isinstance(metric, Cost) else scores.get("rmse" if metric == "mse" else metric)
    if score is None or not math.isfinite(score):
        return None
    return float(score**2 if metric == "mse" else score)


def _range(
    start: Start, metric: MetricName | Cost, classes: tuple[Label, ...] | None, rmse: float | None
) -> tuple[float, float]:
    if start.range:
        if metric not in ("log_loss", "mae", "mse", "reward"):
            raise _refusal("This metric has bounds of its own. Leave out `range`.")
        return start.range
    if isinstance(metric, Cost):
        return 0, max(metric.cost.values())
    if metric in ("mae", "mse"):
        if not rmse:
            raise _refusal(
                f"Without labelled `data`, {metric} needs `range`: 0 and the largest "
                f"{'squared ' * (metric == 'mse')}error that should count in full, such as [0, 100]."
            )
        return 0, (WORST_ERROR * rmse) ** (2 if metric == "mse" else 1)
    if metric == "log_loss":
        return 0, math.log(LEAST_ODDS * len(classes or ()))
    return 0, 2 if metric == "brier" and len(classes or ()) > 2 else 1


def _check_arm(name: str, arm: Ensemble, control: Ensemble) -> None:
    """Callers send control's columns and expect its classes, whichever arm answers."""
    try:
        arm.schema.locate(control.schema.names)
    except InputError as error:
        raise _refusal(
            f"The arm {quoted(name)} needs the column {quoted(error.column)}, which the live version does "
            "not take. Make the version with more columns live, and the other an arm."
        ) from None
    if bool(arm.classes) != bool(control.classes) or not set(arm.classes or ()) <= set(control.classes or ()):
        answers = [listed(each.classes) if each.classes else "a number" for each in (arm, control)]
        raise _refusal(
            f"The arm {quoted(name)} answers {answers[0]}, and the live version {answers[1]}. "
            "Arms may only give answers that the live version can."
        )
