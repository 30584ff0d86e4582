"""Feedback: each item is checked by itself, and those that are sound are stored in one transaction.

Nothing here looks for an item's prediction. Reports join the two, so either may come first.
"""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import sqlalchemy as sa

from ensembles.data.cells import encode_cells
from ensembles.data.schema import Input, Label, Labels, spelled
from ensembles.errors import VotaryError, listed, quoted
from votary.experiments.items import Cells
from votary.experiments.logs import FEEDBACK, Log, class_values, row_keys
from votary.experiments.plan import Records
from votary.experiments.shapes import Receipt, Refusal
from votary.scoring.request import MAX_NAME
from votary.store import Store

MOST_REFUSALS = 1000
LARGEST = 1e100
_NUMBER = Input("value")


class Feedback:
    """The items of one request."""

    def __init__(self, classes: Sequence[Label] | None) -> None:
        self._classes, self._labels = classes, Labels(classes or ())
        self._written = class_values(classes or ()).tolist()
        self.records: defaultdict[str, list[Records]] = defaultdict(list)  # labels and rewards
        self.receipt = Receipt(accepted=0, rejected=0, refused=[])

    def add(self, cells: Cells) -> None:
        count, receipt = len(cells["id"]), self.receipt
        faults: dict[int, VotaryError] = {}
        ids = _each(_id, cells["id"], faults, "")
        rows = _each(_row, cells["row"], faults, 0) if "row" in cells else [0] * count
        readers = {"label": self._label if self._classes else _number, "reward": _number}
        values = {
            kind: np.array(_each(read, cells[kind], faults, math.nan))
            for kind, read in readers.items()
            if kind in cells
        }
        sound = np.zeros(count, bool)
        for given in values.values():
            sound |= ~np.isnan(given)
        empty = VotaryError("It has no `label` or `reward`. Send it once it has one.", code="no_label")
        for item in (~sound).nonzero()[0].tolist():
            faults.setdefault(item, empty)
        sound[list(faults)] = False

        keys = row_keys(ids, rows)
        for kind, given in values.items():
            chosen = sound & ~np.isnan(given)
            records = np.zeros(int(chosen.sum()), FEEDBACK)
            records["key"], records["value"] = keys[chosen], given[chosen]
            self.records[kind].append(records)
        first = receipt.accepted + receipt.rejected
        receipt.refused += [
            Refusal(
                item=first + item, id=ids[item] or None, error=faults[item].message, code=faults[item].code
            )
            for item in sorted(faults)[: MOST_REFUSALS - len(receipt.refused)]
        ]
        receipt.accepted += count - len(faults)
        receipt.rejected += len(faults)

    def _label(self, cell: Any) -> float:
        index = None if cell is None or isinstance(cell, list | dict) else self._labels.find(cell)
        if index is not None:
            return float(self._written[index])
        if _is_blank(cell):
            return math.nan
        raise VotaryError(
            f"The label {quoted(cell)} is not a class. Use one of {listed(self._classes or ())}.",
            code="unknown_label",
        )


class FeedbackWriter:
    """Requests that arrive during a write share the next transaction, and its wait for the disk."""

    def __init__(self, store: Store) -> None:
        self._store, self._writing = store, threading.Lock()
        self._waiting: deque[tuple[str, Feedback, Future[None]]] = deque()

    def save(self, ensemble: str, feedback: Feedback) -> None:
        """Returns once it is on disk."""
        stored: Future[None] = Future()
        self._waiting.append((ensemble, feedback, stored))
        with self._writing:
            if not stored.done():
                self._write([self._waiting.popleft() for _ in range(len(self._waiting))])
        stored.result()

    def _write(self, requests: list[tuple[str, Feedback, Future[None]]]) -> None:
        logs: defaultdict[Log, list[Records]] = defaultdict(list)
        for ensemble, feedback, _ in requests:
            for kind, parts in feedback.records.items():
                logs[Log.of_feedback(ensemble, kind)] += parts
        try:
            with self._store.writing() as db:
                now = db.scalar(sa.select(self._store.now))
                for log, parts in logs.items():
                    records = np.concatenate(parts)
                    records["time"] = now
                    log.append(db, records)
        except Exception as error:
            for *_, stored in requests:
                stored.set_exception(error)
        else:
            for *_, stored in requests:
                stored.set_result(None)


def _each(
    read: Callable[[Any], Any], cells: Sequence[Any], faults: dict[int, VotaryError], other: Any
) -> list[Any]:
    """`other` stands in for what `read` refuses."""
    values = []
    for item, cell in enumerate(cells):
        try:
            values.append(read(cell))
        except VotaryError as error:
            faults.setdefault(item, error.with_traceback(None))
            values.append(other)
    return values


def _is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def _id(cell: Any) -> str:
    if type(cell) is str and cell.isascii() and len(cell) <= MAX_NAME and cell.strip():
        return cell
    if type(cell) in (str, int, float) and not _is_blank(cell) and len(text := spelled(cell)) <= MAX_NAME:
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
    if abs(number) > LARGEST:
        raise VotaryError(
            f"{quoted(cell)} is too large. Send a number within ±{LARGEST:g}.", code="not_finite"
        )
    return number
