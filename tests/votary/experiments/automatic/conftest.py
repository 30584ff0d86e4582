import itertools
from copy import deepcopy

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.servers import Server, wait_for, write_models
from tests.votary.changes.helpers import model, saved, upload
from tests.votary.experiments.conftest import Lab, succeeded, traffic
from tests.votary.store.conftest import open_store, store  # noqa: F401

CALLER = {"Authorization": "Bearer shop"}  # may predict, but its labels are not trusted
_numbers = itertools.count(1000)


def contrary():
    """A model that answers the opposite of `model(0)`, which is right for about 85% of the rows."""
    other = deepcopy(model(0))
    other[-1].coef_, other[-1].intercept_ = -other[-1].coef_, -other[-1].intercept_
    return other


def twin():
    """Another file than `model(0)`, with nearly the same answers."""
    other = deepcopy(model(0))
    other[-1].intercept_ += 1e-6
    return other


class Site:
    """An ensemble of the one member `a`, and callers who later send the true labels."""

    def __init__(self, server, name=None, first=0, **keys):
        self.server, self.name = server, name or f"site-{next(_numbers)}"
        self.base = f"/v1/ensembles/{self.name}"
        if name is None:
            succeeded(server.admin.put(self.base, json=self.definition(first) | keys))

    def definition(self, what):
        return {"members": {"a": upload(self.server, saved(what))}}

    def start(self, arms, **fields):
        arms = {arm: self.definition(what) for arm, what in arms.items()}
        return Lab(self.server, self.name, "e").start(arms=arms, **fields)

    def serve(self, count, server=None):
        """The predictions for this many new rows, and their feedback."""
        rows, items = traffic(count, next(_numbers))
        reply = (server or self.server).predict(self.name, rows, {"votes": False}, id_column="key")
        return reply["predictions"], items

    def label(self, items, server=None, headers=None):
        admin = (server or self.server).admin
        succeeded(admin.post(f"{self.base}/feedback", json={"feedback": items}, headers=headers))

    def newest(self):
        return succeeded(self.server.admin.get(f"{self.base}/experiments"))["experiments"][0]

    def report(self, rows=0):
        return Lab(self.server, self.name, self.newest()["name"]).report(rows)

    def history(self):
        """Oldest first."""
        return succeeded(self.server.admin.get(f"{self.base}/versions"))["versions"][::-1]

    def until(self, condition):
        return wait_for(lambda: condition(found := self.newest()) and found)

    def ended(self):
        found = self.until(lambda found: found["status"] != "running")
        wait_for(lambda: not succeeded(self.server.admin.get(self.base))["experiment"])
        return found

    def metric(self, name, **labels):
        wanted = {"ensemble": self.name, **labels}.items()
        families = text_string_to_metric_families(self.server.admin.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return next((sample.value for sample in samples if wanted <= sample.labels.items()), None)


def done(experiment):
    return [(action["action"], action["arm"], action["cause"]) for action in experiment["actions"]]


@pytest.fixture(scope="package")
def keyed(tmp_path_factory):
    with Server(write_models(tmp_path_factory.mktemp("models")), api_keys="shop", keep_versions=2) as server:
        yield server
