import subprocess
import sys

import pytest

from tests.needs import ROOT


@pytest.mark.needs("boosters")
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks run only on Linux")
def test_every_part_imports_and_a_missing_workload_is_named_with_its_fix(tmp_path):
    command = [sys.executable, "-m", "benchmarks", tmp_path, "cascades"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith(f"{tmp_path} has no workload adult. Train it with"), done.stderr
