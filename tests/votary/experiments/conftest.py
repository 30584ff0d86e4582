import itertools
import shutil

import pytest

from tests.servers import ROW, Server, people, wait_for, write_models

LINEAR = {"combiner": {"kind": "vote", "weights": {"linear": 1, "boost": 0, "forest": 0}}}
_numbers = itertools.count()


def traffic(count, seed=1, target="churn"):
    """Rows with the columns `key` and `user` beside the inputs, and the feedback for them."""
    frame = people(count, seed)
    keys = [f"{seed}-{row}" for row in range(count)]
    rows = frame[list(ROW)].assign(key=keys, user=[f"user-{row}" for row in range(count)]).to_dict("records")
    return rows, [{"id": key, "label": label} for key, label in zip(keys, frame[target], strict=True)]


class Lab:
    """One experiment at a time on one ensemble of a server."""

    def __init__(self, server, ensemble="churn", name=None):
        self.server, self.ensemble, self.name = server, ensemble, name or f"trial-{next(_numbers)}"
        self.base = f"/v1/ensembles/{ensemble}"
        self.path = f"{self.base}/experiments/{self.name}"

    def ask(self, params=None, **fields):
        body = {"name": self.name, "metric": "accuracy", "arms": {"b": LINEAR}} | fields
        return self.server.admin.post(f"{self.base}/experiments", json=body, params=params)

    def start(self, **fields):
        return succeeded(self.ask(**fields))

    def predict(self, rows, **fields):
        return self.server.predict(self.ensemble, rows, **fields)["predictions"]

    def send(self, items):
        return self.server.http.post(f"{self.base}/feedback", json={"feedback": items})

    def report(self, rows=0):
        """Once it accounts for this many rows."""

        def settled():
            report = succeeded(self.server.admin.get(self.path))
            return report["rows"] + report["repeated"] + report["dropped"] >= rows and report

        return wait_for(settled)

    def stop(self):
        return self.server.admin.post(f"{self.path}/stop")


def disputed_and_agreed(lab, version):
    """A row on which a version differs from control and one on which it agrees, with control's answers."""
    rows = people(400, 5)[list(ROW)].to_dict("records")
    control, other = (lab.predict(rows, params={"version": number}) for number in (1, version))
    by_agreement = {
        one["prediction"] == two["prediction"]: (row, one["prediction"])
        for row, one, two in zip(rows, control, other, strict=True)
    }
    return by_agreement[False], by_agreement[True]


def succeeded(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()


@pytest.fixture(scope="package")
def recording(tmp_path_factory):
    """A server apart from the shared one, since an experiment blocks other changes. Keep version 1 live."""
    folder = write_models(tmp_path_factory.mktemp("models"))
    shutil.copy(folder / "churn.yaml", folder / "changing.yaml")
    shutil.copy(folder / "spend.yaml", folder / "audited.yaml")
    with Server(folder, "--record", 1, keep_versions=1) as server:
        yield server


@pytest.fixture
def lab(recording):
    yield (lab := Lab(recording))
    lab.stop()


@pytest.fixture
def regression(recording):
    yield (lab := Lab(recording, "spend"))
    lab.stop()
