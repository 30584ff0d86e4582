"""Real servers on free loopback ports, and small fitted members for them to serve."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx
import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.needs import ROOT

TOKEN = "admin-token-for-tests"
ROW = {"age": 41, "income": 52000.0, "city": "Oslo"}


def people(count=300, seed=0):
    """Made-up rows: the inputs `age`, `income` and `city`; the targets `churn` (no, yes) and `spend`."""
    random = np.random.default_rng(seed)
    age, income = random.integers(18, 80, count), random.normal(50_000, 15_000, count).round(2)
    city = random.choice(["Lima", "Oslo", "Pune"], count)
    score = (age - 49) / 15 - (income - 50_000) / 15_000 + (city == "Oslo") + random.normal(0, 0.7, count)
    targets = {"churn": np.where(score > 0.3, "yes", "no"), "spend": 100 + 20 * score}
    return pd.DataFrame({"age": age, "income": income, "city": city, **targets})


def fitted(model, target="churn", seed=0):
    """A model at the end of the usual preprocessing, fitted on `people`."""
    rows = people(seed=seed)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["city"]),
    )
    return make_pipeline(columns, model).fit(rows[list(ROW)], rows[target])


@cache
def example_members():
    """By ensemble and by name, the fitted members that `write_models` saves."""
    forest = {"n_estimators": 8, "max_depth": 5, "random_state": 0}
    return {
        "churn": {
            "linear": fitted(LogisticRegression()),
            "boost": fitted(HistGradientBoostingClassifier(max_iter=15)),
            "forest": fitted(RandomForestClassifier(**forest)),
        },
        "spend": {
            "linear": fitted(Ridge(), "spend"),
            "forest": fitted(RandomForestRegressor(**forest), "spend"),
        },
    }


def write_models(folder, names=("churn", "spend")):
    """Write NAME.yaml, NAME/MEMBER.joblib and NAME/fit.csv: an equal soft vote, and a regression's mean."""
    for name in names:
        (folder / name).mkdir(parents=True)
        members = example_members()[name]
        for member, model in members.items():
            joblib.dump(model, folder / name / f"{member}.joblib")
        people(seed=100)[[*ROW, name]].to_csv(folder / name / "fit.csv", index=False)
        listed = "".join(f"  {member}: {name}/{member}.joblib\n" for member in members)
        data = f"data: {{path: {name}/fit.csv, target: {name}}}\n"
        (folder / f"{name}.yaml").write_text(f"members:\n{listed}{data}")
    return folder


def wait_for(condition, timeout=120):
    """Poll until `condition()` is true, and return what it gave."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still waiting after {timeout} s"
        time.sleep(0.05)
    return value


class Server:
    """`with Server(folder, "--workers", "2", max_rows=10) as server:` runs `votary serve` until ready.

    Keywords become VOTARY_ variables (None leaves one unset), `env` adds other variables, and `command`
    replaces the whole command. `server.http` is an httpx client without a token, and `server.admin` is one
    with the admin token.
    """

    def __init__(self, folder, *options, env=None, command=None, **settings):
        self.folder = Path(folder)
        self.command = command or [sys.executable, "-m", "votary", "serve", str(folder), *map(str, options)]
        settings = {"admin_token": TOKEN, "port": 0, "build_nice": 0, "drain_delay": 0} | settings
        settings.setdefault("build_standby", False)  # its imports take seconds, and few tests would use it
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("VOTARY_")}
        self.env |= {f"VOTARY_{name.upper()}": str(v) for name, v in settings.items() if v is not None}
        # The server must run the same code as the tests, also where PYTHONPATH chooses that.
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        self.env |= {"PYTHONPATH": path, **(env or {})}

    def __enter__(self):
        self._log = NamedTemporaryFile(suffix=".log")
        self.process = subprocess.Popen(
            self.command, env=self.env, stdout=self._log, stderr=self._log, start_new_session=True
        )
        try:
            self.url = wait_for(self._announced, timeout=300)[1]
        except BaseException:
            self.kill()
            self._log.close()
            raise
        self.port = httpx.URL(self.url).port
        client = {"base_url": self.url, "timeout": 120, "trust_env": False, "verify": False}
        self.http = httpx.Client(**client)
        self.admin = httpx.Client(**client, headers={"Authorization": f"Bearer {TOKEN}"})
        return self

    def __exit__(self, *_):
        self.http.close()
        self.admin.close()
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.kill()
        self._log.close()

    @property
    def log(self):
        """All that the server has printed so far."""
        return Path(self._log.name).read_text()

    def kill(self):
        """kill -9 the server and all its children."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def predict(self, name="churn", rows=(ROW,), params=None, **fields):
        """The reply to a prediction that must succeed."""
        body = {"rows": list(rows), **fields}
        reply = self.admin.post(f"/v1/ensembles/{name}/predict", json=body, params=params)
        assert reply.status_code == 200, f"{reply.text}\n{self.log[-3000:]}"
        return reply.json()

    def votary(self, *arguments):
        """Run a `votary` command that talks to this server."""
        command = [sys.executable, "-m", "votary", *map(str, arguments)]
        return subprocess.run(
            command, env=self.env | {"VOTARY_URL": self.url}, capture_output=True, text=True
        )

    def _announced(self):
        assert self.process.poll() is None, f"The server stopped:\n{self.log}"
        return re.search(r"Ready at (http://\S+)", self.log)
