"""Checks each item of a request's feedback separately, and stores the valid ones in one transaction.

An item is stored whether or not its prediction is. Readers join the two, so either may come first.
"""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from ensembles.data.cells import encode_cells
from ensembles.data.schema import Input, Label, Labels, spelled
from ensembles.errors import VotaryError, listed, quoted
from votary.errors import QuotaError, UnavailableError
from votary.records.feedback_body import FeedbackCells
from votary.records.feedback_logs import FEEDBACK, SharedFeedback
from votary.records.join import condense
from votary.records.keys import alias_keys, class_hashes, row_keys
from votary.records.log import RecordLog, Records
from votary.replies import Receipt, Refusal
from votary.scoring.request import ID_TYPES, MAX_NAME
from votary.store import Store

MAX_REFUSALS = 1000
LARGEST_VALUE = 1e100
_NUMBER = Input("value")

AlsoWrite = Callable[[sa.Connection, float], None]  # takes the transaction, and the time of the feedback


class Feedback:
    """The items of one request: records of the valid ones, and a receipt that accounts for all."""

    def __init__(
        self,
        classes: Sequence[Label] | None,
        *,
        trusted: bool,
        other_classes: Callable[[], Sequence[Label]] = tuple,
    ) -> None:
        """`other_classes` reads those of other versions. It is called only if a label is not in `classes`."""
        self._classes, self._other_classes = classes, other_classes
        self._find = _hash_finder(classes or ())
        self.records: defaultdict[str, list[Records]] = defaultdict(list)  # by "label" or "reward"
        self.items: list[Records] = []  # one for each valid item, with its label or NaN
        self.receipt = Receipt(accepted=0, rejected=0, refused=[], trusted=trusted)

    def add(self, cells: FeedbackCells) -> None:
        """Check the request's next items."""
        count, receipt = len(cells["id"]), self.receipt
        faults: dict[int, VotaryError] = {}
        ids = _read_each(_id, cells["id"], faults, "")
        rows = _read_each(_row, cells["row"], faults, 0) if "row" in cells else [0] * count
        readers = {"label": self._label if self._classes else _number, "reward": _number}
        values = {
            kind: np.array(_read_each(read, cells[kind], faults, math.nan))
            for kind, read in readers.items()
            if kind in cells
        }
        valid = np.zeros(count, bool)
        for given in values.values():
            valid |= ~np.isnan(given)
        empty = VotaryError("It has no `label` or `reward`. Send it once it has one.", code="no_label")
        for item in (~valid).nonzero()[0].tolist():
            faults.setdefault(item, empty)
        valid[list(faults)] = False

        items = np.zeros(count, FEEDBACK)
        items["key"], items["alias"] = row_keys(ids, rows), alias_keys(ids, rows)
        for kind, given in values.items():
            items["value"] = given
            self.records[kind].append(items.compress(valid & ~np.isnan(given)))
        items["value"] = values.get("label", math.nan)
        self.items.append(items.compress(valid))
        first = receipt.accepted + receipt.rejected
        receipt.refused += [
            Refusal(
                item=first + item, id=ids[item] or None, error=faults[item].message, code=faults[item].code
            )
            for item in sorted(faults)[: MAX_REFUSALS - len(receipt.refused)]
        ]
        receipt.accepted += count - len(faults)
        receipt.rejected += len(faults)
        receipt.blank += sum(fault is empty for fault in faults.values())

    def _label(self, cell: Any) -> float:
        """The class's hash, or NaN for a blank."""
        if (found := self._find(cell)) is not None:
            return found
        if _is_blank(cell):
            return math.nan
        if (found := self._find_among_others(cell)) is not None:
            return found
        raise VotaryError(
            f"The label {quoted(cell)} is not a class. Use one of {listed(self._classes or ())}.",
            code="unknown_label",
        )

    @cached_property
    def _find_among_others(self) -> Callable[[Any], float | None]:
        """A label may come long after the version that had its class has been replaced."""
        return _hash_finder(self._other_classes())


def _hash_finder(classes: Sequence[Label]) -> Callable[[Any], float | None]:
    labels, hashes = Labels(classes), class_hashes(classes).tolist()

    def find(cell: Any) -> float | None:
        index = None if cell is None or isinstance(cell, list | dict) else labels.find(cell)
        return None if index is None else float(hashes[index])

    return find


class _Write(NamedTuple):
    """One request's feedback, waiting to be stored."""

    target: SharedFeedback
    records: dict[str, Records]  # by kind
    stored: Future[None]
    also: AlsoWrite | None


class FeedbackWriter:
    """Group commit: requests that arrive during a write share the next transaction."""

    def __init__(self, store: Store, max_bytes: int) -> None:
        self._store, self._max_bytes, self._writing = store, max_bytes, threading.Lock()
        self._waiting: deque[_Write] = deque()

    def save(self, ensemble: str, feedback: Feedback, also: AlsoWrite | None = None) -> None:
        """Returns once the feedback is on disk. Past the cap it raises, and stores none of it."""
        records = {kind: condense(np.concatenate(parts)) for kind, parts in feedback.records.items()}
        write = _Write(SharedFeedback(ensemble, feedback.receipt.trusted), records, Future(), also)
        self._waiting.append(write)
        with self._writing:
            if not write.stored.done():
                self._commit([self._waiting.popleft() for _ in range(len(self._waiting))])
        with reporting_outage():
            write.stored.result()

    def _commit(self, writes: list[_Write]) -> None:
        try:
            with self._store.writing() as db:
                now = db.execute(sa.select(self._store.now)).scalar_one()
                for log, parts in self._admit(db, writes).items():
                    records = np.concatenate(parts)
                    records["time"] = now
                    log.append(db, records)
                # These take locks, so every worker goes through the ensembles in the same order.
                for write in sorted(writes, key=lambda write: write.target.ensemble):
                    if write.also and not write.stored.done():
                        write.also(db, now)
        except Exception as error:
            for write in writes:
                if not write.stored.done():
                    write.stored.set_exception(error)
        for write in writes:
            if not write.stored.done():
                write.stored.set_result(None)

    def _admit(self, db: sa.Connection, writes: list[_Write]) -> dict[RecordLog, list[Records]]:
        """Fail the writes that would pass the cap, and return the others' records by log.

        On PostgreSQL, workers that write at the same moment may pass it by one transaction each.
        """
        sizes = {target: target.size(db) for target in {write.target for write in writes}}
        logs: defaultdict[RecordLog, list[Records]] = defaultdict(list)
        for target, records, stored, _ in writes:
            size = sizes[target] + sum(each.nbytes for each in records.values())
            if size > self._max_bytes:
                stored.set_exception(self._full_error(target))
                continue
            sizes[target] = size
            for kind, each in records.items():
                logs[target.log(kind)].append(each)
        return logs

    def _full_error(self, target: SharedFeedback) -> QuotaError:
        return QuotaError(
            f"Nothing was stored, because {quoted(target.ensemble)} would hold over "
            f"{self._max_bytes // FEEDBACK.itemsize:,} recent items of {target.trust} feedback. "
            "Send fewer at a time, try again in an hour, or raise VOTARY_FEEDBACK_BYTES.",
            code="feedback_full",
        )


@contextmanager
def reporting_outage() -> Iterator[None]:
    """An outage's own message may name a host or a path, which is not for callers."""
    try:
        yield
    except UnavailableError as error:
        raise UnavailableError(
            "The feedback cannot be stored, because the database is not available. "
            "Send it again once it is back.",
            code=error.code,
        ) from error


def _read_each(
    read: Callable[[Any], Any], cells: Sequence[Any], faults: dict[int, VotaryError], fallback: Any
) -> list[Any]:
    """Read each cell. One that `read` refuses gets `fallback`, and its error goes into `faults`."""
    values = []
    for item, cell in enumerate(cells):
        try:
            values.append(read(cell))
        except UnavailableError:
            raise  # That is no fault of the item, and the whole request must be sent again.
        except VotaryError as error:
            faults.setdefault(item, error.with_traceback(None))
            values.append(fallback)
    return values


def _is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def _id(cell: Any) -> str:
    if type(cell) is str and cell.isascii() and len(cell) <= MAX_NAME and cell.strip():
        return cell
    if type(cell) in ID_TYPES and not _is_blank(cell) and len(text := spelled(cell)) <= MAX_NAME:
        return text.encode(errors="replace").decode()
    raise VotaryError(
        f"It needs its prediction's `id`: a number, or up to {MAX_NAME} characters.", code="bad_id"
    )


def _row(cell: Any) -> int:
    if _is_blank(cell):
        return 0
    try:
        if type(cell) is not bool and (row := float(cell)).is_integer() and 0 <= row < 2**32:
            return int(row)
    except (TypeError, ValueError, OverflowError):
        pass
    raise VotaryError(f"`row` is a place in the request, from 0, and not {quoted(cell)}.", code="bad_row")


def _number(cell: Any) -> float:
    number = cell if type(cell) is float else encode_cells(_NUMBER, [cell], [])[0]
    if abs(number) > LARGEST_VALUE:
        raise VotaryError(
            f"{quoted(cell)} is too large. Send a number within ±{LARGEST_VALUE:g}.", code="not_finite"
        )
    return number
