from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.svm import LinearSVC

import ensembles
from ensembles.data.from_frames import as_table
from ensembles.data.schema import Input, Schema
from tests.ensembles.samples import (
    ROW,
    Scripted,
    always,
    believing,
    named,
    numbered,
    prepared,
    saying,
    table,
    trio,
    unfitted,
)

HARD = {"voting": "hard"}


def test_the_textbook_votes():
    votes = [3, 4, 3, 4, 3]
    assert ensembles.build(named(always(v, [3, 4]) for v in votes), HARD).predict(ROW) == [3]
    assert ensembles.build(named(map(saying, votes))).predict(ROW) == pytest.approx([3.4])
    weights = named([0.23, 0.23, 0.18, 0.18, 0.18])
    mean = ensembles.build(named(map(saying, [5, 4, 5, 4, 4])), {"weights": weights})
    assert mean.predict(ROW) == pytest.approx([4.41])


@pytest.mark.parametrize(
    ("votes", "weights", "median"),
    [
        ([9, 1, 2], [1, 1, 1], 2),
        ([9, 1, 2, 4], [1, 1, 1, 1], 3),
        ([9, 1, 2], [5, 1, 1], 9),
        ([9, 1, 2], [1, 1, 0], 5),
    ],
)
def test_the_median(votes, weights, median):
    ensemble = ensembles.build(named(map(saying, votes)), {"voting": "median", "weights": named(weights)})
    assert ensemble.predict(ROW) == [median]


@pytest.mark.parametrize("seed", range(8))
def test_votes_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    classes = [("no", "yes"), (1, 2, 3), ("é", "ß", "中", "z"), (False, True)][seed % 4]
    voting, weights = ["soft", "hard"][seed // 4], random.choice([0.1, 0.2, 0.3, 1], 3).tolist()
    oracle = VotingClassifier(list(unfitted().items()), voting=voting, weights=weights).fit(
        *table(400, 0, classes)
    )
    members = {name: model.fit(*table(400, 0, classes)) for name, model in unfitted().items()}
    ensemble = ensembles.build(
        members, {"voting": voting, "weights": dict(zip(members, weights, strict=True))}
    )
    rows, _ = table(700, seed + 1)
    assert ensemble.compiled
    assert ensemble.predict(rows).tolist() == oracle.predict(rows).tolist()
    assert [type(c) for c in ensemble.describe()["classes"]] == [type(c) for c in classes]
    if voting == "soft":
        np.testing.assert_allclose(ensemble.predict_proba(rows), oracle.predict_proba(rows), atol=1e-9)


def test_the_weighted_mean_is_scikit_learns():
    oracle = VotingRegressor(list(unfitted(()).items()), weights=[3, 1, 2]).fit(*table(400, 0, ()))
    ensemble = ensembles.build(trio(()), {"weights": {"linear": 3, "other": 1, "forest": 2}})
    rows, _ = table(300, 1)
    np.testing.assert_allclose(ensemble.predict(rows), oracle.predict(rows), rtol=1e-9)


def test_hard_soft_and_confidence_votes_never_mix():
    members = named(believing({"a": 1 - p, "b": p}) for p in (0.51, 0.51, 0.01))
    expected = {"hard": ("b", 2 / 3), "soft": ("a", 1.03 / 3), "confidence": ("b", 1.02 / 2.01)}
    for voting, (label, share) in expected.items():
        (row,) = ensembles.build(members, {"voting": voting}).explain(ROW)
        assert (row["prediction"], row["probabilities"]["b"]) == (label, pytest.approx(share))
        assert row["votes"] == named("bba")
        assert sum(row["weights"].values()) == pytest.approx(1)


def test_a_members_vote_is_its_own_prediction():
    strict = FixedThresholdClassifier(unfitted()["linear"], threshold=0.9).fit(*table(400))
    rows, _ = table(200, 1)
    votes = [row["votes"]["strict"] for row in ensembles.build({"strict": strict}).explain(rows)]
    assert (
        votes
        == strict.predict(rows).tolist()
        != strict.classes_[strict.predict_proba(rows).argmax(1)].tolist()
    )


def test_classes_are_aligned_by_label():
    members = named([believing({"a": 0.2, "b": 0.8}), believing({"b": 0.6, "c": 0.4})])
    joined = ensembles.build(members, classes=["c", "a", "b"])
    assert joined.classes_.tolist() == ["a", "b", "c"]
    assert joined.predict_proba(ROW)[0] == pytest.approx([0.1, 0.7, 0.2])
    with pytest.raises(ensembles.BuildError, match=r'"m1".*"b", "c".*`classes`'):
        ensembles.build(members)
    with pytest.raises(ensembles.BuildError, match="encoded labels"):
        ensembles.build(named([always(1, [1, 2]), always(1, [0, 1])]))


def test_a_member_without_probabilities_may_only_vote_hard():
    members = trio() | {"svm": prepared(LinearSVC()).fit(*table(400))}
    with pytest.raises(
        ensembles.BuildError, match=r'"svm" \(LinearSVC\) gives no probabilities.*`voting: hard`'
    ):
        ensembles.build(members)
    rows, _ = table(50, 1)
    explained = ensembles.build(members, HARD).explain(rows)
    assert [row["votes"]["svm"] for row in explained] == members["svm"].predict(rows).tolist()
    assert explained[0]["members"]["svm"]["probabilities"] is None


def test_each_rule_for_ties():
    members = {"unsure": believing({"a": 0.6, "b": 0.4}), "sure": believing({"a": 0.1, "b": 0.9})}
    for ties, label in [
        ("first", "a"),
        ("confidence", "b"),
        ({"member": "sure"}, "b"),
        ({"member": "unsure"}, "a"),
    ]:
        assert ensembles.build(members, HARD | {"ties": ties}).predict(ROW) == [label]
    chance = ensembles.build(members, HARD | {"ties": "random"})
    answers = chance.predict(numbered(400))
    assert 150 < (answers == "a").sum() < 250
    assert chance.predict(numbered(400)[::-1]).tolist() == answers[::-1].tolist()
    assert [chance.predict([{"x": str(x)}])[0] for x in range(20)] == answers[:20].tolist()


def test_a_member_of_weight_zero_runs_only_to_break_a_tie():
    first, second = [[1, 0], [1, 0], [0, 1]], [[1, 0], [0, 1], [0, 1]]
    members = {"a": Scripted(first), "b": Scripted(second), "judge": Scripted([[0, 1]] * 3, "judge")}
    combiner = HARD | {"weights": {"a": 1, "b": 1, "judge": 0}}
    for ties, asked, answers in [("first", [], [0, 0, 1]), ({"member": "judge"}, [1], [0, 1, 1])]:
        ensemble = ensembles.build(members, combiner | {"ties": ties})
        Scripted.asked.clear()
        assert ensemble.predict(numbered(3)).tolist() == answers
        assert [row for name, row in Scripted.asked if name == "judge"] == asked
        assert [x for x, row in enumerate(ensemble.explain(numbered(3))) if "judge" in row["votes"]] == asked


def test_at_or_below_the_least_share_it_abstains():
    def majority(votes, weights):
        members = named(always(vote, list("abc")) for vote in votes)
        return ensembles.build(members, HARD | {"min_share": 0.5, "weights": named(weights)}).predict(ROW)[0]

    assert majority("aab", [1, 1, 1]) == "a"
    assert majority("aabc", [1, 1, 1, 1]) is None
    assert majority("aab", [0.1, 0.2, 0.3]) is None


def test_a_threshold_answers_its_class_from_that_probability_up():
    members = named([Scripted([[0.75, 0.25], [0.7, 0.3], [0.4, 0.6]])])
    assert ensembles.build(members, threshold={1: 0.3}).predict(numbered(3)).tolist() == [0, 1, 1]
    assert ensembles.build(members, threshold={0: 0.75}).predict(numbered(3)).tolist() == [0, 1, 1]


def erring(errors, rows=100, classes=2):
    """A member that errs on the first rows, where every label is 0."""
    return Scripted(np.eye(classes)[(np.arange(rows) < errors) * 1])


@pytest.mark.parametrize(
    ("weights", "classes", "expected"),
    [
        ("accuracy", 2, [0.67, 0.9, 0.4]),
        ("adaboost", 2, [0.354, 1.099, 0]),
        ("adaboost", 3, [0.701, 1.445, 0.144]),
        ("greedy", 2, [0, 1, 0]),
    ],
)
def test_learned_weights(weights, classes, expected):
    members = named(erring(errors, classes=classes) for errors in (33, 10, 60))
    ensemble = ensembles.build(members, {"weights": weights}, X=numbered(100), y=[0] * 100)
    learned = ensemble.describe()["combiner"]["learned"]["weights"]
    assert list(learned.values()) == pytest.approx(expected, abs=5e-4)


def test_greedy_selection_finds_the_best_mix():
    members = named(map(saying, [10, 2, 50]))
    ensemble = ensembles.build(members, {"weights": "greedy"}, X=numbered(20), y=[4] * 20)
    assert ensemble.predict(ROW) == pytest.approx([4])


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        ((), {"combiner": HARD}, "`voting: hard` is for classifiers"),
        ((), {"combiner": {"weights": "adaboost"}}, "`weights: adaboost` is for classifiers"),
        ((), {"combiner": {"min_share": 0.5}}, "`min_share` is for classifiers"),
        ((), {"threshold": {"yes": 0.3}}, "`threshold` is for two classes"),
        (("no", "yes"), {"combiner": {"voting": "median"}}, "is for regressors"),
        (("no", "yes"), {"combiner": {"weights": "greedy"}}, "Add `data"),
        (("no", "yes"), {"combiner": {"weights": {"linear": 1}}}, 'no number for "other", "forest"'),
        (("no", "yes"), {"threshold": {"yess": 0.3}}, 'Did you mean "yes"'),
    ],
)
def test_what_makes_no_sense_is_refused(classes, options, message):
    with pytest.raises(ensembles.BuildError, match=message):
        ensembles.build(trio(classes), **options)


def test_a_random_tie_ignores_the_columns_of_other_versions():
    chance = ensembles.build(named(always(label, ["a", "b"]) for label in "ab"), HARD | {"ties": "random"})
    wider = as_table(Schema((Input("other"), Input("x"))), numbered(50).assign(other=1))
    assert chance.answer(wider).labels().tolist() == chance.predict(numbered(50)).tolist()


def test_the_least_share_is_of_the_class_that_a_threshold_chose():
    members = named([believing({"a": 0.75, "b": 0.25})])
    stored = replace(
        ensembles.build(members, {"min_share": 0.6}), threshold=(1, 0.2)
    )  # builds refuse the pair
    assert stored.predict(ROW)[0] is None


def test_a_lone_member_keeps_its_own_threshold_unless_told_how_to_vote():
    rows = np.random.default_rng(0).normal(size=(200, 2))
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.1).fit(
        rows, rows[:, 0] > rows[::-1, 1]
    )
    own, likeliest = model.predict(rows), model.predict_proba(rows)[:, 1] > 0.5
    assert (own != likeliest).any()
    lone = ensembles.build({"m": model})
    assert lone.predict(rows).tolist() == own.tolist()
    assert [row["prediction"] for row in lone.explain(rows)] == own.tolist()
    soft = ensembles.build({"m": model}, {"kind": "vote", "voting": "soft"})
    assert soft.predict(rows).tolist() == likeliest.tolist()
