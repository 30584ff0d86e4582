import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.needs import NEEDS, ROOT, TABLES

# No library under test may phone home or look for a cloud's metadata service.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    ORT_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take long")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("takes long: run `make test ARGS=--slow`")
    for mark in item.iter_markers("needs"):
        for name in mark.args:
            present, description = NEEDS[name]
            if not present:
                (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")


@pytest.fixture(scope="session")
def workloads(tmp_path_factory):
    """A folder with one subfolder for each trained reference workload. Read it, never write to it."""
    if trained := os.environ.get("TEST_WORKLOADS"):
        return Path(trained)
    folder = tmp_path_factory.mktemp("workloads")
    subprocess.run([sys.executable, "-m", "benchmarks.train_workloads", TABLES, folder], cwd=ROOT, check=True)
    return folder
