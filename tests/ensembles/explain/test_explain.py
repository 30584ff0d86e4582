import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier

import ensembles
from tests.ensembles.samples import ROW, always, believing, named, saying, table, trio

STAGES = [{"member": "linear", "threshold": 0.8}, {"member": "other", "threshold": 0.7}, {"member": "forest"}]
BOTH = [
    {"weights": {"linear": 2, "other": 0, "forest": 1}},
    {"kind": "stack"},
    {"kind": "stack", "passthrough": True},
    {"kind": "gate"},
    {"kind": "gate", "gate": "clusters", "top": 2},
]
CLASSIFYING = [
    {"voting": "hard", "min_share": 0.7},
    {"voting": "confidence", "ties": "random"},
    {"kind": "stack", "use": "labels"},
    {"kind": "cascade", "stages": STAGES},
    {"kind": "cascade", "max_disagreement": 0.05},
]
CASES = [(("a", "b", "c"), c) for c in BOTH + CLASSIFYING] + [((), c) for c in [*BOTH, {"voting": "median"}]]


def explained_value(row):
    if not (shares := row.get("probabilities")):
        return row["prediction"]
    return shares.get(row["prediction"], max(shares.values()))


def brute_force(players, worth):
    """Each player's gain on joining, averaged over every order."""
    orders = list(itertools.permutations(players))
    return [
        np.mean([worth({*o[: o.index(p) + 1]}) - worth({*o[: o.index(p)]}) for o in orders]) for p in players
    ]


@pytest.mark.parametrize(("classes", "combiner"), CASES, ids=str)
def test_contributions_add_up_to_the_answer(classes, combiner):
    rows, labels = table(150, 1, classes)
    ensemble = ensembles.build(trio(classes), combiner, X=rows, y=labels)
    explained = ensemble.explain(table(40, 2)[0])
    for row in explained:
        parts = [*row["members"].values(), row.get("passthrough", {"contribution": 0})]
        assert row["baseline"] + sum(part["contribution"] for part in parts) == pytest.approx(
            explained_value(row)
        )
        assert {name: member["weight"] for name, member in row["members"].items()} == row["weights"]
        assert {name: member["vote"] for name, member in row["members"].items()} == row["votes"]
        assert sum(row["weights"].values()) == pytest.approx(1)
        assert "adjustment" not in row
        if len(row["members"]) > 1:
            title, amount = largest_term(row)
            assert f"and {title} " in row["summary"]
            assert ("but against it" in row["summary"]) == (amount < 0 and bool(classes))
    assert [row["prediction"] for row in explained] == ensemble.predict(table(40, 2)[0]).tolist()
    assert ensemble.explain([]) == []


def test_in_a_weighted_mean_a_contribution_is_weight_times_the_lead_over_the_baseline():
    (rows, labels), (fresh, _) = table(150, 1), table(5, 2)
    weights = {"linear": 0.5, "other": 0.2, "forest": 0.3}
    for i, row in enumerate(ensembles.build(trio(), {"weights": weights}, X=rows, y=labels).explain(fresh)):
        k = int(row["prediction"] == "yes")
        for name, model in trio().items():
            lead = model.predict_proba(fresh)[i, k] - model.predict_proba(rows)[:, k].mean()
            assert row["members"][name]["contribution"] == pytest.approx(weights[name] * lead)


def test_a_stacks_contributions_pivots_and_weights_agree_with_brute_force():
    rows, labels = table(40, 1)
    outputs = np.column_stack([model.predict_proba(rows)[:, 1] for model in trio().values()])
    meta = LogisticRegression(C=30).fit(outputs, labels)
    explained = ensembles.build(trio(), {"kind": "stack", "model": meta}, X=rows, y=labels).explain(rows)
    sizes, pivots = np.zeros(3), 0
    for own, row in zip(outputs, explained, strict=True):

        def worth(present, own=own, chosen=int(row["prediction"] == "yes")):
            return meta.predict_proba([np.where(np.isin(range(3), list(present)), own, outputs.mean(0))])[
                0, chosen
            ]

        expected = brute_force(range(3), worth)
        assert [member["contribution"] for member in row["members"].values()] == pytest.approx(expected)
        pivotal = [worth({0, 1, 2} - {m}) < 0.5 for m in range(3)]
        assert [member["pivotal"] for member in row["members"].values()] == pivotal
        sizes, pivots = sizes + np.abs(expected), pivots + sum(pivotal)
    assert pivots
    assert list(explained[0]["weights"].values()) == pytest.approx(sizes / sizes.sum())


def test_a_medians_contributions_agree_with_brute_force():
    (rows, labels), (fresh, _) = table(50, 1, ()), table(1, 2)
    own, means = np.array([[m.predict(fresh)[0], m.predict(rows).mean()] for m in trio(()).values()]).T
    (row,) = ensembles.build(trio(()), {"voting": "median"}, X=rows, y=labels).explain(fresh)
    expected = brute_force(
        range(3), lambda present: np.median(np.where(np.isin(range(3), list(present)), own, means))
    )
    assert [member["contribution"] for member in row["members"].values()] == pytest.approx(expected)
    assert row["spread"] == pytest.approx(own.std())


def test_beyond_ten_members_contributions_are_seeded_estimates_that_still_add_up():
    members = named(believing({"a": 1 - p, "b": p}) for p in np.linspace(0.3, 0.9, 12))
    meta = LogisticRegression().fit(np.eye(12), [0, 1] * 6)
    ensemble = ensembles.build(members, {"kind": "stack", "model": meta})
    first, second = ensemble.explain(ROW * 2)
    contributions = np.array([member["contribution"] for member in first["members"].values()])
    assert first == second == ensemble.explain(ROW)[0]
    assert first["baseline"] + contributions.sum() == pytest.approx(explained_value(first))
    assert ensemble.explain([]) == []
    slopes = meta.coef_[0] * (np.linspace(0.3, 0.9, 12) - 0.5) / 4
    assert np.abs(contributions) == pytest.approx(np.abs(slopes), abs=1e-3)


def test_agreement_pivots_and_the_summary():
    members = {"big": always("b", ["a", "b"]), "x": always("a", ["a", "b"]), "y": always("b", ["a", "b"])}
    (row,) = ensembles.build(members, {"voting": "hard", "weights": {"big": 3, "x": 2, "y": 1}}).explain(ROW)
    assert row["agreement"] == pytest.approx(2 / 3)
    assert [member["pivotal"] for member in row["members"].values()] == [True, False, False]
    assert (
        row["summary"]
        == 'The answer is "b" with 67%: 2 of 3 members voted for it, and "big" contributed most.'
    )


def summary(members, combiner=None, **keys):
    return ensembles.build(named(members), combiner, **keys).explain(ROW)[0]["summary"]


def leaning(*shares):
    return [believing({"a": 1 - share, "b": share}) for share in shares]


def largest_term(row):
    terms = {f'"{name}"': member["contribution"] for name, member in row["members"].items()}
    terms["the passed-through inputs"] = row.get("passthrough", {}).get("contribution", 0)
    terms["calibration"] = row.get("adjustment", 0) if "probabilities" in row else 0
    return max(terms.items(), key=lambda term: abs(term[1]))


def test_the_summary_blames_the_passed_through_inputs_when_they_outweigh_every_member():
    rows, labels = table(300, 1, ())
    combiner, labels = {"kind": "stack", "passthrough": True}, labels - 400 * (rows.kind == "blue")
    ensemble = ensembles.build(trio(()), combiner, X=rows, y=labels, allow=["weak_member"])
    differing = rows[(rows.kind == "blue") != (ensemble.describe()["example"]["kind"] == "blue")]
    for row in ensemble.explain(differing[:20]):
        assert row["summary"].endswith("and the passed-through inputs moved it most.")


@pytest.mark.parametrize(
    ("members", "keys", "expected"),
    [
        (
            leaning(0.1, 0.8, 0.85),
            {},
            '"b" with 58%: 2 of 3 members voted for it, and "m0" counted most, but against it.',
        ),
        (
            leaning(0.2, 0.4),
            {"threshold": {"b": 0.25}},
            '"b" with 30%, since that reaches the threshold of 25%:',
        ),
        (
            leaning(0.7, 0.896),
            {"threshold": {"b": 0.8}},
            '"a" with 20%, since "b", with 79.8%, is below its threshold of 80.0%:',
        ),
        (leaning(0.7, 0.9), {"threshold": {"b": 0.25}}, '"b" with 80%: 2 of 2'),
        (leaning(0.2, 0.8), {"combiner": {"voting": "hard"}}, '"a" with 50%, after a tie with "b":'),
        (
            leaning(0.6, 0.7),
            {"combiner": {"min_share": 0.7}},
            'at best it is "b" with 65%, which is too little for `min_share`:',
        ),
        ([saying(2), saying(4)], {}, "is 3: the votes run from 2 to 4, and none moved it from the baseline."),
        ([saying(2), saying(4)], {"clip": [5, None]}, "is 5, since `clip` raised it from 3:"),
        ([saying(2), saying(4)], {"clip": [0, 9]}, "is 3: the votes"),
        (
            [saying(2), saying(4)],
            {"output": "exp", "clip": [None, 9]},
            "is 9, since `clip` lowered it from 20.09, the exp of 3:",
        ),
    ],
)
def test_the_summary_says_what_decided(members, keys, expected):
    assert expected in summary(members, **keys)


def test_the_summary_says_when_a_models_own_threshold_decided():
    rows, labels = table(200, 1)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.2).fit(rows[["a", "b"]], labels)
    explained = ensembles.build({"tuned": model}).explain(rows[["a", "b"]])
    overruled = [row["probabilities"][row["prediction"]] < 0.5 for row in explained]
    assert any(overruled)
    assert ['own rule picks it over "no"' in row["summary"] for row in explained] == overruled


@pytest.mark.parametrize(
    ("classes", "combiner", "keys", "rule"),
    [
        (("no", "yes"), "vote", {"calibrate": "isotonic"}, None),
        (("no", "yes"), BOTH[2], {"calibrate": True, "threshold": {"yes": 0.2}}, "threshold of 2"),
        (("no", "yes"), "stack", {"costs": {"yes": 5, "no": 1}}, 'missing it costs 5, against 1 for "no"'),
        (("a", "b", "c"), CLASSIFYING[3], {"costs": {"a": 1, "b": 1, "c": 4}}, "missing it costs 4"),
        (("no", "yes"), "vote", {"calibrate": True, "max_error": 0.15, "coverage": 0.9}, "`max_error` needs"),
        ((), BOTH[2], {"clip": [50, None]}, "`clip` raised it"),
        ((), {"voting": "median"}, {"clip": [None, 50]}, "`clip` lowered it"),
    ],
    ids=str,
)
def test_after_the_steps_an_explanation_adds_up_and_names_the_rule_that_decided(
    classes, combiner, keys, rule
):
    rows, labels = table(400, 1, classes)
    ensemble, fresh = ensembles.build(trio(classes), combiner, X=rows, y=labels, **keys), table(40, 2)[0]
    explained, decided = ensemble.explain(fresh), []
    for row in explained:
        terms = [each["contribution"] for each in [*row["members"].values(), row.get("passthrough")] if each]
        assert row["baseline"] + sum(terms) + row["adjustment"] == pytest.approx(explained_value(row))
        assert len(row["members"]) == 1 or f"and {largest_term(row)[0]} " in row["summary"]
        shares = row.get("probabilities")
        decided.append(
            row["prediction"] != max(shares, key=shares.get) if shares else row["prediction"] == 50
        )
    assert any(row["adjustment"] for row in explained)
    if rule:
        assert any(decided)
        assert [rule in row["summary"] for row in explained] == decided
    for row in ensemble.explain(fresh[:3], features=True):
        assert row["features_baseline"] + sum(row["features"].values()) == pytest.approx(explained_value(row))
    assert ensemble.explain([]) == []


def test_a_member_is_pivotal_if_the_costs_would_decide_otherwise_without_it():
    (rows, labels), (fresh, _) = table(300, 1), table(60, 2)
    ensemble = ensembles.build(trio(), X=rows, y=labels, costs={"yes": 5, "no": 1})
    platt = ensemble.describe()["achieved"]["calibrate"]
    said, means = (np.array([m.predict_proba(r)[:, 1] for m in trio().values()]) for r in (fresh, rows))
    without = said.mean(axis=0) + (means.mean(axis=1)[:, None] - said) / 3
    is_yes = expit(platt["slope"] * logit(without) + platt["intercept"]) > 1 / 6
    expected = (is_yes != (ensemble.predict(fresh) == "yes")).T
    assert expected.any()
    assert [
        [m["pivotal"] for m in row["members"].values()] for row in ensemble.explain(fresh)
    ] == expected.tolist()


def test_the_summary_says_when_calibration_changed_the_answer():
    rows, labels = table(600, 1)
    rare = ((labels == "no") | (np.arange(600) % 5 == 0)).to_numpy()
    plain = ensembles.build(trio())
    ensemble = ensembles.build(trio(), X=rows[rare], y=labels[rare], calibrate=True, allow=["weak_member"])
    changed = (ensemble.predict(rows) != plain.predict(rows)).tolist()
    assert any(changed)
    assert ["since calibration changed" in row["summary"] for row in ensemble.explain(rows)] == changed


def test_without_data_a_regressors_baseline_is_its_answer_to_the_example():
    (row,) = ensembles.build(named(map(saying, [2, 4]))).explain(ROW)
    assert (row["baseline"], [member["contribution"] for member in row["members"].values()]) == (3, [0, 0])


@pytest.mark.needs("shap")
@pytest.mark.parametrize("combiner", ["vote", "stack", {"kind": "cascade", "stages": STAGES}], ids=str)
@pytest.mark.filterwarnings("ignore")
def test_feature_values_are_those_of_shaps_exact_explainer(combiner):
    import shap

    kinds = np.array(["red", "green", "blue"])
    (rows, labels), (fresh, _) = table(60, 1), table(4, 2)
    ensemble = ensembles.build(trio(), combiner, X=rows, y=labels)

    def coded(frame):
        return frame.assign(kind=pd.Index(kinds).get_indexer(frame.kind)).to_numpy(float)

    def model(matrix):
        return ensemble.predict_proba(
            pd.DataFrame(matrix, columns=rows.columns).assign(kind=kinds[matrix[:, 3].astype(int)])
        )

    expected = shap.explainers.Exact(model, coded(rows))(coded(fresh))
    for i, row in enumerate(ensemble.explain(fresh, features=True)):
        k = int(row["prediction"] == "yes")
        assert [row["features"][name] for name in rows] == pytest.approx(expected.values[i, :, k], abs=1e-9)
        assert row["features_baseline"] == pytest.approx(expected.base_values[i, k])


@pytest.mark.parametrize("inputs", [5, 40])
def test_a_linear_models_feature_values_are_its_terms(inputs):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(0, 3, size=(80, inputs))).add_prefix("f")
    labels = rows @ random.normal(size=inputs)
    model = Ridge().fit(rows, labels)
    for i, row in enumerate(
        ensembles.build({"linear": model}, X=rows, y=labels).explain(rows[:3], features=True)
    ):
        assert list(row["features"].values()) == pytest.approx(
            model.coef_ * (rows.iloc[i] - rows.mean()), abs=1e-9
        )
        assert row["features_baseline"] + sum(row["features"].values()) == pytest.approx(row["prediction"])
