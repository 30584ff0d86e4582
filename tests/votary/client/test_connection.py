"""Retries, timeouts and broken replies, from a scripted server on loopback."""

import hashlib
import json
import threading
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

import votary
from tests.programs import free_ports
from votary.client import connection
from votary.client.uploads import Uploads

NOW = 1_800_000_000
BUSY = 503, {"retry-after": "2"}, {"error": "Too many rows wait.", "code": "overloaded"}
OUTCOME = 200, {}, {"ensemble": "e", "version": 1, "previous": 2}
ANSWER = 200, {}, {"id": "a", "ensemble": "e", "version": 1, "predictions": []}
RECEIPT = 200, {}, {"accepted": 1, "rejected": 0, "refused": [], "trusted": True}
HISTORY = 200, {}, {"ensemble": "e", "live": 1, "versions": []}


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=taken.append, time=lambda: NOW))
    return taken


@contextmanager
def scripted(*replies, token="token", heard=None, **options):
    """A client whose server gives these replies in turn, and the bodies that it got. None is no reply.

    The list `heard` gets each request's headers.
    """
    left, bodies, finished = list(replies), [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            bodies.append(self.rfile.read(int(self.headers.get("content-length", 0))))
            if heard is not None:
                heard.append(self.headers)
            if (reply := left.pop(0)) is None:
                finished.wait()
                return
            status, headers, body = reply
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with votary.Client(f"127.0.0.1:{server.server_port}", token, **options) as client:
                yield client, bodies
        finally:
            finished.set()
            server.shutdown()


@pytest.mark.parametrize(
    ("call", "reply"),
    [
        (lambda client: client.versions("e"), HISTORY),
        (lambda client: client.predict("e", iter([[1]])), ANSWER),
        (lambda client: client.feedback("e", [{"id": 1, "label": 0}]), RECEIPT),
        (lambda client: client.rollback("e", dry_run=True), OUTCOME),
    ],
)
def test_a_safe_call_is_sent_again_after_the_pause_that_was_asked_for(call, reply, pauses):
    dated = 503, {"retry-after": formatdate(NOW + 7, usegmt=True)}, b"<html>No backend</html>"
    with scripted(BUSY, dated, (503, {}, b""), reply) as (client, bodies):
        assert call(client).model_dump(include=reply[2].keys()) == reply[2]
    assert (pauses, bodies) == ([2, 7, 1], [bodies[0]] * 4)


def test_a_retried_upload_sends_the_whole_file(tmp_path):
    (tmp_path / "model").write_bytes(content := b"weights" * 200_000)
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    with scripted((404, {}, b""), BUSY, (200, {}, {"file": digest})) as (client, bodies):
        assert client.upload(tmp_path / "model") == digest
    assert bodies == [b"", content, content]


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.rollback("e"),
        lambda client: client.retire("e"),
        lambda client: client.swap("e", "m", weight=1),
        lambda client: client.set_combiner("e", "stack"),
        lambda client: client.start_experiment("e", "x", {"old": 1}, metric="mse"),
        lambda client: client.promote("e", "x", "old"),
        lambda client: client.delete_experiment("e", "x"),
    ],
)
def test_a_change_is_sent_once(call):
    with scripted(BUSY, OUTCOME) as (client, bodies), pytest.raises(votary.ReplyError, match="Too many"):
        call(client)
    assert len(bodies) == 1


@pytest.mark.parametrize(
    ("reply", "retries", "sent"),
    [(BUSY, 2, 3), (BUSY, 0, 1), ((503, {"retry-after": "3600"}, b""), 2, 1), ((504, *BUSY[1:]), 2, 1)],
)
def test_retries_end(reply, retries, sent):
    with (
        scripted(*[reply] * 4, retries=retries) as (client, bodies),
        pytest.raises(votary.ReplyError) as last,
    ):
        client.predict("e", [[1]])
    assert (len(bodies), last.value.status) == (sent, reply[0])


def test_an_empty_url_or_token_does_not_fall_back_to_the_environment(monkeypatch):
    monkeypatch.setenv("VOTARY_ADMIN_TOKEN", "admin")
    heard = []
    for token in (None, ""):
        with scripted(HISTORY, token=token, heard=heard) as (client, _):
            client.versions("e")
    assert [headers["authorization"] for headers in heard] == ["Bearer admin", None]
    with pytest.raises(votary.VotaryError, match="is not a server's address"):
        votary.Client("")


def test_a_redirect_is_not_followed():
    moved = 307, {"location": "/elsewhere"}, b""
    with scripted(moved, HISTORY) as (client, bodies), pytest.raises(votary.ReplyError, match="307"):
        client.versions("e")
    assert len(bodies) == 1


def test_a_silent_server_times_out():
    with scripted(None, timeout=0.05) as (client, _), pytest.raises(votary.VotaryError) as failed:
        client.versions("e")
    assert failed.value.code == "timeout"


def test_probes_answer_false_at_once(pauses):
    with scripted(BUSY) as (client, _):
        assert not client.ready()
    with votary.Client(f"127.0.0.1:{free_ports(1)[0]}", "token") as client:
        assert not client.live()
    assert pauses == []


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", {"other": "service"}, [1]])
@pytest.mark.parametrize("method", ["ensembles", "ensembles_json"])
def test_another_programs_reply_is_an_error(body, method):
    with scripted((200, {}, body)) as (client, _), pytest.raises(votary.ReplyError, match="not as Votary"):
        getattr(client, method)()


def test_a_change_whose_reply_breaks_off_may_have_been_made():
    steps, reply = [], (200, {"content-type": "application/x-ndjson"}, b'{"step": "Storing"}\n{"sta')
    with scripted(reply, progress=steps.append) as (client, _), pytest.raises(votary.VotaryError) as failed:
        client.rollback("e")
    assert (steps, "may still have been made" in str(failed.value)) == (["Storing"], True)


def test_a_download_that_breaks_off_leaves_the_old_file(tmp_path):
    (file := tmp_path / "e.votary").write_bytes(b"old")
    reply = 200, {"content-type": "application/zip", "content-length": "100"}, b"PK"
    with scripted(reply) as (client, _), pytest.raises(votary.VotaryError, match="broke"):
        client.pull("e", file, version=1)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_many_files_names_stay_within_a_url():
    uploads = Uploads(connection=None)
    uploads.names = {f"sha256:{number:064}": f"modèle {number}\udcff.pkl" for number in range(5000)}
    named = uploads.named_digests()
    assert named[1] == f"sha256:{1:064}:modèle 1?.pkl"
    assert 4000 < len(urlencode({"file_name": named}, doseq=True)) <= 5000
