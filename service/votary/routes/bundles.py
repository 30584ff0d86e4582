"""The route that gives a version as a bundle. It needs the admin token, since a bundle holds `data`."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from ensembles.bundles.packing import pack
from votary.access import ADMIN
from votary.errors import reporting_full_disk
from votary.registry import unknown_ensemble
from votary.worker import CurrentWorker

router = APIRouter(prefix="/v1/ensembles/{name}", tags=["changes"], dependencies=[ADMIN])

ZIP = "application/zip"


@router.get(
    "/versions/{version}/bundle",
    response_class=StreamingResponse,
    responses={200: {"content": {ZIP: {"schema": {"type": "string", "format": "binary"}}}}},
)
def pull(name: str, version: int, worker: CurrentWorker) -> StreamingResponse:
    """A kept version as one file, which any server can apply."""
    store = worker.store
    if not store.state(name).newest:
        raise unknown_ensemble(name, list(worker.registry.serving))
    manifest = store.manifest(name, version)
    # It is written in full first, so that a damaged file is an error and not a download that breaks off.
    with reporting_full_disk(), ExitStack() as stack:
        store.files.local.root.mkdir(parents=True, exist_ok=True)
        spool = stack.enter_context(tempfile.TemporaryFile(dir=store.files.local.root, prefix=".partial-"))
        pack(manifest, store.files.readable, spool)
        headers = {"content-length": str(spool.tell())}
        stack.pop_all()
    return StreamingResponse(_chunks(spool), media_type=ZIP, headers=headers)


def _chunks(spool: IO[bytes]) -> Iterator[bytes]:
    with spool:
        spool.seek(0)
        yield from iter(partial(spool.read, 1 << 20), b"")
