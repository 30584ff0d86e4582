"""The manifests, applied to a real API server. There is no kubelet, so no pod runs."""

import json
import os
import secrets
import shutil
import subprocess

import pytest
from ruamel.yaml import YAML

from tests.needs import ROOT
from tests.programs import Program, fetch, free_ports, run
from votary.routes import health
from votary.settings import Settings

pytestmark = pytest.mark.needs("kubernetes")

SECRET = {
    "VOTARY_DATABASE": "postgresql://db/votary",
    "VOTARY_FILES": "s3://votary",
    "VOTARY_ADMIN_TOKEN": "t",
}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    home, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex()
    client, peer, port = free_ports(3)
    client, peer, url = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}", f"https://127.0.0.1:{port}"
    (home / "tokens").write_text(f"{token},test,test,system:masters\n")
    run(["openssl", "genrsa", "-out", home / "key"])
    etcd = f"""etcd --unsafe-no-fsync --listen-client-urls={client} --advertise-client-urls={client}
        --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"""
    server = f"""kube-apiserver --etcd-servers={client} --bind-address=127.0.0.1 --secure-port={port}
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens
        --service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer={url}
        --service-cluster-ip-range=10.0.0.0/24"""
    command = [
        "kubectl",
        f"--server={url}",
        f"--token={token}",
        f"--certificate-authority={home}/apiserver.crt",
    ]
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    with Program(etcd.split(), cwd=home, env=env), Program(server.split(), cwd=home, env=env) as api:
        api.wait_for(lambda: fetch(f"{url}/readyz", headers={"Authorization": f"Bearer {token}"}))
        yield lambda *arguments: run([*command, "--warnings-as-errors", *arguments], env=env)


@pytest.fixture(scope="module")
def applied(kubectl, tmp_path_factory):
    """By kind, what the server holds once the manifests are applied under the strictest pod security."""
    folder = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path_factory.mktemp("manifests") / "copy")
    (folder / "secret.env").write_text("".join(f"{name}={value}\n" for name, value in SECRET.items()))
    kubectl("create", "namespace", "test")
    kubectl("label", "namespace", "test", "pod-security.kubernetes.io/warn=restricted")
    found = json.loads(kubectl("apply", "-n", "test", "-k", folder, "--validate=strict", "-o", "json"))
    return {"headless" if is_headless(item) else item["kind"]: item for item in found["items"]}


def is_headless(item):
    return item["kind"] == "Service" and item["spec"]["clusterIP"] == "None"


def test_every_object_is_accepted_and_finds_the_pods(applied):
    deployment = applied["Deployment"]
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert applied["Service"]["spec"]["selector"] == labels
    assert applied["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    target = applied["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert (target["kind"], target["name"]) == ("Deployment", deployment["metadata"]["name"])


def test_the_pod_agrees_with_the_server(applied, monkeypatch):
    pod = applied["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert container[probe]["httpGet"]["path"] in {route.path for route in health.router.routes}
    for variable in container["env"]:
        assert variable["name"].removeprefix("VOTARY_").lower() in Settings.model_fields
        if source := variable.get("valueFrom"):
            assert source["secretKeyRef"]["name"] == applied["Secret"]["metadata"]["name"]
        monkeypatch.setenv(variable["name"], variable.get("value") or SECRET[source["secretKeyRef"]["key"]])
    settings = Settings()
    assert container["ports"][0]["containerPort"] == settings.port
    assert settings.drain_delay + settings.drain_timeout < pod["terminationGracePeriodSeconds"]


@pytest.mark.needs("promtool")
def test_prometheus_is_pointed_at_every_pod_under_the_job_name_of_the_alerts(applied):
    template, service = applied["Deployment"]["spec"]["template"], applied["headless"]
    labels, (port,) = template["metadata"]["labels"], template["spec"]["containers"][0]["ports"]

    monitor = YAML(typ="safe").load((ROOT / "deploy/kubernetes/pod-monitor.yaml").read_text())["spec"]
    assert monitor["selector"]["matchLabels"] == service["spec"]["selector"] == labels
    assert [endpoint["port"] for endpoint in monitor["podMetricsEndpoints"]] == [port["name"]]

    config = ROOT / "deploy/prometheus/kubernetes.yaml"
    run(["promtool", "check", "config", "--syntax-only", config])
    (job,) = YAML(typ="safe").load(config.read_text())["scrape_configs"]
    (lookup,) = job["dns_sd_configs"]
    assert (lookup["names"], lookup["port"]) == ([service["metadata"]["name"]], port["containerPort"])
    assert job["job_name"] == labels[monitor["jobLabel"]] == "votary"


def test_nothing_is_applied_until_the_secret_is_written(tmp_path):
    shutil.copytree(ROOT / "deploy/kubernetes", tmp_path / "copy", ignore=lambda *_: ["secret.env"])
    done = subprocess.run(["kubectl", "kustomize", tmp_path / "copy"], capture_output=True, text=True)
    assert done.returncode
    assert "secret.env" in done.stderr
