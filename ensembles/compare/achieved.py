"""Words what the steps after the combiner achieved out of fold, for the terminal, the page and notebooks."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ensembles.compare.display import TextTable, number

MAX_CLASSES = 50
TEXT_WIDTH = 40  # of the reliability plot in a terminal
METHODS = {"platt": "Platt scaling", "temperature": "a temperature", "isotonic": "isotonic regression"}

Report = Mapping[str, Any]


class Achievement(NamedTuple):
    step: str
    sentence: str
    by_class: TextTable


def achievements(achieved: Mapping[str, Report] | None) -> list[Achievement]:
    """`achieved` is that of a description or a comparison. A later release may report further steps."""
    reports = {step: (achieved or {}).get(step) for step in _STEPS}
    return [Achievement(step, *_STEPS[step](report)) for step, report in reports.items() if report]


def reliability_subject(calibration: Report) -> str:
    classes = list(calibration["by_class"])
    return f'"{classes[1]}"' if len(classes) == 2 else "the likeliest class"


def reliability_table(calibration: Report) -> TextTable:
    """The reliability plot in text: a line for each bin, with a bar at the probability that was given."""

    def drawn(point: Report) -> str:
        line = ["."] * (TEXT_WIDTH + 1)
        line[round(point["predicted"] * TEXT_WIDTH)] = "|"
        line[round(point["observed"] * TEXT_WIDTH)] = "o"
        return "".join(line)

    return [
        {
            f"probability of {reliability_subject(calibration)}": _percent(point["predicted"]),
            "observed": _percent(point["observed"]),
            "rows": f"{point['rows']:,}",
            "from 0 to 100%: | predicted, o observed": drawn(point),
        }
        for point in calibration["after"]["reliability"]
    ]


def _percent(share: float | None) -> str:
    if share is None:
        return ""
    return f"{share:.2%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.1%}"


def _by_class(report: Report, columns: Mapping[str, str]) -> TextTable:
    """`columns` has each figure's heading. Of too many classes, those with the most rows are shown."""
    classes = report.get("by_class", {})
    shown = set(sorted(classes, key=lambda label: -classes[label]["rows"])[:MAX_CLASSES])
    table = [
        {"class": label, "rows": f"{figures['rows']:,}"}
        | {
            heading: (number if key in ("cost", "mean_size") else _percent)(figures.get(key))
            for key, heading in columns.items()
        }
        for label, figures in classes.items()
        if label in shown
    ]
    if more := len(classes) - len(table):
        table.append(dict.fromkeys(table[0], "") | {"class": f"(and {more:,} more)"})
    return table


def _calibrate(report: Report) -> tuple[str, TextTable]:
    log_loss, error = (
        f"from {number(report['before'][name])} to {number(report['after'][name])}"
        for name in ("log_loss", "calibration_error")
    )
    columns = {"rate": "true rate", "before": "mean probability before", "after": "after"}
    method = METHODS.get(report["method"], "calibration")
    sentence = f"With {method}, log loss goes {log_loss}, and calibration error {error}."
    return sentence, _by_class(report, columns)


def _costs(report: Report) -> tuple[str, TextTable]:
    sentence = f"The mean cost goes from {number(report['before'])} to {number(report['after'])}."
    columns = {"recall_before": "recall before", "recall": "after", "cost": "mean cost"}
    return sentence, _by_class(report, columns)


def _max_error(report: Report) -> tuple[str, TextTable]:
    sentence = f"It answers {_percent(report['answered'])} of the rows"
    if report["error"] is not None:
        sentence += f", and {_percent(report['error'])} of those answers are wrong"
    sentence += f" (the limit is {100 * report['limit']:g}%)."
    return sentence, _by_class(report, {"answered": "answered", "error": "wrong"})


def _coverage(report: Report) -> tuple[str, TextTable]:
    kind, extent = ("sets", "size") if "mean_size" in report else ("intervals", "width")
    mean = number(report.get(f"mean_{extent}")) or "infinite"
    sentence = (
        f"The {kind} hold the truth for {_percent(report['covered'])} of the rows (the level is "
        f"{100 * report['level']:g}%), and their mean {extent} is {mean}."
    )
    return sentence, _by_class(report, {"covered": "covered", "mean_size": "mean size"})


_STEPS: dict[str, Callable[[Report], tuple[str, TextTable]]] = {
    "calibrate": _calibrate,
    "costs": _costs,
    "max_error": _max_error,
    "coverage": _coverage,
}
