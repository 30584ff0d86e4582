import numpy as np
import pytest
from scipy.stats import binom
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier

import ensembles
from ensembles.combiners.combine import combine
from ensembles.combiners.fit_data import FitData
from ensembles.data.from_frames import as_table
from ensembles.definition.model import parse_options
from ensembles.members.outputs import Outputs
from tests.ensembles.samples import Scripted, numbered, prepared, table, trio

STAGES = [{"member": "a", "threshold": 0.9}, {"member": "b", "threshold": 0.7}, {"member": "c"}]


def scripted():
    seconds = {"a": [0.9, 0.6, 0.4, 0.5], "b": [0.5, 0.9, 0.2, 0.4], "c": [0.5, 0.5, 1.0, 0.9]}
    return {name: Scripted([[1 - p, p] for p in ps], name) for name, ps in seconds.items()}


@pytest.mark.parametrize(
    ("pool", "stages", "seconds"),
    [
        (False, ["a", "ab", "ab", "abc"], [0.9, 0.9, 0.2, 0.9]),
        (True, ["a", "ab", "ab", "abc"], [0.9, 0.75, 0.3, 0.6]),
    ],
)
def test_later_members_never_see_a_row_that_has_stopped(pool, stages, seconds):
    ensemble = ensembles.build(scripted(), {"kind": "cascade", "stages": STAGES, "pool": pool})
    Scripted.asked.clear()
    rows = ensemble.explain(numbered(4))
    assert sorted(Scripted.asked) == sorted((name, x) for x, names in enumerate(stages) for name in names)
    assert [row["probabilities"]["1"] for row in rows] == pytest.approx(seconds)
    assert ["".join(row["votes"]) for row in rows] == stages
    assert rows[1]["weights"] == ({"a": 0.5, "b": 0.5} if pool else {"a": 0, "b": 1})
    assert rows[1]["path"] == [
        {"member": "a", "threshold": 0.9, "confidence": 0.6},
        {"member": "b", "threshold": 0.7, "confidence": seconds[1]},
    ]
    assert [ensemble.explain(numbered(4)[x : x + 1])[0] for x in range(4)] == rows


def test_a_later_members_refusal_names_the_callers_row():
    stages = [{"member": "forest", "threshold": 0.99}, {"member": "linear"}]
    ensemble = ensembles.build(trio(), {"kind": "cascade", "stages": stages})
    rows, _ = table(300, 1)
    sure = trio()["forest"].predict_proba(rows.assign(c=np.nan)).max(axis=1) >= 0.99
    rows.loc[sure | (rows.index == (~sure).nonzero()[0][-1]), "c"] = np.nan
    with pytest.raises(ensembles.InputError) as refusal:
        ensemble.predict(rows)
    assert (refusal.value.row, refusal.value.column, refusal.value.member) == (
        (~sure).nonzero()[0][-1],
        "c",
        "linear",
    )


@pytest.mark.parametrize(("rows", "limit"), [(299, 0.01), (200, 0.05), (1500, 0.01)])
def test_the_bound_breaks_in_at_most_one_resample_in_twenty(rows, limit):
    full = ensembles.build(trio())
    everyone = Outputs(as_table(full.schema, table(20_000, 1)[0]))
    votes = full.answer(everyone.table, everyone).predictions
    options = parse_options({"combiner": {"kind": "cascade", "max_disagreement": limit}}).combiner
    fit_data, random = FitData(full.roster, full.schema, None, everyone), np.random.default_rng(0)
    runs = 200 if rows < 1000 else 60
    broken, ran = 0, []
    for _ in range(runs):
        cascade = options.learn(fit_data[random.integers(len(votes), size=rows)])
        result = combine(full.roster, cascade, None, everyone).result
        broken += (result.predictions != votes).mean() > limit
        ran.append(result.ran.mean())
    assert broken <= binom.ppf(0.99, runs, 0.05)
    assert np.mean(ran) < 0.75


def test_thresholds_come_from_the_members_own_confidences():
    boost = prepared(AdaBoostClassifier(n_estimators=10, random_state=0)).fit(*table(400))
    forest = prepared(RandomForestClassifier(60, random_state=0)).fit(*table(400))
    rows, _ = table(2000, 1)
    ensemble = ensembles.build(
        {"forest": forest, "boost": boost}, {"kind": "cascade", "max_disagreement": 0.05}, X=rows
    )
    first = ensemble.describe()["combiner"]["learned"]["stages"][0]
    assert first["member"] == "boost"
    assert first["threshold"] <= boost.predict_proba(rows).max() < 0.9
    assert first["exit_share"] > 0.3


def test_a_learned_cascade_keeps_to_the_votes_threshold():
    fresh, _ = table(5000, 2)
    combiner = {"kind": "cascade", "max_disagreement": 0.02}
    cascade = ensembles.build(trio(), combiner, X=table(3000, 1)[0], threshold={"yes": 0.15})
    vote = ensembles.build(trio(), threshold={"yes": 0.15})
    assert (cascade.predict(fresh) != vote.predict(fresh)).mean() <= 0.02


def test_it_needs_enough_rows_and_classes():
    combiner = {"kind": "cascade", "max_disagreement": 0.01}
    with pytest.raises(ensembles.BuildError, match=r"at least 299 rows.*it has 298"):
        ensembles.build(trio(), combiner, X=table(298, 1)[0])
    with pytest.raises(ensembles.BuildError, match="A cascade is for classifiers"):
        ensembles.build(trio(()), combiner, X=table(300, 1)[0])
