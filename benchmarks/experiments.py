"""What a shadow experiment of three combiners costs, and how long its report takes over a million rows.

    python benchmarks/experiments.py                          # the demo's `tumour`
    python benchmarks/experiments.py models/N.yaml ROWS.csv   # a classifier with `data`, and labelled rows

Needs Linux and wrk. One server on one core serves the definition under two names, one of them with the
experiment, and wrk loads them in turn from another core. The last column is per second of the server's CPU
time, which a busy machine disturbs least. The million rows are of 200,000 units, with shuffled labels.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from monitoring import SCRIPT, SHIPPED, Running, serving

from service.client import Client, ensemble_path
from service.demo import build_examples
from service.tokens import token_file

LEAST_KEPT, MOST_SECONDS = 0.6, 1.0
MILLION, AT_ONCE, UNITS = 1_000_000, 50_000, 200_000
COMBINERS = {"hard": {"kind": "vote", "voting": "hard"}, "stack": {"kind": "stack"}, "gate": {"kind": "gate"}}
CSV = {"content-type": "text/csv"}


def start(client: Client, name: str) -> str:
    arms = {arm: {"combiner": combiner} for arm, combiner in COMBINERS.items()}
    client.call(
        "POST", ensemble_path(name, "experiments"), json={"name": "e", "metric": "accuracy", "arms": arms}
    )
    return ensemble_path(name, "experiments", "e")


def load(server: Running, name: str, connections: int, scratch: Path) -> tuple[int, float, float]:
    """Requests answered: in all, per second, and per second of CPU time."""
    process, url = server
    wrk = ["taskset", "-c", str(max(os.sched_getaffinity(0))), "wrk", "-t1", f"-c{connections}", "-d3s"]
    wrk += [
        "-s",
        str(scratch / "rows.lua"),
        url + ensemble_path(name, "predict"),
        "--",
        str(scratch / "rows.jsonl"),
    ]
    before = sum(process.cpu_times()[:2])
    said = subprocess.run(wrk, capture_output=True, text=True).stdout
    if "Non-2xx" in said or not (found := re.search(r"(?s)(\d+) requests in.*Requests/sec:\s*(\S+)", said)):
        sys.exit(f"The requests failed:\n{said}")
    time.sleep(0.3)  # what is still queued counts too
    return int(found[1]), float(found[2]), int(found[1]) / (sum(process.cpu_times()[:2]) - before)


def measure_throughput(server: Running, client: Client, rounds: int, scratch: Path) -> bool:
    report_path, met, answered = start(client, "shadowed"), True, 0
    print("connections    plain/s   shadow/s   kept   kept by CPU time")
    for connections in (1, 64):
        runs = [
            [load(server, name, connections, scratch) for name in ("plain", "shadowed")]
            for _ in range(rounds)
        ]
        answered += sum(shadowed[0] for _, shadowed in runs)
        plain, shadowed = (statistics.median(run[side][1] for run in runs) for side in (0, 1))
        kept, by_cpu = (statistics.median(run[1][way] / run[0][way] for run in runs) for way in (1, 2))
        print(f"{connections:>11} {plain:>10,.0f} {shadowed:>10,.0f} {kept:>6.0%} {by_cpu:>6.0%}", flush=True)
        met &= kept >= LEAST_KEPT
    report = client.call("GET", report_path)
    errors = sum(arm["errors"] for arm in report["arms"].values())
    print(f"{answered:,} read, {report['rows']:,} recorded, {report['dropped']:,} dropped, {errors:,} failed")
    return met and report["rows"] >= answered and not report["dropped"] and not errors


def measure_report(server: Running, client: Client, rows: pd.DataFrame, target: str) -> bool:
    report_path, random = start(client, "plain"), np.random.default_rng(0)
    rows = rows.sample(AT_ONCE, replace=True, random_state=0)
    header, *lines = rows.drop(columns=target).to_csv(index=False).splitlines()
    for first in range(0, MILLION, AT_ONCE):
        units = random.integers(UNITS, size=AT_ONCE).tolist()
        body = "".join(f"\n{first + row},{units[row]},{line}" for row, line in enumerate(lines))
        named = {"id_column": "_id", "unit_column": "_unit", "votes": False}
        client.call(
            "POST",
            ensemble_path("plain", "predict"),
            content=f"_id,_unit,{header}{body}",
            headers=CSV,
            params=named,
        )
    ids = random.permutation(MILLION)
    labels = pd.DataFrame({"id": ids, "label": rows[target].to_numpy()[ids % AT_ONCE]}).to_csv(index=False)

    def timed(method: str, path: str, **request: object) -> tuple[float, float, dict]:
        began, before = time.perf_counter(), sum(server[0].cpu_times()[:2])
        answer = client.call(method, path, **request)
        return time.perf_counter() - began, sum(server[0].cpu_times()[:2]) - before, answer

    seconds, cpu, _ = timed("POST", ensemble_path("plain", "feedback"), content=labels, headers=CSV)
    print(f"a million labels as CSV: {seconds:.2f} s ({cpu:.2f} s of CPU time)")
    seconds, cpu, report = sorted((timed("GET", report_path) for _ in range(5)), key=lambda run: run[0])[2]
    print(f"a report over {report['labelled']:,} labelled rows: {seconds:.2f} s ({cpu:.2f} s of CPU time)")
    return seconds < MOST_SECONDS and report["labelled"] == MILLION


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("definition", nargs="?", type=Path)
    parser.add_argument("rows", nargs="?", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.definition and not options.rows:
        parser.error("give a CSV file of labelled rows after the definition")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if not options.definition:
            build_examples(scratch / "models")
        rows = pd.read_csv(options.rows or scratch / "models/tumour/test.csv")
        (scratch / "empty").mkdir()
        with serving(SHIPPED, scratch / "empty", scratch / "state") as server:
            token = os.environ.get("VOTARY_ADMIN_TOKEN") or token_file(scratch / "state").read_text()
            with Client(server[1], token) as client:
                definition = client.upload_definition(options.definition or scratch / "models/tumour.yaml")
                for name in ("plain", "shadowed"):
                    client.call("PUT", ensemble_path(name), json=definition)
                target = definition["data"]["target"]
                rows.drop(columns=target).to_json(scratch / "rows.jsonl", orient="records", lines=True)
                (scratch / "rows.lua").write_text(SCRIPT)
                fast = measure_throughput(server, client, options.rounds, scratch)
                if not (measure_report(server, client, rows, target) and fast):
                    sys.exit(
                        f"Missed: {LEAST_KEPT:.0%} kept with no drop, and a report in {MOST_SECONDS:g} s."
                    )


if __name__ == "__main__":
    main()
