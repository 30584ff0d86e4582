"""Reading uploads, without a server."""

import asyncio
import hashlib
import os
import resource
import tempfile
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.requests import ClientDisconnect, Request

from ensembles.errors import VotaryError
from ensembles.files import Files
from votary.errors import DiskFullError, describe_error
from votary.http.uploads import read_form, save_body
from votary.settings import MIB

FORM = {"content-type": "multipart/form-data; boundary=x"}
END = b"\r\n--x--\r\n"
LARGE = [bytes(MIB // 4)] * 12  # more than is spooled in memory


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "files")


def part(name, file_name=None):
    """What comes before a field's content."""
    more = "" if file_name is None else f'; filename="{file_name}"'
    return f'\r\n--x\r\nContent-Disposition: form-data; name="{name}"{more}\r\n\r\n'.encode()


def request(chunks, headers=FORM):
    """A request whose body arrives in these chunks. With None for one, the client leaves."""
    chunks = iter(chunks)

    async def receive():
        chunk = next(chunks, b"")
        if chunk is None:
            return {"type": "http.disconnect"}
        return {"type": "http.request", "body": chunk, "more_body": bool(chunk)}

    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    limits = SimpleNamespace(allow_upload=lambda: None)
    return Request({"type": "http", "headers": raw, "limited_stream": limits}, receive)


def read(chunks, files, headers=FORM):
    return asyncio.run(read_form(request(chunks, headers), ["file", "key"], files))


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def left_in(files):
    """The files in the store's folder, and the unnamed ones there that this process holds open."""
    links = [os.path.realpath(descriptor) for descriptor in Path("/dev/fd").iterdir()]
    return [*files.root.glob("*"), *(link for link in links if link.startswith(str(files.root)))]


def test_a_form_gives_its_texts_and_the_digests_of_its_files_however_it_is_chunked(files):
    body = (
        part("key") + " é ".encode() + part("file", "é.pkl") + b"one\r\n--" + part("file", "") + b"two" + END
    )
    for size in (1, 7, len(body)):
        form = read([body[at : at + size] for at in range(0, len(body), size)], files)
        assert form.values == {"key": ["é"], "file": [digest(b"one\r\n--"), digest(b"two")]}
        assert list(form.file_names.values()) == ["é.pkl", "file"]
    assert files.path(digest(b"two")).read_bytes() == b"two"


@pytest.mark.parametrize("as_form", [True, False])
def test_a_large_file_needs_neither_memory_nor_the_temporary_folder(files, monkeypatch, tmp_path, as_form):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    chunks = [bytes(MIB // 4)] * 256
    tracemalloc.start()
    try:
        if as_form:
            (stored,) = read([part("file", "m"), *chunks, END], files).values["file"]
        else:
            stored = asyncio.run(save_body(request(chunks, {}), files))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 * MIB
    assert stored == digest(bytes(64 * MIB))
    assert list(files.root.iterdir()) == [files.path(stored)]


def test_a_file_is_a_draft_while_it_arrives_so_that_clean_up_finds_it_after_a_crash(files):
    def chunks():
        yield from [part("file", "m"), *LARGE]
        assert [path.name[:9] for path in files.root.iterdir()] == [".partial-"]
        yield END

    assert read(chunks(), files).values == {"file": [digest(b"".join(LARGE))]}


@pytest.mark.parametrize(
    ("chunks", "headers", "status", "said"),
    [
        ([part("file", "m"), *LARGE], FORM, 400, "ends before its last boundary"),
        ([part("file", "m"), *LARGE, part("key"), b"cut"], FORM, 400, "ends before its last boundary"),
        ([], FORM, 400, "ends before its last boundary"),
        ([b"--x\r\nno header\r\n\r\n"], FORM, 400, "not a multipart form: Found invalid character"),
        ([b"--x\r\nContent-Disposition: form-data\r\n\r\n", END], FORM, 400, '"name" must be provided'),
        ([b"x"], {"content-type": "multipart/form-data"}, 400, "Missing boundary"),
        ([b"x"], FORM | {"content-encoding": "gzip"}, 415, "without a Content-Encoding"),
        ([part("file", "m.pkl"), END], FORM, 422, 'The file "m.pkl" is empty'),
        # These three are refused before the rest is read, in which the client would leave.
        ([part("file", "m"), *LARGE, part("flie", "m"), None], FORM, 422, 'Did you mean "file"'),
        ([part("key"), bytes(MIB + 100), None], FORM, 413, "curl -F key=@FILE"),
        ([part("key") + b"v", part("file", "m") + b"v"] * 51 + [None], FORM, 413, "100 fields"),
    ],
)
def test_a_bad_form_gets_a_clear_error_and_leaves_nothing(files, chunks, headers, status, said):
    with pytest.raises(VotaryError) as refusal:
        read(chunks, files, headers)
    assert describe_error(refusal.value)[0] == status
    assert said in str(refusal.value)
    assert not left_in(files)


def test_a_form_may_reach_its_limits(files):
    form = read([part("key") + b"v"] * 99 + [part("key"), b"v" * MIB, END], files)
    assert [len(value) for value in form.values["key"]] == [1] * 99 + [MIB]


def test_a_client_that_leaves_leaves_nothing(files):
    with pytest.raises(ClientDisconnect):
        read([part("file", "m"), *LARGE, None], files)
    with pytest.raises(ClientDisconnect):
        asyncio.run(save_body(request([*LARGE, None], {}), files))
    assert not left_in(files)


def test_a_file_that_does_not_fit_is_a_full_disk_and_leaves_nothing(files):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MIB, limits[1]))
    try:
        with pytest.raises(DiskFullError):
            read([part("file", "m"), *LARGE, END], files)
        with pytest.raises(DiskFullError):
            asyncio.run(save_body(request(LARGE, {}), files))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not left_in(files)
