"""The one scoring path. Every protocol hands it an `Exchange`, and gets it back with a reply.

Small requests to a compiled ensemble are scored on the event loop, together with all that arrived in the same
turn of it; nothing ever waits for company. Everything else goes to the version's lane of threads, where a
large request is decoded, scored and encoded slice by slice, so that small ones get their turns in between.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from ensembles import threads
from ensembles.data.table import Table
from ensembles.ensemble import Ensemble
from ensembles.errors import quoted
from votary.errors import DeadlineError
from votary.registry import Registry, RunningExperiment, Version
from votary.scoring.arms import ArmError, Split, Way, answer
from votary.scoring.batches import ScoredBatch
from votary.scoring.memory import MemoryBudget
from votary.scoring.request import Exchange, Part, Reply
from votary.scoring.work_queue import WorkQueue, overloaded
from votary.settings import Settings

log = logging.getLogger(__name__)

# Work is counted as ensembles count their cost, in about nanoseconds.
TURN = 4_000_000  # the most that one turn of the event loop may score
PER_ROW = 2_000  # decoding and encoding

Done = tuple[list[tuple[Exchange, Reply]], list[ScoredBatch]]


def _cost(ensemble: Ensemble, exchange: Exchange) -> float:
    return ensemble.explain_cost if exchange.explain else ensemble.cost


class Scorer:
    def __init__(
        self,
        registry: Registry,
        memory: MemoryBudget,
        settings: Settings,
        *,
        listeners: Sequence[Callable[[ScoredBatch], None]],
        split: Split,
        on_arm_failure: Callable[[RunningExperiment, str, int], None],
    ) -> None:
        """`listeners` are called with each batch once it is answered, and `split` assigns rows to arms."""
        self._listeners, self._split, self._on_arm_failure = listeners, split, on_arm_failure
        self._registry, self._memory, self._settings = registry, memory, settings
        self._turn: dict[tuple[Way, bool], list[Exchange]] = {}
        self._turn_work = 0.0
        self._lanes: WeakKeyDictionary[Version | RunningExperiment, WorkQueue] = WeakKeyDictionary()

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()

    def submit(self, exchange: Exchange) -> None:
        """Call on the event loop. `exchange.end` is called there once, whatever happens."""
        try:
            serving = self._registry.get(exchange.name)
            number = exchange.query.version
            if number is None:
                self._admit(exchange, (serving.live, serving.experiment))
            elif number == serving.live.number:
                self._admit(exchange, (serving.live, None))
            else:
                loading = self._loop.run_in_executor(None, self._registry.version, exchange.name, number)
                loading.add_done_callback(partial(self._loaded, exchange))
        except Exception as error:
            exchange.end(exchange.failure(error))

    def _loaded(self, exchange: Exchange, loading: "asyncio.Future[Version]") -> None:
        try:
            self._admit(exchange, (loading.result(), None))
        except Exception as error:
            exchange.end(exchange.failure(error))

    def _admit(self, exchange: Exchange, way: Way) -> None:
        exchange.way = version, running = way
        ensemble = version.ensemble
        compiled, cost = ensemble.compiled, _cost(ensemble, exchange)
        owner: Version | RunningExperiment = version
        if running and running.mode == "split":
            owner, arms = running, [arm.ensemble for arm in running.arms.values()]
            compiled, cost = all(arm.compiled for arm in arms), max(_cost(arm, exchange) for arm in arms)
        if exchange.small:
            (part,) = exchange.read(ensemble.schema)
            exchange.rows = part()
            work = self._turn_work + exchange.count * (cost + PER_ROW)
            if compiled and work <= TURN:
                self._join_turn(exchange)
                self._turn_work = work
                return
        if (lane := self._lanes.get(owner)) is None:
            # Two at least, so that one long request cannot stop all the others.
            count = max(2, threads.budget()) if compiled else self._settings.member_threads
            lane = self._lanes[owner] = WorkQueue(partial(self._work, compiled), count, self._settings)
        lane.put(exchange)
        if not compiled:
            self._watch(exchange)

    def _join_turn(self, exchange: Exchange) -> None:
        if not self._turn:
            self._loop.call_soon(self._take_turn)
        waiting = self._turn.setdefault((exchange.way, exchange.explain), [])
        if len(waiting) >= self._settings.max_queue:
            raise overloaded()
        waiting.append(exchange)

    def _take_turn(self) -> None:
        turn, self._turn, self._turn_work = self._turn, {}, 0
        for exchanges in turn.values():
            self._deliver(*self._together(exchanges))

    def _watch(self, exchange: Exchange) -> None:
        """The deadline is for each slice, so a long request that keeps moving is not cut off."""
        timeout = self._settings.member_timeout
        if (left := exchange.moved + timeout - perf_counter()) > 0:
            exchange.timer = self._loop.call_later(left, self._watch, exchange)
            return
        error = DeadlineError(
            f"A member of {quoted(exchange.name)} that is not compiled gave no answer within {timeout:g} s. "
            "Try again, send fewer rows, or raise VOTARY_MEMBER_TIMEOUT."
        )
        exchange.end(exchange.failure(error))

    def _work(self, compiled: bool, exchanges: list[Exchange]) -> None:
        done = self._together(exchanges) if exchanges[0].rows else self._in_slices(exchanges[0], compiled)
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._deliver, *done)

    def _deliver(self, replies: list[tuple[Exchange, Reply]], batches: list[ScoredBatch]) -> None:
        heard = False
        for exchange, reply in replies:
            heard |= exchange.end(reply)
        for batch in batches if heard else ():
            for listener in self._listeners:
                try:
                    listener(batch)
                except Exception:
                    log.exception("A prediction was answered but not noted")

    def _together(self, exchanges: list[Exchange]) -> Done:
        """Small requests, already decoded, as one batch. If it fails, halves find whose fault that is."""
        requests: list[Any] = [exchange.rows for exchange in exchanges]
        try:
            answers = answer(exchanges[0].way, requests, self._split, exchanges[0].explain, False)
            replies, start = [], 0
            for exchange, rows in zip(exchanges, requests, strict=True):
                piece = exchange.write(answers, start, rows)
                replies.append((exchange, exchange.reply([piece], rows.table.warnings())))
                start += exchange.count
        except BaseException as error:  # a member's own code may even call sys.exit
            if not (half := len(exchanges) // 2):
                return self._failed(exchanges[0], error)
            first, second = self._together(exchanges[:half]), self._together(exchanges[half:])
            return first[0] + second[0], first[1] + second[1]
        return replies, answers.batches

    def _in_slices(self, exchange: Exchange, compiled: bool) -> Done:
        try:
            self._memory.check_replies()
            parts = exchange.read(exchange.way[0].ensemble.schema)
            work = partial(self._part, exchange)
            # A native member that hangs must not take the threads that all ensembles share.
            done = [
                s
                for part in (threads.parallel_map(work, parts) if compiled else map(work, parts))
                for s in part
            ]
            if exchange.ended:
                return [], []
            tables = [table for table, _, _ in done]
            warned = any(table.unknowns() for table in tables)
            reply = exchange.reply([p for _, _, p in done], Table.concat(tables).warnings() if warned else [])
        except BaseException as error:
            return self._failed(exchange, error)
        return [(exchange, reply)], [batch for _, answers, _ in done for batch in answers]

    def _part(self, exchange: Exchange, part: Part) -> list[tuple[Table, list[ScoredBatch], Any]]:
        done = []
        for rows in () if exchange.ended else part().slices(exchange.slice_rows):
            if exchange.ended:
                break
            answers = answer(exchange.way, [rows], self._split, exchange.explain, exchange.query.features)
            done.append((rows.table, answers.batches, exchange.write(answers, 0, rows)))
            exchange.moved = perf_counter()
        return done

    def _failed(self, exchange: Exchange, error: BaseException) -> Done:
        if isinstance(error, ArmError):
            if (running := exchange.way[1]) and not exchange.explain:
                self._on_arm_failure(running, error.arm, error.rows)
            error = error.error
        return [(exchange, exchange.failure(error))], []
