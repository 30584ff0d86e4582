"""What metrics and drift cost: a server as shipped, in turn with one whose hooks are emptied."""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Figure, Server, busier, load, serving, single_rows

ROUNDS = 5
EMPTIED = """
from votary.cli import main
from votary.monitoring.monitor import Monitor
Monitor.scored = lambda self, batch: None
Monitor.request = lambda self, route, ensemble, status, seconds: None
main()
"""


def monitoring(bench: Bench) -> Iterator[Figure]:
    """One-row throughput with metrics and drift, scraped every two seconds, and without them."""
    workload = bench.workload("adult")
    rows = single_rows(workload)

    def rate(server: Server) -> float:
        with server.client() as http:
            http.get("/metrics").raise_for_status()
        return load(f"{server.url}/v1/ensembles/adult/predict", rows, 32, 2).rate

    with tempfile.TemporaryDirectory() as scratch:
        folder = workload.write_definition(Path(scratch, "adult.yaml")).parent
        with serving(folder) as shipped, serving(folder, program=(sys.executable, "-c", EMPTIED)) as emptied:
            rounds = [(rate(shipped), rate(emptied)) for _ in range(ROUNDS + 1)][1:]
    watched, bare = map(statistics.median, zip(*rounds, strict=True))
    yield busier("`adult` with metrics and drift", watched, "without", bare, 0.9)
