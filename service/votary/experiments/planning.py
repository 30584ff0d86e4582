"""Makes a plan: checks a request to start against the ensemble, and fills in the defaults."""

import math
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

from ensembles.builds.scores import positive_class
from ensembles.data.schema import Label, Schema, spelled
from ensembles.ensemble import Ensemble, Nested
from ensembles.errors import InputError, VotaryError, listed, quoted
from ensembles.metrics import RowMetric, class_costs, class_index, described_costs, metrics_for
from ensembles.options import SECONDS
from ensembles.result import label_text
from votary.experiments.actions import CANARY_STEPS, time_waiting
from votary.experiments.bodies import CONTROL, METRIC_NAMES, Cost, MetricName, Start
from votary.experiments.plan import Plan, row_metric
from votary.records.feedback import LARGEST_VALUE
from votary.records.join import MAX_ROWS

ERROR_CODE = "bad_experiment"
MAX_MEMBERS = 100
MAX_BYTES = 2**29  # of records, since a report reads them all into memory
WORST_ERROR = 5  # By default an error is clipped at this many times control's RMSE on `data`.
LOG_LOSS_CLIP_FACTOR = (
    50  # By default log loss is clipped at a probability this many times below a uniform guess.
)
ERROR_MARGIN = 0.02  # The default margin is this share of control's error on `data`,
RANGE_MARGIN = 0.001  # and at least this share of the metric's range.
# A canary must end in time, and half the margin takes four times the labels. So its shares of the error and
# of the range are this many times larger, as long as its margin stays below the error itself.
CANARY_MARGIN_FACTOR = 5
CANARY_DEADLINE = 7 * SECONDS["d"]  # by default, besides the time spent waiting for labels


def draft_plan(start: Start, control: Ensemble) -> Plan:
    """The part of the plan that needs no arm, so that a mistake is refused before any arm is built."""
    classes, reference = control.classes, control.reference
    metric, positive = _checked_metric(start.metric, control), positive_class(control.threshold)
    low, high = _range(start, row_metric(metric, classes, positive), control)
    arms = [CONTROL, *start.arms]
    shares = [start.shares[arm] if start.shares else 1 for arm in arms]
    deadline = start.deadline
    if start.mode == "canary":
        first = CANARY_STEPS[0][0]
        shares = [1 - first, first]
        deadline = deadline or CANARY_DEADLINE + time_waiting(start.mode, start.label_delay)
    if not (shares[0] and any(shares[1:])):
        raise _refusal("Control and at least one other arm need a share above 0, or nothing can be compared.")
    shares = [share / sum(shares) for share in shares]
    return Plan(
        **start.model_dump(include={"mode", "labels", "label_delay", "alpha", "unit_window"}),
        metric=metric,
        salt=secrets.token_hex(8),
        arms=arms,
        shares=None if start.mode == "shadow" else shares,
        stages=[shares] if start.is_auto and start.mode != "shadow" else [],
        auto=start.is_auto,
        deadline=deadline,
        classes=list(classes) if classes else None,
        positive=positive,
        default_label=_default_label(start, classes),
        margin=RANGE_MARGIN * (high - low) if start.margin is None else start.margin,
        range=(low, high),
        range_given=start.range is not None,
        class_shares=None if reference is None or reference.labels is None else reference.labels.tolist(),
        max_rows=start.max_rows or MAX_ROWS,
    )


def finish_plan(draft: Plan, start: Start, arms: Mapping[str, Ensemble], score: float | None) -> Plan:
    """`arms` has control first, and `score` is control's on `data`."""
    members: dict[str, str] = {}
    for arm, ensemble in arms.items():
        _check_arm(arm, ensemble, arms[CONTROL])
        for name, member in zip(ensemble.names, ensemble.members, strict=True):
            if len(members) < MAX_MEMBERS and member.key not in members.values():
                members[f"{arm}/{name}" if name in members else name] = member.key
    plan = Plan.model_validate(draft.model_dump() | {"members": members, "centre": score})
    if start.margin is None:
        plan.margin = default_margin(plan, canary=plan.mode == "canary")
    most = min(MAX_ROWS, MAX_BYTES // plan.layout.itemsize)
    if (start.max_rows or 0) > most:
        raise _refusal(f"This experiment can record at most {most:,} rows. Lower `max_rows`.")
    plan.max_rows = start.max_rows or most
    return plan


def default_margin(plan: Plan, *, canary: bool) -> float:
    least = RANGE_MARGIN * (plan.range[1] - plan.range[0])
    factor = CANARY_MARGIN_FACTOR if canary else 1
    if plan.centre is None:
        return factor * least
    error = plan.row_metric.error(plan.centre)
    return max(least, min(error, factor * max(least, ERROR_MARGIN * error)))


def _refusal(message: str) -> VotaryError:
    return VotaryError(message, code=ERROR_CODE)


def lacks_score(plan: Plan, description: Mapping[str, Any]) -> bool:
    """Whether a version has labelled `data`, but was stored by a release that did not measure this metric."""
    if description["scores"] is None or plan.metric == "reward":
        return False
    if isinstance(plan.metric, Cost):
        return "recall_by_class" not in description
    return plan.metric not in _scores(description)


def score_on_data(plan: Plan, description: Mapping[str, Any]) -> float | None:
    """A version's score on `data` by the plan's metric, if its description gives one."""
    if not isinstance(plan.metric, Cost):
        return _scores(description).get(plan.metric)
    recalls = description.get("recall_by_class")
    if recalls is None or plan.class_shares is None:
        return None
    by_class = zip(plan.classes or (), plan.metric.cost.values(), plan.class_shares, strict=True)
    return float(sum(cost * share * (1 - recalls[label_text(c)]) for c, cost, share in by_class if share))


def _scores(description: Mapping[str, Any]) -> dict[str, float | None]:
    scores: dict[str, float | None] = description["scores"] or {}
    rmse = scores.get("rmse")
    return scores if rmse is None else {"mse": rmse**2} | scores  # Older versions have only the root.


def _checked_metric(metric: MetricName | Cost, control: Ensemble) -> MetricName | Cost:
    """A table of costs comes back with every class, in the order of the classes."""
    classes = control.classes
    if classes and (isinstance(metric, Cost) or metric == "cost"):
        if isinstance(metric, Cost):
            costs = class_costs(metric.cost, classes, ERROR_CODE)
        elif not (costs := described_costs(control.description) or []):
            raise _refusal(
                "The metric `cost` needs the cost of missing each class. Add `costs` to the definition, or "
                'write {"cost": {CLASS: NUMBER, …}}.'
            )
        return Cost(cost=dict(zip(map(spelled, classes), costs, strict=True)))
    suitable = [name for name in metrics_for(classes) if name in METRIC_NAMES]
    if metric in (*suitable, "reward"):
        return metric
    if not classes:
        raise _refusal(
            f"This ensemble predicts a number, so its `metric` is {', '.join(suitable)} or reward."
        )
    raise _refusal(
        f"This ensemble predicts a class, one of {len(classes)}, so {metric} does not apply. "
        f"Use {', '.join(suitable)}, a cost or reward."
    )


def _default_label(start: Start, classes: tuple[Label, ...] | None) -> Label | None:
    label = start.default_label
    if label is None:
        return None
    if classes and start.metric != "reward":
        return classes[class_index(label, classes, "`default_label`", ERROR_CODE)]
    try:
        if abs(number := float(label)) <= LARGEST_VALUE:
            return number
    except (ValueError, OverflowError):
        pass
    raise _refusal(f"For this metric `default_label` is a number, not {quoted(label)}.")


def _range(start: Start, metric: RowMetric, control: Ensemble) -> tuple[float, float]:
    """The bounds of one row's score, without which no interval is valid."""
    if metric.is_bounded:
        if start.range:
            raise _refusal("This metric has bounds of its own. Leave out `range`.")
        return metric.bounds
    if start.range:
        return start.range
    if metric.name == "reward":
        return 0, 1
    if metric.name == "log_loss":
        return 0, math.log(LOG_LOSS_CLIP_FACTOR * len(control.classes or ()))
    rmse, squared = _scores(control.describe()).get("rmse"), metric.name == "mse"
    if not rmse:
        raise _refusal(
            f"Without labelled `data`, {metric.name} needs `range`: 0 and the largest "
            f"{'squared error' if squared else 'error'} that should count in full, such as [0, 100]."
        )
    return 0, (WORST_ERROR * rmse) ** (2 if squared else 1)


def _check_arm(name: str, arm: Ensemble, control: Ensemble) -> None:
    """Callers send control's columns and expect its classes, whichever arm answers."""
    try:
        arm.schema.locate(control.schema.names)
    except InputError as error:
        raise _refusal(
            f"The arm {quoted(name)} needs the column {quoted(error.column)}, which the live version does "
            "not take. Make the version with more columns live, and the other an arm."
        ) from None
    if column := next(_misread_if_absent(arm, control.schema), None):
        raise _refusal(
            f"A row may leave out {quoted(column)}, and the arm {quoted(name)} would then get another value "
            "than if it were live. Give the members the same `missing`, or make the arm's version live."
        )
    if bool(arm.classes) != bool(control.classes) or not set(arm.classes or ()) <= set(control.classes or ()):
        answers = [listed(each.classes) if each.classes else "a number" for each in (arm, control)]
        raise _refusal(
            f"The arm {quoted(name)} answers {answers[0]}, and the live version {answers[1]}. "
            "Arms may only give answers that the live version can."
        )


def _misread_if_absent(arm: Ensemble, schema: Schema) -> Iterator[str]:
    """Rows are decoded by control's `schema`, which fills an absent key with either 0 or a missing value."""
    for member in arm.members:
        if isinstance(member, Nested):
            yield from _misread_if_absent(member.ensemble, schema)
            continue
        for own, j in zip(member.schema.inputs, member.schema.locate(schema.names), strict=True):
            filled = "zero" if schema.inputs[j].absent == "zero" else "missing"
            if schema.inputs[j].optional and own.absent not in ("either", filled):
                yield own.name
