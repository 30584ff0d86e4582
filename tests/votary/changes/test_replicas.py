"""Replicas on PostgreSQL and S3, each with a state folder of its own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.servers import ROW, Server, wait_for
from tests.stores import Relay, place
from tests.votary.changes.helpers import (
    create,
    live,
    ok,
    problems,
    refusal,
    rollback,
    swap,
    traffic,
    vote,
    write_folder,
)

pytestmark = pytest.mark.needs("postgres", "s3")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two replicas that start together, from the same image, on an empty store."""
    with ExitStack() as stack:
        where = stack.enter_context(place())
        database = stack.enter_context(Relay(where["database"]))
        files = stack.enter_context(Relay(where["env"]["AWS_ENDPOINT_URL"]))
        where["database"], where["env"]["AWS_ENDPOINT_URL"] = database.url, files.url
        servers = [Server(write_folder(tmp_path_factory.mktemp("models")), **where) for _ in range(2)]
        with ThreadPoolExecutor(2) as pool:
            one, two = pool.map(stack.enter_context, servers)
        yield SimpleNamespace(one=one, two=two, database=database, files=files, where=where)


def test_a_change_through_any_replica_is_served_by_all_once_it_is_acknowledged(pair):
    create(pair.one, "any")
    with traffic("any", pair.one, pair.two) as answers:
        with ThreadPoolExecutor(2) as pool:
            list(
                pool.map(
                    lambda job: ok(swap(job[0], "any", *job[1:])), [(pair.one, "a", 2), (pair.two, "b", 3)]
                )
            )
        assert live(pair.one, "any") == live(pair.two, "any") == (3, vote(2, 3))
        ok(rollback(pair.two, "any", 1))
        assert live(pair.one, "any") == (1, vote(0, 1))
    assert all(chance == vote(2, 3) for version, chance in answers if version == 3)


def test_an_experiment_gathers_predictions_and_feedback_from_all_replicas(pair):
    create(pair.one, "tried")
    base = "/v1/ensembles/tried"
    arms = {"only-a": {"combiner": {"kind": "vote", "weights": {"a": 1, "b": 0}}}}
    started = pair.two.admin.post(
        f"{base}/experiments", json={"name": "x", "metric": "accuracy", "arms": arms}
    )
    assert started.is_success, started.text
    for number, (asked, told) in enumerate([(pair.one, pair.two), (pair.two, pair.one)]):
        asked.predict("tried", [ROW], id=f"r{number}")
        ok(told.admin.post(f"{base}/feedback", json={"feedback": [{"id": f"r{number}", "label": "yes"}]}))
    wait_for(lambda: ok(pair.one.admin.get(f"{base}/experiments/x"))["arms"]["only-a"]["labelled"] == 2)
    ok(pair.one.admin.post(f"{base}/experiments/x/promote", json={"arm": "only-a"}))
    assert live(pair.two, "tried") == (2, vote(0))


def test_a_replica_with_an_old_folder_reverts_nothing_and_a_new_one_applies_only_what_is_new(pair, tmp_path):
    assert len(ok(pair.one.admin.get("/v1/ensembles/e/versions"))["versions"]) == 1
    ok(swap(pair.two, "e", "b", 2))
    with Server(write_folder(tmp_path / "new", a=3), **pair.where) as new:
        assert live(new, "e") == (3, vote(3, 2))
    with Server(write_folder(tmp_path / "old"), **pair.where) as old:
        assert live(old, "e") == (3, vote(3, 2))
        ok(rollback(old, "e"))
    # The same edit reaches another replica's folder late. The second file shows when it has been seen.
    write_folder(pair.one.folder, a=3)
    write_folder(pair.one.folder, name="later")
    wait_for(lambda: pair.two.admin.get("/v1/ensembles/later").is_success)
    assert live(pair.one, "e") == live(pair.two, "e") == (2, vote(0, 2))


def test_with_the_database_down_predictions_go_on_and_writes_wait(pair):
    create(pair.one, "db")
    with traffic("db", pair.one, pair.two):
        with pair.database.down():
            write_folder(pair.one.folder, name="meanwhile")
            assert refusal(swap(pair.one, "db", "b", 2)) == (503, "database_unavailable")
            assert rollback(pair.two, "db").headers["retry-after"]
            wait_for(lambda: {"(store)", "meanwhile"} <= problems(pair.one).keys())
            assert pair.one.http.get("/health/ready").status_code == 200
        ok(swap(pair.one, "db", "b", 2))
        wait_for(lambda: live(pair.two, "db") == (2, vote(0, 2)))
        wait_for(lambda: pair.two.admin.get("/v1/ensembles/meanwhile").is_success and not problems(pair.one))


def test_with_s3_down_predictions_and_rollbacks_go_on(pair):
    create(pair.one, "s3")
    ok(swap(pair.one, "s3", "b", 2))
    with traffic("s3", pair.one, pair.two):
        with pair.files.down():
            assert refusal(swap(pair.one, "s3", "b", 13)) == (503, "files_unavailable")
            assert refusal(pair.two.admin.post("/v1/files", content=b"x")) == (503, "files_unavailable")
            ok(rollback(pair.two, "s3"))
            assert live(pair.one, "s3") == (1, vote(0, 1))
        ok(swap(pair.one, "s3", "b", 13))
        assert live(pair.two, "s3") == (3, vote(0, 13))
