import time

import pytest
import sqlalchemy as sa

from tests.servers import ROW, Server, wait_for, write_models
from tests.stores import BACKENDS, place
from tests.votary.experiments.conftest import succeeded
from votary.records.crashes import SILENT_SECONDS, CrashWatcher, mark_recording
from votary.store.tables import workers

UNCLEAN = "Unclean stop"


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_kill_loses_nothing_of_a_large_request_and_the_next_start_reports_it(tmp_path, backend):
    folder, rows = write_models(tmp_path, ["churn"]), 30_000
    with place(backend) as where:
        with Server(folder, "--record", 1, **where) as server:
            server.predict(rows=[ROW | {"key": key} for key in range(rows)], id_column="key")
            server.kill()
            assert UNCLEAN not in server.log
        with Server(folder, **where) as server:
            for key in (*range(0, rows, 1000), rows - 1):
                found = succeeded(server.admin.get(f"/v1/ensembles/churn/predictions/{key}"))
                assert len(found["predictions"]) == 1
            wait_for(lambda: UNCLEAN in server.log)
            assert "votary_unclean_stops_total 1.0" in server.admin.get("/metrics").text


def test_a_replica_reports_another_once_it_has_stayed_silent(open_store, caplog):
    recording, found = open_store(), []
    watchers = [CrashWatcher(open_store(), lambda: found.append(1)) for _ in range(2)]

    def fall_silent():
        with recording.writing() as db:
            own = sa.update(workers).where(workers.c.id == recording.presence.id)
            db.execute(own.values(seen_at=time.time() - 2 * SILENT_SECONDS))

    def reports():
        for watcher in watchers:
            watcher.check()
        assert caplog.text.count(UNCLEAN) == len(found)
        return len(found)

    recording.presence.heartbeat()
    with recording.writing() as db:
        mark_recording(recording, db, 1_700_000_000)
    fall_silent()
    assert reports() == 0
    recording.presence.heartbeat()  # as after an outage of the database
    assert reports() == 0
    fall_silent()
    assert [reports() for _ in range(3)] == [0, 1, 1]
    assert "after 2023-11-14T22:13:20+00:00" in caplog.text
