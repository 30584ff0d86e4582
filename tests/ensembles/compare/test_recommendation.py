from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import ensembles
from benchmarks.workload import Workload
from ensembles.builds.scores import predictions_of
from ensembles.combiners.combine import combine
from ensembles.compare.recommendation import recommend
from ensembles.compare.strategies import strategies
from ensembles.data.from_frames import as_table
from ensembles.definition.model import parse_combiner
from ensembles.members.member import Output
from ensembles.members.outputs import Outputs
from ensembles.metrics import metrics_for
from tests.ensembles.samples import table, trio

VOTES = {name: options for name, options in strategies(True).items() if options.kind == "vote"}


@pytest.fixture(scope="module")
def simulated():
    """Makes fit data in which each member's log-odds are the true ones, plus its own noise and shift."""
    rows, labels = table(50, 1)
    real = ensembles.build(trio(), X=rows, y=labels).built.fit_data

    def make(rows, seed, noises=(1, 1, 1), shifts=(0, 0, 0)):
        random = np.random.default_rng(seed)
        odds = random.normal(0, 2, rows)
        said = expit(odds[:, None] + random.normal(shifts, noises, (rows, 3))).T
        known = {
            m.key: Output(np.column_stack([1 - p, p])) for m, p in zip(real.roster.members, said, strict=True)
        }
        outputs = Outputs(real.outputs.table[np.zeros(rows, int)], known)
        return replace(real, outputs=outputs, labels=(random.random(rows) < expit(odds)).astype(int))

    return make


def accuracy(line, fit_data, test):
    result = combine(test.roster, parse_combiner(line).learn(fit_data), test.threshold, test.outputs).result
    return metrics_for("ab")["accuracy"].score(predictions_of(result), test.truth)


def test_luck_seldom_unseats_the_default_where_it_is_the_best(simulated):
    chosen = [recommend(simulated(300, seed), tried=VOTES).name for seed in range(40)]
    assert chosen.count("soft vote") >= 38


@pytest.mark.parametrize("noises", [(1, 1, 1), (0.5, 1, 2), (0.2, 3, 3)])
def test_the_recommendation_is_no_worse_than_the_default_on_new_rows(simulated, noises):
    test, gains = simulated(5000, 99, noises), []
    for seed in range(15):
        fit_data = simulated(600, seed, noises)
        line = recommend(fit_data, tried=VOTES).combiner
        gains.append(accuracy(line, fit_data, test) - accuracy("vote", fit_data, test))
    assert np.mean(gains) >= (0.02 if max(noises) == 3 else 0)


def test_a_clear_lead_in_the_metric_counts_though_the_probabilities_are_worse(simulated):
    fit_data = simulated(600, 0, shifts=(0, 0, 3))
    assert recommend(fit_data, "recall", tried=VOTES).member == 2
    assert recommend(fit_data, "accuracy", tried=VOTES).member != 2


@pytest.mark.slow
@pytest.mark.needs("tables", "boosters")
@pytest.mark.parametrize("name", ["letter", "sms"])
def test_on_a_workloads_test_rows_it_is_no_worse_than_the_default(name, workloads, tmp_path):
    workload = Workload(workloads / name)
    ensemble = ensembles.load(workload.write_definition(tmp_path / "it.yaml"))
    fit_data, (rows, labels) = ensemble.built.fit_data, workload.labelled("test")
    outputs = Outputs(as_table(fit_data.schema, rows))
    test = replace(fit_data, outputs=outputs, labels=np.searchsorted(ensemble.classes_, labels))
    line = recommend(fit_data, tried=VOTES).combiner
    assert accuracy(line, fit_data, test) >= accuracy("vote", fit_data, test)


def test_members_that_agree_on_every_row_leave_the_default(simulated):
    assert recommend(simulated(100, 0, noises=(0, 0, 0)), "log_loss", tried=VOTES).name == "soft vote"
