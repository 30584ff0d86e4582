"""How long `votary demo` takes to be ready."""

import os
import tempfile
import time
from collections.abc import Iterator

from benchmarks.harness import VOTARY, Bench, Figure, free_port, running, time_limit


def start(bench: Bench) -> Iterator[Figure]:
    """The demo's first start, with nothing trained or compiled, and its second."""
    with tempfile.TemporaryDirectory() as scratch:
        for title, most in (("first", 60), ("second", 5)):
            port, began = free_port(), time.perf_counter()
            command = [*VOTARY, "demo", f"{scratch}/models", "--port", str(port)]
            with running(
                command, port, "/health/ready", env=os.environ | {"VOTARY_CACHE": f"{scratch}/cache"}
            ):
                taken = time.perf_counter() - began
            yield time_limit(f"`votary demo`'s {title} start", taken, most)
