"""Past decisions, under `--record`: every answer with its inputs, kept for some days and found by id.

A chunk holds the rows that one version answered at about one time, column by column, as compressed
MessagePack. Inputs are kept as plain values, so reading them needs no schema. They vary in size and are
looked up by id, which is why they have tables of their own rather than a place in the record log.
"""

import logging
import zlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Label
from ensembles.data.table import Table
from ensembles.result import Result
from votary.records.backlog import OnDropped, QueuedBatch, RecordWriter, row_times
from votary.records.keys import digests, normalise_id
from votary.registry import Registry
from votary.scoring.batches import ScoredBatch
from votary.store import Store
from votary.store.record_tables import decision_chunks, decision_keys

log = logging.getLogger(__name__)

DAY = 86_400
CHUNK_ROWS = 1024
Json = dict[str, Any]


class Decision(BaseModel):
    """One row as it was answered, with all that `explain` adds."""

    model_config = ConfigDict(extra="allow")

    row: int
    at: datetime
    version: int
    unit: str | None
    experiment: str | None
    arm: str | None
    inputs: dict[str, Any]
    prediction: Label | None


class Decisions(BaseModel):
    id: str
    ensemble: str
    predictions: list[Decision] = Field(description="Oldest first. An id that was used again has several.")
    more: bool = Field(description="Whether a larger `offset` would show more.")


class Chunk(msgspec.Struct):
    """Its fields are part of the stored format."""

    experiment: str | None
    arm: str | None
    ids: list[str]
    rows: list[int]
    units: list[str | None]
    times: list[float]
    inputs: dict[str, list[Any]]
    classes: list[Any] | None
    predictions: list[Any]  # an index in `classes`, -1 for an abstention; or a number
    format: int = 1

    def decision(self, place: int) -> Json:
        cells = {name: column[place] for name, column in self.inputs.items()}
        answer = self.predictions[place]
        if self.classes:
            answer = None if answer < 0 else self.classes[answer]
        return {
            "row": self.rows[place],
            "at": datetime.fromtimestamp(self.times[place], UTC),
            "unit": self.units[place],
            "experiment": self.experiment,
            "arm": self.arm,
            "inputs": {name: None if cell != cell else cell for name, cell in cells.items()},  # NaN is null
            "prediction": answer,
        }


class DecisionWriter(RecordWriter):
    task_name = "Recording decisions"

    def __init__(self, store: Store, days: float, on_dropped: OnDropped) -> None:
        self._store, self._seconds, self._on_dropped = store, days * DAY, on_dropped
        self._unsaved: list[tuple[Json, list[int]]] = []  # a row of `decision_chunks`, and its keys
        self._warned = False

    def wants(self, batch: ScoredBatch) -> bool:
        return True

    def drop(self, batch: ScoredBatch) -> None:
        self._on_dropped(batch.version.name, len(batch.table))
        if not self._warned:
            self._warned = True
            log.warning("Predictions are going unrecorded, because the database is not keeping up")

    def prepare(self, queued: list[QueuedBatch]) -> None:
        groups = defaultdict(list)
        for each in queued:
            batch = each.batch
            groups[batch.version, batch.experiment, batch.arm, batch.table.schema.key].append(each)
        for (version, *_), group in groups.items():
            for chunk in _chunks(group):
                row = {
                    "ensemble": version.name,
                    "version": version.number,
                    "expires": chunk.times[-1] + self._seconds,
                    "data": zlib.compress(msgspec.msgpack.encode(chunk), 1),
                }
                self._unsaved.append((row, _keys(version.name, chunk.ids)))

    def save(self) -> None:
        if not self._unsaved:
            return
        with self._store.writing() as db:
            for row, keys in self._unsaved:
                chunk = db.scalar(decision_chunks.insert().returning(decision_chunks.c.id), row)
                db.execute(_insert_keys(db), {"chunk": chunk, "keys": msgspec.json.encode(keys).decode()})
        self._unsaved, self._warned = [], False


def look_up(store: Store, registry: Registry, name: str, wanted: str, offset: int, limit: int) -> list[Json]:
    """The decisions made under an id, oldest first, each explained by the version that made it."""
    with store.reading() as db:
        found = list(islice(_find(store, db, name, normalise_id(wanted)), offset, offset + limit))
    decisions = []
    for number, group in groupby(found, key=lambda each: each[0]):
        ensemble, kept = registry.version(name, number).ensemble, [decision for _, decision in group]
        result, explanations = ensemble.explanations(from_rows(ensemble.schema, [d["inputs"] for d in kept]))
        for decision, rescored, explanation in zip(kept, result.to_rows(), explanations, strict=True):
            # The recorded fields come last and win, in case a native member gives another answer this time.
            decisions.append({"version": number} | rescored | explanation | decision)
    return decisions


def _find(store: Store, db: sa.Connection, name: str, wanted: str) -> Iterator[tuple[int, Json]]:
    """Each unexpired decision under an id, with its version's number. Reads one chunk at a time."""
    column = decision_chunks.c
    holding = sa.select(decision_keys.c.chunk).where(decision_keys.c.key == _keys(name, [wanted])[0])
    query = sa.select(column.id).where(column.id.in_(holding), column.expires > store.now)
    for chunk_id in db.scalars(query.order_by(column.id)).all():
        for version, data in db.execute(sa.select(column.version, column.data).where(column.id == chunk_id)):
            chunk = msgspec.msgpack.decode(zlib.decompress(data), type=Chunk)
            yield from ((version, chunk.decision(place)) for place, i in enumerate(chunk.ids) if i == wanted)


def _chunks(queued: list[QueuedBatch]) -> Iterator[Chunk]:
    batches = [each.batch for each in queued]
    running, arm = batches[0].experiment, batches[0].arm
    table = Table.concat([batch.table for batch in batches])
    result = Result.concat([batch.result for batch in batches])
    keys = [key for batch in batches for key in batch.keys()]  # noqa: SIM118
    units = [unit for batch in batches for unit in batch.units()]
    times = row_times(queued)
    for start in range(0, len(table), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        part = table[rows]
        yield Chunk(
            experiment=running.name if running else None,
            arm=arm,
            ids=[normalise_id(row_id) for row_id, _ in keys[rows]],
            rows=[row for _, row in keys[rows]],
            units=units[rows],
            times=times[rows].tolist(),
            inputs={column: part.column(j).tolist() for j, column in enumerate(part.schema.names)},
            classes=list(result.classes) if result.classes else None,
            predictions=result.predictions[rows].tolist(),
        )


def _keys(ensemble: str, ids: list[str]) -> list[int]:
    """The distinct hashes of these ids, as the signed integers that `decision_keys` holds."""
    keys: list[int] = np.unique(digests(ids, ensemble).view(np.int64)).tolist()
    return keys


def _insert_keys(db: sa.Connection) -> sa.TextClause:
    """One statement for all of a chunk's keys: binding each by itself takes several times as long."""
    each = (
        "json_each(:keys)" if db.dialect.name == "sqlite" else "json_array_elements_text(CAST(:keys AS json))"
    )
    return sa.text(
        f'INSERT INTO decision_keys (chunk, "key") SELECT :chunk, CAST(value AS BIGINT) FROM {each}'
    )
