"""The process that service/builder.py starts: one build, reported as lines of JSON on standard output."""

import ctypes
import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ensembles.errors import BuildError, VotaryError
from service.room import lacks_room

PR_SET_PDEATHSIG = 1


def main(job: dict[str, Any]) -> None:
    _die_with_parent()
    os.nice(job["nice"])
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # short of memory, lose the build, not a worker
    # A model's code may print, so the reports get a descriptor of their own.
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def report(**event: Any) -> None:
        print(json.dumps(event), file=reports, flush=True)

    try:
        report(manifest=_build(job, lambda step: report(step=step)))
    except Exception as error:
        if lacks_room(error):
            report(disk_full=True)
            return
        known = error
        if not isinstance(known, VotaryError):
            known = BuildError(f"The build failed with {type(error).__name__}: {error}")
        fields = known.to_json()
        kind = type(known).__name__ if type(known).__name__ != "InputError" else "BuildError"
        report(kind=kind, message=fields.pop("error"), fields=fields)


def _build(job: dict[str, Any], progress: Callable[[str], None]) -> dict[str, Any]:
    gc.set_threshold(100_000)  # imports and unpickling make many objects and next to no garbage
    from ensembles.build import build_manifest
    from ensembles.definition import parse_definition
    from ensembles.manifest import open_manifest

    from ensembles.files import Files
    from ensembles.members.member import Loading

    loading = Loading(Files(Path(job["files"])), job["pickle"], tuple(job["imports"]), tuple(job["trusted"]))
    definition = parse_definition(job["definition"])
    manifest = build_manifest(definition, loading, live=job["live"], allow=job["allow"], progress=progress)
    # Proves that workers can open it, and fills the kernel and layout caches that they will read.
    progress("Warming up")
    open_manifest(manifest, loading)
    return manifest


def _die_with_parent() -> None:
    if sys.platform == "linux":  # works even while a model's code holds the interpreter
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        os.read(0, 1)  # returns when the parent's end of the pipe closes
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
