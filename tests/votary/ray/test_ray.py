"""Ray Serve and Ray Data on one cluster of two nodes. The last test kills a node, so order matters."""

import os
import re
import secrets
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import httpx
import joblib
import numpy as np
import pandas as pd
import psutil
import pytest

import ensembles
from tests.needs import ROOT
from tests.programs import Program, children_named, fetch, free_ports, kill, run
from tests.servers import ROW, TOKEN, people, wait_for, write_models
from tests.stores import place
from tests.votary.gated import WAIT, Gated
from tests.votary.isolation.unruly import CRASH, HANG, Unruly
from tests.votary.quality import feeds
from votary.client import Client

pytestmark = pytest.mark.needs("ray")

BIN = Path(sys.executable).parent
PREDICT = [sys.executable, "-m", "votary", "predict"]
ADMIN = {"Authorization": f"Bearer {TOKEN}"}
NODES = """
import signal, sys
from ray.cluster_utils import Cluster

cluster = Cluster()
each = {"node_ip_address": "127.0.0.1", "include_dashboard": False}
# Once the other node is killed, both of Serve's replicas move to the head, and Ray Data needs a third core.
head = cluster.add_node(num_cpus=3, gcs_server_port=int(sys.argv[1]), no_monitor=True, **each)
nodes = head, cluster.add_node(num_cpus=2, **each)
print("Raylets:", *(node.all_processes["raylet"][0].process.pid for node in nodes), flush=True)
signal.pause()
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = write_models(tmp_path_factory.mktemp("ray") / "models", ["churn"])
    with (folder / "churn.yaml").open("a") as definition:
        definition.write("calibrate: true\ncoverage: 0.95\n")
    joblib.dump(Gated().fit(None), folder.parent / "gated.joblib")
    (folder.parent / "gated.yaml").write_text("members: {only: gated.joblib}")
    return folder


@pytest.fixture(scope="module")
def cluster(models):
    with ExitStack() as stack:
        home = Path(stack.enter_context(TemporaryDirectory(prefix="ray")))  # short, for its sockets' names
        # With usage statistics off, Ray still asks cloud metadata services where it is, unless this file
        # exists, and still reports that they are off, unless it has no URL to report to.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        env = os.environ | {
            "HOME": str(home),
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray to loopback
            "RAY_preload_python_modules": "tests.votary.ray.loopback",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_TMPDIR": str(home),
            "RAY_worker_niceness": "0",  # or other tests starve them
            # On a busy machine, Ray would take a process that is slow to start or to answer for a dead one.
            "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "300",
            "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "300",
            "RAY_agent_register_timeout_ms": "300000",
            "RAY_gcs_server_port_wait_time_s": "300",
            "RAY_raylet_start_wait_time_s": "300",
            "RAY_worker_register_timeout_seconds": "300",
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_initial_delay_ms": "0",
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "PYTHONPATH": str(ROOT),
            "GATE": str(models.parent),
            "UNRULY": str(models.parent),
            "VOTARY_MEMBER_TIMEOUT": "600",
        }
        (port,) = free_ports(1)
        nodes = stack.enter_context(Program([sys.executable, "-c", NODES, port], env=env))
        raylets = nodes.wait_for(lambda: re.search(r"Raylets: (\d+) (\d+)\n", nodes.log)).groups()
        head, worker = (psutil.Process(int(pid)) for pid in raylets)
        yield SimpleNamespace(address=f"127.0.0.1:{port}", env=env, head=head, worker=worker)


@pytest.fixture(scope="module")
def served(cluster, models):
    """Two replicas, which Ray puts on a node each."""
    (port,) = free_ports(1)
    serve, at = BIN / "serve", f"--address={cluster.address}"
    with place() as where:
        env = cluster.env | {"VOTARY_DATABASE": where["database"], "VOTARY_ADMIN_TOKEN": TOKEN}
        run([serve, "start", at, f"--http-port={port}", "--proxy-location=HeadOnly"], env=env)
        app = ["votary.ray.serve:app", "folder=models", "files=files", "replicas=2", "build_nice=0"]
        with (
            Program([serve, "run", at, *app], env=env, cwd=models.parent) as job,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as http,
        ):
            job.wait_for(lambda: "is ready at" in job.log)
            yield SimpleNamespace(http=http, job=job)


def predict(served, rows):
    reply = served.http.post("/v1/ensembles/churn/predict", json={"rows": rows}, headers=ADMIN)
    assert reply.status_code == 200, reply.text
    return reply.json()


def on_ray(cluster, *arguments, cwd=None, **variables):
    command, env = [*PREDICT, *arguments, "--ray", cluster.address], cluster.env | variables
    try:
        return subprocess.run(command, env=env, capture_output=True, text=True, cwd=cwd, timeout=300)
    except subprocess.TimeoutExpired as error:
        pytest.fail(f"{error}\n{error.stderr}")


def test_a_partitioned_data_set_gets_the_answers_of_one_process(cluster, models, tmp_path):
    rows = people(260_000)[list(ROW)].assign(id=np.arange(260_000))
    rows["city"] = np.repeat(["Lima", "Oslo", "Rome"], [259_000, 997, 3])
    for city, part in rows.groupby("city"):
        (folder := tmp_path / f"rows/city={city}").mkdir(parents=True)
        part.drop(columns="city").to_parquet(folder / "0.parquet", index=False, row_group_size=50_000)
    (tmp_path / "rows/_SUCCESS").touch()
    rows.to_parquet(tmp_path / "rows.parquet")
    run([*PREDICT, models / "churn.yaml", tmp_path / "rows.parquet", "-o", tmp_path / "one.csv"])

    done = on_ray(cluster, models / "churn.yaml", tmp_path / "rows")
    assert done.returncode == 0, done.stderr
    same = done.stdout == (tmp_path / "one.csv").read_text()  # too long for pytest to compare
    assert same, done.stdout[:500]
    assert ",set," in done.stdout[:200]
    (warning,) = done.stderr.splitlines()
    assert 'city=Rome/0.parquet, data row 1, column "city"' in warning
    assert "In all, 3 rows" in warning


def test_a_bad_row_is_named_with_its_file_and_nothing_is_written(cluster, models, tmp_path):
    rows = people(260_000)[list(ROW)]
    rows.loc[255_000, "income"] = np.inf
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=50_000)
    done = on_ray(cluster, models / "churn.yaml", tmp_path / "rows.parquet", "-o", tmp_path / "out.parquet")
    assert done.returncode == 1
    assert done.stderr.startswith(f'Error: {tmp_path}/rows.parquet, data row 255,001, column "income"')
    assert os.listdir(tmp_path) == ["rows.parquet"]  # noqa: PTH208


@pytest.mark.slow
def test_nodes_find_a_module_that_is_named_from_the_working_folder_or_say_why_not(cluster, tmp_path):
    source = (ROOT / "tests/votary/gated.py").read_text()
    (tmp_path / "code").mkdir()
    (tmp_path / "code/own.py").write_text(source)
    save = "import joblib, own; joblib.dump(own.Gated().fit(None), '../own.joblib')"
    run([sys.executable, "-c", save], cwd=tmp_path / "code")
    (tmp_path / "own.yaml").write_text("members: {only: own.joblib}")
    pd.DataFrame({"x": [21.0]}).to_parquet(tmp_path / "rows.parquet")
    arguments = "own.yaml", "rows.parquet", "--no-votes", "--import", "code/own.py"
    done = on_ray(cluster, *arguments, cwd=tmp_path)
    assert [float(cell) for cell in done.stdout.split()[1:]] == [42], done.stderr

    (tmp_path / "code/own.py").write_text(f"{source}\nassert os.getcwd() == {str(tmp_path)!r}, 'not here'")
    done = on_ray(cluster, *arguments, cwd=tmp_path)
    assert (done.returncode, "AssertionError: not here" in done.stderr) == (1, True), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("bad", "cause"), [(CRASH, "Segmentation fault"), (HANG, "no answer within 4 s")])
def test_a_row_that_crashes_or_hangs_a_member_ends_the_run_and_is_named(cluster, tmp_path, bad, cause):
    rows = pd.DataFrame({"x": [0, 1, bad, 3]})
    joblib.dump(Unruly().fit(rows), tmp_path / "own.joblib")
    (tmp_path / "own.yaml").write_text("members: {m: own.joblib}")
    rows.to_parquet(tmp_path / "rows.parquet")
    done = on_ray(cluster, "own.yaml", "rows.parquet", cwd=tmp_path, VOTARY_MEMBER_TIMEOUT="4")
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    (line,) = done.stderr.splitlines()
    assert line.startswith(f'Error: {tmp_path}/rows.parquet, data row 3, member "m": ')
    assert cause in line


def test_a_run_that_stands_still_is_told_when_no_core_is_free(monkeypatch):
    from votary.ray import data

    free, warnings = [{"CPU": 1.0}, {"CPU": 1.0}, {"CPU": 0.5}], []
    monkeypatch.setattr(data, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(data.ray, "available_resources", lambda: free.pop(0))
    with data.watching_for_a_full_cluster(warnings.append):
        wait_for(lambda: warnings)
    assert (free, "no core is free" in warnings[0]) == ([], True)


def test_an_address_with_no_cluster_is_refused_at_once():
    from votary.ray.data import connected

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{deaf.getsockname()[1]}", "head"):
            with pytest.raises(ensembles.VotaryError, match="No Ray cluster"), connected(address):
                pass


@pytest.mark.needs("postgres", "s3")
def test_serve_gives_the_answers_of_one_process_to_callers_with_a_token(cluster, served, models):
    assert [len(children_named(node, "ServeReplica")) for node in (cluster.head, cluster.worker)] == [1, 1]
    (replica,) = children_named(cluster.head, "ServeReplica")
    assert all(each.laddr.ip.endswith("127.0.0.1") for each in replica.net_connections())
    rows = people(20, seed=5)[list(ROW)]
    ensemble = ensembles.load(models / "churn.yaml")
    expected = ensemble.predict_proba(rows).tolist()
    for _ in range(10):
        answers = predict(served, rows.to_dict("records"))["predictions"]
        assert [list(answer["probabilities"].values()) for answer in answers] == expected
        assert [answer["set"] for answer in answers] == ensemble.predict_set(rows)
    assert served.http.post("/v1/ensembles/churn/predict", json={"rows": [ROW]}).status_code == 401
    assert served.http.get("/console/").status_code == 200


@pytest.mark.needs("postgres", "s3")
def test_a_swap_through_serve_reaches_both_nodes(served, models):
    member = (models / "churn/linear.joblib").read_bytes()
    reply = served.http.put("/v1/ensembles/churn/members/forest", files={"file": member}, headers=ADMIN)
    assert reply.status_code == 200, reply.text
    assert {predict(served, [ROW])["version"] for _ in range(20)} == {2}
    assert any((models.parent / "files").iterdir())  # relative to where `serve run` ran


@pytest.mark.needs("postgres", "s3")
def test_both_nodes_follow_one_revision(served, tmp_path):
    with Client(str(served.http.base_url), TOKEN) as client:
        client.apply("adapting", feeds.definition(tmp_path, combiner={"kind": "vote", "adapt": True}))
        feeds.send(client, "adapting", feeds.rows(600, 2, broken=True))
        entry = feeds.learned(client, "adapting", 600)
        assert entry.weights["good"] < 0.1
        wait_for(lambda: {feeds.one(client, "adapting").revision for _ in range(20)} == {entry.revision})


@pytest.mark.needs("postgres", "s3")
def test_a_killed_node_changes_no_answer(cluster, served, models, tmp_path):
    gate, out = models.parent, tmp_path / "answers.parquet"
    x = np.arange(400.0)
    x[::100] = WAIT
    (tmp_path / "rows").mkdir()
    for number, part in enumerate(np.split(x, 4)):
        pd.DataFrame({"x": part}).to_parquet(tmp_path / f"rows/{number}.parquet")
    before = predict(served, [ROW])["predictions"]
    (gate / "batches").touch()
    (gate / "shut").touch()
    command = [*PREDICT, gate / "gated.yaml", tmp_path / "rows", "-o", out, "--import", "tests.votary.gated"]
    with Program([*command, "--ray", cluster.address], env=cluster.env) as job:
        # The replicas leave three cores free, so both nodes are then in the middle of a piece.
        job.wait_for(lambda: (gate / "batches").read_text().split().count("100") == 3)
        kill(cluster.worker)
        wait_for(lambda: fetch(str(served.http.base_url.join("/health/ready"))))
        assert all(predict(served, [ROW])["predictions"] == before for _ in range(20))
        (gate / "shut").unlink()
        assert job.wait() == 0, job.log
    assert pd.read_parquet(out)["prediction"].tolist() == (2 * x).tolist()
    assert (gate / "batches").read_text().split().count("100") > 4
