"""One scoring request, from its body to its reply. A protocol is a subclass that reads and writes."""

import json
import random
from abc import ABC, abstractmethod
from asyncio import TimerHandle
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from time import perf_counter
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
from pydantic import BaseModel, Field

from ensembles.data.from_frames import as_table, from_columns, positions_of
from ensembles.data.from_rows import from_cells, from_rows
from ensembles.data.schema import Schema, locate, spelled
from ensembles.data.table import Table
from ensembles.errors import InputError, LimitError, VotaryError, quoted
from ensembles.explain import by_feature
from votary.errors import describe_error
from votary.logs import request_id
from votary.registry import Registry
from votary.scoring.arms import Answers, Way
from votary.scoring.batches import RequestRows
from votary.scoring.large_json import Array, LongList
from votary.scoring.memory import SMALL
from votary.settings import Settings

JSON = "application/json"
MAX_NAME = 256  # characters in an id or a unit
FEW_CELLS = 512  # up to here, columns are quicker to read cell by cell

encode = msgspec.json.Encoder().encode
_random_bits = random.Random().getrandbits

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Chunk = bytes | memoryview
Part = Callable[[], RequestRows]  # decodes some of a request's rows


class Query(BaseModel, frozen=True):
    version: int | None = Field(None, ge=1, description="A kept version, in place of the live one.")
    votes: bool | None = Field(None, description="`false` leaves out `votes` and `weights`.")
    features: bool = Field(False, description="To explain: add each input's Shapley value.")
    id: Name | None = Field(None, description="As in a JSON body.")
    unit: Name | None = Field(None, description="As in a JSON body.")
    id_column: Name | None = Field(None, description="As in a JSON body.")
    unit_column: Name | None = Field(None, description="As in a JSON body.")


class Reply(NamedTuple):
    chunks: Sequence[Chunk]
    media_type: str = JSON
    status: int = 200
    headers: Mapping[str, str] | None = None


class Exchange(ABC):
    route: ClassVar[str]  # its name in metrics
    explain: ClassVar[bool] = False

    # What the scorer notes along the way.
    way: Way
    rows: RequestRows | None = None  # of a small request, once decoded
    count = 0
    ended = False
    timer: TimerHandle | None = None

    def __init__(
        self,
        name: str,
        query: Query,
        headers: Mapping[bytes, bytes],
        body: bytes,
        settings: Settings,
        done: Callable[["Exchange", Reply], None],
    ) -> None:
        self.name, self.query, self.headers, self.body = name, query, headers, body
        self.settings, self._done = settings, done
        self.began = self.moved = perf_counter()
        self.id: str | int = query.id or _random_bits(96).to_bytes(12).hex()
        self.unit, self.id_column, self.unit_column = query.unit, query.id_column, query.unit_column
        self.small = self.is_json() and len(body) <= SMALL and not (self.explain and query.features)

    @classmethod
    def default_name(cls, registry: Registry, settings: Settings) -> str:
        """The ensemble that a path without a name means."""
        raise NotImplementedError

    def is_json(self) -> bool:
        """Whether both body and reply are cheap enough to handle on the event loop."""
        return True

    @abstractmethod
    def read(self, schema: Schema) -> list[Part]:
        """Read the body as far as its rows, of which a small one has a single part."""

    @abstractmethod
    def write(self, answers: Answers, start: int, rows: RequestRows) -> Any:
        """A piece of the reply, for `rows`, whose answers begin at `start`."""

    @abstractmethod
    def reply(self, pieces: list[Any], warnings: list[str]) -> Reply: ...

    @classmethod
    def refusal(cls, status: int, body: dict[str, Any]) -> Reply:
        return Reply([json.dumps(body).encode()], status=status)  # which, unlike msgspec, writes any text

    def failure(self, error: BaseException) -> Reply:
        token = request_id.set(str(self.id))
        try:
            return self.refusal(*describe_error(error))
        finally:
            request_id.reset(token)

    def end(self, reply: Reply) -> bool:
        """Send the reply, unless the request has ended before."""
        if self.ended:
            return False
        self.abandon()
        self._done(self, reply)
        return True

    def abandon(self) -> None:
        self.ended = True
        if self.timer:
            self.timer.cancel()

    @property
    def slice_rows(self) -> int:
        return 2048 if not self.explain else 4 if self.query.features else 128

    def read_fields(self, fields: Mapping[str, Any]) -> None:
        """Take `id`, `unit`, `id_column` and `unit_column`, where they are given."""
        for field in ("id", "unit", "id_column", "unit_column"):
            if (value := fields.get(field)) is not None:
                name = _name(value, f"`{field}`")
                setattr(self, field, name if field == "id" else str(name))

    def by_rows(self, schema: Schema, rows: Array, prepare: Callable[[Any], Any] | None = None) -> list[Part]:
        """Parts for rows that are objects or lists, or that `prepare` makes so."""
        self.expect(len(rows))
        if isinstance(rows, LongList):
            return [partial(self._piece, schema, rows, n, prepare) for n in range(len(rows.starts))]
        return [partial(self._decode, schema, prepare(rows) if prepare else rows, 0)]

    def by_columns(self, schema: Schema, names: Sequence[Any], columns: Sequence[Any]) -> list[Part]:
        """Parts for named columns, each a list or a NumPy array."""
        if len(lengths := set(map(len, columns))) > 1:
            raise InputError(
                f"The columns have from {min(lengths)} to {max(lengths)} values. Send one for each row.",
                code="wrong_length",
            )
        self.expect(count := max(lengths, default=0))
        if count * len(schema) > FEW_CELLS:
            table = from_columns(schema, names, columns.__getitem__)
        else:
            # Callers send the same names every time.
            if (known := schema.memo.get("given", (None,)))[0] != names:
                known = schema.memo["given"] = names, positions_of(schema, names)
            cells = chain.from_iterable(zip(*[columns[position] for position in known[1]], strict=True))
            table = from_cells(schema, list(cells))
        return self.by_table(self.mended(table), lambda name: columns[locate([name], names)[0]])

    def mended(self, table: Table) -> Table:
        """A protocol's chance to undo what its clients do to columns."""
        return table

    def by_table(self, table: Table, cells_of: Callable[[str], Iterable[Any]] | None = None) -> list[Part]:
        """Parts for rows that are decoded already. `cells_of` gives any other column of theirs."""
        self.expect(len(table))
        rows = self._labelled(table, 0, cells_of)
        return [partial(_itself, part) for part in ([rows] if self.small else rows.slices(self.slice_rows))]

    def expect(self, count: int) -> None:
        self.count = count
        if self.explain and self.query.features and count > by_feature.MAX_ROWS:
            raise LimitError(
                f"With `features`, the limit is {by_feature.MAX_ROWS} rows. Send fewer at a time.",
                code="too_many_rows",
            )
        setting = "max_explain_rows" if self.explain else "max_rows"
        if count > (most := getattr(self.settings, setting)):
            raise LimitError(
                f"There are {count:,} rows, over the limit of {most:,}. "
                f"Send fewer at a time, or raise VOTARY_{setting.upper()}.",
                code="too_many_rows",
            )

    def _piece(self, schema: Schema, rows: LongList, number: int, prepare: Any) -> RequestRows:
        start = rows.starts[number]
        try:
            piece = rows.piece(number)
            return self._decode(schema, prepare(piece) if prepare else piece, start)
        except VotaryError as error:
            raise error.shifted(start) from None

    def _decode(self, schema: Schema, rows: list[Any], start: int) -> RequestRows:
        table = from_rows(schema, rows) if len(schema.inputs) > 1 else as_table(schema, rows)
        return self._labelled(table, start, partial(_cells_of, schema, rows))

    def _labelled(self, table: Table, start: int, cells_of: Any) -> RequestRows:
        rows = RequestRows(
            table, range(start, start + len(table.values)), str(self.id), self.unit, None, None
        )
        if self.id_column:
            rows.sent_ids = _names(self.id_column, cells_of, required=True)
            rows.ids = list(map(str, rows.sent_ids))
        if self.unit_column:
            units = _names(self.unit_column, cells_of, required=False)
            rows.units = [unit if unit is None else str(unit) for unit in units]
        return rows


def bad_request(message: str) -> VotaryError:
    return VotaryError(message, code="bad_request")


def enclosed(head: dict[str, Any], key: str, pieces: list[Any], tail: dict[str, Any]) -> list[Chunk]:
    """A JSON object with all pieces' elements under `key`. Pieces are one list, or any encoded ones."""
    if type(pieces[0]) is list:
        head[key] = pieces[0]
        return [encode(head | tail if tail else head)]
    chunks: list[Chunk] = []
    for piece in pieces:
        chunks += b"," if chunks else encode(head | {key: []})[:-2], memoryview(piece)[1:-1]
    return [*chunks, b"]," + encode(tail)[1:] if tail else b"]}"]


def _itself(rows: RequestRows) -> RequestRows:
    return rows


def _cells_of(schema: Schema, rows: list[Any], name: str) -> list[Any]:
    """One column of rows that `schema` has accepted."""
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


def _names(column: str, cells_of: Callable[[str], Any], *, required: bool) -> list[Any]:
    names = []
    cells = cells_of(column)
    for row, cell in enumerate(cells.tolist() if hasattr(cells, "tolist") else cells):
        try:
            missing = cell is None or cell != cell or cell == ""
            names.append(None if missing and not required else _name(None if missing else cell, "it"))
        except VotaryError as error:
            raise InputError(error.message, code="bad_value", row=row, column=column) from None
    return names


def _name(value: Any, what: str) -> str | int:
    """An integer stays one, so that a caller can join the reply to its rows."""
    if type(value) is int and abs(value) < 2**63:
        return value
    if type(value) not in (str, int, float) or not 0 < len(text := spelled(value)) <= MAX_NAME:
        raise bad_request(f"{what} must be a number or 1 to {MAX_NAME} characters, not {quoted(value)}.")
    return text if text.isascii() else text.encode(errors="replace").decode()
