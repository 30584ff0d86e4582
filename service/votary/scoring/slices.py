"""Scores a request that is too large for a micro-batch, slice by slice, and makes its reply.

Every row is scored before the reply begins, so a bad row or a deadline gets its own status however late it
comes. A modest reply is encoded at once. A larger one can be many times the size of its request, so the
scored slices wait in a spool, and each is encoded only when the client is ready to read it. Their inputs
stay in memory until the listeners have had them, since spooling those can take longer than scoring them.
"""

import io
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from ensembles import threads
from ensembles.data.schema import Schema
from ensembles.data.table import Table, unknowns_of
from ensembles.ensemble import Ensemble
from ensembles.members.fused import FusedTrees
from ensembles.members.outputs import Outputs
from votary.errors import UnavailableError
from votary.isolation.pool import while_stalled
from votary.registry import RunningExperiment, Serving, Version
from votary.scoring.arms import AssignArms, ScoredRows, running_split, score_rows
from votary.scoring.batches import RequestRows, ScoredBatch
from votary.scoring.codec import Codec, LazyRows
from votary.scoring.job import Job
from votary.scoring.memory import MemoryBudget
from votary.scoring.request import Reply
from votary.scoring.spool import Place, Spool

SLICE_ROWS = (2048, 16_384)  # the cheaper the models, the more rows are scored at a time
# A cell is one value in a reply, such as a probability or a vote. It takes about 30 bytes of JSON.
SLICE_CELLS = 2**17
STREAMED_CELLS = 2**18  # a reply with more is streamed

# These are in the unit of `Ensemble.cost`, roughly nanoseconds.
SLICE_COST = 10_000_000  # of one slice, beside which its fixed costs are small
EXPLAIN_COST = 50_000_000  # of one slice that is explained by member
LONG_COST = 200_000_000  # of explaining by input, from which a request gives up its place in the work queue

MAX_LONG_REQUESTS = 8  # that a worker explains by input at one time
_long_requests = threading.Semaphore(MAX_LONG_REQUESTS)


def row_cells(serving: Serving, codec: Codec) -> int:
    """About the most cells that one row's answer has."""
    cells = 0
    for ensemble in _answering(serving):
        members, width = len(ensemble.roster), ensemble.roster.width
        features = len(ensemble.schema) if _wants_features(codec) else 0
        cells = max(cells, 1 + width + features + members * (width + 6 if codec.explain else 2))
    return cells + 3 * codec.reasons.most if codec.reasons else cells


def slice_rows(serving: Serving, codec: Codec) -> int:
    """How many rows are scored and encoded at a time. Explanations may cost far more for each."""
    # A native member's cost is only a guess, and each call to it has a time limit.
    cost = max(each.cost + len(each.schema) if each.compiled else np.inf for each in _answering(serving))
    fewest, most = SLICE_ROWS
    most = min(most, max(fewest, int(SLICE_COST / cost)), SLICE_CELLS // row_cells(serving, codec))
    if codec.explain:
        cost = max(ensemble.explain_cost for ensemble in _answering(serving))
        most = min(most, max(128, int(EXPLAIN_COST / cost)))
    return max(1, most)


def _answering(serving: Serving) -> list[Ensemble]:
    split = running_split(serving)
    return [version.ensemble for version in (split.arms.values() if split else (serving.live,))]


def _wants_features(codec: Codec) -> bool:
    return codec.explain and codec.request.query.features


@contextmanager
def _long_request() -> Iterator[None]:
    """The block may take minutes, so another thread takes this one's place in its work queue."""
    if not _long_requests.acquire(blocking=False):
        raise UnavailableError(
            "The server is busy finding reasons or features for other large requests. Try again in a moment.",
            code="overloaded",
        )
    try:
        with while_stalled.get()():
            yield
    finally:
        _long_requests.release()


class _EncodedSlice(NamedTuple):
    batches: list[ScoredBatch]
    fragment: Any  # of the reply


class SlicedRequest:
    """Call `score`, on a scoring thread. If its reply is not sent, `close` frees the spool."""

    def __init__(self, job: Job, assign: AssignArms, memory: MemoryBudget) -> None:
        self._job, self._assign, self._memory = job, assign, memory
        self._slices: list[Any] = []  # each an `_EncodedSlice`, or its place in the spool
        self._spool: Spool | None = None
        self._shared: dict[int, object] = {}  # by id, what the spooled slices refer to and do not contain
        self._readers = {"reply"}  # The last of them closes the spool.

    def score(self) -> Reply:
        """Raises JobEndedError soon after the job ends."""
        self._job.check_running()
        codec, version = self._job.codec, self._job.serving.live
        codec.most_rows = slice_rows(self._job.serving, codec)
        undecoded = codec.decode(version)
        cells = codec.row_count * row_cells(self._job.serving, codec)
        self._memory.check_replies(cells)
        if cells > STREAMED_CELLS:
            self._spool = self._memory.new_spool()
        if codec.reasons or _wants_features(codec):
            groups = self._score_by_input(undecoded)
        else:
            groups = threads.parallel_map(lambda decode: self._score(self._decode(decode)), undecoded)
        tables = []
        for table, slices in groups:
            tables.append(table)
            self._slices += slices
        warnings = [str(unknown) for unknown in unknowns_of(tables)]
        if self._spool is None:
            return codec.encode_reply(version, [each.fragment for each in self._slices], warnings)
        codec.request.body = b""  # a slow download must not keep it in memory
        reply = codec.stream_reply(version, self._fragments, warnings, self._spool)
        reply.close = self.close
        return reply

    def batches(self) -> Iterator[ScoredBatch]:
        """The scored batches in the order of the rows. Those in the spool are loaded one slice at a time."""
        for each in self._slices:
            yield from (self._load(each)[1] if self._spool else each).batches

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """Within the block `batches` can be read, even once the reply has ended."""
        self._readers.add("listeners")
        try:
            yield
        finally:
            self._release("listeners")

    def close(self) -> None:
        self._release("reply")

    def _release(self, reader: str) -> None:
        self._readers.discard(reader)
        if reader == "listeners":  # Only they read the inputs, which a slow download must not keep in memory.
            for key, table in self._shared.items():
                if isinstance(table, Table):
                    self._shared[key] = Table(table.schema, table.values[:0].copy())
        if self._spool and not self._readers:
            self._spool.close()

    def _decode(self, decode: LazyRows) -> RequestRows:
        self._job.check_running()
        return decode()

    def _score_by_input(self, undecoded: list[LazyRows]) -> list[tuple[Table, list[Any]]]:
        """Every row is decoded first, so that a bad one is refused before the slow work.

        The slices stay on this thread. In the pool, which all requests share, they would hold up the others.
        """
        decoded = threads.parallel_map(self._decode, undecoded)
        cost = max(ensemble.feature_explainer.cost for ensemble in _answering(self._job.serving))
        count = self._job.codec.row_count
        with _long_request() if count > 1 and count * cost > LONG_COST else nullcontext():
            return list(map(self._score, decoded))

    def _score(self, decoded: RequestRows) -> tuple[Table, list[Any]]:
        """Score some of the request's rows in slices."""
        job, codec, slices = self._job, self._job.codec, list[Any]()
        for rows in decoded.slices(slice_rows(job.serving, codec)):
            job.check_running()
            codec.read_inputs(rows)
            scored = score_rows(
                job.serving, [rows], self._assign, codec.explain, _wants_features(codec), job.check_running
            )
            if codec.reasons:
                scored.add_reasons(codec.reasons, job.check_running)
            if self._spool:
                slices.append(self._spool.put(self._pickled(rows, scored)))
            else:
                slices.append(_EncodedSlice(scored.batches, codec.encode_rows(rows, scored, 0)))
        return decoded.table, slices

    def _fragments(self) -> Iterator[Any]:
        for place in self._slices:
            yield self._job.codec.encode_rows(*self._load(place), 0)

    def _pickled(self, rows: RequestRows, scored: ScoredRows) -> bytes:
        for batch in scored.batches:
            # Only experiments and outcomes read the members' outputs. Indexing leaves out preprocessing.
            batch.outputs = batch.outputs[:] if batch.experiment or rows.identified else Outputs(batch.table)
            if classes := batch.result.classes:  # With hundreds of members, votes are most of a slice.
                batch.result.votes = batch.result.votes.astype(np.min_scalar_type(-len(classes)))
        _Pickler(file := io.BytesIO(), self._shared).dump((rows, scored))
        return file.getvalue()

    def _load(self, place: Place) -> tuple[RequestRows, ScoredRows]:
        assert self._spool
        rows, scored = _Unpickler(io.BytesIO(self._spool.get(place)), self._shared).load()
        for batch in scored.batches:
            if batch.result.classes:
                batch.result.votes = batch.result.votes.astype(np.intp)
        return rows, scored


class _Pickler(pickle.Pickler):
    """Writes a reference in place of each loaded model, schema or Table, and keeps the object in `shared`."""

    KINDS = frozenset((Serving, Version, RunningExperiment, Schema, FusedTrees, Table))

    def __init__(self, file: io.BytesIO, shared: dict[int, object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._shared = shared

    def persistent_id(self, value: object) -> int | None:
        if type(value) not in self.KINDS:
            return None
        self._shared[id(value)] = value
        return id(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: dict[int, object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, key: int) -> object:
        return self._shared[key]
