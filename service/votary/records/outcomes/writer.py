"""The record writer for outcomes: each answer, its members' outputs and its segments, and no other input."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from ensembles.data.table import Floats, Indices, Table
from ensembles.members.member import Output
from votary.records.backlog import OnDropped, QueuedBatch, RecordWriter, row_times
from votary.records.join import Mask
from votary.records.keyed_log import ENTRY, new_entries
from votary.records.keys import ROW_STEP, Keys, row_keys
from votary.records.log import Records
from votary.records.outcomes.sample import Sample, lock_sample
from votary.records.outcomes.upkeep import Upkeep
from votary.records.outcomes.versions import (
    FIRST_VALUE,
    MAX_VALUES,
    MISSING,
    NOT_RUN,
    OTHER,
    RecordedVersion,
    read_versions,
    segment_value,
    write_version,
)
from votary.scoring.batches import RequestRows, ScoredBatch
from votary.store import Store

FIRST_ROW = range(1)


class _Unsaved(NamedTuple):
    """One version's records. Salts and the codes of segments are in the database, so both come last."""

    version: RecordedVersion
    records: Records
    segments: list[tuple[list[str | None], Indices]]  # for each column its distinct values, and each row's


class OutcomeWriter(RecordWriter):
    task_name = "Recording outcomes"
    delays_replies = False

    def __init__(self, store: Store, upkeep: Upkeep, on_dropped: OnDropped) -> None:
        self._store, self._upkeep, self._on_dropped = store, upkeep, on_dropped
        self._unsaved: list[_Unsaved] = []

    def wants(self, batch: ScoredBatch) -> bool:
        return any(rows.identified for rows in batch.requests)

    def trimmed(self, batch: ScoredBatch) -> ScoredBatch:
        """Memory that is freed at once is reused while it is still in the processor's cache.

        So this lets go of the members' preprocessing, and of a micro-batch's requests if each is one row.
        """
        requests, table = batch.requests, batch.table
        if len(requests) > 1:
            ids = [
                rows.id if rows.ids is None else rows.ids[0]
                for rows in requests
                if (rows.id_given if rows.ids is None else True) and rows.positions == FIRST_ROW
            ]
            if len(ids) == len(requests):
                requests = [RequestRows(table, range(len(ids)), "", None, ids, None)]
        served = batch.version, batch.experiment, batch.arm
        return ScoredBatch(*served, requests, table, batch.outputs[:], batch.result, batch.seconds)

    def drop(self, batch: ScoredBatch) -> None:
        self._on_dropped(batch.version.name, sum(len(r.positions) for r in batch.requests if r.identified))

    def prepare(self, queued: list[QueuedBatch]) -> None:
        groups = defaultdict(list)
        for each in queued:
            groups[each.batch.version.name, each.batch.version.number].append(each)
        self._unsaved += map(_prepared, groups.values())

    def save(self) -> None:
        while self._unsaved:
            name = self._unsaved[0].version.ensemble
            with self._store.writing() as db:
                lacking = self._write(db, lock_sample(self._store, db, name), self._unsaved[0])
            if lacking:
                self._upkeep.make_room(name, lacking)
            else:
                del self._unsaved[0]

    def _write(self, db: sa.Connection, sample: Sample, unsaved: _Unsaved) -> int:
        """Returns 0, or if the records do not fit, the bytes that they need."""
        keys = sample.salted(unsaved.records["key"])
        (rows,) = sample.holds(keys).nonzero()
        size = len(rows) * (unsaved.records.itemsize + 2 * ENTRY.itemsize)
        if not size or not self._upkeep.fits(sample, size):
            return size
        stored = next(iter(read_versions(db, sample.ensemble, unsaved.version.number)), None)
        version = stored or unsaved.version.model_copy(deep=True)
        records, known = unsaved.records.take(rows), sum(map(len, version.segments.values()))
        records["key"] = keys[rows]
        for j, (coded, (values, of_row)) in enumerate(
            zip(version.segments.values(), unsaved.segments, strict=True)
        ):
            records["segments"][:, j] = _codes(coded, values, of_row[rows])
        if not stored or sum(map(len, version.segments.values())) > known:
            write_version(db, version)
        version.log.append(db, records)
        sample.predictions.append(db, new_entries(records["key"], records["time"], version.number))
        sample.update(db, rows=sample.rows + len(records), bytes=sample.bytes + records.nbytes)
        return 0


def _prepared(queued: list[QueuedBatch]) -> _Unsaved:
    batches = [each.batch for each in queued]
    version, results = RecordedVersion.of(batches[0].version), [batch.result for batch in batches]
    keys, identified = _keys(batches)

    def joined(field: str) -> NDArray[Any]:
        return np.concatenate([getattr(result, field) for result in results])

    records = np.zeros(len(keys), version.layout)
    records["key"], records["time"] = keys, row_times(queued)
    records["answer"], ran = joined("predictions"), _ran(batches)
    records["votes"] = np.where(ran, joined("votes"), NOT_RUN if version.classes else np.nan)
    if version.classes:
        records["probabilities"] = joined("probabilities")
        records["outputs"] = _outputs(batches, ran).swapaxes(0, 1)
    for field in {"set", "interval"}.intersection(version.layout.names or ()):
        records[field] = joined(f"{field}s")
    (rows,) = identified.nonzero()
    segments = []
    if version.segments:
        table = Table.concat([batch.table for batch in batches])
        segments = [_distinct(table, table.schema.names.index(name), rows) for name in version.segments]
    return _Unsaved(version, records if len(rows) == len(records) else records.take(rows), segments)


def _keys(batches: list[ScoredBatch]) -> tuple[Keys, Mask]:
    """Each row's key, and whether the caller gave its id. An id for a whole request is hashed once."""
    ids: list[str] = []
    counts: list[int] = []  # of each id's rows
    given: list[bool] = []
    positions: list[int] = []
    for batch in batches:
        for rows in batch.requests:
            if rows.ids is None:
                ids.append(rows.id)
                counts.append(len(rows.positions))
                given.append(rows.id_given)
                positions += rows.positions
            else:
                ids += rows.ids
                counts += [1] * len(rows.ids)
                given += [True] * len(rows.ids)
                positions += [0] * len(rows.ids)
    keys, identified = row_keys(ids, 0), np.frombuffer(bytes(given), bool)
    if len(ids) != len(positions) or 0 in counts:
        keys, identified = keys.repeat(counts), identified.repeat(counts)
    return keys + np.array(positions, np.uint64) * ROW_STEP if any(positions) else keys, identified


def _ran(batches: list[ScoredBatch]) -> Mask:
    """Rows by members."""
    flags, sizes = [batch.result.ran for batch in batches], [len(batch.table.values) for batch in batches]
    if all(each.ndim == 1 for each in flags):
        return np.array(flags).repeat(sizes, axis=0)
    return np.concatenate([np.broadcast_to(batch.result.ran, batch.result.votes.shape) for batch in batches])


def _outputs(batches: list[ScoredBatch], ran: Mask) -> Floats:
    """Members by rows by classes. No member runs here: the rows that one skipped hold zeros."""
    ensemble = batches[0].version.ensemble
    values = np.zeros((len(ensemble.members), len(ran), ensemble.roster.width))
    for m, member in enumerate(ensemble.members):
        rows: Indices | slice = slice(None)
        if ran[:, m].all():
            parts = [batch.outputs.of(member) for batch in batches]
        else:
            (rows,) = ran[:, m].nonzero()
            flags = np.split(ran[:, m], np.cumsum([len(batch.table) for batch in batches])[:-1])
            parts = [
                b.outputs.of(member, f.nonzero()[0]) for b, f in zip(batches, flags, strict=True) if f.any()
            ]
        if parts:
            votes = None if parts[0].votes is None else np.concatenate([part.votes for part in parts])
            output = Output(np.concatenate([part.values for part in parts]), votes)
            place = ensemble.roster.places[m]
            values[m, rows] = output.values if place is None else ensemble.roster.aligned(*output, place)[0]
    return values


def _distinct(table: Table, j: int, rows: Indices) -> tuple[list[str | None], Indices]:
    codes, of_row = np.unique(table.values[rows, j], return_inverse=True)
    cells = [table.cell(j, code) for code in codes.tolist()]
    return [None if cell != cell or cell == "" else segment_value(cell) for cell in cells], of_row


def _codes(coded: list[str], values: list[str | None], of_row: Indices) -> Indices:
    """Each row's code. New values are added to `coded` while it has room."""
    known: dict[str | None, int] = {value: code for code, value in enumerate(coded, FIRST_VALUE)}
    known[None] = MISSING
    for index in np.unique(of_row).tolist():
        if (value := values[index]) not in known and value and len(coded) < MAX_VALUES:
            known[value] = FIRST_VALUE + len(coded)
            coded.append(value)
    return np.array([known.get(value, OTHER) for value in values])[of_row]
