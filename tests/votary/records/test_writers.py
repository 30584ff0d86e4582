"""Backpressure, and the recording of a large request, in process."""

import threading
from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sa

import ensembles
from ensembles.data.from_rows import from_rows
from tests.servers import ROW, example_members, wait_for
from tests.stores import Relay, place
from votary.errors import UnavailableError
from votary.records import backlog
from votary.records.backlog import Backlog
from votary.records.decisions import CHUNKS_AT_ONCE, DecisionWriter
from votary.registry import Serving, Version
from votary.scoring.arms import score_rows
from votary.scoring.batches import RequestRows
from votary.scoring.job import JobEndedError
from votary.settings import Settings
from votary.store import Store
from votary.store.record_tables import decision_chunks, decision_keys, recording_workers


@pytest.fixture(scope="module")
def batch():
    ensemble = ensembles.build({"linear": example_members()["churn"]["linear"]})
    rows = RequestRows(from_rows(ensemble.schema, [ROW] * 10), range(10), "r", None, None, None)
    return score_rows(Serving(Version("churn", 1, ensemble, {})), [rows], None, False, False).batches[0]


@pytest.fixture
def writer(store):
    return DecisionWriter(store, days=1, on_dropped=None)


def stored(store, table=decision_chunks):
    with store.reading() as db:
        return db.scalar(sa.select(sa.func.count()).select_from(table))


def test_a_large_request_that_ends_unanswered_leaves_no_record(store, writer, batch):
    def abandoned():
        yield from [batch] * (CHUNKS_AT_ONCE + 1)
        assert stored(store) == 2 + CHUNKS_AT_ONCE
        raise JobEndedError

    writer.record([batch] * 2)
    with pytest.raises(JobEndedError):
        writer.record(abandoned())
    assert (stored(store), stored(store, decision_keys)) == (2, 2)


@pytest.mark.needs("postgres", "s3")
def test_a_large_request_is_refused_while_the_database_is_away(tmp_path, batch):
    with (
        place() as where,
        Relay(where["database"]) as relay,
        closing(Store(Settings(state=tmp_path, database=relay.url))) as store,
    ):
        writer = DecisionWriter(store, days=1, on_dropped=None)
        with relay.down(), pytest.raises(UnavailableError, match="only once it is recorded"):
            writer.record([batch])
        writer.record([batch])
        assert stored(store) == 1


def test_a_clean_stop_leaves_nothing_to_report(store, writer):
    with Backlog(writer, 2**20).running():
        wait_for(lambda: stored(store, recording_workers))
    assert not stored(store, recording_workers)


def test_scoring_waits_for_a_writer_that_is_behind_but_not_for_a_stalled_one(
    store, writer, batch, monkeypatch
):
    for name, value in {"BEHIND_BYTES": 0, "PAUSE_SECONDS": 600, "STALLED_SECONDS": 600}.items():
        monkeypatch.setattr(backlog, name, value)
    queue = Backlog(writer, 2**20)
    with queue.running():
        queue.add(batch)
        assert stored(store) == 1

        failed = threading.Event()

        def fail():
            failed.set()
            raise UnavailableError("The database is away.")

        with monkeypatch.context() as outage:
            outage.setattr(backlog, "STALLED_SECONDS", 0)
            outage.setattr(writer, "save", fail)
            failed.wait()
            queue.add(batch)
            assert stored(store) == 1
        wait_for(lambda: stored(store) == 2)


def test_a_streamed_request_waits_for_the_writer_and_never_overfills_the_queue(store, batch, monkeypatch):
    def add_slices(queue):
        for start in range(0, 200, 10):
            rows = replace(batch.requests[0], positions=range(start, start + 10))
            queue.add(replace(batch, requests=[rows], streamed=True))

    dropped = []
    writer = DecisionWriter(store, days=1, on_dropped=lambda _, rows: dropped.append(rows))
    monkeypatch.setattr(backlog, "PAUSE_SECONDS", 600)
    queue = Backlog(writer, 20_000)  # room for about four slices
    with queue.running():
        add_slices(queue)
    assert not dropped

    monkeypatch.setattr(backlog, "PAUSE_SECONDS", 0)
    add_slices(queue)  # nothing takes from the queue
    assert 150 <= sum(dropped) < 200
