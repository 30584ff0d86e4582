"""The sentence that opens a report: what to do, and why."""

from votary.experiments.shapes import CONTROL, ArmReport, Cost, Report

SPOKEN = {
    "balanced_accuracy": "balanced accuracy",
    "brier": "Brier score",
    "log_loss": "log loss",
    "mae": "mean absolute error",
    "mse": "mean squared error",
}


def summarise(report: Report) -> str:
    challengers = {name: arm for name, arm in report.arms.items() if name != CONTROL}
    running = report.status == "running"
    if report.promoted:
        arm = challengers.get(report.promoted)
        return (
            f'Nothing to do: "{report.promoted}" was promoted{f", and {_gap(report, arm)}" if arm else ""}.'
        )
    if report.winner:
        return f'Promote "{report.winner}": {_gap(report, challengers[report.winner])}.'
    for name, arm in challengers.items():
        if arm.verdict == "withheld":
            return f'Do not decide on "{name}" yet: {arm.reason}.'
    undecided = {name: arm for name, arm in challengers.items() if arm.verdict == "undecided"}
    if not undecided:
        found = ", ".join(f'"{name}" is {arm.verdict}' for name, arm in challengers.items())
        return f"Keep control{' and stop the experiment' if running else ''}: {found}."
    if not report.rows and running:
        return "Send some traffic: no prediction has been recorded yet."
    if report.rows and report.waiting == report.rows:
        return f"Wait: all {report.rows:,} rows are younger than the label delay."
    if report.rows and not report.labelled:
        wanted = "reward" if report.metric == "reward" else "label"
        strays = f", and {report.unmatched_feedback:,} ids in feedback match no prediction"
        return f"Send feedback: no row has a {wanted} yet{strays if report.unmatched_feedback else ''}."
    state = f"no arm is shown to be better after {report.labelled:,} labels"
    if not running or report.rows + report.repeated >= report.max_rows:
        return f"Keep control unless more feedback comes: recording has ended, and {state}."
    needed = [arm.labels_needed for arm in undecided.values() if arm.labels_needed]
    return f"Keep it running: {state}{f', and a verdict may take {min(needed):,} more' if needed else ''}."


def _gap(report: Report, arm: ArmReport) -> str:
    if arm.difference is None or arm.interval is None:
        return "it has no labelled rows"
    metric = "cost" if isinstance(report.metric, Cost) else SPOKEN.get(report.metric, report.metric)
    sign = 1 if arm.difference >= 0 else -1
    scale, unit, style = (100, " points", ".2f") if metric.endswith("accuracy") else (1, "", ".4g")
    size, low, high = (
        format(value * scale, style)
        for value in [abs(arm.difference), *sorted(sign * e for e in arm.interval)]
    )
    return (
        f"its {metric} is {size}{unit} {'higher' if sign > 0 else 'lower'} than control's "
        f"({100 * (1 - report.alpha):g}% interval {low} to {high}) on {arm.labelled:,} labelled rows"
    )
