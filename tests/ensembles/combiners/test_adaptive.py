"""The fits of `adapt`, against the formulas solved by general optimisers, and on members that break."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logit

import ensembles
from ensembles.builds.revisions import revised
from ensembles.combiners.adaptive import least_on_simplex
from ensembles.combiners.fit_data import FitData
from ensembles.data.from_frames import as_table
from ensembles.errors import VotaryError
from ensembles.members.member import Output
from ensembles.members.outputs import Outputs
from tests.ensembles.samples import table, trio

TWO, THREE, NUMBERS = ("no", "yes"), ("high", "low", "mid"), ()
VOTE, STACK = {"kind": "vote", "adapt": True}, {"kind": "stack", "adapt": True}


@cache
def built(kind, classes):
    rows, labels = table(800, 1, classes)
    return ensembles.build(trio(classes), {"kind": kind, "adapt": True}, X=rows, y=labels)


def stream(ensemble, count, seed, broken=None, size=1):
    """Labelled rows, on which the member `broken` answers for other rows."""
    rows, labels = table(count, seed, ensemble.classes or ())
    outputs = Outputs(as_table(ensemble.schema, rows))
    if broken is not None:
        member = ensemble.members[broken]
        nonsense = np.random.default_rng(seed).permutation(outputs.of(member).values) * size
        outputs = Outputs(outputs.table, {member.key: Output(nonsense)})
    truth = labels.map(ensemble.classes.index) if ensemble.classes else labels
    return FitData(ensemble.roster, ensemble.schema, None, outputs, truth.to_numpy())


def adapted(ensemble, recent):
    return revised(ensemble, ensemble.combiner.refit(recent).tolist())


def loss(ensemble, rows):
    return np.square(ensemble.combine(rows.outputs).blend - rows.ideal).sum(axis=1).mean()


def weights(ensemble):
    return np.array([member["weight"] for member in ensemble.describe()["members"].values()])


def on_simplex(objective, count):
    found = minimize(
        objective,
        np.full(count, 1 / count),
        bounds=[(0, 1)] * count,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-14,
    )
    return found.x


@pytest.mark.parametrize("seed", range(20))
def test_the_weights_are_the_least_on_the_simplex(seed):
    random = np.random.default_rng(seed)
    errors = random.normal(size=(count := random.integers(1, 9), 30)) + random.normal(size=30)
    gram = errors @ errors.T / 30
    expected = on_simplex(lambda w: w @ gram @ w, count)
    np.testing.assert_allclose(least_on_simplex(gram), expected, atol=1e-5)


def test_equal_members_share_their_weight_and_a_perfect_one_takes_all():
    np.testing.assert_allclose(least_on_simplex(np.ones((2, 2))), [0.5, 0.5], atol=1e-4)
    np.testing.assert_allclose(least_on_simplex(np.diag([1.0, 0, 2])), [0, 1, 0], atol=1e-9)


@pytest.mark.parametrize("classes", [TWO, THREE, NUMBERS])
def test_a_vote_follows_the_recurrence_label_by_label(classes):
    ensemble = built("vote", classes)

    def products(rows):
        errors = rows.panel.values - rows.ideal
        return np.einsum("irk,jrk->rij", errors, errors)

    start = products(stream(ensemble, 800, 1)).sum(axis=0)
    first = on_simplex(lambda w: w @ start @ w / start.max(), 3)
    np.testing.assert_allclose(weights(ensemble), first, atol=1e-5)
    total, recent = start * 577 / 800, stream(ensemble, 300, 2, broken=first.argmax())
    for row in products(recent):
        total = 2 ** (-1 / 400) * total + row
    errors = first @ products(stream(ensemble, 800, 1)) @ first
    pull = max(10 * errors.mean(), 3 * (errors @ errors) / errors.sum())
    expected = on_simplex(lambda w: (w @ total @ w + pull * np.square(w - first).sum()) / total.max(), 3)
    np.testing.assert_allclose(weights(adapted(ensemble, recent)), expected, atol=1e-4)


def test_a_stack_of_two_classes_is_the_penalised_logistic_regression():
    from sklearn.linear_model import LogisticRegression

    ensemble = built("stack", TWO)

    def log_odds(rows):
        return np.column_stack([logit(rows.panel.values[:, :, 1].T.clip(1e-4, 1 - 1e-4)), np.ones(len(rows))])

    data, recent = stream(ensemble, 800, 1), stream(ensemble, 500, 2, broken=2)
    model = LogisticRegression(max_iter=1000).fit(log_odds(data)[:, :-1], data.truth)
    first, x = np.append(model.coef_, model.intercept_), log_odds(recent)
    best = minimize(
        lambda c: np.logaddexp(0, (1 - 2 * recent.truth) * (x @ c)).sum() + 5 * np.square(c - first).sum(),
        first,
    ).x
    found = adapted(ensemble, recent).combine(recent.outputs).blend[:, 1]
    np.testing.assert_allclose(found, 1 / (1 + np.exp(-x @ best)), atol=1e-3)


@pytest.mark.parametrize("classes", [TWO, THREE, NUMBERS])
def test_a_stack_starts_as_the_one_that_does_not_adapt(classes):
    rows, labels = table(800, 1, classes)
    plain, later = (
        ensembles.build(trio(classes), "stack", X=rows, y=labels),
        stream(built("stack", classes), 50, 2),
    )
    np.testing.assert_allclose(
        built("stack", classes).combine(later.outputs).blend, plain.combine(later.outputs).blend, rtol=1e-9
    )


@pytest.mark.parametrize("classes", [TWO, THREE, NUMBERS])
@pytest.mark.parametrize("kind", ["vote", "stack"])
def test_it_recovers_from_a_broken_member_and_costs_little_without_one(kind, classes):
    ensemble = built(kind, classes)
    heaviest = weights(ensemble).argmax()
    mended = adapted(ensemble, stream(ensemble, 1000, 2, heaviest))
    later = stream(ensemble, 2000, 3, heaviest)
    assert weights(mended)[heaviest] < 0.15
    assert loss(mended, later) < 0.8 * loss(ensemble, later)
    steady = stream(ensemble, 2000, 3)
    assert loss(adapted(ensemble, stream(ensemble, 1000, 2)), steady) < 1.01 * loss(ensemble, steady)


@pytest.mark.parametrize("classes", [TWO, THREE, NUMBERS])
@pytest.mark.parametrize("kind", ["vote", "stack"])
def test_a_revision_shows_its_own_weights_and_its_explanations_add_up(kind, classes):
    ensemble = built(kind, classes)
    before = weights(ensemble)
    mended = adapted(ensemble, stream(ensemble, 600, 2, before.argmax()))
    assert weights(ensemble).tolist() == before.tolist()
    for row in mended.explain(table(5, 3)[0]):
        assert list(row["weights"].values()) == pytest.approx(weights(mended))
        assert row["weights"] == pytest.approx(mended.describe()["combiner"]["learned"]["weights"])
        answer = row["probabilities"][row["prediction"]] if classes else row["prediction"]
        members = row["members"].values()
        assert row["baseline"] + sum(each["contribution"] for each in members) == pytest.approx(answer)
        if kind == "vote" and not classes:
            assert sum(each["weight"] * each["vote"] for each in members) == pytest.approx(answer)


@pytest.mark.parametrize("kind", ["vote", "stack"])
def test_neither_a_wild_label_nor_a_wild_member_wrecks_a_regression(kind):
    ensemble = built(kind, NUMBERS)
    recent, later = stream(ensemble, 1000, 2), stream(ensemble, 1000, 3)
    mistyped = replace(recent, labels=np.append(recent.truth[:-1], 1e300))
    assert loss(adapted(ensemble, mistyped), later) < 1.02 * loss(ensemble, later)
    mended = adapted(ensemble, stream(ensemble, 1000, 2, broken=2, size=1e9))
    assert loss(mended, stream(ensemble, 1000, 3, broken=2, size=1e9)) < 2 * loss(ensemble, later)


def test_a_member_without_weight_runs():
    without = revised(built("vote", TWO), [1.0, 0, 0])
    assert list(without.explain(table(1, 3)[0])[0]["votes"]) == ["linear", "other", "forest"]


@pytest.mark.parametrize("combiner", [VOTE | {"weights": "accuracy"}, STACK | {"use": "labels"}])
def test_it_starts_from_what_the_other_options_learn(combiner):
    rows, labels = table(300, 1, THREE)
    ensemble = ensembles.build(trio(THREE), combiner, X=rows, y=labels)
    plain = ensembles.build(trio(THREE), combiner | {"adapt": False}, X=rows, y=labels)
    np.testing.assert_allclose(ensemble.predict_proba(rows), plain.predict_proba(rows))
    later = stream(ensemble, 1000, 3, broken=2)
    assert loss(adapted(ensemble, stream(ensemble, 1000, 2, broken=2)), later) < loss(ensemble, later)


@pytest.mark.parametrize(
    ("combiner", "keys", "message"),
    [
        (VOTE | {"weights": {"linear": 1, "other": 1, "forest": 2}}, {}, "overrule the `weights`"),
        (VOTE | {"voting": "hard"}, {}, "not for `voting: hard`"),
        (STACK | {"passthrough": True}, {}, "without the inputs"),
        (STACK | {"model": trio()["linear"]}, {}, "not your own `model`"),
        ({"kind": "gate", "adapt": True}, {}, "adapt"),
        (VOTE, {"calibrate": True}, "`calibrate` is learned for one set of weights"),
        (VOTE, {"costs": {"no": 1, "yes": 5}}, "`costs` is learned for one"),
        (STACK, {"coverage": 0.9}, "`coverage` is learned for one"),
        (STACK, {"max_error": 0.3}, "`max_error` is learned for one"),
        (VOTE, {"X": None, "y": None}, "Add `data"),
    ],
)
def test_what_cannot_adapt_is_refused(combiner, keys, message):
    rows, labels = table(300, 1)
    with pytest.raises(VotaryError, match=message):
        ensembles.build(trio(), combiner, **{"X": rows, "y": labels} | keys)


def test_a_nested_ensemble_cannot_adapt():
    with pytest.raises(VotaryError, match="Move `adapt` to the outermost"):
        ensembles.build({"inner": built("vote", TWO)})


@pytest.mark.parametrize("classes", [TWO, THREE, NUMBERS])
@pytest.mark.parametrize("kind", ["vote", "stack"])
def test_a_bundle_adapts_as_its_original_does(kind, classes, tmp_path):
    built(kind, classes).save(tmp_path / "it.votary")
    loaded = ensembles.load(tmp_path / "it.votary")
    found, expected = (each.combiner.refit(stream(each, 100, 2)) for each in (loaded, built(kind, classes)))
    assert found.tolist() == expected.tolist()
