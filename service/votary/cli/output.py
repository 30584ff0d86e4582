"""What commands print: tables or JSON on standard output, notes on standard error.

Users' text is printed literally: markup is not interpreted, and control characters are escaped.
"""

import json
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
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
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


def print_table(rows: Sequence[Mapping[str, Any]], *, as_json: bool = False, title: str = "") -> None:
    """Print rows under their keys as headings, or the same rows as JSON."""
    if as_json:
        print_json(rows)
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if title:
        say(title)
    headings = list(dict.fromkeys(key for row in rows for key in row))
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        numeric = any(type(row.get(heading)) in (int, float) for row in rows)
        table.add_column(Text(plain(heading)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(row.get(heading))) for heading in headings))
    # A pipe has no width, and a script that reads it wants one line per row.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
