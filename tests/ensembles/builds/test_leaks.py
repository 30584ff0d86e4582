"""Whether a first build notices that `data` is the members' training rows."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import ensembles
from ensembles import GuardError, LeakWarning
from ensembles.builds.leaks.evidence import _holders
from ensembles.builds.leaks.leaves import _Paths
from ensembles.data.from_frames import as_table
from ensembles.engine.flow import Csr, TextMatrix
from ensembles.engine.steps.compose import Piped
from tests.ensembles.builds.versions import Versions
from tests.ensembles.samples import prepared, saved, table

pytestmark = pytest.mark.filterwarnings("error::ensembles.errors.LeakWarning")

ROWS = 900
MODELS = {
    "k-NN": KNeighborsClassifier(),
    "k-NN regressor": KNeighborsRegressor(),
    "SVM": SVC(),
    "calibrated k-NN": CalibratedClassifierCV(KNeighborsClassifier(), cv=3),
    "tree": DecisionTreeClassifier(random_state=0),
    "pruned tree": DecisionTreeClassifier(max_depth=5, random_state=0),
    "forest": RandomForestClassifier(40, random_state=0),
    "forest regressor": RandomForestRegressor(20, random_state=0),
    "extra trees": ExtraTreesClassifier(20, random_state=0),
    "booster": HistGradientBoostingClassifier(max_iter=20),
    "booster regressor": GradientBoostingRegressor(n_estimators=20, random_state=0),
}
LEARNS = {"kind": "vote", "voting": "hard", "weights": "accuracy"}


def rows_for(name, count=ROWS, seed=0):
    return table(count, seed, () if "regressor" in name else ("no", "yes"))


@cache
def trained(name):
    return prepared(clone(MODELS[name])).fit(*rows_for(name))


def stack(model, rows, labels, **keys):
    combiner = (
        {"kind": "stack"} if hasattr(model, "predict_proba") or not hasattr(model, "classes_") else LEARNS
    )
    return ensembles.build({"it": model}, combiner, X=rows, y=labels, **keys)


@pytest.mark.parametrize("name", MODELS)
def test_training_rows_are_refused_and_new_rows_are_not(name):
    with pytest.raises(GuardError, match=r'Member "it".* so it was trained on those rows') as refusal:
        stack(trained(name), *rows_for(name))
    assert (refusal.value.code, refusal.value.member) == ("leaked_data", "it")
    assert "warnings" not in stack(trained(name), *rows_for(name, seed=1)).describe()


@pytest.mark.parametrize("name", ["k-NN", "SVM", "forest", "forest regressor", "extra trees"])
def test_a_part_of_the_training_rows_is_refused(name):
    rows, labels = rows_for(name)
    with pytest.raises(GuardError, match="trained on those rows"):
        stack(trained(name), rows[:450], labels[:450])


@pytest.mark.parametrize("model", [KNeighborsClassifier(), RandomForestClassifier(20, random_state=0)])
def test_training_texts_are_refused(model):
    random = np.random.default_rng(0)
    words = random.integers(0, 60, (600, 6))
    texts = pd.DataFrame({"text": [" ".join(f"w{word}" for word in row) for row in words]})
    labels = (words.mean(axis=1) + random.normal(0, 5, 600) > 30) * 1
    model = make_pipeline(TfidfVectorizer(), model).fit(texts["text"][:300], labels[:300])
    stack(model, texts[300:], labels[300:])
    with pytest.raises(GuardError, match="trained on those rows"):
        stack(model, texts[:300], labels[:300])


def honest_tables():
    random = np.random.default_rng(0)
    few = random.integers(0, 3, (900, 4))
    yield "every row is a duplicate", few, (few.sum(axis=1) + random.normal(size=900) > 4) * 1
    rows, labels = datasets.make_classification(600, 6, random_state=0)
    some = random.permutation([*range(600), *range(300)])
    yield "a third are duplicates", rows[some], labels[some]
    digits = random.integers(0, 10, (900, 6))
    yield "the label follows a rule", digits, ((digits[:, 0] > 4) & (digits[:, 1] > 2)) * 1
    rare = (random.random(900) < 0.25) * 1
    yield "weak trees are right together", random.normal(size=(900, 100)) + 1.1 * rare[:, None], rare


@pytest.mark.parametrize(("rows", "labels"), [pytest.param(*t[1:], id=t[0]) for t in honest_tables()])
def test_duplicates_and_perfect_members_are_not_refused(rows, labels):
    names = "k-NN", "tree", "forest", "extra trees", "booster"
    members = {name: clone(MODELS[name]).fit(rows[:600], labels[:600]) for name in names}
    with warnings.catch_warnings(action="ignore", category=LeakWarning):
        built = ensembles.build(members, {"weights": "accuracy"}, X=rows[600:], y=labels[600:])
    assert not any("so it was trained" in warning for warning in built.describe().get("warnings", ()))


def test_a_plain_vote_is_built_with_a_warning_that_allow_silences():
    rows, labels = rows_for("forest")
    members = {"forest": trained("forest")}
    with pytest.warns(LeakWarning, match="The scores on `data` are too good") as caught:
        built = ensembles.build(members, X=rows, y=labels)
    assert built.describe()["warnings"] == built.compare()["warnings"] == [str(caught[0].message)]
    assert "Warning:" in built.compare()._repr_html_()
    assert (
        "warnings" not in ensembles.build(members, "stack", X=rows, y=labels, allow="leaked_data").describe()
    )


def test_scores_that_only_look_too_good_warn():
    rows, labels = rows_for("tree")
    members = {"tree": trained("tree"), "linear": prepared(LogisticRegression()).fit(rows, labels)}
    with pytest.warns(LeakWarning, match=r'"tree".* is wrong on 0 of the 100 rows'):
        built = ensembles.build(members, "stack", X=rows[:100], y=labels[:100])
    assert built.compare()["warnings"] == built.describe()["warnings"]


def test_members_as_good_as_an_honest_k_nn_get_no_warning():
    rows, labels = datasets.make_circles(900, noise=0.05, factor=0.4, random_state=0)
    models = {
        "linear": LogisticRegression(),
        "tree": DecisionTreeClassifier(),
        "near": KNeighborsClassifier(),
    }
    members = {name: model.fit(rows[:600], labels[:600]) for name, model in models.items()}
    assert (
        "warnings"
        not in ensembles.build(members, X=rows[600:], y=labels[600:], allow="weak_member").describe()
    )


def test_a_cascade_without_labels_and_a_nested_member_are_examined():
    rows, labels = rows_for("forest")
    members = {"linear": prepared(LogisticRegression()).fit(rows, labels), "forest": trained("forest")}
    with pytest.raises(GuardError, match='"forest"'):
        ensembles.build(members, {"kind": "cascade", "max_disagreement": 0.05}, X=rows)
    with pytest.raises(GuardError, match='"inner"'):
        ensembles.build({"inner": ensembles.build(members)}, "stack", X=rows, y=labels)


def test_kept_members_are_examined_when_a_combiner_starts_to_learn(tmp_path):
    versions, members = Versions(tmp_path / "files"), {"forest": trained("forest")}
    with pytest.warns(LeakWarning):
        versions.apply(saved(tmp_path, members, "", rows_for("forest")))
    with pytest.raises(GuardError, match="trained on those rows"):
        versions.apply(saved(tmp_path, members, "combiner: stack", rows_for("forest")))


def test_rows_are_followed_to_the_leaves_that_the_kernels_use():
    rows, labels = table(600, 0, ())
    rows["kind"] = pd.Categorical((rows.a * 7).astype(int) % 9)
    rows.loc[::7, "b"] = np.nan
    model = HistGradientBoostingRegressor(max_iter=10).fit(rows, labels + 9 * (rows.kind.astype(int) % 2))
    (member,) = ensembles.build({"it": model}).members
    whole = Piped(member.program.steps, member.program.model)
    ((trees, x),) = _holders(whole, as_table(member.schema, rows).values)
    assert trees.cut_counts.max() > 2
    leaves = _Paths(trees, x).leaves(np.arange(600), 10)
    np.testing.assert_allclose(
        trees.base + trees.values[trees.leaves[leaves], 0].sum(axis=1), model.predict(rows)
    )


@pytest.mark.parametrize("words", [False, True])
def test_one_hot_and_sparse_rows_are_followed_too(words):
    rows, labels = table(300, 0, ())
    model = prepared(forest := RandomForestRegressor(4, random_state=0))
    if words:
        rows = [" ".join(f"w{n}" for n in range(9) if row >> n & 1) for row in range(300)]
        model = make_pipeline(TfidfVectorizer(), forest)
    (member,) = ensembles.build({"it": model.fit(rows, labels)}).members
    given = as_table(member.schema, [[row] for row in rows] if words else rows)
    whole = Piped(member.program.steps, member.program.model)
    ((trees, x),) = _holders(whole, TextMatrix(given.values, given.words) if words else given.values)
    assert isinstance(x, Csr) if words else trees.codes.max() > 0
    leaves = _Paths(trees, x).leaves(np.arange(300), 4)
    np.testing.assert_allclose(trees.values[trees.leaves[leaves], 0].mean(axis=1), model.predict(rows))


@pytest.mark.parametrize(
    "model", [DecisionTreeRegressor(random_state=0), RandomForestRegressor(10, random_state=0)]
)
def test_labels_that_repeat_by_chance_do_not_hide_training_rows(model):
    random = np.random.default_rng(0)
    rows = random.normal(size=(4000, 5))
    prices = np.round(600 * (rows[:, 0] + random.normal(size=4000) / 2))
    model = clone(model).fit(rows[:3000], prices[:3000])
    stack(model, rows[3000:], prices[3000:])
    for part in (slice(1000), slice(2000, 4000)):
        with pytest.raises(GuardError, match="labels of single rows"):
            stack(model, rows[part], prices[part])

    # Here rows share a label because they describe one item, so an honest model gives many labels exactly.
    items = random.integers(0, 3000, 4000)
    rows, prices = rows[items] + random.normal(size=(4000, 5)) / 100, random.normal(size=3000)[items]
    stack(clone(model).fit(rows[:3000], prices[:3000]), rows[3000:], prices[3000:], allow="weak_member")
