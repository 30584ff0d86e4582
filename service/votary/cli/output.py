"""What commands print: tables or JSON on standard output, notes on standard error.

Users' text is printed literally: markup is not interpreted, and control characters are escaped.
"""

import json
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]


def plain(value: object) -> str:
    """A value as one line of text, with control characters escaped so that a terminal does not run them."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(plain, value))
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def say(text: str = "") -> None:
    """Print one line of a command's result."""
    print(plain(text), flush=True)


def note(text: str) -> None:
    """Print one line of progress, warning or failure."""
    print(plain(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """Print JSON's own types, and the client's typed replies."""
    print(json.dumps(value, indent=2, default=_as_json))


def _as_json(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def without_empty_columns(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    filled = {key for row in rows for key, cell in row.items() if cell is not None and cell != []}
    return [{key: cell for key, cell in row.items() if key in filled} for row in rows]


def print_table(rows: Sequence[Mapping[str, Any]], *, as_json: bool = False, title: str = "") -> None:
    """Print rows under their keys as headings, or the same rows as JSON."""
    if as_json:
        print_json(rows)
        return
    if title:
        say(title)
    headings = list(dict.fromkeys(key for row in rows for key in row))
    numeric = [any(type(row.get(heading)) in (int, float) for row in rows) for heading in headings]
    lines = [[plain(cell) for cell in line] for line in (headings, *(map(row.get, headings) for row in rows))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    # A pipe has no width, and a script that reads it wants one line per row.
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    if sum(widths) + 2 * (len(widths) - 1) > room or not all(
        cell.isascii() for line in lines for cell in line
    ):
        _print_with_rich(lines, numeric)
        return
    for line in lines:
        cells = zip(line, widths, numeric, strict=True)
        text = "  ".join(cell.rjust(width) if right else cell.ljust(width) for cell, width, right in cells)
        typer.secho(text, bold=line is lines[0])


def _print_with_rich(lines: list[list[str]], numeric: list[bool]) -> None:
    """Rich folds long cells and measures wide characters, but it is slow to import."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading, right in zip(lines[0], numeric, strict=True):
        table.add_column(Text(heading), justify="right" if right else "left", overflow="fold")
    for line in lines[1:]:
        table.add_row(*map(Text, line))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
