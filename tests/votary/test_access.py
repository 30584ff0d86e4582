import re

import pytest

from tests.servers import ROW, TOKEN, Server
from tests.wire import PREDICT
from votary.access import Access
from votary.errors import ForbiddenError, UnauthorizedError
from votary.protocols import SCORING
from votary.settings import read_settings

OPEN = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready", "/health", "/ping"}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("empty"), api_keys="first-key, second-key", feedback_keys="labeller"
    ) as server:
        yield server


def test_with_keys_set_only_health_is_open(locked):
    paths = locked.http.get("/openapi.json").json()["paths"]
    assert paths.keys() >= OPEN | SCORING.keys()
    for path, operations in paths.items():
        for method in operations:
            for headers in ({}, {"authorization": "Bearer wrong"}):
                reply = locked.http.request(method, re.sub(r"{\w+}", "1", path), headers=headers)
                assert reply.status_code == (200 if path in OPEN else 401), (method, path)
                assert path in OPEN or reply.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize("token", ["first-key", "second-key", "labeller", TOKEN])
def test_any_key_or_the_admin_token_may_call(locked, token):
    headers = {"authorization": f"bearer {token}"}
    assert locked.http.get("/v1/ensembles", headers=headers).status_code == 200
    assert locked.http.post(PREDICT, json={"rows": []}, headers=headers).json()["code"] == "unknown_ensemble"


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"host": "other.example"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Forwarded-Proto": "https"},
        {"X-Real-IP": "192.0.2.1"},
        {"Forwarded": "for=192.0.2.1"},
        {"Via": "1.1 proxy"},
    ],
    ids=lambda headers: next(iter(headers)),
)
def test_neither_another_sites_page_nor_a_proxy_can_use_an_open_local_server(server, headers):
    assert server.http.get("/v1/ensembles", headers=headers).status_code == 401
    assert server.http.post(PREDICT, json={"rows": [ROW]}, headers=headers).status_code == 401
    assert "Oslo" not in server.http.get("/openapi.json", headers=headers).text
    assert server.admin.post(PREDICT, json={"rows": [ROW]}, headers=headers).status_code == 200
    assert server.http.post(PREDICT, json={"rows": [ROW]}, headers={"origin": server.url}).status_code == 200


def test_beyond_loopback_a_key_is_needed_unless_the_server_is_public():
    local = {b"host": b"127.0.0.1:8000"}
    with pytest.raises(UnauthorizedError):
        Access(read_settings(host="0.0.0.0", admin_token=TOKEN)).check_caller(local)
    public = Access(read_settings(host="0.0.0.0", admin_token=TOKEN, public=True))
    public.check_caller({b"host": b"models.example"})
    with pytest.raises(UnauthorizedError):
        public.check_admin(local)


def test_feedback_keys_alone_close_a_local_server_and_are_no_admin_tokens():
    access = Access(read_settings(admin_token=TOKEN, feedback_keys="labeller"))
    with pytest.raises(UnauthorizedError):
        access.check_caller({b"host": b"localhost"})
    with pytest.raises(ForbiddenError):
        access.check_admin({b"authorization": b"Bearer labeller"})


@pytest.mark.parametrize(
    ("settings", "headers", "trusted"),
    [
        ({}, {}, True),
        ({}, {b"via": b"1.1 proxy"}, False),
        ({"public": True}, {}, False),
        ({"public": True}, {b"authorization": f"Bearer {TOKEN}".encode()}, True),
        ({"api_keys": "shop", "feedback_keys": "labeller"}, {b"authorization": b"Bearer shop"}, False),
        ({"api_keys": "shop", "feedback_keys": "labeller"}, {b"authorization": b"Bearer labeller"}, True),
    ],
)
def test_whose_feedback_is_trusted(settings, headers, trusted):
    access = Access(read_settings(admin_token=TOKEN, **settings))
    assert access.is_trusted({b"host": b"localhost"} | headers) is trusted
