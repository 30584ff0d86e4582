import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.servers import Server, write_models

STAGED = """\
members: {linear: churn/linear.joblib, boost: churn/boost.joblib, forest: churn/forest.joblib}
combiner: {kind: cascade, stages: [{member: forest, threshold: 0.8}, {member: linear}]}
"""
BOUNDED = """\
members: {linear: churn/linear.joblib, boost: churn/boost.joblib, forest: churn/forest.joblib}
combiner: {kind: cascade, max_disagreement: 0.05}
data: churn/fit.csv
"""


@pytest.fixture(scope="package")
def pair(tmp_path_factory):
    """Two workers that log JSON, serving `churn`, `spend` and the cascades `staged` and `bounded`."""
    folder = write_models(tmp_path_factory.mktemp("models"))
    (folder / "staged.yaml").write_text(STAGED)
    (folder / "bounded.yaml").write_text(BOUNDED)
    with Server(folder, "--workers", "2", "--log-format", "json") as server:
        yield server


def samples(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def total(found, name, **labels):
    """The sum of the metric's series that have these labels."""
    return sum(s.value for s in found if s.name == f"votary_{name}" and labels.items() <= s.labels.items())
