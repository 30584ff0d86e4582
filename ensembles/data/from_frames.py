"""Decodes Python's containers of rows into a Table: pandas, Polars, Arrow, NumPy, lists and dicts."""

import sys
from collections.abc import Callable, Mapping, Sequence, Sized
from itertools import pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.blocks import Blocks
from ensembles.data.cells import Word, encode_cells, plain_texts
from ensembles.data.from_rows import from_cells, from_rows
from ensembles.data.schema import Input, Schema, SchemaCache, fold_name
from ensembles.data.table import Floats, Table
from ensembles.errors import InputError, listed

# Up to here, taking a pandas frame apart by column costs more than reading it cell by cell.
FEW_ROWS = 48


def as_table(schema: Schema, rows: Any) -> Table:
    if isinstance(rows, list | tuple):
        if len(schema) == 1 and rows and all(isinstance(row, str) for row in rows):
            return from_cells(schema, list(rows))
        return from_rows(schema, rows)
    if isinstance(rows, Table):
        return rows.to(schema)
    if isinstance(rows, np.ndarray):
        return _from_array(schema, rows)
    if isinstance(rows, Mapping):
        if rows and all(map(_is_column, rows.values())):
            return from_columns(schema, list(rows), list(rows.values()).__getitem__)
        return from_rows(schema, [rows])
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(rows, pandas.DataFrame):
        return _from_pandas(schema, rows)
    if pandas and isinstance(rows, pandas.Series):
        one_row = len(schema) > 1 or fold_name(schema.names[0]) in map(
            fold_name, map(str, rows.index[:10_000])
        )
        return _from_pandas(schema, rows.to_frame().T if one_row else rows.to_frame(schema.names[0]))
    if hasattr(rows, "__arrow_c_stream__"):
        import pyarrow as pa

        arrow = pa.table(rows)
        return from_columns(schema, arrow.column_names, arrow.column)
    if hasattr(rows, "toarray"):
        return _from_array(schema, rows.toarray())
    raise InputError(
        f"Rows cannot be read from a {type(rows).__name__}. "
        "Pass a pandas or Polars frame, an array or a list of dicts.",
        code="bad_row",
    )


def _is_column(cells: object) -> bool:
    return (
        isinstance(cells, Sized)
        and not isinstance(cells, str | bytes | Mapping)
        and getattr(cells, "ndim", 1) == 1
    )


def from_columns(schema: Schema, names: Sequence[object], column_at: Callable[[int], Any]) -> Table:
    """A Table from named columns, each a list or a NumPy, pandas or Arrow array."""
    blocks = _encode_columns(schema, names, column_at)
    values = blocks.matrix()
    if values is None:  # Only a number that is too large for float64 gets past `encode_column`.
        return from_columns(schema, names, lambda j: list(column_at(j)))
    return Table(schema, values, blocks.words)


def as_blocks(schema: Schema, rows: Any) -> Blocks | None:
    """A frame's or an array's columns, with no copy of those that hold plain numbers.

    None for few rows, for other containers and for a fault. `as_table` reads those, or words the refusal.
    """
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(rows, pandas.DataFrame):
            return _pandas_blocks(schema, rows) if len(rows) > FEW_ROWS else None
        if type(rows) is np.ndarray and rows.ndim == 2 and len(rows) > FEW_ROWS:
            plain = rows.shape[1] == len(schema) and rows.dtype.kind in "biuf" and not schema.coded
            return Blocks([rows.T]) if plain else None
        if hasattr(rows, "__arrow_c_stream__") and len(getattr(rows, "shape", ())) == 2:
            import pyarrow as pa

            arrow = pa.table(rows)
            return _encode_columns(schema, arrow.column_names, arrow.column)
    except InputError:
        pass
    return None


def _encode_columns(schema: Schema, names: Sequence[object], column_at: Callable[[int], Any]) -> Blocks:
    words: list[Word] = []
    pairs = zip(schema.inputs, positions_of(schema, names), strict=True)
    columns = [encode_column(column, column_at(position), words) for column, position in pairs]
    if len(lengths := {len(column) for column in columns}) > 1:
        raise InputError(
            f"The columns have different lengths ({listed(sorted(lengths))}). Send one value for each row.",
            code="wrong_length",
        )
    return Blocks([column[None] for column in columns], None, words)


def positions_of(schema: Schema, names: Sequence[object]) -> Sequence[int]:
    if tuple(names) == schema.names:
        return range(len(schema))
    # Members trained on a bare array know no names, so order is all there is to go by.
    if schema.positional and len(names) == len(schema) and set(names).isdisjoint(schema.names):
        return range(len(schema))
    return schema.locate(names)


def _from_array(schema: Schema, array: NDArray[Any]) -> Table:
    if array.dtype.names:
        names = array.dtype.names
        return from_columns(schema, names, lambda j: array[names[j]])
    if array.ndim == 1:
        array = array[:, None] if len(schema) == 1 else array[None, :]
    if array.ndim != 2 or array.shape[1] != len(schema):
        raise InputError(
            f"The array has shape {array.shape}, but the inputs are these {len(schema)}: "
            f"{listed(schema.names)}.",
            code="wrong_length",
        )
    if array.dtype.kind in "biuf" and not schema.coded:
        values = np.ascontiguousarray(array, dtype=np.float64)
        if array.dtype.kind != "f" or not np.count_nonzero(np.isinf(values)):
            return Table(schema, values)
    return from_columns(schema, schema.names, lambda j: array[:, j])


def _from_pandas(schema: Schema, frame: Any) -> Table:
    if len(frame) > FEW_ROWS:
        if (blocks := as_blocks(schema, frame)) and (values := blocks.matrix()) is not None:
            return Table(schema, values, blocks.words)
        return from_columns(schema, frame.columns.tolist(), lambda j: frame.iloc[:, j])
    cells = frame.to_numpy()
    if not isinstance(positions := _pandas_positions(schema, frame), range):
        cells = cells[:, positions]
    if cells.dtype.kind in "biuf" and not schema.coded:
        return _from_array(schema, cells)
    if cells.dtype != object:
        cells = frame.iloc[:, list(positions)].astype(object).to_numpy()  # each column keeps its own type
    return from_cells(schema, cells.ravel().tolist())


def _pandas_positions(schema: Schema, frame: Any) -> Sequence[int]:
    """`positions_of` for a frame. Names that pandas holds in Arrow are slow to list, and quick to compare."""
    if not _is_arrow(frame.columns):
        return positions_of(schema, frame.columns.tolist())
    names, last = frame.columns.array.__arrow_array__(), _last_names.get(schema)
    if (seen := last[0]) is None or not names.equals(seen[0]):
        seen = last[0] = names, positions_of(schema, frame.columns.tolist())
    positions: Sequence[int] = seen[1]
    return positions


# For each schema, the names of the last frame that was read, with the inputs' positions among them.
_last_names: SchemaCache[list[Any]] = SchemaCache(lambda _: [None])


def _is_arrow(cells: Any) -> bool:
    return getattr(cells.dtype, "storage", None) == "pyarrow"


class _Objects(np.ndarray):
    """A frame's column of objects. A Series would take longer to make, and to factorize into an Index."""

    def factorize(self) -> Any:
        return sys.modules["pandas"].factorize(np.asarray(self))


def _pandas_blocks(schema: Schema, frame: Any) -> Blocks | None:
    """Read the arrays in which pandas keeps its columns, since a Series is slower to make than to score.

    They are no public interface, so a release that keeps them elsewhere is read through `iloc`.
    """
    try:
        held = [(block.values, block.mgr_locs.as_array) for block in frame._mgr.blocks]
    except AttributeError:
        return None
    positions = _pandas_positions(schema, frame)
    # For each of the frame's columns, the input that takes its numbers as they are, or else -1.
    takers = np.full(frame.shape[1], -1)
    takers[slice(len(positions)) if isinstance(positions, range) else positions] = np.arange(len(schema))
    if schema.coded:
        takers[[positions[j] for j in schema.coded]] = -1
    arrays, inputs, extensions = [], [], {}
    for cells, places in held:
        if type(cells) is not np.ndarray or cells.dtype.kind not in "biuf":
            if cells.dtype.name == "category" or _is_arrow(cells):
                extensions[int(places[0])] = cells
            elif type(cells) is np.ndarray and cells.dtype == object:
                extensions.update(zip(places.tolist(), cells.view(_Objects), strict=True))
            continue
        taken = takers[places].tolist()
        for start, stop in _runs(taken):
            arrays.append(cells[start:stop])
            inputs += taken[start:stop]
    words: list[Word] = []
    for j in sorted(set(range(len(schema))).difference(inputs)) if len(inputs) < len(schema) else ():
        cells = extensions[positions[j]] if positions[j] in extensions else frame.iloc[:, positions[j]]
        arrays.append(encode_column(schema.inputs[j], cells, words)[None])
        inputs.append(j)
    return Blocks(arrays, None if inputs == sorted(inputs) else np.argsort(inputs), words)


def _runs(inputs: list[int]) -> list[tuple[int, int]]:
    """The start and the stop of each run of items that are not -1."""
    if -1 not in inputs:
        return [(0, len(inputs))]
    gaps = [-1, *(at for at, j in enumerate(inputs) if j < 0), len(inputs)]
    return [(before + 1, after) for before, after in pairwise(gaps) if after > before + 1]


def encode_column(column: Input, cells: Any, words: list[Word]) -> Floats:
    if hasattr(cells, "null_count"):
        return _encode_arrow(column, cells, words)
    if column.kind == "number" and isinstance(getattr(cells, "dtype", None), np.dtype):
        numbers = np.asarray(cells)
        if numbers.dtype.kind in "biu" or (numbers.dtype.kind == "f" and not np.isinf(numbers).any()):
            return numbers
    if hasattr(cells, "factorize"):
        if _is_arrow(cells):
            return _encode_arrow(column, getattr(cells, "array", cells).__arrow_array__(), words)
        if cells.dtype.name == "category" and len(cells.dtype.categories) <= len(cells):
            levels, index = cells.dtype.categories.tolist(), getattr(cells, "array", cells).codes
            known = _exact_codes(column, levels)
            if known is not None and not np.isnan(known[:-1]).any():
                return np.asarray(known.take(index))
            if texts := plain_texts(column, levels):
                return _as_words(texts, index, words)
        # pandas takes 1, 1.0 and True for equal, and pandas 2 also strings that differ only after a NUL.
        if column.kind == "text" or (column.verbatim and cells.dtype == object):
            return np.array(encode_cells(column, cells.tolist(), words))
        try:
            index, distinct = cells.factorize()
        except TypeError:
            return np.array(encode_cells(column, cells.tolist(), words))
        if cells.dtype.name == "category":  # A Categorical is several times slower to list.
            distinct = cells.dtype.categories.take(distinct.codes)
        return _encode_distinct(column, distinct.tolist(), index, words)
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "mM":  # `tolist` gives integers for nanoseconds
        cells = list(cells)
    return np.array(encode_cells(column, cells.tolist() if hasattr(cells, "tolist") else cells, words))


def _encode_arrow(column: Input, cells: Any, words: list[Word]) -> Floats:
    import pyarrow as pa

    if getattr(cells.type, "extension_name", "").startswith("pandas."):  # intervals and periods
        return encode_column(column, cells.type.to_pandas_dtype().__from_arrow__(cells), words)
    if pa.types.is_nested(cells.type):
        return np.array(encode_cells(column, cells.to_pylist(), words))
    if pa.types.is_dictionary(cells.type):
        # Polars holds its categories as views, which Arrow cannot unpack directly.
        kind = pa.large_string() if pa.types.is_string_view(cells.type.value_type) else cells.type.value_type
        cells = cells.cast(pa.dictionary(cells.type.index_type, kind)).cast(kind)
    if column.kind == "number":
        try:
            numbers: Floats = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            if not np.isinf(numbers).any():
                return numbers
        except pa.ArrowException:
            pass  # Some cell is not a plain number, so `encode_cells` reads it or names it in an error.
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    encoded = cells.dictionary_encode()
    index = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
    # Python's datetime would lose the unit.
    timed = column.verbatim and (pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type))
    distinct = encoded.dictionary.to_pandas().tolist() if timed else encoded.dictionary.to_pylist()
    return _encode_distinct(column, distinct, index.to_numpy(), words)


def _exact_codes(column: Input, cells: list[object]) -> Floats | None:
    """The code of each cell that is exactly a category, NaN for any other, and a last NaN for the index -1.

    None if the column's cells cannot be looked up so simply.
    """
    is_listed = column.kind == "category" and column.categories and not column.verbatim
    if not (is_listed and set(map(type, cells)) <= {str, int}):
        return None
    return np.array([*map(column.labels.exact.get, cells, repeat(np.nan)), np.nan], dtype=np.float64)


def _as_words(texts: list[str], index: NDArray[Any], words: list[Word]) -> Floats:
    """Add the texts to `words`, and give the value of each `texts[index]`, or NaN for an index of -1."""
    values = np.where(index < 0, np.nan, -1.0 - len(words) - index.astype(np.float64))
    words += texts
    return values


def _encode_distinct(column: Input, distinct: list[object], index: NDArray[Any], words: list[Word]) -> Floats:
    """Each distinct cell is read once. An index of -1 is a missing value."""
    if (codes := _exact_codes(column, distinct)) is not None:
        # Among thousands of levels a few are always unknown, and only those need a closer look.
        if unknown := np.isnan(codes[:-1]).nonzero()[0].tolist():
            codes[unknown] = encode_cells(column, [distinct[at] for at in unknown], words)
        return codes.take(index)
    if texts := plain_texts(column, distinct):
        return _as_words(texts, index, words)
    try:
        values: Floats = np.array(encode_cells(column, [*distinct, None], words)).take(index)
    except InputError as error:
        error.row = int(np.argmax(index == error.row))
        raise
    return values
