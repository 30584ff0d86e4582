"""One connection, over real sockets: the fast path against the ASGI route, pipelining and long replies."""

import codecs
import gzip
import json
import random
import socket
import threading
from contextlib import closing, suppress
from http.client import HTTPResponse
from itertools import accumulate, pairwise

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from tests.servers import ROW, TOKEN, Server, wait_for, write_models
from tests.wire import PREDICT, connect, receive, request, under_memory

pytestmark = pytest.mark.slow

MIB = 2**20
WIDE = "/v1/ensembles/wide/predict"
LIVE = b"GET /health/live HTTP/1.1\r\nhost: x\r\n\r\n"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = write_models(tmp_path_factory.mktemp("connection"), ["churn"])
    x = pd.DataFrame({"x": np.random.default_rng(0).normal(size=2000)})
    joblib.dump(GaussianNB().fit(x, [f"class{i % 200}" for i in range(2000)]), folder / "wide.joblib")
    for name in ("wide", "members"):
        (folder / f"{name}.yaml").write_text("members: {only: wide.joblib}")
    # Outcomes that wait to be stored may take `max_backlog`, which by default would hide what a reply takes.
    with Server(folder, mlflow_ensemble="churn", max_queue_bytes="1MiB", max_backlog="16MiB") as server:
        yield server


class Replies:
    """Reads one reply after another from a connection, which `HTTPResponse` alone would close after one."""

    def __init__(self, connection):
        self.file = connection.makefile("rb")

    def makefile(self, _):
        return self

    def __getattr__(self, name):
        return getattr(self.file, name)

    def close(self):
        pass

    def begin(self):
        reply = HTTPResponse(self)
        reply.begin()
        return reply

    def next(self):
        """The status, headers and body."""
        reply = self.begin()
        headers = {name.lower(): value for name, value in reply.getheaders()}
        assert headers.pop("date")
        return reply.status, headers, reply.read()


def exchange(server, sending, count=1, half_close=False):
    with connect(server, sending) as connection, closing((replies := Replies(connection)).file):
        if half_close:
            connection.shutdown(socket.SHUT_WR)
        return [replies.next() for _ in range(count)]


def chunked(whole):
    """The same request in chunks, which the fast path leaves to the application."""
    head, _, body = whole.partition(b"\r\n\r\n")
    head = head.replace(b"content-length: %d" % len(body), b"transfer-encoding: chunked")
    return head + b"\r\n\r\n" + (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"


INPUTS = [{"name": name, "datatype": "BYTES", "shape": [1], "data": [value]} for name, value in ROW.items()]
ROUTES = {
    "/v1/ensembles/{name}/predict": {"rows": [ROW, ROW | {"city": "Rome"}]},
    "/v1/ensembles/{name}/explain": {"rows": [ROW]},
    "/v2/models/{name}/infer": {"inputs": INPUTS, "parameters": {"binary_data_output": True}},
    "/v2/models/{name}/versions/{version}/infer": {"inputs": INPUTS},
    "/v1/models/{name}:predict": {"instances": [ROW]},
    "/v1/models/{name}:explain": {"instances": [ROW]},
    "/invocations": {"dataframe_records": [ROW]},
}
NAMES = [
    "%63hurn",
    "nobody",
    "chürn",
    "ch%C3%BCrn",
    "%ff",
    "churn%2F",
    "churn%0A",
    "churn;a",
    "ch#urn",
    "wide",
]
VERSIONS = ["1.0", "01", "+1", "%201", "1_0", "0", "-1", "2", "latest", "%D9%A1", "9" * 11, "9" * 30]
OPTIONS = [
    *(f"version={version}" for version in ["1", "", *VERSIONS]),
    *(f"{flag}={value}" for flag in ("votes", "features") for value in ("false", "1", "On", "", "maybe")),
    *(f"{name}={value}" for name in ("unit", "id_column") for value in ("city", "", "a+b", "%ff", "x" * 257)),
    *(
        "id=%C3%A9",
        "id=é",
        "id=a;b",
        "id=a#b",
        "id=a?b",
        "id=%0D%0A",
        "name=wide",
        "votes",
        "",
        "=",
        "other=1",
    ),
]
HEADERS = {
    "accept": ["text/csv", "application/vnd.apache.parquet", "text/tab-separated-values", "*/*", "text/html"],
    "content_type": ["application/json; charset=utf-8", "text/csv", "TEXT/CSV; charset=latin-1", "image/png"],
    "authorization": [f"Bearer {TOKEN}", "Bearer wrong"],
    "origin": ["http://elsewhere.invalid"],
    "connection": ["close", "keep-alive"],
    "inference_header_content_length": ["2", "x"],
}
BODIES = [b"", b"{", b"[]", b'{"rows": []}', b'{"rows": [{}]}', b"age,income,city\n41,52000,Oslo\n", b"\xff"]


def random_request(rng):
    def sometimes(usual, others):
        return rng.choice(others) if rng.random() < 0.2 else usual

    route = rng.choice(list(ROUTES))
    path = route.format(name=sometimes("churn", NAMES), version=rng.choice(["1"] * 4 + VERSIONS))
    path = sometimes("", ["", "", "http://127.0.0.1"]) + path + sometimes("", ["", "", "/", "%0A"])
    query = "&".join(["id=same", *rng.sample(OPTIONS, rng.choice([0, 0, 1, 2]))])
    headers = {name: value for name, values in HEADERS.items() if (value := sometimes(None, values))}
    return request(f"{path}?{query}", sometimes(json.dumps(ROUTES[route]).encode(), BODIES), **headers)


def test_the_fast_path_and_the_asgi_route_give_the_same_replies(served):
    rng, statuses = random.Random(0), set()
    for _ in range(1200):
        sent, half_close = random_request(rng), rng.random() < 0.2
        fast, asgi = (exchange(served, form, 1, half_close)[0] for form in (sent, chunked(sent)))
        if half_close:  # a reply says that it is the last only if the server knew by then
            for _, headers, _ in (fast, asgi):
                headers.pop("connection", None)
        assert fast == asgi, sent
        assert fast[0] < 500, sent
        statuses.add(fast[0])
    assert statuses >= {200, 400, 401, 404, 415, 422}
    assert "Traceback" not in served.log


@pytest.mark.parametrize("half_close", [False, True])
def test_pipelined_requests_are_answered_in_order(served, half_close):
    forms = [request, lambda path: chunked(request(path)), lambda path: request(path, accept="text/csv")]
    rng = random.Random(0)
    sent = [rng.choice(forms)(f"{PREDICT}?id=number{number}") for number in range(200)]
    sent[0] = request(f"{WIDE}?id=number0", {"rows": [[1]] * 1500})  # a fast-path request, and a stream
    for number, (status, headers, body) in enumerate(exchange(served, b"".join(sent), 200, half_close)):
        assert (status, headers.get("votary-id") or json.loads(body)["id"]) == (200, f"number{number}")


def test_a_malformed_request_is_refused_after_those_before_it_are_answered(served):
    for first in (request(), chunked(request())):
        replies = exchange(served, first + LIVE + b"nonsense\r\n\r\n", 3)
        assert [status for status, _, _ in replies] == [200, 200, 400]


def test_pipelining_without_end_takes_little_memory(served):
    def send():
        with suppress(OSError):
            connection.sendall(LIVE * 200_000)

    with connect(served) as connection, under_memory(served, 20):
        (sender := threading.Thread(target=send)).start()
        with closing((replies := Replies(connection)).file):
            assert {replies.next()[0] for _ in range(2000)} == {200}
        connection.shutdown(socket.SHUT_RDWR)
        sender.join()


def test_a_head_that_was_seen_before_gets_the_same_treatment(served):
    def replies_to(sending, count):
        connection.sendall(sending)
        return [replies.next() for _ in range(count)]

    first, other = (request(body={"id": name, "rows": [ROW]}) for name in "ab")
    expected = {each: exchange(served, each) for each in (first, other)}
    head = first.partition(b"{")[0]
    with connect(served, b"") as connection, closing((replies := Replies(connection)).file):
        for each in (first, first, other, first, other):
            assert replies_to(each, 1) == expected[each]
        assert replies_to(first + other, 2) == expected[first] + expected[other]
        assert replies_to(first + other[:-5], 1) == expected[first]
        assert replies_to(other[-5:], 1) == expected[other]
        assert replies_to(head + b"?" * (len(first) - len(head)), 1)[0][0] == 400
        # What arrives in the middle of a body belongs to that body, though it looks like a request.
        assert replies_to(first + request(body=first).removesuffix(first), 1) == expected[first]
        assert replies_to(first, 1)[0][0] == 400
        proxied = first.replace(b"\r\n", b"\r\nvia: proxy\r\n", 1)
        assert [replies_to(proxied, 1)[0][0] for _ in range(3)] == [401] * 3


def test_a_trailer_is_not_a_header(served):
    sent = chunked(request(host="elsewhere.invalid"))[:-2] + b"host: 127.0.0.1\r\n\r\n"
    assert exchange(served, sent)[0][0] == 401


def test_a_client_that_expects_100_continue_gets_it(served):
    head, _, body = request(expect="100-Continue").partition(b"\r\n\r\n")
    with connect(served, head + b"\r\n\r\n") as connection:
        assert connection.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert receive(connection)[0] == 200


def test_endless_trailers_are_cut_off(served):
    with connect(served, chunked(request())[:-2]) as connection, pytest.raises(ConnectionError):
        [connection.sendall(b"a: b\r\n" * MIB) for _ in range(20)]


def test_an_ensemble_named_members_has_the_limits_of_any_other(served):
    sent = request("/v1/ensembles/members/rollback", b"", length=5 * MIB, authorization=f"Bearer {TOKEN}")
    assert exchange(served, sent)[0][0] == 413
    body = json.dumps({"rows": [[1]]}).encode().ljust(MIB)
    with connect(served, request("/v1/ensembles/members/predict", body, length=2 * MIB)):
        wait_for(lambda: served.http.post(WIDE, content=body).status_code == 503)
    wait_for(lambda: served.http.post(WIDE, content=body).status_code == 200)


def test_a_long_body_arrives_whole_however_it_is_sent(served):
    rows = [ROW | {"age": 20 + n % 50, "note": "n" * (n % 300)} for n in range(12_000)]
    body = json.dumps({"id": "same", "rows": rows}).encode()
    sizes = random.Random(0).choices([1, 100, 70_000, 300_000], k=100)
    pieces = (body[start:stop] for start, stop in pairwise(accumulate([0, *sizes, len(body)])))
    ways = [(body, {}), (pieces, {}), (gzip.compress(body), {"content-encoding": "gzip"})]
    ways.append((codecs.BOM_UTF8 + body, {}))
    replies = [served.http.post("/v1/ensembles/churn/predict", content=c, headers=h).json() for c, h in ways]
    assert replies[1:] == replies[:-1]
    shares = [row["probabilities"] for row in replies[0]["predictions"]]
    assert shares == [row["probabilities"] for row in served.predict(rows=rows[:50])["predictions"]] * 240


def long_request(rows):
    body = gzip.compress(b"x\n" + b"1\n" * rows)
    return request(f"{WIDE}?id=same", body, content_type="text/csv", content_encoding="gzip")


def test_a_download_that_stalls_takes_little_memory_and_refuses_nobody(served):
    exchange(served, long_request(1500))
    with under_memory(served, 150), connect(served, long_request(60_000)) as stalled:  # 370 MB of JSON
        assert stalled.recv(12) == b"HTTP/1.1 200"
        csv = {"content-type": "text/csv"}
        assert served.http.post(WIDE, content="x\n1\n", headers=csv).status_code == 200
        assert len(served.predict("wide", [[1]] * 1500)["predictions"]) == 1500
    served.predict()
    assert "Traceback" not in served.log


def test_a_streamed_reply_has_a_length_over_http_1_0(served):
    ((_, headers, body),) = exchange(served, long_request(1500))
    ((_, old_headers, old_body),) = exchange(served, long_request(1500).replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert (headers["transfer-encoding"], "transfer-encoding" in old_headers) == ("chunked", False)
    assert (int(old_headers["content-length"]), old_body) == (len(body), body)
