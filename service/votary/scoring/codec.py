"""The base of every protocol: a codec decodes one request into rows, and encodes their answers as a reply.

The scorer calls `decode` once, `encode_rows` for each slice that it has scored, and `encode_reply` once, or
`encode_error` if any step fails. For a reply that is too large to hold, it calls `stream_reply` instead. A
codec never calls the scorer or the transport.
"""

import json
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain
from typing import Any, ClassVar

from ensembles.data.from_frames import as_table, from_columns, positions_of
from ensembles.data.from_rows import from_cells, from_rows
from ensembles.data.schema import Schema, SchemaCache, locate, spelled
from ensembles.data.table import Table
from ensembles.errors import InputError, LimitError, VotaryError, quoted
from ensembles.explain.reasons import WantedReasons, wanted_reasons
from votary.errors import describe_error
from votary.registry import Registry, Version
from votary.scoring.arms import ScoredRows
from votary.scoring.batches import RequestRows
from votary.scoring.cuts import SHORT_PART, resized
from votary.scoring.json_text import encode_json
from votary.scoring.large_json import Array, LongList, PlainRows
from votary.scoring.memory import SMALL_BODY
from votary.scoring.request import ID_TYPES, MAX_NAME, Chunk, Chunks, Reply, ScoringRequest
from votary.scoring.spool import Spool
from votary.settings import Settings

FEW_CELLS = 512  # up to this many, columns are quicker to decode cell by cell than with NumPy

_random_bits = random.Random().getrandbits

# Decodes some of a request's rows when it is called, so that a large request is decoded on several threads.
LazyRows = Callable[[], RequestRows]
# Each call encodes the slices' fragments anew, in the order of the request's rows.
Fragments = Callable[[], Iterator[Any]]
Prepare = Callable[[list[Any]], list[Any]]
CellsOf = Callable[[str], Iterable[Any]]  # gives the cells of a column by name, even one that is no input


class Codec(ABC):
    """One instance serves one request, and keeps the options that `decode` found for the reply."""

    route: ClassVar[str]  # the route's name in metrics
    explain: ClassVar[bool] = False
    invalid_status: ClassVar[int] = 422  # for a request that can be read, but has a wrong field or row
    reasons_in_body: ClassVar[bool] = False  # whether the body may ask for them, and not only the query
    # These two are known once the rows are decoded.
    row_count = 0
    has_text_ids = False
    most_rows = SHORT_PART  # in one of the items that `decode` gives; the scorer sets it for a large request
    reasons: WantedReasons | None = None  # set by `read_reasons`

    def __init__(self, request: ScoringRequest, settings: Settings, json_only: bool = True) -> None:
        """`json_only` says that neither the body nor the reply is a table."""
        self.request, self.settings, query = request, settings, request.query
        self.id: str | int = query.id or _random_bits(96).to_bytes(12).hex()
        self.id_given = query.id is not None
        self.unit, self.id_column, self.unit_column = query.unit, query.id_column, query.unit_column
        # A small request is cheap enough to decode and encode on the event loop, and is never sliced.
        # Even one row's explanation by input may take long, or first need its explainer prepared.
        self.small = (
            json_only
            and len(request.body) <= SMALL_BODY
            and query.reasons is None
            and query.toward is None
            and not (self.explain and query.features)
            and not (self.reasons_in_body and b'"reasons"' in bytes(request.body))
        )

    @classmethod
    def default_name(cls, registry: Registry, settings: Settings) -> str:
        """The ensemble to use, for a protocol whose path names none."""
        raise NotImplementedError

    @abstractmethod
    def decode(self, version: Version) -> list[LazyRows]:
        """Read the body's options and find its rows. A small request gives exactly one item."""

    @abstractmethod
    def encode_rows(self, rows: RequestRows, scored: ScoredRows, start: int) -> Any:
        """The fragment of the reply for `rows`, whose answers begin at row `start` of `scored`."""

    @abstractmethod
    def encode_reply(self, version: Version, fragments: list[Any], warnings: list[str]) -> Reply:
        """Join the fragments, which are in the order of the request's rows."""

    @abstractmethod
    def stream_reply(
        self, version: Version, fragments: Fragments, warnings: list[str], spool: Spool
    ) -> Reply:
        """The same reply as a stream, which holds one fragment at a time. It may keep more in `spool`."""

    @classmethod
    def encode_error(cls, error: BaseException) -> Reply:
        status, body = describe_error(error)
        # Unlike msgspec, `json` can write half a surrogate pair, which a message may quote from the request.
        text = json.dumps(cls.error_body(status, body)).encode()
        return Reply([text], status=cls.invalid_status if status == 422 else status)

    @classmethod
    def error_body(cls, status: int, body: dict[str, Any]) -> dict[str, Any]:
        """Hook: add the fields in which this protocol's clients look for an error."""
        return body

    def restore_nulls(self, table: Table) -> Table:
        """Hook: restore the nulls that this protocol's clients send as text in columns."""
        return table

    def read_inputs(self, rows: RequestRows) -> None:  # noqa: B027
        """Hook: note what a large request's reply says of its inputs, which `encode_rows` may not get."""

    def read_id_fields(self, fields: Mapping[str, Any]) -> None:
        """Take `id`, `unit`, `id_column` and `unit_column` from the body, where they override the query's."""
        for field in ("id", "unit", "id_column", "unit_column"):
            if (value := fields.get(field)) is not None:
                name = _checked_name(value, f"`{field}`")
                setattr(self, field, name if field == "id" else str(name))
                self.id_given |= field == "id"

    def read_reasons(self, version: Version, fields: Mapping[str, Any] = {}) -> None:
        """Take `reasons` and `toward` from the query, or from a body's `fields`, which override it."""
        query = self.request.query
        count, toward = fields.get("reasons", query.reasons), fields.get("toward", query.toward)
        if count is not None or toward is not None:
            self.reasons = wanted_reasons(count, toward, version.ensemble.classes)
            if self.small:
                raise bad_request("Write the name `reasons` in plain letters, without escapes.")

    def decode_rows(
        self, schema: Schema, rows: Array | PlainRows, prepare: Prepare | None = None, *, plain: bool = True
    ) -> list[LazyRows]:
        """Decode rows that are objects or lists, or that `prepare` turns into those.

        `plain` says that a row which already suits the schema needs no preparing.
        """
        if isinstance(rows, PlainRows):
            self.check_row_count(len(rows.table.values))
            return [partial(self._decode_list, schema, rows, 0)]
        self.check_row_count(len(rows))
        if isinstance(rows, LongList):
            pieces = range(len(rows.starts))
            return [partial(self._decode_piece, schema, rows, n, prepare, plain) for n in pieces]
        return [partial(self._decode_list, schema, prepare(rows) if prepare else rows, 0)]

    def decode_columns(self, schema: Schema, names: Sequence[Any], columns: Sequence[Any]) -> list[LazyRows]:
        """Decode named columns, each a list or a NumPy array."""
        if len(lengths := set(map(len, columns))) > 1:
            raise InputError(
                f"The columns have from {min(lengths)} to {max(lengths)} values. Send one for each row.",
                code="wrong_length",
            )
        self.check_row_count(count := max(lengths, default=0))
        if count * len(schema) > FEW_CELLS:
            table = from_columns(schema, names, columns.__getitem__)
        else:
            inputs = [columns[position] for position in _last_match.get(schema).positions(schema, names)]
            table = from_cells(schema, list(chain.from_iterable(zip(*inputs, strict=True))))
        return self.slice_tables(
            [self.restore_nulls(table)], lambda rows, name: columns[locate([name], names)[0]][rows]
        )

    def slice_tables(
        self, parts: list[Table], cells_of: Callable[[slice, str], Iterable[Any]]
    ) -> list[LazyRows]:
        """What `decode` returns for rows that are already decoded. `cells_of` counts through all parts."""
        self.check_row_count(sum(map(len, parts)))
        if self.small:
            return [partial(self._with_ids, parts[0], 0, partial(cells_of, slice(None)))]

        def rows(table: Table, start: int) -> RequestRows:
            try:
                return self._with_ids(table, start, partial(cells_of, slice(start, start + len(table))))
            except VotaryError as error:
                raise error.shifted(start) from None

        tables = resized(parts, self.most_rows)
        starts = accumulate(map(len, tables), initial=0)
        return [partial(rows, table, start) for table, start in zip(tables, starts, strict=False)]

    def check_row_count(self, count: int) -> None:
        self.row_count = count
        limit = self.settings.max_explain_rows if self.explain else self.settings.max_rows
        if count > limit:
            setting = "VOTARY_MAX_EXPLAIN_ROWS" if self.explain else "VOTARY_MAX_ROWS"
            raise LimitError(
                f"There are {count:,} rows, over the limit of {limit:,}. "
                f"Send fewer at a time, or raise {setting}.",
                code="too_many_rows",
            )

    def _decode_piece(
        self, schema: Schema, rows: LongList, number: int, prepare: Prepare | None, plain: bool
    ) -> RequestRows:
        start = rows.starts[number]
        try:
            if plain and (decoded := rows.plain_piece(number, schema)):
                return self._decode_list(schema, decoded, start)
            piece = rows.piece(number)
            return self._decode_list(schema, prepare(piece) if prepare else piece, start)
        except VotaryError as error:
            raise error.shifted(start) from None

    def _decode_list(self, schema: Schema, rows: list[Any] | PlainRows, start: int) -> RequestRows:
        if isinstance(rows, PlainRows):
            table = rows.table
        else:
            table = from_rows(schema, rows) if len(schema.inputs) > 1 else as_table(schema, rows)
        if self.id_column or self.unit_column:
            parsed = rows.parsed() if isinstance(rows, PlainRows) else rows
            return self._with_ids(table, start, partial(_cells_of, schema, parsed))
        positions = range(start, start + len(table.values))
        return RequestRows(table, positions, str(self.id), self.unit, None, None, self.id_given)

    def _with_ids(self, table: Table, start: int, cells_of: CellsOf) -> RequestRows:
        positions = range(start, start + len(table.values))
        rows = RequestRows(table, positions, str(self.id), self.unit, None, None, self.id_given)
        if self.id_column:
            rows.sent_ids = _checked_names(self.id_column, cells_of, required=True)
            rows.ids = list(map(str, rows.sent_ids))
            if str in set(map(type, rows.sent_ids)):
                self.has_text_ids = True
        if self.unit_column:
            units = _checked_names(self.unit_column, cells_of, required=False)
            rows.units = [unit if unit is None else str(unit) for unit in units]
        return rows


@dataclass(slots=True)
class _LastMatch:
    """Where a schema's inputs were among the last column names sent. Callers send the same ones each time."""

    match: tuple[Sequence[Any], Sequence[int]] | None = None  # one attribute, so threads see a matching pair

    def positions(self, schema: Schema, names: Sequence[Any]) -> Sequence[int]:
        if (match := self.match) is None or match[0] != names:
            match = self.match = names, positions_of(schema, names)
        return match[1]


_last_match = SchemaCache(lambda _: _LastMatch())


def bad_request(message: str) -> VotaryError:
    return VotaryError(message, code="bad_request")


def json_reply(head: dict[str, Any], key: str, fragments: list[Any], warnings: list[str]) -> Reply:
    """A JSON object: the fields of `head`, all the fragments' elements under `key`, and any warnings.

    A short reply has one fragment, a list. A long one's are encoded arrays, which are spliced uncopied.
    """
    if type(fragments[0]) is list:
        head[key] = fragments[0]
        if warnings:
            head["warnings"] = warnings
        return Reply([encode_json(head)])
    return Reply(list(_spliced(head, key, fragments, warnings)))


def json_stream(head: dict[str, Any], key: str, fragments: Fragments, warnings: list[str]) -> Reply:
    return Reply((), stream=lambda: _spliced(head, key, fragments(), warnings))


def elements(arrays: Iterable[Chunk]) -> Chunks:
    """The elements of encoded JSON arrays, with commas between them and no brackets around."""
    for number, array in enumerate(arrays):
        if number:
            yield b","
        yield memoryview(array)[1:-1]


def _spliced(head: dict[str, Any], key: str, arrays: Iterable[Chunk], warnings: list[str]) -> Chunks:
    yield encode_json(head | {key: []}).removesuffix(b"]}")
    yield from elements(arrays)
    yield b'],"warnings":%b}' % encode_json(warnings) if warnings else b"]}"


def _cells_of(schema: Schema, rows: list[Any], name: str) -> list[Any]:
    """The cells of one column, in rows that have been decoded for `schema` without error."""
    cells = []
    for number, row in enumerate(rows):
        if isinstance(row, dict) and name in row:
            cells.append(row[name])
            continue
        if not isinstance(row, dict):
            row = dict(zip(schema.names, row if isinstance(row, list) else [row], strict=True))
        try:
            cells.append(list(row.values())[locate([name], list(row))[0]])
        except InputError as error:
            error.row = number
            raise
    return cells


def _checked_names(column: str, cells_of: CellsOf, *, required: bool) -> list[Any]:
    """The ids or units in a column. A missing one is an error if they are `required`, and else None."""
    names = []
    cells = cells_of(column)
    for row, cell in enumerate(cells.tolist() if hasattr(cells, "tolist") else cells):
        try:
            missing = cell is None or cell != cell or cell == ""
            names.append(None if missing and not required else _checked_name(None if missing else cell, "it"))
        except VotaryError as error:
            raise InputError(error.message, code="bad_value", row=row, column=column) from None
    return names


def _checked_name(value: Any, what: str) -> str | int:
    """An id or a unit as text. An integer stays one, so that a caller can join the reply to its rows."""
    if type(value) is int and abs(value) < 2**63:
        return value
    if type(value) not in ID_TYPES or not 0 < len(text := spelled(value)) <= MAX_NAME:
        raise bad_request(
            f"{what} must be a number or a text of 1 to {MAX_NAME} characters, not {quoted(value)}."
        )
    return text if text.isascii() else text.encode(errors="replace").decode()
