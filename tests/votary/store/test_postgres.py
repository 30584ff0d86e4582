"""Real PostgreSQL servers that fail over, hold a stalled transaction, or are behind PgBouncer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

pytest.importorskip("psycopg")

from tests.servers import Server, wait_for
from tests.stores import place
from tests.votary.changes.helpers import create, live, ok, problems, rollback, swap, traffic, vote
from tests.votary.store.clusters import cluster, execute, url_of
from tests.votary.store.test_store import add
from votary.errors import UnavailableError
from votary.settings import Settings
from votary.store import Store, database, postgres

pytestmark = pytest.mark.needs("postgres")


def opened(url, state):
    return closing(Store(Settings(state=state, database=url)))


def make_read_only(port):
    """As a managed service fences an old primary: its connections stay open, and refuse writes."""
    execute(port, "ALTER SYSTEM SET default_transaction_read_only = on")
    execute(port, "SELECT pg_reload_conf()")
    wait_for(lambda: execute(port, "SHOW transaction_read_only") == "on")


def test_after_a_failover_the_first_change_reaches_the_new_primary(tmp_path):
    with cluster() as servers:
        old = servers.primary()
        new = servers.standby(old)
        with opened(
            f"postgresql://votary@/postgres?host=127.0.0.1:{old}&host=127.0.0.1:{new}", tmp_path
        ) as store:
            add(store)
            with ExitStack() as stack:  # fills the pool with connections to the old primary
                for _ in range(5):
                    stack.enter_context(store.reading())
            wait_for(lambda: execute(new, "SELECT to_regclass('versions')"))
            wait_for(lambda: execute(new, "SELECT count(*) FROM versions"))
            make_read_only(old)
            assert execute(new, "SELECT pg_promote()")
            assert [add(store) for _ in range(6)] == [2, 3, 4, 5, 6, 7]
            assert [execute(port, "SELECT live FROM ensembles") for port in (old, new)] == [1, 7]

            make_read_only(new)
            with pytest.raises(UnavailableError, match="read-only"):
                add(store)


@pytest.mark.needs("s3")
def test_a_stalled_transaction_blocks_a_change_only_until_a_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "LOCK_SECONDS", 0.2)
    with place() as where, opened(where["database"], tmp_path) as store:
        add(store)
        with store.editing("e"), pytest.raises(UnavailableError, match="lock timeout"):
            add(store)
        assert add(store) == 2


@pytest.mark.needs("s3")
def test_the_server_ends_the_transaction_of_a_frozen_replica(tmp_path, monkeypatch):
    with place() as where, opened(where["database"], tmp_path) as store:
        add(store)
        with pytest.raises(UnavailableError), ExitStack() as frozen:  # noqa: PT012
            with monkeypatch.context() as patch:
                patch.setattr(postgres, "STALL_SECONDS", 1)
                frozen.enter_context(store.editing("e")).add_version({"files": []})
            assert add(store, frozen=False) == 2
        assert store.manifest("e", 2)["frozen"] is False


@pytest.mark.needs("pgbouncer")
def test_replicas_share_pgbouncer_in_transaction_mode_and_leave_nothing_in_its_sessions(tmp_path):
    with cluster() as servers, ExitStack() as stack:
        port = servers.pgbouncer(servers.primary())
        stores = [stack.enter_context(opened(url_of(port), tmp_path / str(n))) for n in range(4)]
        with ThreadPoolExecutor(4) as pool:
            assert sorted(pool.map(add, stores * 20)) == list(range(1, 81))
        for _ in range(3):
            assert execute(port, "SELECT count(*) FROM pg_prepared_statements") == 0
            assert execute(port, "SHOW lock_timeout") == "0"


@pytest.mark.slow
@pytest.mark.needs("pgbouncer")
def test_a_server_behind_pgbouncer_changes_records_and_reports(tmp_path):
    base, arms = "/v1/ensembles/e", {"old": {"version": 1}}
    with (
        cluster() as servers,
        Server(tmp_path, database=url_of(servers.pgbouncer(servers.primary()))) as server,
    ):
        create(server, "e")
        with traffic("e", server):
            ok(swap(server, "e", "b", 2))
            ok(
                server.admin.post(
                    f"{base}/experiments", json={"name": "x", "metric": "accuracy", "arms": arms}
                )
            )
            server.predict("e", id="r")
            ok(server.admin.post(f"{base}/feedback", json={"feedback": [{"id": "r", "label": "yes"}]}))
            wait_for(lambda: ok(server.admin.get(f"{base}/experiments/x"))["labelled"] == 1)
            ok(rollback(server, "e"))
        assert (live(server, "e"), problems(server)) == ((1, vote(0, 1)), {})
        assert "failed" not in server.log
