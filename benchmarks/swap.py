"""How long a swap and a rollback take, and what they do to latency at half load.

    python benchmarks/swap.py WORKLOADS/adult

One worker serves the workload's members. Its capacity for one-row requests is measured first. Then requests
go out at half that rate, on a schedule: a latency counts from when its request was due, so a stall shows in
full. Meanwhile the forest is swapped twice, each time for a file that the server has never seen, and rolled
back. The first swap starts a build process, and the second finds it waiting.
"""

import json
import os
import re
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import joblib
import numpy as np
import pandas as pd

TOKEN = "benchmark"
CONNECTIONS = 64


def load(port, request, done, rate=None):
    """Send at this rate, or as fast as answers come, until `done()`. Returns due times and latencies."""
    idle = deque(socket.create_connection(("127.0.0.1", port)) for _ in range(CONNECTIONS))
    waiting, timings, sent = {}, [], 0
    began = time.monotonic()
    while (sending := not done()) or waiting:
        now = time.monotonic()
        while idle and sending and (due := began + sent / rate if rate else now) <= now:
            connection = idle.popleft()
            connection.send(request)
            waiting[connection] = due
            sent += 1
        pause = max(began + sent / rate - now, 0) if rate and idle and sending else 0.1
        for connection in select.select(list(waiting), [], [], pause)[0]:
            reply = connection.recv(1 << 16)
            if reply.startswith(b"HTTP/") and not reply.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(reply.decode())
            if reply.endswith(b"}"):
                due = waiting.pop(connection)
                timings.append((due, time.monotonic() - due))
                idle.append(connection)
    for connection in idle:
        connection.close()
    return np.array(timings)


@contextmanager
def serving(folder):
    command = [sys.executable, "-m", "service", "serve", folder, "--port", "0"]
    environment = os.environ | {"VOTARY_ADMIN_TOKEN": TOKEN, "VOTARY_LOG_LEVEL": "error"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            if not (ready := re.search(r"Ready at http://\S+:(\d+)", line)):
                sys.exit(f"The server did not start: {line}")
            yield int(ready[1])
        finally:
            server.terminate()


def prepare(workload, folder):
    """Write a definition and two forests to swap in. Returns the bytes of a request."""
    about = json.loads((workload / "workload.json").read_text())
    members = {name: str(workload / f"{name}.joblib") for name in about["members"]}
    data = {"path": str(workload / "fit.csv"), "target": about["target"]}
    (folder / "e.yaml").write_text(json.dumps({"members": members, "data": data}))
    forest = joblib.load(workload / "forest.joblib")
    for number in (1, 2):
        forest[-1].estimators_.pop()
        forest[-1].n_estimators -= 1
        joblib.dump(forest, folder / f"forest-{number}.joblib")
    row = pd.read_csv(workload / "test.csv", nrows=1).drop(columns=about["target"])
    body = b'{"rows": %b}' % row.to_json(orient="records").encode()
    head = b"POST /v1/ensembles/e/predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


def operate(port, folder):
    """Make the changes. Returns when each began and ended."""
    spans = {}
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}/v1/ensembles/e", headers=headers, timeout=600
    ) as http:

        def swap(number):
            with (folder / f"forest-{number}.joblib").open("rb") as file:
                return http.put("members/forest", files={"file": file})

        began = time.monotonic() + 0.5
        time.sleep(2.5)
        spans["no change"] = began, time.monotonic()
        for name, change in [
            ("first swap", lambda: swap(1)),
            ("second swap", lambda: swap(2)),
            ("rollback", lambda: http.post("rollback")),
        ]:
            began = time.monotonic()
            assert change().raise_for_status().json()["changed"]
            spans[name] = began, time.monotonic()
            time.sleep(0.5)
    return spans


def main(workload):
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as operator:
        folder = Path(scratch)
        request = prepare(workload, folder)
        with serving(folder):  # builds, so that the measured server has no build process yet
            pass
        with serving(folder) as port:
            deadline = time.monotonic() + 3
            capacity = len(load(port, request, lambda: time.monotonic() > deadline)) / 3
            changing = operator.submit(operate, port, folder)
            due, latency = load(port, request, changing.done, capacity / 2).T
            spans = changing.result()
        size = (folder / "forest-1.joblib").stat().st_size
    print(f"{size / 1e6:.0f} MB forest; capacity {capacity:,.0f} requests/s, load {capacity / 2:,.0f}")
    print(f"{'':12} {'seconds':>8} {'p50 ms':>8} {'p99 ms':>8} {'max ms':>8}")
    spans["throughout"] = spans["first swap"][0], spans["rollback"][1]
    for name, (began, ended) in spans.items():
        figures = np.percentile(latency[(began <= due) & (due <= ended)], [50, 99, 100]) * 1000
        print(f"{name:12} {ended - began:8.2f}", *(f"{figure:8.1f}" for figure in figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
