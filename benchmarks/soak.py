"""Ten minutes of mixed traffic on two workers, with swaps and an experiment: no error, and level memory."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np

from benchmarks.harness import Bench, Figure, Server, load, serving, single_rows
from benchmarks.workload import Workload

SECONDS = 600
MOST_GROWTH = 0.05
ARMS = {"stack": {"combiner": {"kind": "stack"}}, "hard": {"combiner": {"voting": "hard"}}}


def memory(server: Server) -> int:
    """Of the server and its workers, without files that they map and without a build."""
    family = [server.process, *server.process.children(recursive=True)]
    serving_ = (
        p.memory_info() for p in family if p.is_running() and "votary.changes.build_child" not in p.cmdline()
    )
    return sum(each.rss - each.shared for each in serving_)


def operate(server: Server, workload: Workload, folder: Path, until: float) -> list[int]:
    """Rounds of a swap, then an experiment under other kinds of request. Gives the memory after each."""
    rows, labels = workload.labelled("test")
    records, linear, sizes = workload.records(2000), workload.models["linear"], []
    with server.client("/v1/ensembles/adult") as http:
        for round_ in itertools.takewhile(lambda _: time.monotonic() < until, itertools.count()):
            linear[-1].intercept_ += 1e-3
            joblib.dump(linear, folder / "linear.joblib")
            http.put(
                "members/linear", files={"file": (folder / "linear.joblib").read_bytes()}
            ).raise_for_status()
            experiment = {"name": f"round{round_}", "metric": "accuracy", "arms": ARMS}
            http.post("experiments", json=experiment).raise_for_status()
            for call in range(20):
                request = f"{round_}-{call}"
                http.post("predict", json={"rows": records, "id": request}).raise_for_status()
                feedback = [{"id": request, "row": row, "label": labels[row]} for row in range(200)]
                http.post("feedback", json={"feedback": feedback}).raise_for_status()
                http.post("explain", json={"rows": records[call : call + 20]}).raise_for_status()
                http.post(
                    "predict", content=rows[:500].to_csv(index=False), headers={"Content-Type": "text/csv"}
                ).raise_for_status()
                http.get(f"{server.url}/metrics").raise_for_status()
                time.sleep(0.2)
            http.get(f"experiments/round{round_}").raise_for_status()
            http.post(f"experiments/round{round_}/stop").raise_for_status()
            sizes.append(memory(server))
    return sizes


def soak(bench: Bench) -> Iterator[Figure]:
    """Ten minutes of mixed traffic."""
    workload = bench.workload("adult")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as pool:
        models = workload.write_definition(Path(scratch, "models/adult.yaml")).parent
        with serving(models, "--workers", 2, core=None) as server:
            small = pool.submit(
                load, f"{server.url}/v1/ensembles/adult/predict", single_rows(workload), 4, SECONDS
            )
            sizes = operate(server, workload, Path(scratch), time.monotonic() + SECONDS)
            requests = small.result().requests
    _, second, _, last = (np.median(quarter) / 1e6 for quarter in np.array_split(sizes, 4))
    work = (
        f"ten minutes, {requests:,} requests, {len(sizes)} swaps and experiments, no error: memory at the end"
    )
    level = last < second * (1 + MOST_GROWTH)
    yield Figure(
        work, f"{last:,.0f} MB", "the second quarter", f"{second:,.0f} MB", target="level", met=level
    )
