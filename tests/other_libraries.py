"""The environments with other versions of the training libraries, which .ci/libraries makes."""

import os
import subprocess
from pathlib import Path


def environments():
    """Each one's name, which is its version of scikit-learn, oldest first. None without TEST_LIBRARIES."""
    home = os.environ.get("TEST_LIBRARIES")
    names = [folder.name for folder in Path(home).iterdir()] if home else []
    return sorted(names, key=lambda name: [int(number) for number in name.split(".")])


def python_of(environment):
    return Path(os.environ["TEST_LIBRARIES"], environment, "bin/python")


def run(python, *arguments, cwd=None):
    """Run that Python, and give what it prints. Votary is not installed in these environments."""
    done = subprocess.run([python, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
