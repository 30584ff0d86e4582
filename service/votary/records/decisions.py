"""Past decisions, under `--record`: every answer with its inputs, kept for some days and found by id.

A chunk holds the rows that one version answered at about one time, column by column, as compressed
MessagePack. Inputs are kept as plain values, so reading them needs no schema. They vary in size and are
looked up by id, which is why they have tables of their own rather than a place in the record log.
"""

import logging
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from ensembles.data.table import Table
from ensembles.errors import VotaryError
from ensembles.result import Result
from votary.errors import UnavailableError
from votary.json_types import Json
from votary.records.backlog import OnDropped, QueuedBatch, RecordWriter, row_times
from votary.records.crashes import mark_clean_stop, mark_recording
from votary.records.keys import digests, normalise_id, other_spelling
from votary.records.outcomes.past_labels import add_labels
from votary.registry import Registry
from votary.scoring.batches import ScoredBatch
from votary.store import Store
from votary.store.record_tables import decision_chunks, decision_keys

log = logging.getLogger(__name__)

DAY = 86_400
CHUNK_ROWS = 1024
CHUNKS_AT_ONCE = 8  # Short transactions keep other writers from waiting long.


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
    revision: int | None = None  # under `adapt`
    parameters: list[float] | None = (
        None  # of that revision's combiner, since the store keeps only the latest
    )

    def decision(self, place: int) -> Json:
        answer = self.predictions[place]
        if self.classes:
            answer = None if answer < 0 else self.classes[answer]
        return {
            "row": self.rows[place],
            "at": datetime.fromtimestamp(self.times[place], UTC),
            "unit": self.units[place],
            "experiment": self.experiment,
            "arm": self.arm,
            "inputs": self.inputs_at(place),
            "prediction": answer,
        } | ({} if self.revision is None else {"revision": self.revision})

    def inputs_at(self, place: int) -> Json:
        cells = {name: column[place] for name, column in self.inputs.items()}
        return {name: None if cell != cell else cell for name, cell in cells.items()}  # NaN is null


class _Packed(NamedTuple):
    """A chunk that is ready to be stored."""

    row: Json  # of `decision_chunks`
    keys: list[int]


class DecisionWriter(RecordWriter):
    """Small requests come through a backlog after their replies, and large ones to `record` before."""

    task_name = "Recording decisions"
    backpressure = True

    def __init__(self, store: Store, days: float, on_dropped: OnDropped) -> None:
        self._store, self._seconds, self._on_dropped = store, days * DAY, on_dropped
        self._unsaved: list[_Packed] = []
        self._prepared_until = time.time()  # when the last prepared batch was answered
        self._marked = self._warned = False
        # SQLite's own lock is not fair, so large requests could keep the backlog waiting.
        self._writing = threading.Lock()

    def wants(self, batch: ScoredBatch) -> bool:
        return not batch.recorded

    def drop(self, batch: ScoredBatch) -> None:
        self._on_dropped(batch.version.name, len(batch.table))
        if not self._warned:
            self._warned = True
            log.warning("Predictions are going unrecorded, because the database is not keeping up")

    def prepare(self, queued: list[QueuedBatch]) -> None:
        self._unsaved += self._pack(queued)
        self._prepared_until = queued[-1].time

    def save(self) -> None:
        if not self._marked:
            self._store.presence.heartbeat()  # A recording worker without one is taken for dead.
        elif not self._unsaved:
            return
        with self._writing, self._store.writing() as db:
            _insert(db, self._unsaved)
            mark_recording(self._store, db, self._prepared_until)
        self._unsaved, self._marked, self._warned = [], True, False

    def finish(self) -> None:
        mark_clean_stop(self._store)

    def record(self, batches: Iterable[ScoredBatch]) -> None:
        """Store one request's batches before it is answered. If that fails, it must not be answered."""
        now, stored = time.time(), []
        queued = (QueuedBatch(batch, batch.answered or now, 0) for batch in batches)
        packed = (chunk for each in queued for chunk in self._pack([each]))
        try:
            while some := list(islice(packed, CHUNKS_AT_ONCE)):
                with self._writing, self._store.writing() as db:
                    ids = _insert(db, some)
                stored += ids
        except Exception as error:
            with suppress(VotaryError):  # During an outage the first rows stay on record, though unanswered.
                delete_chunks(self._store, stored)
            if not isinstance(error, UnavailableError):
                raise
            log.warning("A large request was refused, because it could not be recorded: %s", error)
            raise UnavailableError(
                "A large request is answered only once it is recorded, and the database is not available. "
                "Try again once it is back.",
                code=error.code,
            ) from error

    def _pack(self, queued: list[QueuedBatch]) -> Iterator[_Packed]:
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
                yield _Packed(row, _keys(version.name, chunk.ids))


def _insert(db: sa.Connection, chunks: list[_Packed]) -> list[int]:
    """Returns the chunks' ids."""
    ids = []
    for row, keys in chunks:
        ids.append(db.execute(decision_chunks.insert().returning(decision_chunks.c.id), row).scalar_one())
        db.execute(_insert_keys(db), {"chunk": ids[-1], "keys": msgspec.json.encode(keys).decode()})
    return ids


def delete_chunks(store: Store, ids: Sequence[int], *conditions: sa.ColumnElement[bool]) -> None:
    """Delete those of these chunks that meet the conditions, with their keys."""
    for start in range(0, len(ids), CHUNKS_AT_ONCE):
        some = decision_chunks.c.id.in_(ids[start : start + CHUNKS_AT_ONCE])
        with store.writing() as db:
            deleted = db.scalars(
                decision_chunks.delete().where(some, *conditions).returning(decision_chunks.c.id)
            ).all()
            db.execute(decision_keys.delete().where(decision_keys.c.chunk.in_(deleted)))


class _Found(NamedTuple):
    version: int
    chunk: Chunk
    place: int


def look_up(store: Store, registry: Registry, name: str, wanted: str, offset: int, limit: int) -> list[Json]:
    """The decisions made under an id, oldest first, each explained by the version that made it."""
    wanted = normalise_id(wanted)
    with store.reading() as db:
        if (other := other_spelling(wanted)) and not any(_find(store, db, name, [wanted])):
            wanted = other
        found = [
            ((version, chunk.parameters), chunk.decision(place), tuple(chunk.classes or ()))
            for version, chunk, place in islice(_find(store, db, name, [wanted]), offset, offset + limit)
        ]
    decisions = []
    for (number, parameters), group in groupby(found, key=lambda each: each[0]):
        kept = [decision for _, decision, _ in group]
        explained = _explain(registry, name, number, parameters, [decision["inputs"] for decision in kept])
        for decision, explanation in zip(kept, explained, strict=True):
            # The recorded fields come last and win, in case a native member gives another answer this time.
            decisions.append({"version": number} | explanation | decision)
    if decisions and (serving := registry.serving.get(name)):
        add_labels(store, serving.live, wanted, decisions, [classes for _, _, classes in found])
    return decisions


def recorded_inputs(
    store: Store, name: str, experiment: str, wanted: Iterable[tuple[str, int]]
) -> dict[tuple[str, int], Json]:
    """For each id and row that is on record, the inputs of its first prediction in an experiment."""
    as_recorded = {(row_id, row): (normalise_id(row_id), row) for row_id, row in wanted}
    inputs: dict[tuple[str, int], Json | None] = dict.fromkeys(as_recorded.values())
    with store.reading() as db:
        for _, chunk, place in _find(store, db, name, [row_id for row_id, _ in inputs]):
            key = chunk.ids[place], chunk.rows[place]
            if chunk.experiment == experiment and inputs.get(key, {}) is None:
                inputs[key] = chunk.inputs_at(place)
    return {sent: found for sent, key in as_recorded.items() if (found := inputs[key]) is not None}


def _explain(
    registry: Registry, name: str, number: int, parameters: list[float] | None, rows: list[Json]
) -> list[Json]:
    """What `explain` gives for each row, or else why it cannot, so that the record is still shown."""
    from ensembles.builds.revisions import revised

    try:
        ensemble = revised(registry.version(name, number).as_built.ensemble, parameters)
        return ensemble.explain(rows)
    except VotaryError as error:
        return [{"unexplained": f"Version {number} cannot work this answer out again. {error}"}] * len(rows)


def _find(store: Store, db: sa.Connection, name: str, ids: list[str]) -> Iterator[_Found]:
    """Each unexpired decision under these ids. Reads one chunk at a time."""
    column, wanted = decision_chunks.c, set(ids)
    holding = sa.select(decision_keys.c.chunk).where(decision_keys.c.key.in_(_keys(name, ids)))
    query = sa.select(column.id).where(column.id.in_(holding), column.expires > store.now)
    for chunk_id in db.scalars(query.order_by(column.id)).all():
        for version, data in db.execute(
            sa.select(column.version, column.data).where(column.id == chunk_id)
        ).all():
            chunk = msgspec.msgpack.decode(zlib.decompress(data), type=Chunk)
            yield from (_Found(version, chunk, place) for place, i in enumerate(chunk.ids) if i in wanted)


def _chunks(queued: list[QueuedBatch]) -> Iterator[Chunk]:
    batches = [each.batch for each in queued]
    version, running, arm = batches[0].version, batches[0].experiment, batches[0].arm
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
            revision=version.revision,
            parameters=version.parameters,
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
