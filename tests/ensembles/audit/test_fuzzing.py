"""Set TEST_SEEDS, as in `TEST_SEEDS=1000:50000`, to search further than the usual slice."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.needs import ROOT

pytestmark = pytest.mark.slow

SEEDS = range(*map(int, os.environ.get("TEST_SEEDS", "1000").split(":")))


def fuzz(folder, seeds, *options):
    command = [
        sys.executable,
        "-m",
        "tests.ensembles.audit.fuzzing",
        folder,
        seeds.start,
        seeds.stop,
        *options,
    ]
    return subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True, check=False)


def test_an_altered_file_is_refused_or_runs_within_its_arrays(folder):
    done = fuzz(folder, SEEDS)
    last = done.stdout.splitlines()[-1:]
    assert done.returncode == 0, f"at seed {last}:\n{done.stderr}"
    counts = json.loads(last[0])
    assert min(counts["refused"], counts["ran"]) > len(SEEDS) / 5


def test_the_fuzzer_crashes_a_kernel_if_the_audit_overlooks_an_index(folder):
    done = fuzz(folder, range(500), "Products.terms", "out of range")
    assert done.returncode in (-signal.SIGSEGV, -signal.SIGBUS), done.stderr
    assert "guard_pages.py" in done.stderr
