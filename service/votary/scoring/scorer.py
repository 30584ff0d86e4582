"""The one scoring path: a transport submits a request's codec, and is called back with the reply.

Small requests to a compiled ensemble are scored on the event loop, in micro-batches of those that arrived in
one iteration of the loop. Micro-batching adds no delay: only requests that are already waiting are batched.
Everything else goes to the threads of a work queue. There a large request is decoded, scored and encoded
slice by slice (see slices.py), so that it never holds the GIL for long.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from ensembles import threads
from ensembles.ensemble import Ensemble
from votary.isolation.members import divisible_batch
from votary.logs import request_id
from votary.registry import Registry, RunningExperiment, Serving, Version
from votary.scoring.arms import ArmError, AssignArms, running_split, score_rows
from votary.scoring.batches import RequestRows, ScoredBatch
from votary.scoring.codec import Codec
from votary.scoring.job import BatchKey, Job, JobEndedError, OnReply
from votary.scoring.memory import MemoryBudget
from votary.scoring.request import Reply
from votary.scoring.slices import SlicedRequest, slice_rows
from votary.scoring.work_queue import Batches, WorkQueue, overloaded
from votary.settings import Settings

log = logging.getLogger(__name__)

LARGE_ROWS = 1024  # a request with more is never micro-batched, and is recorded before it is answered

# These are in the unit of `Ensemble.cost`, roughly nanoseconds.
LOOP_BUDGET = 4_000_000  # the most that one iteration of the event loop may score; the rest goes to threads
CODEC_COST = 2_000  # to decode and encode one row
CLASS_COST = 100  # to encode one probability

# The replies to send, and the batches to give to the listeners afterwards.
Finished = tuple[list[tuple[Job, Reply]], list[ScoredBatch]]


class Scorer:
    def __init__(
        self,
        registry: Registry,
        memory: MemoryBudget,
        settings: Settings,
        *,
        listeners: Sequence[Callable[[ScoredBatch], None]],
        assign: AssignArms,
        on_arm_failure: Callable[[RunningExperiment, str, int, bool, RequestRows], None],
        record: Callable[[Iterable[ScoredBatch]], bool] | None = None,
    ) -> None:
        """`assign` gives each row its arm.

        `listeners` get each batch that is answered: on the event loop after its replies or, if the reply
        is streamed, on a scoring thread just before it begins. There a listener may call `begin_reply`.

        `on_arm_failure` gets the experiment and the `ArmError`'s other fields, when an arm fails a request.

        `record` gets a large request's batches on a scoring thread, and the reply waits for it. It returns
        whether it stored them, or raises the error to answer with. If the client leaves meanwhile, the
        batches end in JobEndedError.
        """
        self._record = record
        self._listeners, self._assign, self._on_arm_failure = listeners, assign, on_arm_failure
        self._registry, self._memory, self._settings = registry, memory, settings
        self._micro_batches: dict[BatchKey, list[Job]] = {}  # to score in the loop's next iteration
        self._micro_batches_cost = 0.0
        self._max_queue = settings.max_queue
        self._loads: dict[tuple[str, int], asyncio.Future[Version]] = {}
        self._queues: WeakKeyDictionary[Version | RunningExperiment, WorkQueue] = WeakKeyDictionary()
        self._telling: set[threading.Event] = set()  # each is set once the listeners have a streamed request

    def start(self) -> None:
        """Call on the event loop, before the first request."""
        self._loop = asyncio.get_running_loop()

    def wait_for_listeners(self) -> None:
        """Call before they are stopped, since a streamed reply may have ended before they had all of it."""
        for told in self._telling.copy():
            told.wait()

    def submit(self, codec: Codec, on_reply: OnReply) -> Job:
        """Call on the event loop. Unless the job is cancelled, `on_reply` is called there exactly once.

        A request that is refused at once gets its reply before this returns.
        """
        job, request = Job(codec, on_reply), codec.request
        try:
            serving = self._registry.get(request.name)
            pinned = request.query.version
            if pinned is None:
                self._admit(job, serving)
            elif pinned == serving.live.number:
                self._admit(job, Serving(serving.live))
            else:
                job.queued = True
                self.load(request.name, pinned).add_done_callback(partial(self._admit_loaded, job))
        except Exception as error:
            job.finish(_error_reply(codec, error))
        return job

    def load(self, name: str, number: int) -> "asyncio.Future[Version]":
        """A kept version. Its callers share one load, so one that hangs cannot take every thread."""
        key = name, number
        if key not in self._loads:
            self._loads[key] = self._loop.run_in_executor(None, self._registry.pinned_version, name, number)
            self._loads[key].add_done_callback(lambda _: self._loads.pop(key))
        return asyncio.shield(self._loads[key])

    def _admit_loaded(self, job: Job, loading: "asyncio.Future[Version]") -> None:
        try:
            self._admit(job, Serving(loading.result()))
        except Exception as error:
            job.finish(_error_reply(job.codec, error))

    def _admit(self, job: Job, serving: Serving) -> None:
        """Put the job in a micro-batch of the event loop if it is cheap enough, else in a work queue."""
        codec, version = job.codec, serving.live
        job.serving = serving
        job.batch_key = key = version, serving.experiment, codec.explain
        split = serving.experiment and running_split(serving)
        if split:
            arms = [arm.ensemble for arm in split.arms.values()]
            compiled, cost = all(arm.compiled for arm in arms), max(_row_cost(arm, codec) for arm in arms)
        else:
            compiled, cost = version.ensemble.compiled, _row_cost(version.ensemble, codec)
        if codec.small:
            (decode,) = codec.decode(version)
            rows = decode()
            count = len(rows.positions)
            # A short body can still have many rows, or ask for a long reply.
            codec.small = count == 1 or count <= min(LARGE_ROWS, slice_rows(serving, codec))
            if codec.small:
                job.rows = rows
                total = self._micro_batches_cost + count * (cost + CODEC_COST)
                if compiled and total <= LOOP_BUDGET:
                    jobs = self._micro_batches.get(key) or self._new_micro_batch(key)
                    if len(jobs) >= self._max_queue:
                        raise overloaded()
                    jobs.append(job)
                    self._micro_batches_cost = total
                    return
        job.queued = True
        self._queue_of(split or version, compiled).put(job)

    def _new_micro_batch(self, key: BatchKey) -> list[Job]:
        if not self._micro_batches:
            self._loop.call_soon(self._run_micro_batches)
        return self._micro_batches.setdefault(key, [])

    def _run_micro_batches(self) -> None:
        waiting, self._micro_batches, self._micro_batches_cost = self._micro_batches, {}, 0
        for jobs in waiting.values():
            replies, batches = self._score_together(jobs)
            self._deliver(replies, batches)

    def _queue_of(self, owner: Version | RunningExperiment, compiled: bool) -> WorkQueue:
        owner = owner.copy_of or owner  # All revisions share one queue, and so its limits.
        if (queue := self._queues.get(owner)) is None:
            # At least two threads, so that one long request cannot hold up all the others.
            count = max(2, threads.budget()) if compiled else self._settings.member_threads
            queue = self._queues[owner] = WorkQueue(
                partial(self._run_queued, compiled), count, self._settings
            )
        return queue

    def _run_queued(self, compiled: bool, jobs: list[Job]) -> Batches | None:
        """Score several small requests, or one large one, on a thread of their work queue."""
        if not compiled:
            return self._run_native(jobs)
        self._deliver_on_loop(self._score_together(jobs) if jobs[0].rows else self._score_in_slices(jobs[0]))
        return None

    def _run_native(self, jobs: list[Job]) -> Batches | None:
        """The halves of a micro-batch that fails go back to the queue, so neither waits if one hangs."""
        # A job may wait behind one call that hangs and the search for it, but not behind a long line of them.
        oldest = perf_counter() - self._settings.max_wait - 2 * self._settings.member_timeout
        if stale := [job for job in jobs if job.codec.request.received_at < oldest]:
            self._deliver_on_loop(([(job, _error_reply(job.codec, overloaded())) for job in stale], []))
            return [[job for job in jobs if job.codec.request.received_at >= oldest]]
        with threads.on_this_thread():
            if len(jobs) == 1:
                finished = self._score_together(jobs) if jobs[0].rows else self._score_in_slices(jobs[0])
            else:
                try:
                    with divisible_batch(reported=False):  # the failure is no request's yet
                        finished = self._score_batch(jobs)
                except Exception:
                    return _halves(jobs)
        self._deliver_on_loop(finished)
        return None

    def _deliver_on_loop(self, finished: Finished) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._deliver, *finished)

    def _deliver(self, replies: list[tuple[Job, Reply]], batches: list[ScoredBatch]) -> None:
        unanswered = set()
        for job, reply in replies:
            if not job.finish(reply):
                reply.close()
                unanswered.add(job.rows)
        # Answers that no caller received are neither counted nor recorded.
        if len(unanswered) == len(replies):
            return
        if unanswered:
            batches = [rest for batch in batches if (rest := batch.without(unanswered)).requests]
        self._tell_listeners(batches)

    def _tell_listeners(self, batches: Iterable[ScoredBatch]) -> None:
        for batch in batches:
            for listener in self._listeners:
                try:
                    listener(batch)
                except Exception:
                    log.exception("A listener failed, so a prediction was not counted or recorded")

    def _score_together(self, jobs: list[Job]) -> Finished:
        """Score small requests as one batch. If it fails, bisect it, so that only the bad requests fail."""
        try:
            return self._score_batch(jobs)
        except Exception as error:
            if len(jobs) == 1:
                return self._failed(jobs[0], error)
        first, second = map(self._score_together, _halves(jobs))
        return first[0] + second[0], first[1] + second[1]

    def _score_batch(self, jobs: list[Job]) -> Finished:
        requests: list[Any] = [job.rows for job in jobs]
        serving = jobs[0].serving
        scored = score_rows(serving, requests, self._assign, jobs[0].codec.explain, False)
        replies, start = [], 0
        for job in jobs:
            codec, rows = job.codec, job.rows
            assert rows
            fragment = codec.encode_rows(rows, scored, start)
            replies.append((job, codec.encode_reply(serving.live, [fragment], rows.table.warnings())))
            start += len(rows.positions)
        return replies, scored.batches

    def _score_in_slices(self, job: Job) -> Finished:
        request = SlicedRequest(job, self._assign, self._memory)
        try:
            reply = request.score()
            # Decisions and outcomes get one time, by which a past decision finds its label.
            answered, recorded = time.time(), False
            if self._record and job.codec.row_count > LARGE_ROWS:
                timed = (replace(batch, answered=answered) for batch in request.batches())
                recorded = self._record(_while_running(job, timed))
            job.check_running()
            batches = (replace(batch, answered=answered, recorded=recorded) for batch in request.batches())
            if reply.stream is None:
                return [(job, reply)], list(batches)
            self._stream(job, request, reply, batches)
        except Exception as error:
            request.close()
            return ([], []) if isinstance(error, JobEndedError) else self._failed(job, error)
        return [], []

    def _stream(self, job: Job, request: SlicedRequest, reply: Reply, batches: Iterable[ScoredBatch]) -> None:
        """Tell the listeners, and begin the reply after that or when one of them asks."""
        begin_reply = cache(lambda: self._deliver_on_loop(([(job, reply)], [])))  # so that it runs once
        self._telling.add(told := threading.Event())
        try:
            with request.kept_open():
                self._tell_listeners(
                    replace(batch, streamed=True, begin_reply=begin_reply) for batch in batches
                )
        finally:
            self._telling.remove(told)
            told.set()
        begin_reply()

    def _failed(self, job: Job, error: BaseException) -> Finished:
        if isinstance(error, ArmError):
            if (experiment := job.serving.experiment) and not job.codec.explain:
                self._on_arm_failure(experiment, error.arm, error.rows, error.own, error.culprit)
            error = error.error
        return [(job, _error_reply(job.codec, error))], []


def _halves(jobs: list[Job]) -> Batches:
    return [jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]]


def _row_cost(ensemble: Ensemble, codec: Codec) -> float:
    return (ensemble.explain_cost if codec.explain else ensemble.cost) + CLASS_COST * ensemble.roster.width


def _while_running(job: Job, batches: Iterable[ScoredBatch]) -> Iterator[ScoredBatch]:
    job.check_running()
    for batch in batches:
        yield batch
        job.check_running()


def _error_reply(codec: Codec, error: BaseException) -> Reply:
    """The protocol's reply to an error. An unexpected one is logged under the request's id."""
    token = request_id.set(str(codec.id))
    try:
        return codec.encode_error(error)
    finally:
        request_id.reset(token)
