from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import ensembles
from tests.ensembles.samples import table, trio


def regional(rows, seed, classified):
    """Three regions, each with a rule of its own."""
    random = np.random.default_rng(seed)
    region = random.integers(3, size=rows)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    frame["place"] = 5 * region + random.normal(size=rows)
    signal = frame.to_numpy()[np.arange(rows), region]
    return frame, signal > 0 if classified else signal, region


@cache
def experts(classified):
    rows, labels, region = regional(900, 0, classified)
    model = LogisticRegression if classified else Ridge
    return {f"expert{r}": model().fit(rows[region == r], labels[region == r]) for r in range(3)}


@pytest.mark.parametrize("classified", [True, False])
@pytest.mark.parametrize("gate", ["linear", "clusters", "neighbours"])
def test_gates_clearly_beat_the_equal_vote_among_regional_experts(gate, classified):
    rows, labels, _ = regional(900, 1, classified)
    fresh, truth, _ = regional(1500, 2, classified)

    def error(combiner):
        ensemble = ensembles.build(experts(classified), combiner, X=rows, y=labels, allow=["weak_member"])
        assert ensemble.compiled
        return np.mean(np.square(ensemble.predict(fresh) - truth * 1.0))

    assert error({"kind": "gate", "gate": gate}) < error("vote") / 2


def test_top_runs_only_the_chosen_members():
    rows, labels, _ = regional(900, 1, True)
    ensemble = ensembles.build(experts(True), {"kind": "gate", "top": 1}, X=rows, y=labels)
    fresh, _, region = regional(200, 2, True)
    explained = ensemble.explain(fresh)
    assert {tuple(row["weights"].values()) for row in explained} == {(1.0,)}
    assert np.mean([f"expert{r}" in row["votes"] for row, r in zip(explained, region, strict=True)]) > 0.9
    assert ensemble.explain(fresh[7:8]) == explained[7:8]


@pytest.mark.parametrize("gate", ["linear", "clusters", "neighbours"])
def test_a_gate_takes_categories_unknown_ones_and_few_rows(gate):
    rows, labels = table(12, 1)
    ensemble = ensembles.build(trio(), {"kind": "gate", "gate": gate}, X=rows, y=labels)
    (row,) = ensemble.explain([{"a": 1, "b": 0, "c": 0, "kind": "violet"}])
    assert sum(row["weights"].values()) == pytest.approx(1)
    mean = sum(member["weight"] * member["probabilities"]["yes"] for member in row["members"].values())
    assert row["probabilities"]["yes"] == pytest.approx(mean)


@pytest.mark.parametrize("gate", ["linear", "clusters", "neighbours"])
def test_a_faultless_member_or_a_far_row_leaves_the_weights_finite(gate):
    rows, labels, _ = regional(100, 1, False)
    members = experts(False) | {"same": Ridge().fit(rows, labels * 1e5)}
    truth = ensembles.build({"same": members["same"]}).predict(rows)
    ensemble = ensembles.build(members, {"kind": "gate", "gate": gate}, X=rows, y=truth, allow="weak_member")
    assert np.isfinite(ensemble.predict(pd.concat([rows, rows[:1].assign(a=1e200)]))).all()
