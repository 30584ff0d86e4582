"""Writes a result so that it appears whole or not at all."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def atomic_output(out: Path | None) -> Iterator[IO[bytes]]:
    """Yields a sink whose content reaches `out`, or else standard output, only if the block succeeds.

    A file is renamed into place. A pipe cannot take anything back, so it is sent the content at the end.
    """
    if out is None or (out.exists() and not out.is_file()):
        with ExitStack() as stack:
            pipe = stack.enter_context(out.open("wb")) if out else sys.stdout.buffer
            spool = stack.enter_context(tempfile.TemporaryFile())
            yield spool
            spool.seek(0)
            shutil.copyfileobj(spool, pipe)
            pipe.flush()
        return
    target = out.resolve()
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        sink = partial.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(out)) from None
    try:
        with sink:
            if target.exists():
                shutil.copymode(target, partial)
            yield sink
            sink.flush()
            os.fsync(sink.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
