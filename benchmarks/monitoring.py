"""What metrics and drift cost: a normal server, in alternate rounds with one whose monitor does nothing."""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Figure, Server, load, rate_ratio, serving, single_rows

ROUNDS = 5
UNMONITORED = """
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
        with (
            serving(folder) as monitored,
            serving(folder, votary=(sys.executable, "-c", UNMONITORED)) as unmonitored,
        ):
            _warm_up, *rounds = [(rate(monitored), rate(unmonitored)) for _ in range(ROUNDS + 1)]
    with_monitor, without = map(statistics.median, zip(*rounds, strict=True))
    yield rate_ratio("`adult` with metrics and drift", with_monitor, "without", without, 0.9)
