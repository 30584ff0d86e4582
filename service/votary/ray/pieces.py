"""A Parquet data set, cut into pieces: runs of row groups that any node can read by itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from pyarrow import parquet

from ensembles import threads
from ensembles.errors import InputError, VotaryError

PIECE_ROWS = 250_000  # enough to outweigh the overhead of a Ray task
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Piece:
    system: Any  # the fsspec file system
    file: str
    partition: dict[str, str | None]  # the columns that its folders stand for, as in `city=Oslo/`
    groups: range  # its row groups
    start: int  # how many of the file's rows come before it

    def read(self) -> bytes:
        """Its rows, as an Arrow stream."""
        try:
            with self.system.open(self.file) as source:
                file = parquet.ParquetFile(source)
                rows = file.read_row_groups(self.groups) if self.groups else file.schema_arrow.empty_table()
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"a node cannot read it ({error}). Put the data set where all nodes find it under one name."
            ) from None
        for name, value in self.partition.items():
            if name not in rows.column_names:
                rows = rows.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(rows)))
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as writer:
            writer.write_table(rows)
        return bytes(sink.getvalue())


def find_pieces(place: str) -> list[Piece]:
    """The pieces of a file, or of a folder's files in order of name. `_SUCCESS` and the like are skipped."""
    try:
        system, root = fsspec.url_to_fs(place)
        found = {file: file.removeprefix(root).split("/") for file in sorted(system.find(root))}
    except Exception as error:  # each file system has errors of its own
        raise VotaryError(f"{place} cannot be listed: {error}") from None
    files = [file for file, parts in found.items() if not any(part.startswith(("_", ".")) for part in parts)]
    if not files:
        raise VotaryError(f"{place} holds no files. With `--ray`, give a Parquet file or a folder of them.")
    cut = threads.parallel_map(lambda file: list(_cut(system, file, found[file][:-1])), files)
    return [piece for pieces in cut for piece in pieces]


def _cut(system: Any, file: str, folders: list[str]) -> Iterator[Piece]:
    pairs = (unquote(folder).split("=", 1) for folder in folders if "=" in folder)
    partition = {name: None if value == NO_PARTITION else value for name, value in pairs}
    try:
        with system.open(file) as source:
            footer = parquet.read_metadata(source)
    except pa.ArrowException:
        raise VotaryError(f"{file} is not a whole Parquet file, and `--ray` reads nothing else.") from None
    first = start = rows = 0
    for group in range(footer.num_row_groups):
        if rows - start >= PIECE_ROWS:
            yield Piece(system, file, partition, range(first, group), start)
            first, start = group, rows
        rows += footer.row_group(group).num_rows
    yield Piece(system, file, partition, range(first, footer.num_row_groups), start)
