"""Overload, stuck members, bad clients and signals, each against a running server that others are using."""

import gzip
import io
import json
import select
import signal
import socket
from contextlib import contextmanager

import httpx
import joblib
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.servers import ROW, Server, people, wait_for, write_models
from tests.votary.gated import REFUSE, WAIT, Gated
from tests.wire import PREDICT, connect, load, receive, request, under_memory

pytestmark = pytest.mark.slow

MIB = 2**20
QUEUE = 8


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_models(tmp_path_factory.mktemp("faults"), ["churn"])
    joblib.dump(Gated().fit(None), folder / "gated.joblib")
    (folder / "gated.yaml").write_text("members: {only: gated.joblib}")
    (folder / "strict.yaml").write_text("members: {linear: churn/linear.joblib}\nunknown: error")
    (folder / "misspelt.yaml").write_text("members:\n  linear: churn/linear.joblib\ncombinr: {kind: vote}")
    (folder / "cut.joblib").write_bytes((folder / "churn/forest.joblib").read_bytes()[:999])
    (folder / "cut.yaml").write_text("members: {forest: cut.joblib}")
    return folder


def serving(folder, *options, **settings):
    return Server(folder, "--import", "tests.votary.gated", *options, env={"GATE": str(folder)}, **settings)


@pytest.fixture(scope="module")
def limited(folder):
    limits = {"max_body": "16MiB", "max_queue_bytes": "20MiB", "max_rows": 100_000, "max_explain_rows": 50}
    with serving(
        folder, member_threads=1, max_queue=QUEUE, max_wait=600, member_timeout=600, **limits
    ) as server:
        yield server


@pytest.fixture(scope="module")
def short_timeouts(folder, limited):
    with serving(folder, member_threads=1, member_timeout=2, max_wait=600, client_timeout=1) as server:
        yield server


def ask_gated(server, x):
    return connect(server, request("/v1/ensembles/gated/predict", {"rows": [[x]]}))


def batches(server):
    return list(map(int, (server.folder / "batches").read_text().split()))


@contextmanager
def stuck(server):
    """Yields a connection whose request is inside the gated member until the block ends."""
    (server.folder / "batches").write_text("")
    (server.folder / "shut").touch()
    try:
        connection = ask_gated(server, WAIT)
        wait_for(lambda: batches(server))
        yield connection
    finally:
        (server.folder / "shut").unlink()


def connections(server):
    return len(psutil.Process(server.process.pid).net_connections("tcp")) - 1


def test_a_broken_definition_is_reported_and_the_others_serve(limited):
    listing = limited.http.get("/v1/ensembles").json()
    assert [ensemble["name"] for ensemble in listing["ensembles"]] == ["churn", "gated", "strict"]
    misspelt = listing["problems"]["misspelt"]
    assert all(words in misspelt for words in ("misspelt.yaml", "line 3", "combinr", "combiner"))
    assert '"forest"' in listing["problems"]["cut"]
    reply = limited.http.post("/v1/ensembles/misspelt/predict", json={"rows": [ROW]})
    assert (reply.status_code, misspelt in reply.json()["error"]) == (404, True)
    index = {model["name"]: model["state"] for model in limited.http.post("/v2/repository/index").json()}
    assert (index["cut"], index["churn"]) == ("UNAVAILABLE", "READY")


def test_among_requests_that_arrive_together_a_bad_one_fails_alone(limited):
    rows = people(QUEUE)[list(ROW)].to_dict("records")
    expected = limited.predict("strict", rows)["predictions"]
    rows[2]["city"], rows[5]["age"] = "Rome", "old"
    limited.process.send_signal(signal.SIGSTOP)
    try:
        waiting = [
            connect(limited, request("/v1/ensembles/strict/predict", {"rows": [ROW, row]})) for row in rows
        ]
    finally:
        limited.process.send_signal(signal.SIGCONT)
    for number, (status, _, body) in enumerate(map(receive, waiting)):
        if number in (2, 5):
            assert (status, body["row"]) == (422, 1)
        else:
            assert body["predictions"][1] == expected[number]


def test_at_five_times_capacity_the_excess_is_refused_at_once_and_the_rest_scored_together(limited):
    with load(limited) as others, under_memory(limited, 30):
        with stuck(limited) as first:
            waiting = {ask_gated(limited, x): x for x in range(5 * QUEUE)}
            wait_for(lambda: len(select.select(waiting, [], [], 0)[0]) == 4 * QUEUE)
            for connection in select.select(waiting, [], [], 0)[0]:
                status, headers, body = receive(connection)
                assert (status, headers["retry-after"], body["code"]) == (503, "1", "overloaded")
                del waiting[connection]
            assert limited.http.get("/health/ready").status_code == 200
            others.wait(20)
        assert receive(first)[0] == 200
        for connection, x in waiting.items():
            assert receive(connection)[2]["predictions"][0]["prediction"] == 2 * x
    assert batches(limited) == [1, QUEUE]
    assert others.keys() == {200}


def test_a_row_that_a_native_member_refuses_fails_only_its_request(limited):
    with stuck(limited) as first:
        waiting = [ask_gated(limited, x) for x in (1, REFUSE, 3)]
        limited.predict()
    replies = [receive(connection) for connection in (first, *waiting)]
    assert [status for status, _, _ in replies] == [200, 200, 422, 200]
    assert replies[2][2]["member"] == "only"


def test_large_bodies_beyond_the_memory_allowed_are_refused_until_there_is_room(limited):
    body = json.dumps({"rows": [ROW]}).encode().ljust(12 * MIB)
    with load(limited) as others, under_memory(limited, 120):
        with connect(limited, request(body=body, length=len(body) + 1)):
            refused = wait_for(lambda: limited.http.post(PREDICT, content=body).json().get("code"))
            assert refused == "overloaded"
        wait_for(lambda: limited.http.post(PREDICT, content=body).status_code == 200)
    assert others.keys() == {200}


def test_a_hung_member_gets_504_and_holds_up_no_other_ensemble(short_timeouts):
    with load(short_timeouts) as others, stuck(short_timeouts) as first:
        behind = ask_gated(short_timeouts, 1)
        status, _, body = receive(first)
        assert (status, body["code"]) == (504, "deadline")
        assert receive(behind)[2]["predictions"][0]["prediction"] == 2
        assert (
            short_timeouts.http.post("/v1/ensembles/churn/explain", json={"rows": [ROW]}).status_code == 200
        )
        others.wait(20)
    assert others.keys() == {200}
    assert short_timeouts.predict("gated", [[4]])["predictions"][0]["prediction"] == 8


def test_clients_that_vanish_leave_no_work_behind(limited):
    with stuck(limited) as first:
        for body in ({"rows": [[1]]}, {"rows": [[1]] * 30_000}):
            connect(limited, request("/v1/ensembles/gated/predict", body)).close()
        connect(limited, request(length=MIB)).close()
        limited.predict()
        last = ask_gated(limited, 5)
        wait_for(
            lambda: (
                not [c for c in psutil.Process(limited.process.pid).net_connections() if "WAIT" in c.status]
            )
        )
        limited.predict()
    assert [receive(first)[0], receive(last)[0]] == [200, 200]
    assert batches(limited) == [1, 1]
    assert "Traceback" not in limited.log


def test_slow_clients_are_dropped(short_timeouts):
    short_timeouts.predict()
    before = connections(short_timeouts)
    with load(short_timeouts) as others:
        silent, no_head, no_body = (
            connect(short_timeouts, sent) for sent in (b"", request()[:30], request()[:-5])
        )
        no_large_body = connect(short_timeouts, request(length=MIB))
        not_reading = socket.socket()
        not_reading.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        not_reading.connect(("127.0.0.1", short_timeouts.port))
        not_reading.sendall(request(body={"rows": [list(ROW.values())] * 60_000}))
        wait_for(lambda: select.select([no_large_body], [], [], 0)[0])
        assert b" 408 " in no_large_body.recv(99)
    with silent, no_head, no_body, no_large_body, not_reading:
        wait_for(lambda: connections(short_timeouts) <= before)
    assert others.keys() == {200}


def parquet_of(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, compression="zstd", store_schema=False)
    return file.getvalue()


def repeated(value, count):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), count), [value])


BOMB = gzip.compress(b"1,2,a\n" * MIB) * 200
CSV, PARQUET = {"content-type": "text/csv"}, {"content-type": "application/vnd.apache.parquet"}
TOO_MUCH = {
    "body": lambda: (b" " * (16 * MIB + 1), {}),
    "chunked body": lambda: (iter([b" " * MIB] * 17), {}),
    "rows": lambda: (b'{"rows": [%b{}]}' % (b"{}," * 5 * MIB), {}),
    "one row": lambda: (b'{"rows": [[%b{}]]}' % (b"{}," * 5 * MIB), {}),
    "keys": lambda: (b'{%b"rows": []}' % (b'"a":{},' * 2 * MIB), {}),
    "nesting": lambda: (b'{"rows": %b}' % (b"[" * 9999 + b"]" * 9999), {}),
    "long nesting": lambda: (b'{"rows": %b}' % (b"[" * 7 * MIB + b"]" * 7 * MIB), {}),
    "compressed": lambda: (BOMB, {"content-encoding": "gzip"}),
    "compressed csv": lambda: (gzip.compress(b"age,income,city\n") + BOMB, CSV),
    "csv rows": lambda: (b"age,income,city\n" + b"1,2,a\n" * 2 * MIB, CSV),
    "parquet rows": lambda: (parquet_of(**{name: repeated(ROW[name], 5_000_000) for name in ROW}), PARQUET),
    "parquet cells": lambda: (parquet_of(**{name: repeated("7" * 20_000, 90_000) for name in ROW}), PARQUET),
}


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_input_past_a_limit_is_refused_in_little_memory(limited, kind):
    content, headers = TOO_MUCH[kind]()
    with load(limited, clients=1) as others, under_memory(limited, 250):
        reply = limited.http.post(PREDICT, content=content, headers=headers)
    assert reply.status_code == 413 or (kind, reply.status_code) == ("parquet cells", 422), reply.text
    assert others.keys() == {200}


def test_a_content_length_over_the_limit_is_refused_before_the_body_is_sent(limited):
    status, _, body = receive(connect(limited, request(body=b"", length=10**12)))
    assert (status, "VOTARY_MAX_BODY" in body["error"]) == (413, True)
    reply = limited.http.post("/v1/ensembles/churn/explain", json={"rows": [ROW] * 51})
    assert (reply.status_code, reply.json()["code"]) == (413, "too_many_rows")


def test_endless_headers_are_cut_off(limited):
    with connect(limited, b"POST / HTTP/1.1\r\nname: ") as connection, pytest.raises(ConnectionError):
        [connection.sendall(b"a" * MIB) for _ in range(200)]


def test_sigterm_lets_every_request_finish(folder, limited):
    with serving(folder, drain_delay=2) as server, load(server) as others:
        with stuck(server) as slow:
            server.process.terminate()
            wait_for(lambda: others["ConnectionRefusedError"])
        status, headers, _ = receive(slow)
        assert (status, headers["connection"]) == (200, "close")
        assert server.process.wait(60) == 0
    # The kernel resets a connection that it accepts just as the port closes. A real proxy sends none by then.
    resets = ("ConnectionResetError", "RemoteDisconnected", "BrokenPipeError")
    assert others.keys() <= {200, "ConnectionRefusedError", *resets}
    assert sum(others[reset] for reset in resets) <= 3


def test_a_killed_worker_is_replaced_and_none_outlives_the_server(folder, limited):
    with serving(folder, "--workers", 2) as server:

        def workers():
            children = psutil.Process(server.process.pid).children()
            return {c for c in children if c.status() != "zombie" and "spawn_main" in " ".join(c.cmdline())}

        victim, survivor = workers()
        share = str(max(1, joblib.cpu_count() // 2))
        assert survivor.environ()["MKL_NUM_THREADS"] == share
        with load(server) as others:
            victim.kill()
            wait_for(lambda: workers() - {victim, survivor})
            others.wait(20)
        assert others.total() - others[200] <= 3  # at most the request that each client had with the victim
        survivor.kill()
        replacements = wait_for(lambda: len(found := workers() - {victim, survivor}) == 2 and found)
        reply = httpx.post(server.url + PREDICT, json={"rows": [ROW]}, timeout=120, trust_env=False)
        assert reply.status_code == 200
        server.process.kill()
        wait_for(lambda: not any(w.is_running() and w.status() != "zombie" for w in replacements))
