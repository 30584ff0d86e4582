"""`votary predict` between pipes, with user's code that prints, logs and forks."""

import os
import subprocess
import sys

import pytest

from tests.programs import run

pytestmark = pytest.mark.slow

CHATTY = """
import atexit, logging, os, signal
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

print("imported")
logging.basicConfig(filename="own.log", level=logging.INFO, format="%(message)s")
if os.environ.pop("HELPER", None):  # as a multiprocessing pool does, it holds all that the command has open
    if not (helper := os.fork()):
        signal.alarm(600)
        signal.pause()
    atexit.register(os.kill, helper, signal.SIGKILL)


class Chatty(RegressorMixin, BaseEstimator):
    n_features_in_, feature_names_in_ = 1, np.array(["x"], dtype=object)

    def predict(self, rows):
        print("printed", len(rows))
        logging.info("logged %d", len(rows))
        os.write(1, b"written\\n")
        return 2 * np.asarray(rows, dtype=float)[:, 0]
"""


def test_standard_output_holds_only_the_answers(tmp_path):
    (tmp_path / "chatty.py").write_text(CHATTY)
    (tmp_path / "own.yaml").write_text("members: {m: own.pickle}")
    save = "import pickle, chatty; open('own.pickle', 'wb').write(pickle.dumps(chatty.Chatty()))"
    run([sys.executable, "-c", save], cwd=tmp_path)
    command = [
        sys.executable,
        "-m",
        "votary",
        "predict",
        "own.yaml",
        "-",
        "--import",
        "chatty.py",
        "--no-votes",
    ]
    done = subprocess.run(
        command,
        input="x\n" + "1.25\n" * 77,
        cwd=tmp_path,
        env=os.environ | {"HELPER": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stdout) == (0, "prediction\n" + "2.5\n" * 77), done.stderr
    assert {"imported", "printed 77", "written"} <= set(done.stderr.splitlines())
    assert "logged 77" in (tmp_path / "own.log").read_text().splitlines()
