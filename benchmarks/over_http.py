"""Benchmarks over HTTP. Each server has one core, and wrk sends thousands of different rows from another.

Every server's reply includes each member's vote and weight.
"""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks.harness import (
    SERVER_CORE,
    Bench,
    Figure,
    Load,
    Server,
    free_port,
    load,
    pinned,
    rate_ratio,
    running,
    serving,
    single_rows,
    time_limit,
    time_ratio,
)
from benchmarks.workload import Workload

SECONDS = 4
ROUNDS = 5
CONNECTIONS = 32


def warm_load(url: str, bodies: list[Any], connections: int, seconds: int = SECONDS) -> Load:
    httpx.post(url, json=bodies[0], timeout=120, trust_env=False).raise_for_status()
    load(url, bodies[:200], connections, 1)
    return load(url, bodies, connections, seconds)


def alternating(urls: Sequence[str], bodies: list[Any], connections: int) -> list[Load]:
    """Each URL's median over short alternate rounds, so that drift in the machine's speed favours none."""
    _warm_up, *rounds = [[load(url, bodies, connections, 1) for url in urls] for _ in range(ROUNDS + 1)]
    return [Load(*figures) for figures in np.median(rounds, axis=0).tolist()]


def fastapi(bench: Bench, workload: Workload, engine: str) -> AbstractContextManager[Server]:
    port = free_port()
    uvicorn = ["-m", "uvicorn", "benchmarks.peers.fastapi_app:app", "--port", port, "--no-access-log"]
    command = pinned(SERVER_CORE, bench.python("onnx"), *uvicorn)
    return running(command, port, "/docs", env=bench.environment(workload) | {"ENGINE": engine})


def mlserver(bench: Bench, workload: Workload, folder: Path) -> AbstractContextManager[Server]:
    port = free_port()
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
    model = {
        "name": "vote",
        "implementation": "benchmarks.peers.mlserver_runtime.Vote",
        "max_batch_size": CONNECTIONS,
    }
    (folder / "settings.json").write_text(json.dumps(settings | {"parallel_workers": 0, "debug": False}))
    (folder / "model-settings.json").write_text(json.dumps(model | {"max_batch_time": 0.005}))
    command = pinned(SERVER_CORE, bench.python("mlserver").with_name("mlserver"), "start", folder)
    return running(command, port, "/v2/models/vote/ready", env=bench.environment(workload), cwd=folder)


def bentoml(bench: Bench, workload: Workload, folder: Path) -> AbstractContextManager[Server]:
    port = free_port()
    serve = [
        "-m",
        "bentoml",
        "serve",
        "benchmarks.peers.bentoml_service:Vote",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    command = pinned(SERVER_CORE, bench.python("bentoml"), *serve)
    return running(command, port, "/readyz", env=bench.environment(workload), cwd=folder)


def peers(bench: Bench) -> Iterator[Figure]:
    """Against FastAPI around scikit-learn and around ONNX Runtime, MLServer and BentoML."""
    for name in ("adult", "housing"):
        workload = bench.workload(name)
        rows, records = single_rows(workload), workload.records(8000)
        thousands = [{"rows": records[start : start + 1000]} for start in range(0, 8000, 1000)]
        cases = [(rows, 1), (rows, CONNECTIONS), (thousands, 1)]
        alone, many = f"`{name}` over HTTP, one row: median", f"`{name}` over HTTP, {CONNECTIONS} connections"
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            models = workload.write_definition(folder / f"models/{name}.yaml").parent
            with serving(models) as votary, fastapi(bench, workload, "onnx") as onnx:
                urls = f"{votary.url}/v1/ensembles/{name}/predict", f"{onnx.url}/predict"
                ours, theirs = zip(*(alternating(urls, *case) for case in cases), strict=True)
            peer = "FastAPI + ONNX Runtime"
            yield time_ratio(alone, ours[0].median, peer, theirs[0].median, 2.5)
            yield rate_ratio(many, ours[1].rate, peer, theirs[1].rate, 4)
            yield time_ratio(f"`{name}` over HTTP, 1,000 rows", ours[2].median, peer, theirs[2].median, 3)
            with fastapi(bench, workload, "native") as server:
                plain = warm_load(f"{server.url}/predict", rows, 1)
            yield time_ratio(alone, ours[0].median, "FastAPI + scikit-learn", plain.median, None)
            tensors = [
                {"inputs": [{"name": "rows", "datatype": "BYTES", "shape": [1, 1], "data": [json.dumps(r)]}]}
                for r in records
            ]
            with mlserver(bench, workload, folder) as server:
                rate = warm_load(f"{server.url}/v2/models/vote/infer", tensors, CONNECTIONS).rate
            yield rate_ratio(many, ours[1].rate, "MLServer, batching", rate, 25)
            with bentoml(bench, workload, folder) as server:
                rate = warm_load(f"{server.url}/predict", rows, CONNECTIONS, 2 * SECONDS).rate
            yield rate_ratio(many, ours[1].rate, "BentoML, batching", rate, 25)


def routes(bench: Bench) -> Iterator[Figure]:
    """The other protocols and explain, against the predict route; and small requests beside a large one."""
    workload = bench.workload("adult")
    rows, records = single_rows(workload), workload.records(4000)
    kinds = {name: "FP64" if kind.kind in "if" else "BYTES" for name, kind in workload.unseen.dtypes.items()}
    protocols = {
        "Open Inference": (
            "/v2/models/adult/infer",
            [
                {"inputs": [{"name": n, "shape": [1], "datatype": kinds[n], "data": [r[n]]} for n in r]}
                for r in records
            ],
        ),
        "KServe v1": ("/v1/models/adult:predict", [{"instances": [row]} for row in records]),
        "MLflow": ("/invocations", [{"dataframe_records": [row]} for row in records]),
    }
    with tempfile.TemporaryDirectory() as scratch:
        workload.write_definition(Path(scratch, "adult.yaml"))
        with serving(Path(scratch)) as server:
            base = f"{server.url}/v1/ensembles/adult"
            native = warm_load(f"{base}/predict", rows, CONNECTIONS).rate
            for title, (path, bodies) in protocols.items():
                rate = warm_load(server.url + path, bodies, CONNECTIONS).rate
                yield rate_ratio(f"`adult` by {title}, one row", rate, "the predict route", native, 0.5)
            for title, bodies in {"one row": rows, "1,000 rows": [{"rows": records[:1000]}]}.items():
                predict, explain = (
                    run.median for run in alternating([f"{base}/predict", f"{base}/explain"], bodies, 1)
                )
                yield time_ratio(f"`adult` explained over HTTP, {title}", explain, "predict", predict, 0.5)
            yield time_limit(
                "one row's p99 beside 100,000-row requests", _beside_large(server, workload), 0.05
            )


def _beside_large(server: Server, workload: Workload) -> float:
    """The p99 latency of one-row requests while 100,000-row requests keep arriving."""
    body = json.dumps({"rows": workload.records(100_000)}).encode()
    with ThreadPoolExecutor(1) as pool, server.client("/v1/ensembles/adult") as http:
        small = pool.submit(load, f"{http.base_url}predict", single_rows(workload), 1, SECONDS)
        while not small.done():
            http.post(
                "predict", content=body, headers={"Content-Type": "application/json"}
            ).raise_for_status()
            time.sleep(0.001)
    return small.result().p99
