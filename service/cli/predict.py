"""`votary predict`."""

import gzip
import os
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from ensembles.errors import InputError, VotaryError, quoted
from service.cli.building import (
    AllowOption,
    DefinitionArgument,
    ImportOption,
    NoPickleOption,
    TrustOption,
    built,
    loading_of,
)
from service.cli.output import note

if TYPE_CHECKING:
    from ensembles.tables import Format

FORMATS: dict[str, "Format"] = {
    "": "csv",
    ".csv": "csv",
    ".txt": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
}


def predict(
    file: DefinitionArgument,
    table: Annotated[Path, Argument(metavar="TABLE", help="CSV, Parquet or Arrow; - is standard input.")],
    out: Annotated[
        Path | None,
        Option(
            "--out",
            "-o",
            metavar="OUT",
            help=".csv, .csv.gz, .parquet or .arrow. Default: CSV on standard output",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(
            "--id-column",
            metavar="COLUMN",
            help="A column to copy to the answers. Repeatable. Default: those named like an id",
        ),
    ] = None,
    votes: Annotated[bool, Option(help="Add each member's vote and weight.")] = True,
    imports: ImportOption = None,
    no_pickle: NoPickleOption = False,
    trust: TrustOption = None,
    allow: AllowOption = None,
) -> None:
    """Score a table of any length, without a server.

    The answers appear whole or not at all.

    Example: votary predict models/wine.yaml bottles.csv -o answers.csv
    """
    from ensembles.tables import open_sheet
    from ensembles.tables.scoring import score_sheet

    out = None if str(out) == "-" else out
    format = _format_of(out) if out else "csv"
    if out and out.exists() and table.exists() and out.samefile(table):
        raise VotaryError(f"The answers would replace {table}. Give `-o` another name.")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that nothing is left behind
    with ExitStack() as stack:
        source = sys.stdin.buffer if str(table) == "-" else stack.enter_context(table.open("rb"))
        sink = stack.enter_context(_whole_or_nothing(out))
        if out and out.suffix.lower() == ".gz":
            sink = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 3, sink, mtime=0)))
        ensemble = built(file, loading_of(imports, no_pickle, trust), allow)
        try:
            with open_sheet(source, wanted=ensemble.schema.names) as sheet, _bar(source) as progress:
                summary = score_sheet(
                    ensemble, sheet, sink, format, keep=keep or None, votes=votes, progress=progress
                )
        except InputError as error:
            raise VotaryError(_placed(table, error)) from None
    for column, first in summary.first_unknown.items():
        count = summary.unknown[column]
        more = f" In all, {count:,} rows have unknown categories in this column." if count > 1 else ""
        note(f"Warning: {_placed(table, first)}{more}")
    if out:
        note(f"Wrote {summary.rows:,} {'row' if summary.rows == 1 else 'rows'} to {out}")


def _format_of(out: Path) -> "Format":
    suffix = Path(out.name.lower().removesuffix(".gz")).suffix
    if suffix not in FORMATS:
        raise VotaryError(
            f"Answers cannot be written as {quoted(suffix)}. Use .csv, .csv.gz, .parquet or .arrow."
        )
    return FORMATS[suffix]


def _placed(table: Path, error: InputError) -> str:
    """People count a file's rows from 1."""
    place = ["standard input" if str(table) == "-" else str(table)]
    place += [] if error.row is None else [f"data row {error.row + 1:,}"]
    place += [
        f"{what} {quoted(name)}"
        for what, name in (("column", error.column), ("member", error.member))
        if name
    ]
    return f"{', '.join(place)}: {error.message}"


@contextmanager
def _whole_or_nothing(out: Path | None) -> Iterator[IO[bytes]]:
    """A file is renamed into place. A pipe cannot take anything back, so it is sent the finished answers."""
    if out is None or (out.exists() and not out.is_file()):
        with ExitStack() as stack:
            pipe = stack.enter_context(out.open("wb")) if out else sys.stdout.buffer
            yield (spool := stack.enter_context(tempfile.TemporaryFile()))
            spool.seek(0)
            shutil.copyfileobj(spool, pipe)
            pipe.flush()
        return
    target = out.resolve()
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        sink = partial.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(out)) from None
    try:
        with sink:
            if target.exists():
                shutil.copymode(target, partial)
            yield sink
            sink.flush()
            os.fsync(sink.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _bar(source: IO[bytes]) -> Iterator[Callable[[int], None]]:
    """How far the file has been read, on a terminal."""
    if not sys.stderr.isatty():
        yield lambda rows: None
        return
    from rich.console import Console
    from rich.progress import Progress

    size = os.fstat(source.fileno()).st_size if source.seekable() else None
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Scoring", total=size)
        yield lambda rows: bar.update(
            task, description=f"{rows:,} rows", completed=source.tell() if size else 0
        )
