"""What tests may need from outside the project: by name, whether it is here and how to get it."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"


def installed(module):
    return importlib.util.find_spec(module) is not None


def given(variable):
    return variable in os.environ, f"{variable}, which .ci/run sets"


NEEDS = {
    "shared": ((SHARED / "workloads.py").exists(), "the reference workloads beside the checkout"),
    "postgres": given("TEST_POSTGRES_URL"),
    "s3": given("TEST_S3_ENDPOINT"),
    "unshare": (
        shutil.which("unshare")
        and subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode == 0,
        "user namespaces, to mount a small disk",
    ),
    "mlflow": given("TEST_MLFLOW"),
    "clients": given("TEST_CLIENTS"),
    "browser": (shutil.which("chromium") and installed("playwright"), "Chromium on PATH"),
    "prometheus": (shutil.which("prometheus"), "Prometheus on PATH"),
    "boosters": (all(map(installed, ("xgboost", "lightgbm", "catboost"))), "the three boosting extras"),
    "index": (
        shutil.which("uv") and "CI" in os.environ,
        "CI=1 and uv, since it installs from a package index",
    ),
    "curl": (shutil.which("curl"), "curl on PATH"),
    "compose": (shutil.which("docker-compose"), "docker-compose on PATH"),
    "haproxy": (shutil.which("haproxy"), "HAProxy on PATH"),
    "root": (os.geteuid() == 0, "root, to run programs as another user"),
    "kubernetes": (
        all(map(shutil.which, ("etcd", "kube-apiserver", "kubectl", "openssl"))),
        "etcd, kube-apiserver, kubectl and openssl on PATH",
    ),
    "schemathesis": (installed("schemathesis"), "the schemathesis package"),
    "ray": (installed("ray"), "the ray extra"),
    "shap": (installed("shap"), "the shap package"),
}
