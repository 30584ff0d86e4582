"""What metrics and drift cost: one-row throughput of a server as shipped, beside one with its hooks emptied.

    python benchmarks/monitoring.py                          # the demo's `tumour`
    python benchmarks/monitoring.py models/N.yaml ROWS.csv   # any ensemble that has `data`

Needs Linux and wrk. The servers take turns on one core, and wrk has another. Throughput is counted per
second of the server's CPU time, which a busy machine disturbs least. A scrape is timed too, and
charged once for every 15 seconds of that time.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import pandas as pd
import psutil

from service.demo import build_examples

LIMIT = 0.10
SCRAPE_INTERVAL = 15
SHIPPED = "from service.cli import main; main()"
EMPTIED = f"""
from service.monitoring.monitor import Monitor
Monitor.scored = lambda self, batch: None
Monitor.request = lambda self, route, ensemble, status, seconds: None
{SHIPPED}
"""
SCRIPT = """
local requests, i = {}, 0
function init(args)
  for row in io.lines(args[1]) do
    local body = '{"rows":[' .. row .. ']}'
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request() i = i % #requests + 1; return requests[i] end
"""

Running = tuple[psutil.Process, str]


@contextmanager
def serving(code: str, folder: Path, state: Path) -> Iterator[Running]:
    command = [sys.executable, "-c", code, "serve", str(folder), "--port", "0", "--state", str(state)]
    core = str(min(os.sched_getaffinity(0)))
    with subprocess.Popen(["taskset", "-c", core, *command], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[1] for line in server.stderr if (found := re.match(r"Ready at (\S+)", line)))
            yield psutil.Process(server.pid), url
        finally:
            server.terminate()


def throughput(server: Running, name: str, connections: int, scratch: Path, *, scrape: bool) -> float:
    process, url = server
    core = str(max(os.sched_getaffinity(0)))
    load = ["wrk", "-t1", f"-c{connections}", "-d2s", "-s", str(scratch / "rows.lua")]
    target = [f"{url}/v1/ensembles/{name}/predict", "--", str(scratch / "rows.jsonl")]
    before = sum(process.cpu_times()[:2])
    report = subprocess.run(["taskset", "-c", core, *load, *target], capture_output=True, text=True).stdout
    if "Non-2xx" in report or not (done := re.search(r"(\d+) requests in", report)):
        sys.exit(f"The requests failed:\n{report}")
    loaded = sum(process.cpu_times()[:2])
    if scrape:
        httpx.get(f"{url}/metrics", trust_env=False, verify=False).raise_for_status()
    scraping = (sum(process.cpu_times()[:2]) - loaded) / SCRAPE_INTERVAL
    return int(done[1]) / (loaded - before) * (1 - scraping)


def measure(definition: Path, rows: Path, rounds: int, scratch: Path) -> bool:
    pd.read_csv(rows).to_json(scratch / "rows.jsonl", orient="records", lines=True)
    (scratch / "rows.lua").write_text(SCRIPT)
    name, folder, met = definition.stem, definition.parent, True
    with (
        serving(SHIPPED, folder, scratch / "state") as shipped,
        serving(EMPTIED, folder, scratch / "state") as emptied,
    ):
        print("connections  without/s     with/s   cost (median, and range over rounds)")
        for connections in (1, 64):
            pairs = [
                (
                    throughput(emptied, name, connections, scratch, scrape=False),
                    throughput(shipped, name, connections, scratch, scrape=True),
                )
                for _ in range(rounds + 1)
            ][1:]  # the first warms up
            costs = [1 - watched / bare for bare, watched in pairs]
            bare, watched = map(statistics.median, zip(*pairs, strict=True))
            cost = statistics.median(costs)
            spread = f"{min(costs):.1%} to {max(costs):.1%}"
            print(f"{connections:>11} {bare:>10,.0f} {watched:>10,.0f} {cost:>6.1%} ({spread})")
            met &= cost < LIMIT
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("definition", nargs="?", type=Path)
    parser.add_argument("rows", nargs="?", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.definition and not options.rows:
        parser.error("give a CSV file of rows after the definition")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if not options.definition:
            build_examples(scratch / "models")
        definition = options.definition or scratch / "models/tumour.yaml"
        if not measure(
            definition, options.rows or scratch / "models/tumour/test.csv", options.rounds, scratch
        ):
            sys.exit(f"Monitoring costs {LIMIT:.0%} or more.")


if __name__ == "__main__":
    main()
