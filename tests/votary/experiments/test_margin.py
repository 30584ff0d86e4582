"""The default `margin` is 2% of control's error on `data`, whatever the metric and whenever it was stored."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from sklearn import metrics

from tests.servers import ROW, Server, people, write_models
from tests.votary.experiments.conftest import Lab, succeeded

DATA = people(seed=100)
COST = {"cost": {"yes": 5, "no": 1}}
VARIANTS = {
    "churn": "",
    "cautious": "threshold: {'no': 0.8}\n",
    "abstaining": "combiner: {kind: vote, voting: hard, min_share: 0.9}\n",
    "costly": "costs: {'yes': 5, 'no': 1}\n",
    "stacked": "combiner: {kind: stack}\n",
}
LATER_SCORES = ("balanced_accuracy", "brier", "mse")  # than release 0.1.0, which also lacks `recall_by_class`


def store_as_the_first_release(folder):
    with closing(sqlite3.connect(folder / ".votary/votary.db")) as db, db:
        for name, text in db.execute("SELECT ensemble, manifest FROM versions").fetchall():
            manifest = json.loads(text)
            manifest["description"].pop("recall_by_class", None)
            for scores in (manifest["scores"], manifest["description"]["scores"]):
                for score in LATER_SCORES:
                    scores.pop(score, None)
            db.execute("UPDATE versions SET manifest = ? WHERE ensemble = ?", (json.dumps(manifest), name))


@pytest.fixture(
    scope="module", params=["this release", pytest.param("the first release", marks=pytest.mark.slow)]
)
def server(request, tmp_path_factory):
    """`server.built` has the descriptions that this release gave the versions."""
    folder = write_models(tmp_path_factory.mktemp("models"))
    for name, keys in VARIANTS.items():
        (folder / f"{name}.yaml").write_text((folder / "churn.yaml").read_text() + keys)
    with Server(folder) as first:
        built = {each["name"]: each for each in succeeded(first.admin.get("/v1/ensembles"))["ensembles"]}
    if request.param == "the first release":
        store_as_the_first_release(folder)
    with Server(folder) as running:
        running.built = built
        yield running


def start(server, ensemble, metric, **fields):
    lab = Lab(server, ensemble)
    before = [succeeded(server.admin.get(lab.base + route)) for route in ("", "/versions")]
    started = lab.start(metric=metric, arms={"b": {"version": 1}}, **fields)
    succeeded(lab.stop())
    assert started["warnings"] == ['The arm "b" is the same as control.']
    assert [succeeded(server.admin.get(lab.base + route)) for route in ("", "/versions")] == before
    return started


def served(server, ensemble):
    return server.predict(ensemble, DATA[list(ROW)].to_dict("records"))["predictions"]


@pytest.mark.parametrize("ensemble", ["churn", "cautious", "abstaining"])
@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "recall", "brier", "log_loss", "cost"])
def test_a_classifiers_margin_follows_its_error(server, ensemble, metric):
    rows, labels = served(server, ensemble), DATA["churn"].to_numpy(str)
    answers = np.array([row["prediction"] or "abstained" for row in rows])
    chances = [row["probabilities"]["yes"] for row in rows]
    assert ("abstained" in answers) == (ensemble == "abstaining")
    recalls = metrics.recall_score(labels, answers, labels=["no", "yes"], average=None)
    error, width = {
        "accuracy": (1 - metrics.accuracy_score(labels, answers), 1),
        "balanced_accuracy": (1 - recalls.mean(), 1),
        "recall": (1 - recalls[0 if ensemble == "cautious" else 1], 1),
        "brier": (metrics.brier_score_loss(labels == "yes", chances), 1),
        "log_loss": (metrics.log_loss(labels, chances), np.log(100)),
        "cost": (np.mean((answers != labels) * np.where(labels == "yes", 5, 1)), 5),
    }[metric]
    assert 0.02 * error > 0.001 * width  # or the least margin would hide a wrong one
    started = start(server, ensemble, COST if metric == "cost" else metric)
    assert started["margin"] == pytest.approx(0.02 * error)


def test_the_metric_cost_means_controls_costs(server):
    started = start(server, "costly", "cost")
    assert started["metric"] == COST
    assert started["margin"] == pytest.approx(0.02 * server.built["costly"]["scores"]["cost"])


def test_a_regressions_margin_follows_its_error_and_is_at_least_a_thousandth_of_the_range(server):
    answers = [row["prediction"] for row in served(server, "spend")]
    for metric, oracle in (("mae", metrics.mean_absolute_error), ("mse", metrics.mean_squared_error)):
        error = oracle(DATA["spend"], answers)
        assert start(server, "spend", metric, range=[0, error])["margin"] == pytest.approx(0.02 * error)
        assert start(server, "spend", metric, range=[0, 1000 * error])["margin"] == pytest.approx(error)


def test_a_learned_combiners_error_is_taken_out_of_fold(server):
    chances = [row["probabilities"]["yes"] for row in served(server, "stacked")]
    out_of_fold = server.built["stacked"]["scores"]["brier"]
    assert out_of_fold > metrics.brier_score_loss(DATA["churn"] == "yes", chances)
    assert start(server, "stacked", "brier")["margin"] == pytest.approx(0.02 * out_of_fold)


def test_a_given_margin_stands_and_a_reward_has_no_error_on_data(server):
    assert start(server, "churn", "brier", margin=0)["margin"] == 0
    assert start(server, "churn", "reward", mode="split", range=[0, 10])["margin"] == pytest.approx(0.01)
