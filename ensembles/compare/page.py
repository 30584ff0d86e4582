"""A comparison as one HTML file that needs no script and no network."""

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import NamedTuple

from ensembles.compare.achieved import Report, achievements, reliability_subject
from ensembles.compare.display import MAX_MEMBERS, ComparisonReport, TextTable, legend, number, ranking

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 860, 420, 72, 170, 16, 48
LINE_HEIGHT = 14
SQUARE = 320  # the side of the reliability plot
CURVES = {"before": "#d9822b", "after": "#1fa36b"}  # colours that show on a light page and on a dark one

STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --faint: #667085; --rule: #dde1e8; --page: #fff;
  --strategy: #3563d9; --member: #c2701a; --chosen: #15895a }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --faint: #98a2b3; --rule: #333b49;
  --page: #14181f; --strategy: #7ea2ff; --member: #f0a95a; --chosen: #4fd19b } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page); max-width: 64rem;
  margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.2rem 0 .3rem; font-size: 1.15rem } p.note { color: var(--faint); margin: .2rem 0 .8rem }
.advice { border-left: 4px solid var(--chosen); padding: .1rem 1rem } code { overflow-wrap: anywhere }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .3rem .7rem; text-align: left; border-bottom: 1px solid var(--rule); white-space: nowrap }
.heat td { text-align: center; background: color-mix(in srgb, var(--strategy) var(--heat), transparent) }
svg { width: 100%; font-size: 12px } svg text { fill: var(--faint) } svg .grid { stroke: var(--rule) }
svg g text, circle { fill: currentColor } svg g line { stroke: currentColor; opacity: .35 }
polyline { fill: none; stroke: var(--strategy) }
.strategy { color: var(--strategy) } .member { color: var(--member) }
.chosen { color: var(--chosen); font-weight: 700 }
"""


class Point(NamedTuple):
    label: str
    cost: float
    score: float
    kind: str
    margin: float = 0.0


def page(title: str, report: ComparisonReport) -> str:
    advice, diversity = report["recommendation"], report["diversity"]
    points = [
        Point(
            row["name"],
            row["cost_us"],
            row["score"],
            "chosen" if row["line"] == advice["line"] else kind,
            row["margin"],
        )
        for part, kind in (("members", "member"), ("strategies", "strategy"))
        for row in report[part][:MAX_MEMBERS]
    ]
    parts = [
        f"<h1>{escape(title)}: members and combiners</h1>",
        f'<div class="advice"><p>{escape(advice["why"])}</p>',
        f"<p><code>{escape(advice['line'])}</code></p></div>",
        *(f"<p><strong>Warning:</strong> {escape(warning)}</p>" for warning in report["warnings"]),
        _section("Quality against running time", legend(report), _plot(points, report["metric"])),
        _section("Strategies", "", table(ranking(report, "strategies"))),
        *(
            f'<p class="note">Not tried: {escape(f"{name}. {why}")}</p>'
            for name, why in report["skipped"].items()
        ),
        _section("Members", "", table(ranking(report, "members"))),
        _section(
            "Disagreement",
            "The share of rows on which two members vote differently; for numbers, their RMS difference.",
            _matrix(diversity["members"], diversity["disagreement"], number),
        ),
        _section(
            "Correlation of errors",
            "Members that err on the same rows add little to each other.",
            _matrix(diversity["members"], diversity["error_correlation"], "{:.2f}".format),
        ),
    ]
    if achieved := report["achieved"]:
        note = "With the combiner as it is defined. The members and strategies above are scored after them."
        parts.insert(-2, _section("What the steps achieved", note, steps_achieved(achieved)))
    if report["cascade"]:
        curve = [
            Point(
                f"{p['max_disagreement']:.1%} ({p['disagreement']:.2%} seen)",
                p["cost_us"],
                p["score"],
                "strategy",
            )
            for p in report["cascade"]
        ]
        note = "Each point is a cascade held to that disagreement with the full vote."
        parts.append(_section("A cascade's trade-off", note, _plot(curve, report["metric"], joined=True)))
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{escape(title)}</title>"
    return (
        f'<!doctype html>\n<html lang="en">{head}<style>{STYLE}</style>\n' + "\n".join(parts) + "\n</html>\n"
    )


def steps_achieved(achieved: Mapping[str, Report]) -> str:
    """It needs none of the page's styles, so a notebook can show it too."""
    return "".join(
        f"<p><strong>{step}</strong>, out of fold: {escape(sentence)}</p>"
        + (_reliability_plot(achieved[step]) if step == "calibrate" else "")
        + table(by_class)
        for step, sentence, by_class in achievements(achieved)
    )


def _reliability_plot(calibration: Report) -> str:
    """On the diagonal, a probability means what it says. A point's area grows with its rows."""
    right, floor = LEFT + SQUARE, TOP + SQUARE
    faint = 'stroke="currentColor" stroke-opacity=".15"'
    caption = escape(f"probability of {reliability_subject(calibration)[:40]}")
    parts = [
        f'<path d="M{LEFT},{floor - offset}H{right}M{LEFT + offset},{TOP}V{floor}" {faint}/>'
        f'<text x="{LEFT - 8}" y="{floor - offset + 4}" text-anchor="end">{offset / SQUARE:.0%}</text>'
        f'<text x="{LEFT + offset}" y="{floor + 18}" text-anchor="middle">{offset / SQUARE:.0%}</text>'
        for offset in range(0, SQUARE + 1, SQUARE // 4)
    ]
    parts.append(
        f'<path d="M{LEFT},{floor}L{right},{TOP}" stroke="currentColor" stroke-dasharray="4 4" opacity=".5"/>'
        f'<text x="{LEFT + SQUARE / 2}" y="{floor + 40}" text-anchor="middle">{caption}</text>'
        f'<text transform="translate(18 {TOP + SQUARE / 2}) rotate(-90)" text-anchor="middle">observed</text>'
    )
    for rank, (when, colour) in enumerate(CURVES.items(), 1):
        points = calibration[when]["reliability"]
        places = [(LEFT + p["predicted"] * SQUARE, floor - p["observed"] * SQUARE) for p in points]
        most = max(point["rows"] for point in points)
        line = "L".join(f"{across:.1f},{down:.1f}" for across, down in places)
        circles = "".join(
            f'<circle cx="{across:.1f}" cy="{down:.1f}" r="{2 + 6 * (point["rows"] / most) ** 0.5:.1f}">'
            f"<title>{point['rows']:,} rows</title></circle>"
            for (across, down), point in zip(places, points, strict=True)
        )
        parts.append(
            f'<g color="{colour}" fill="currentColor"><path d="M{line}" fill="none" stroke="currentColor"/>'
            f'{circles}<text x="{right + 16}" y="{TOP + rank * 18}">● {when} calibration</text></g>'
        )
    width = right + RIGHT
    return (
        f'<svg viewBox="0 0 {width} {floor + BOTTOM}" style="display: block; max-width: {width}px" '
        f'role="img" font-size="12" fill="currentColor" aria-label="Reliability: {caption}">'
        f"{''.join(parts)}</svg>"
    )


def _section(heading: str, note: str, body: str) -> str:
    return f'<h2>{heading}</h2><p class="note">{escape(note)}</p><div class="wide">{body}</div>'


def _cells(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def table(rows: TextTable) -> str:
    body = "".join(f"<tr>{_cells('td', list(row.values()))}</tr>" for row in rows)
    return f"<table><tr>{_cells('th', list(rows[0]))}</tr>{body}</table>" if rows else ""


def _matrix(names: list[str], values: list[list[float | None]], shown: Callable[[float], str]) -> str:
    most = max((abs(value or 0) for row in values for value in row), default=0) or 1

    def cell(value: float | None) -> str:
        text = "" if value is None else shown(value)
        return f'<td style="--heat: {abs(value or 0) / most * 0.55:.0%}">{text}</td>'

    rows = (
        f"<tr>{_cells('th', [name])}{''.join(map(cell, row))}</tr>"
        for name, row in zip(names, values, strict=True)
    )
    return f'<table class="heat"><tr>{_cells("th", ["", *names])}</tr>{"".join(rows)}</table>'


def _scale(values: Sequence[float], start: float, end: float) -> tuple[Callable[[float], float], list[float]]:
    """An axis: the function from a value to its coordinate, and five ticks."""
    padding = (max(values) - min(values)) * 0.06 or abs(values[0]) * 0.01 or 0.1
    low, span = min(values) - padding, max(values) - min(values) + 2 * padding
    return lambda value: start + (value - low) / span * (end - start), [low + span * i / 4 for i in range(5)]


def _plot(points: list[Point], metric: str, joined: bool = False) -> str:
    """Labels stand in a column on the right, in the order of the scores, so that none hides another."""
    costs = [math.log10(max(point.cost, 1e-4)) for point in points]
    height = max(HEIGHT, LINE_HEIGHT * len(points) + TOP + BOTTOM)
    floor, edge = height - BOTTOM, WIDTH - RIGHT
    x, x_ticks = _scale(costs, LEFT, edge)
    y, y_ticks = _scale([p.score + side * p.margin for p in points for side in (-1, 1)], floor, TOP)
    parts = [
        f'<line class="grid" x1="{LEFT}" x2="{edge}" y1="{y(tick):.1f}" y2="{y(tick):.1f}"/>'
        f'<text x="{LEFT - 8}" y="{y(tick) + 4:.1f}" text-anchor="end">{number(tick)}</text>'
        for tick in y_ticks
    ]
    parts += [
        f'<text x="{x(m):.1f}" y="{floor + 18}" text-anchor="middle">{10**m:.2g}</text>' for m in x_ticks
    ]
    caption = f"{metric} against µs a row (logarithmic)"
    parts.append(f'<text x="{(LEFT + edge) / 2}" y="{floor + 40}" text-anchor="middle">{caption}</text>')
    places = [(x(cost), y(point.score)) for cost, point in zip(costs, points, strict=True)]
    if joined:
        parts.append(
            f'<polyline points="{" ".join(f"{across:.1f},{down:.1f}" for across, down in places)}"/>'
        )
    level = float(TOP - LINE_HEIGHT)
    for rank, ((across, down), point) in enumerate(
        sorted(zip(places, points, strict=True), key=lambda p: p[0][1])
    ):
        level = min(max(level + LINE_HEIGHT, down), floor - LINE_HEIGHT * (len(points) - rank - 1))
        radius = 7 if point.kind == "chosen" else 4.5  # so that it shows behind one with the same score
        reach = abs(y(point.score + point.margin) - down)
        parts.append(
            f'<g class="{point.kind}"><circle cx="{across:.1f}" cy="{down:.1f}" r="{radius}"/>'
            f'<line x1="{across:.1f}" x2="{across:.1f}" y1="{down - reach:.1f}" y2="{down + reach:.1f}"/>'
            f'<line x1="{across:.1f}" y1="{down:.1f}" x2="{edge + 10}" y2="{level:.1f}" '
            'stroke-dasharray="2 3"/>'
            f'<text x="{edge + 14}" y="{level + 4:.1f}">{escape(point.label[:24])}</text></g>'
        )
    return f'<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{caption}">{"".join(parts)}</svg>'
