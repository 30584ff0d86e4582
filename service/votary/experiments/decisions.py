"""`--record`: every answer with its inputs, kept for some days and found again by id.

A chunk holds the rows that one version answered at about one time, column by column, as compressed
MessagePack. Inputs are kept as cells, so reading them needs nothing but the chunk.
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

from ensembles.data.from_rows import from_rows
from ensembles.data.table import Table
from ensembles.result import Result
from votary.experiments.backlog import Entry
from votary.experiments.keeper import OnDropped
from votary.experiments.logs import plain_id
from votary.experiments.statistics import digests
from votary.registry import Registry
from votary.scoring.batches import ScoredBatch
from votary.store import Store
from votary.store.record_tables import decision_chunks, decision_keys

log = logging.getLogger(__name__)

DAY = 86_400
CHUNK_ROWS = 1024
Json = dict[str, Any]


class Chunk(msgspec.Struct):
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
        found = {
            "row": self.rows[place],
            "at": datetime.fromtimestamp(self.times[place], UTC),
            "unit": self.units[place],
            "experiment": self.experiment,
            "arm": self.arm,
            "inputs": {name: c if (c := cells[place]) == c else None for name, cells in self.inputs.items()},
        }
        answer = self.predictions[place]
        return found | {"prediction": [*self.classes, None][answer] if self.classes else answer}


class DecisionKeeper:
    def __init__(self, store: Store, days: float, on_dropped: OnDropped) -> None:
        self._store, self._seconds, self._on_dropped = store, days * DAY, on_dropped
        self._unsaved: list[tuple[Json, list[int]]] = []  # a row of `decision_chunks`, and its keys
        self._shedding = False

    def shed(self, batch: ScoredBatch) -> None:
        self._on_dropped(batch.version.name, len(batch.table))
        if not self._shedding:
            self._shedding = True
            log.warning("Predictions are going unrecorded, because the database is not keeping up")

    def prepare(self, entries: list[Entry]) -> None:
        groups = defaultdict(list)
        for entry in entries:
            batch = entry.batch
            groups[batch.version, batch.running, batch.arm, batch.table.schema.key].append(entry)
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
        self._unsaved, self._shedding = [], False


def look_up(store: Store, registry: Registry, name: str, wanted: str, offset: int, limit: int) -> list[Json]:
    """The decisions made under an id, oldest first, each explained by the version that made it."""
    with store.reading() as db:
        found = list(islice(_find(store, db, name, plain_id(wanted)), offset, offset + limit))
    decisions = []
    for number, group in groupby(found, key=lambda each: each[0]):
        ensemble, kept = registry.version(name, number).ensemble, [decision for _, decision in group]
        result, explanations = ensemble.explanations(from_rows(ensemble.schema, [d["inputs"] for d in kept]))
        for decision, again, explanation in zip(kept, result.to_rows(), explanations, strict=True):
            # What was answered then stands, even should a native member now say otherwise.
            decisions.append(decision | {"version": number} | again | explanation | decision)
    return decisions


def _find(store: Store, db: sa.Connection, name: str, wanted: str) -> Iterator[tuple[int, Json]]:
    column = decision_chunks.c
    holding = sa.select(decision_keys.c.chunk).where(decision_keys.c.key == _keys(name, [wanted])[0])
    query = sa.select(column.id).where(column.id.in_(holding), column.expires > store.now)
    for chunk_id in db.scalars(query.order_by(column.id)).all():
        for version, data in db.execute(sa.select(column.version, column.data).where(column.id == chunk_id)):
            chunk = msgspec.msgpack.decode(zlib.decompress(data), type=Chunk)
            yield from ((version, chunk.decision(place)) for place, i in enumerate(chunk.ids) if i == wanted)


def _chunks(entries: list[Entry]) -> Iterator[Chunk]:
    batches = [entry.batch for entry in entries]
    running, arm = batches[0].running, batches[0].arm
    table = Table.concat([batch.table for batch in batches])
    result = Result.concat([batch.result for batch in batches])
    keys = [key for batch in batches for key in batch.keys()]  # noqa: SIM118
    units = [unit for batch in batches for unit in batch.units()]
    times = np.repeat([entry.time for entry in entries], [len(batch.table) for batch in batches])
    for start in range(0, len(table), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        part = table[rows]
        yield Chunk(
            experiment=running.name if running else None,
            arm=arm,
            ids=[plain_id(row_id) for row_id, _ in keys[rows]],
            rows=[row for _, row in keys[rows]],
            units=units[rows],
            times=times[rows].tolist(),
            inputs={column: part.column(j).tolist() for j, column in enumerate(part.schema.names)},
            classes=list(result.classes) if result.classes else None,
            predictions=result.predictions[rows].tolist(),
        )


def _keys(ensemble: str, ids: list[str]) -> list[int]:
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
