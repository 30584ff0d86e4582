"""The Dockerfile and docker-compose.yml as real processes, with only folders and addresses replaced."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest
from sqlalchemy import make_url

from tests.deploy.image import Image
from tests.needs import ROOT
from tests.programs import Program, fetch, free_ports, run
from tests.wire import load

pytestmark = pytest.mark.needs("compose")

REPLICAS = ("votary-1", "votary-2")
PREDICT, ROWS = "/v1/ensembles/diabetes/predict", {"rows": [[59, 2, 32, 101, 157, 93, 38, 4, 4.9, 87]]}
LEVEL = "x86-64-v3"


def on_running_stack(test):
    """Marks a test that uses `stack`, which installs the image's packages and starts every service."""
    return pytest.mark.slow(pytest.mark.needs("uv", "root", "postgres", "haproxy", "prometheus")(test))


@pytest.fixture(scope="module")
def services():
    command = ["docker-compose", "--env-file=/dev/null", "--profile=monitoring", "config", "--format=json"]
    return json.loads(run(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}))["services"]


def bind_mounts(service):
    return [Path(each["source"]) for each in service["volumes"] if each["type"] == "bind"]


class Stack:
    """The services of docker-compose.yml, as processes on loopback."""

    def __init__(self, image, services, cleanup):
        self.image, self.services, self._cleanup = image, services, cleanup
        self.ports = dict(zip([*REPLICAS, "proxy", "prometheus"], free_ports(4), strict=True))
        self.port, self.database, self.replicas = self.ports["proxy"], "", {}

    def secret(self, name):
        return (self.image.root / "secrets" / name).read_text().strip()

    def translated(self, text):
        """The text, with the containers' addresses and folders replaced by those of this test."""
        for name in REPLICAS:
            text = text.replace(f"{name}:8000", f"127.0.0.1:{self.ports[name]}")
        text = text.replace("bind :8000", f"bind 127.0.0.1:{self.port}")
        return self.image.moved(text.replace("votary@postgres/votary", self.database).replace("$$", "$"))

    def container(self, name):
        """A service's command, and the options to run it with."""
        service = self.services[name]
        env = {key: self.translated(value) for key, value in service.get("environment", {}).items()}
        env |= {"VOTARY_HOST": "127.0.0.1", "VOTARY_PORT": str(self.ports.get(name, 0))}
        env["VOTARY_URL"] = f"http://127.0.0.1:{env['VOTARY_PORT']}"
        # This build compiled no bytecode, and the image's user cannot write any beside the sources.
        env["PYTHONPYCACHEPREFIX"] = self.image.moved("/files/.bytecode")
        options = self.image.container(name, env)
        state = str(self.image.folder), str(options["cwd"])
        return self.image.entrypoint + [
            self.translated(part).replace(*state) for part in service["command"]
        ], options

    def run(self, name, command=None):
        own, options = self.container(name)
        return run(command or own, **options)

    def start(self, command, **options):
        return self._cleanup.enter_context(Program(command, **options))

    def start_replicas(self, *names):
        for name in names:
            command, options = self.container(name)
            self.replicas[name] = self.start(command, **options)
        for name in names:
            self.replicas[name].wait_for(lambda name=name: "Ready at" in self.replicas[name].log)

    def is_healthy(self, name):
        return not subprocess.run(
            self.image.health, capture_output=True, **self.container(name)[1]
        ).returncode

    def mounted(self, name):
        """A translated copy of the file or folder of the checkout that a service mounts."""
        (source,) = bind_mounts(self.services[name])
        (folder := self.image.root / name).mkdir()
        for file in source.iterdir() if source.is_dir() else [source]:
            (folder / file.name).write_text(self.translated(file.read_text()))
        return folder

    def create_database(self):
        """Create the role and database on the tests' server, as PostgreSQL's image does at first start."""
        import psycopg

        url, name = os.environ["TEST_POSTGRES_URL"], f"compose_{secrets.token_hex(6)}"
        file = self.image.moved(self.services["postgres"]["environment"]["POSTGRES_PASSWORD_FILE"])
        db = self._cleanup.enter_context(psycopg.connect(url, autocommit=True))
        db.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{Path(file).read_text().strip()}'")
        self._cleanup.callback(db.execute, f"DROP ROLE {name}")
        db.execute(f"CREATE DATABASE {name} OWNER {name}")
        self._cleanup.callback(db.execute, f"DROP DATABASE {name} WITH (FORCE)")
        self.database = f"{name}@127.0.0.1:{make_url(url).port}/{name}"


@pytest.fixture(scope="module")
def stack(services):
    with ExitStack() as cleanup:
        root = Path(cleanup.enter_context(TemporaryDirectory(prefix="votary-image-")))
        root.chmod(0o755)
        # Compiling a second level and all the bytecode would add minutes, and test no further step.
        stack = Stack(Image(root, LEVELS=LEVEL, UV_COMPILE_BYTECODE="0"), services, cleanup)
        stack.run("setup")
        stack.create_database()
        stack.start_replicas(*REPLICAS)
        proxy = stack.start(["haproxy", "-db", "-f", stack.mounted("proxy") / "haproxy.cfg"])
        url = f"http://127.0.0.1:{stack.port}"
        proxy.wait_for(lambda: fetch(f"{url}/health/ready"))
        stack.http = cleanup.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False))
        stack.key = {"Authorization": f"Bearer {stack.secret('api-key')}"}
        yield stack


def test_compose_publishes_on_loopback_only_and_holds_no_password(services):
    published = {name: port["host_ip"] for name in services for port in services[name].get("ports", ())}
    assert published == {"proxy": "127.0.0.1", "grafana": "127.0.0.1"}
    for service in services.values():
        for name, value in service.get("environment", {}).items():
            assert value.startswith("/secrets/") or not any(word in name for word in ("PASS", "TOKEN", "KEY"))
        assert all(source.exists() for source in bind_mounts(service))
    assert {name for name in services if services[name].get("profiles")} == {"prometheus", "grafana"}


@on_running_stack
def test_the_examples_are_served_through_the_proxy_to_those_with_the_key(stack):
    assert stack.http.post(PREDICT, json=ROWS).status_code == 401
    assert len(stack.http.post(PREDICT, json=ROWS, headers=stack.key).json()["predictions"][0]["votes"]) == 3
    listed = stack.http.get("/v1/ensembles", headers=stack.key).json()
    assert {each["name"] for each in listed["ensembles"]} == {"diabetes", "digits", "tumour", "wine"}
    assert stack.http.get("/console/").status_code == 200


@on_running_stack
def test_a_replica_is_not_root_and_compiles_no_kernel(stack):
    shipped = set(os.listdir(stack.image.root / "opt/votary/kernels" / LEVEL / "kernels"))  # noqa: PTH208
    for name in REPLICAS:
        assert stack.replicas[name].process.uids().effective == 10001
        assert {file.name for file in stack.image.root.glob(f"state-{name}/cache/kernels/*")} == shipped


@on_running_stack
def test_the_image_has_every_formats_library_and_none_for_gpus(stack):
    installed = {each.name for each in stack.image.root.glob("opt/votary/lib/*/site-packages/*")}
    assert installed >= {"catboost", "lightgbm", "onnxruntime", "s3fs", "skops", "xgboost"}
    assert "nvidia" not in installed


@on_running_stack
def test_running_setup_again_keeps_the_secrets(stack):
    before = stack.secret("pgpass"), stack.secret("admin-token")
    stack.run("setup")
    assert (stack.secret("pgpass"), stack.secret("admin-token")) == before


@on_running_stack
def test_prometheus_scrapes_both_replicas(stack):
    address = f"127.0.0.1:{stack.ports['prometheus']}"
    command = ["prometheus", "--config.file=prometheus.yaml", f"--web.listen-address={address}"]
    with Program(command, cwd=stack.mounted("prometheus")) as prometheus:

        def replicas_seen():
            reply = fetch(f"http://{address}/api/v1/query?query=votary_store_up")
            return reply and len(reply.json()["data"]["result"])

        prometheus.wait_for(lambda: replicas_seen() == 2)


@on_running_stack
def test_a_rolling_restart_under_load_fails_no_request_and_keeps_a_swap(stack):
    member = stack.image.moved("/models/diabetes/linear.joblib")
    with load(stack, PREDICT, body=ROWS, headers=stack.key) as tally:
        stack.run("votary-1", ["votary", "swap", "diabetes", "forest", member])
        for name in REPLICAS:
            stack.replicas[name].process.terminate()
            assert stack.replicas[name].process.wait(60) == 0
            assert not stack.is_healthy(name)
            shutil.rmtree(stack.image.root / f"state-{name}")
            stack.start_replicas(name)
            assert stack.is_healthy(name)
            stack.replicas[name].wait_for(lambda name=name: has_traffic(stack, name))
    assert set(tally) == {200}
    assert stack.http.post(PREDICT, json=ROWS, headers=stack.key).json()["version"] == 2


def has_traffic(stack, name):
    metrics = fetch(f"http://127.0.0.1:{stack.ports[name]}/metrics", headers=stack.key)
    return metrics and 'route="predict",status="200"' in metrics.text
