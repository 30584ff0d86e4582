"""Formats a comparison's numbers and tables as text, for both the terminal and the HTML page."""

from typing import Any

ComparisonReport = dict[str, Any]
TextTable = list[dict[str, str]]  # each row's cells, by heading

MAX_MEMBERS = 20
SHOWN_SCORES = ("accuracy", "auc", "log_loss", "rmse", "mae", "r2")  # in a table of members
CURRENT = "as defined"  # the name of the definition's own combiner, if it is none of the usual strategies


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return ""
    if abs(value) >= 1000:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.2g}" if 0 < abs(value) < 5e-5 else f"{value:{sign}.4f}"


def legend(report: ComparisonReport) -> str:
    better = "higher" if report["higher_is_better"] else "lower"
    about = report.get("about", "out of fold where a combiner learns from labels")
    return (
        f"{report['metric']} on {report['rows']:,} rows ({better} is better), {about}. ± is a 95% interval. "
        "The µs are counted, not timed."
    )


def ranking(report: ComparisonReport, part: str) -> TextTable:
    """`part` is "members" or "strategies"."""
    heading = "member" if part == "members" else "strategy"
    return [
        {
            heading: row["name"] + (" (current)" if row["current"] and row["name"] != CURRENT else ""),
            report["metric"]: f"{number(row['score'])} ± {number(row['margin'])}",
            "against the best": f"{number(row['difference'], '+')} ± {number(row['difference_margin'])}"
            if row["difference_margin"] or row["difference"]
            else "best",
            "µs a row": f"{row['cost_us']:,.2f}",
            **(
                {"adds to the vote": number(row["adds"], "+")} if part == "members" else {"line": row["line"]}
            ),
        }
        for row in report[part][:MAX_MEMBERS]
    ]


def pairs(report: ComparisonReport) -> TextTable:
    """The pairs of members, most alike first."""
    diversity = report["diversity"]
    names, apart, together = diversity["members"], diversity["disagreement"], diversity["error_correlation"]
    places = sorted(((i, j) for j in range(len(names)) for i in range(j)), key=lambda p: apart[p[0]][p[1]])
    return [
        {
            "pair": f"{names[i]}, {names[j]}",
            "disagreement": number(apart[i][j]),
            "correlation of errors": "" if together[i][j] is None else f"{together[i][j]:.2f}",
        }
        for i, j in places
    ]
