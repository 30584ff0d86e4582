"""The build process that build_pool.py starts. It speaks in lines of JSON.

It reads a `BuildJob` from each line of standard input. On standard output it reports each step of that build,
and then either the manifest or the error.
"""

import gc
import importlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypedDict

from ensembles.builds.manifest import Manifest
from ensembles.errors import BuildError, InputError, MemberError, VotaryError
from votary.errors import is_disk_full
from votary.isolation.expendable import make_expendable
from votary.isolation.sources import Sources, are_edited, own_sources

# What a child imports while it waits for a job. One on standby leaves out what only a model's file needs.
FOR_BUNDLES = ("ensembles.builds.versions", "ensembles.bundles.supply", "ensembles.tables", "pandas")
FOR_MODELS = ("sklearn.base", "ensembles.engine.compiler")


class BuildJob(TypedDict):
    """One version to build."""

    definition: dict[str, Any]  # with digests for paths
    live: Manifest | None  # the guards compare with this version, and its unchanged members are reused
    allow: list[str]
    renew: bool  # whether to build the outdated members of `live` again
    run_live: bool  # whether to compare with the answers of `live`
    files: str  # the folder that holds the definition's files, and gets the new ones
    pickle: bool
    imports: list[str]
    trusted: list[str]


def main(nice: int, *, standby: bool) -> None:
    make_expendable(1000)
    os.nice(nice)
    gc.set_threshold(100_000)  # imports and unpickling make many objects and next to no garbage
    # A model's code may print or read, so the jobs and the reports get descriptors of their own.
    jobs, reports = _read_jobs(os.fdopen(os.dup(0))), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def report(**event: Any) -> None:
        print(json.dumps(event), file=reports, flush=True)

    for module in FOR_BUNDLES if standby else FOR_BUNDLES + FOR_MODELS:
        if jobs.empty():  # the process was started early, so it imports while it waits
            with suppress(ImportError):  # a job that needs the library will report it
                importlib.import_module(module)
    if standby and jobs.empty():
        from ensembles.engine.kernels.jit import load_cached

        load_cached()
    gc.freeze()  # so that no collection during a build walks the libraries' objects
    sources: Sources = {}
    while True:
        job = jobs.get()
        if are_edited(sources):
            os._exit(1)  # the parent gives the job to a new child, which imports the user's modules again
        importlib.invalidate_caches()  # A folder of PYTHONPATH may have been made during the wait.
        try:
            outcome: dict[str, Any] = {"manifest": _build(job, lambda step: report(step=step))}
        except Exception as error:
            outcome = _error_report(error)
        sources = own_sources() | sources
        report(**outcome)
        gc.collect()
        gc.freeze()  # collecting over the libraries' objects again would take longer than a small build


def _read_jobs(lines: Iterable[str]) -> SimpleQueue[BuildJob]:
    jobs: SimpleQueue[BuildJob] = SimpleQueue()

    def read() -> None:
        try:
            for line in lines:
                jobs.put(json.loads(line))
        finally:
            os._exit(1)  # the parent is gone

    threading.Thread(target=read, daemon=True).start()
    return jobs


def _error_report(error: Exception) -> dict[str, Any]:
    if is_disk_full(error):
        return {"disk_full": True}
    if not isinstance(error, VotaryError):
        error = BuildError(f"The build failed with {type(error).__name__}: {error}")
    fields = error.to_json()
    kind = BuildError if isinstance(error, InputError | MemberError) else type(error)
    return {"kind": kind.__name__, "message": fields.pop("error"), "fields": fields}


def _build(job: BuildJob, progress: Callable[[str], None]) -> Manifest:
    from ensembles.builds.versions import build_manifest, open_manifest
    from ensembles.bundles.supply import supplying
    from ensembles.definition.model import parse_definition
    from ensembles.files import CheckedFiles
    from ensembles.members.member import Loading

    files = CheckedFiles(Path(job["files"]))
    loading = Loading(files, job["pickle"], tuple(job["imports"]), tuple(job["trusted"]))
    definition = parse_definition(job["definition"])
    with supplying(loading, progress) as supply:
        manifest = build_manifest(
            definition,
            loading,
            live=job["live"],
            allow=job["allow"],
            progress=progress,
            renew=job["renew"],
            run_live=job["run_live"],
            prebuilt=supply,
        )
    # Proves that workers can open it, and fills the kernel and layout caches that they will read.
    progress("Warming up")
    open_manifest(manifest, loading)
    return manifest


if __name__ == "__main__":
    main(int(sys.argv[1]), standby="standby" in sys.argv)
