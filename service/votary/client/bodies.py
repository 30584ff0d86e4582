"""Turns Python's rows and frames into request bodies, and a table reply back into a frame.

A frame travels as Arrow, which keeps its dtypes. pandas and Polars are never imported here: whoever passes
such a frame has imported its library already.
"""

import json
import os
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeGuard

from ensembles.errors import InputError

ARROW = "application/vnd.apache.arrow.stream"

Body = tuple[bytes, str]  # the content and its media type
Rows = Iterable[Mapping[str, Any] | Iterable[Any]]


class Frame(Protocol):
    """A pandas or Polars frame, or an Arrow table."""

    @property
    def columns(self) -> Any: ...


def is_frame(value: object) -> TypeGuard[Frame]:
    return hasattr(type(value), "columns") and hasattr(value, "shape")


def sending(body: Body) -> dict[str, Any]:
    """The arguments of a request that has this body."""
    return {"content": body[0], "headers": {"content-type": body[1]}}


def json_body(value: Any) -> Body:
    return json.dumps(value, default=_plain).encode(), "application/json"


def rows_body(key: str, rows: Any, named: Collection[str | None]) -> Body:
    """A frame as Arrow, or other rows as JSON under `key`. `named` columns may be levels of the index."""
    if isinstance(rows, Mapping) or (hasattr(rows, "iloc") and rows.ndim == 1):
        raise InputError(
            f"A {type(rows).__name__} could be one row or several. Give a frame, or a list such as [row].",
            code="bad_row",
        )
    if not is_frame(rows):
        return json_body({key: rows})
    import pyarrow as pa

    if _is_pandas(rows):
        columns = _pandas_columns(rows, named)
        names = [name for name, _ in columns]
        try:
            table = pa.table([pa.array(cells, from_pandas=True) for _, cells in columns], names=names)
        except (pa.ArrowException, TypeError, OverflowError):
            # Some column has no Arrow type, as when it mixes text with numbers. JSON types each cell.
            by_row = zip(
                *(cells.astype(object).where(cells.notna(), None) for _, cells in columns), strict=True
            )
            return json_body({key: [dict(zip(names, row, strict=True)) for row in by_row]})
    else:
        table = pa.table(rows)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue().to_pybytes(), ARROW


def write_parquet(frame: Any, path: Path) -> None:
    """A frame without its index, but with its dtypes, from which a member's reading may be decided."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pa.Table.from_pandas(frame, preserve_index=False) if _is_pandas(frame) else pa.table(frame)
        pq.write_table(table, path)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"The frame cannot be sent as Parquet: {error}. Give each column one type, or send a CSV file.",
            code="bad_value",
        ) from None


def frame_like(sent: Any, reply: bytes, id_column: str | None, request_id: str) -> Any:
    """An Arrow reply as the kind of frame that was `sent`, with its index and its own ids."""
    import pyarrow as pa

    table = pa.ipc.open_stream(reply).read_all()
    # The server matches names loosely, and answers every id as text or as int64.
    own_ids = id_column if "id" in table.column_names else None
    if not _is_pandas(sent):
        if own_ids and own_ids in (given := pa.table(sent)).column_names:
            table = table.set_column(0, "id", given[own_ids])
        polars = sys.modules.get("polars")
        return polars.from_arrow(table) if polars and isinstance(sent, polars.DataFrame) else table
    frame = table.to_pandas()
    for name, cells in zip(table.column_names, table.columns, strict=True):
        # An abstention would otherwise turn integer labels into floats, and booleans into objects.
        if cells.null_count and (dtype := {"int64": "Int64", "bool": "boolean"}.get(str(cells.type))):
            frame[name] = cells.to_pandas(integer_object_nulls=True).astype(dtype)
    frame.index = sent.index
    if own_ids and (ids := dict(_pandas_columns(sent, [own_ids])).get(own_ids)) is not None:
        frame["id"] = ids.set_axis(frame.index)
    frame.attrs["id"] = request_id
    return frame


def _is_pandas(frame: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(frame, pandas.DataFrame)


def _pandas_columns(frame: Any, named: Collection[str | None]) -> list[tuple[str, Any]]:
    levels = [name for name in frame.index.names if name and name in named and name not in frame.columns]
    from_index = [(name, frame.index.get_level_values(name).to_series()) for name in levels]
    return [(str(name), cells) for name, cells in (*frame.items(), *from_index)]


def _plain(value: Any) -> Any:
    """What JSON writes in place of a value that it has no type for."""
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if pandas and isinstance(value, pandas.Series):
        return value.to_dict()  # as a list, a row would be matched by position and not by name
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        if names := value.dtype.names:  # The rows of a record array are matched by name too.
            return list(value) if value.ndim else {name: value[name] for name in names}
        if value.dtype.kind not in "mM":
            return value.tolist()
        # `tolist` gives integers for nanoseconds.
        return list(value) if value.ndim else None if str(value) == "NaT" else str(value)
    if isinstance(value, bytes):
        raise InputError("Bytes cannot be sent as a value. Decode them to text.", code="bad_row")
    return list(value) if isinstance(value, Iterable) else str(value)
