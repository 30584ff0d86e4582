"""Which rows of a micro-batch are recorded, and under what ids."""

import threading
from dataclasses import replace

import pytest

from ensembles.data.from_rows import from_rows
from tests.servers import ROW
from tests.votary.records.outcomes.shop import Shop, built
from votary.errors import UnavailableError
from votary.records import backlog
from votary.records.backlog import Backlog
from votary.records.feedback import Feedback
from votary.registry import Serving
from votary.scoring.arms import score_rows
from votary.scoring.batches import RequestRows

# For each request: its rows, its `id`, whether the caller gave that, and the ids from an `id_column`.
SINGLE_ROWS = [(1, "a", True, None), (1, "made up", False, ["b"]), (1, "c", True, None)]
MIXED = [*SINGLE_ROWS, (1, "made up", False, None), (0, "empty", True, None), (2, "d", True, None)]


def scored(shop, requests):
    schema = shop.live.ensemble.schema
    rows = [
        RequestRows(from_rows(schema, [ROW] * count), range(count), name, None, ids, None, given)
        for count, name, given, ids in requests
    ]
    return score_rows(Serving(shop.live), rows, None, False, False).batches[0]


@pytest.mark.parametrize(
    ("requests", "recorded"), [(SINGLE_ROWS, 3), (MIXED, 5)], ids=["single rows", "mixed"]
)
def test_each_row_with_a_callers_id_is_recorded_under_it(store, requests, recorded):
    shop = Shop(store, built())
    with (queue := Backlog(shop.writer, 2**20)).running():
        queue.add(scored(shop, requests))
    feedback = Feedback(("no", "yes"), trusted=True)
    feedback.add({"id": [*"abcdd", "made up", "empty"], "row": [0, 0, 0, 0, 1, 0, 0], "label": ["no"] * 7})
    shop.intake.save("shop", feedback)
    assert feedback.receipt.matched == shop.quality().rows == shop.quality().labelled == recorded


def add_streamed(queue, shop, **fields):
    batch = scored(shop, [(10, "a", True, None)])
    for start in range(0, 200, 10):
        rows = replace(batch.requests[0], positions=range(start, start + 10))
        queue.add(replace(batch, requests=[rows], streamed=True, **fields))


def test_a_streamed_reply_begins_before_its_rows_wait_and_none_is_lost(store, monkeypatch):
    shop, began = Shop(store, built()), threading.Event()
    save = shop.writer.save
    monkeypatch.setattr(backlog, "PAUSE_SECONDS", 60)
    monkeypatch.setattr(backlog, "STALLED_SECONDS", 600)
    monkeypatch.setattr(shop.writer, "save", lambda: began.wait(60) and save())
    with (queue := Backlog(shop.writer, 20_000)).running():  # room for about four slices
        add_streamed(queue, shop, begin_reply=began.set)
    assert shop.quality().rows == 200


def test_a_streamed_reply_does_not_wait_for_a_stalled_database(store, monkeypatch):
    def fail():
        raise UnavailableError("The database is away.")

    shop, dropped = Shop(store, built()), []
    monkeypatch.setattr(backlog, "PAUSE_SECONDS", 600)
    monkeypatch.setattr(backlog, "STALLED_SECONDS", 0)
    monkeypatch.setattr(shop.writer, "save", fail)
    monkeypatch.setattr(shop.writer, "drop", dropped.append)
    with (queue := Backlog(shop.writer, 20_000)).running():
        add_streamed(queue, shop)
    assert len(dropped) >= 15
