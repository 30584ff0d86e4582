"""Fixes to how files are read must reach the versions that a release stored, here by misread.py."""

import json
import pickle
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import skops.io
from catboost import CatBoostRegressor
from sklearn.decomposition import KernelPCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ensembles.builds.outdated import outdated_in
from ensembles.builds.versions import build_manifest, open_manifest, outdated_members
from ensembles.data.schema import Input, Schema
from ensembles.definition.model import parse_definition
from ensembles.files import Files
from ensembles.members import Loading
from tests.ensembles.members.notebook import saved
from tests.servers import Server, wait_for
from tests.votary.changes.helpers import ok, rollback
from tests.votary.store.misread import ROWS, SIZED, X
from tests.votary.store.test_released import unpack


@pytest.fixture
def state(tmp_path):
    return unpack("0.1.0-misread", tmp_path)


def manifests(state):
    with closing(sqlite3.connect(state / "votary.db")) as db:
        return {
            name: json.loads(text) for name, text in db.execute("select ensemble, manifest from versions")
        }


def own_answers(state, manifest):
    """What the user's own code gives for ROWS with the Poisson model."""
    path = Files(state / "files").path(manifest["definition"]["members"]["poisson"]["path"])
    return CatBoostRegressor().load_model(str(path)).predict(X[:5], prediction_type="Exponent")


def test_only_the_members_that_a_fix_may_affect_are_named(state):
    loading = Loading(Files(state / "files"), pickle=False)
    found = {
        name: [each.name for each in outdated_members(m, loading)] for name, m in manifests(state).items()
    }
    assert found == {
        **{name: ["poisson"] for name in ("claims", "stacked", "learned")},
        **{name: [] for name in ("plain", "dummies", "right")},
        "doubtful": ["projected", "float32", "unnamed", "categories", "own", "inner/poisson"],
        "opened": ["from"],
        "older": ["logistic"],
    }


@pytest.mark.parametrize("name", ["stacked", "learned"])
def test_building_a_member_again_trips_no_guard_and_leaves_the_others(state, name):
    loading, live, steps = Loading(Files(state / "files")), manifests(state)[name], []
    definition = parse_definition(live["definition"] | {"allow": []})
    renewed = build_manifest(definition, loading, live=live, renew=True, progress=steps.append)
    assert [step for step in steps if step.startswith("Building member")] == ['Building member "poisson"']
    assert not outdated_members(renewed, loading)
    assert renewed["members"][0] != live["members"][0], "members with equal keys must answer alike"
    assert renewed["members"][1] == live["members"][1]
    voted = [row["votes"]["poisson"] for row in open_manifest(renewed, loading).explain(ROWS)]
    np.testing.assert_allclose(voted, own_answers(state, live), rtol=1e-6)


@pytest.mark.parametrize("name", ["plain", "dummies", "claims", "opened"])
def test_a_change_other_than_apply_builds_no_stored_member_again(state, name):
    loading, live = Loading(Files(state / "files")), manifests(state)[name]
    for unknown in ("error", "warn"):
        changed = parse_definition(live["definition"] | {"unknown": unknown})
        built = build_manifest(changed, loading, live=live)
        assert (built["members"], built["revision"]) == (live["members"], 0)
        live = built


def test_new_data_reaches_a_stored_member_whose_reading_depends_on_it(state):
    loading, live = Loading(Files(state / "files")), manifests(state)["dummies"]
    SIZED.to_csv(state / "sized.csv", index=False)
    changed = parse_definition(live["definition"] | {"data": loading.files.add(state / "sized.csv")})
    ensemble = open_manifest(build_manifest(changed, loading, live=live), loading)
    assert set(ensemble.schema.inputs[-1].categories) == {"large", "small"}


@pytest.mark.slow
def test_a_misread_member_answers_as_it_did_and_is_named_until_apply_builds_it_again(tmp_path, state):
    stored, before = manifests(state), json.loads((state / "answers.json").read_text())
    definition, base = stored["claims"]["definition"], "/v1/ensembles/claims"
    right = own_answers(state, stored["claims"])
    with Server(tmp_path, "--import", state / "own_step.py") as server:

        def problems():
            return ok(server.admin.get("/v1/ensembles"))["problems"]

        def poisson_votes():
            return [row["votes"]["poisson"] for row in server.predict("claims", ROWS)["predictions"]]

        assert [row["prediction"] for row in server.predict("claims", ROWS)["predictions"]] == pytest.approx(
            before
        )
        assert poisson_votes() == pytest.approx(np.log(right))
        assert all(words in problems()["claims"] for words in ('"poisson"', "votary apply"))
        assert '"forest"' not in problems()["claims"]
        assert "plain" not in problems()
        assert not ok(server.admin.put("/v1/ensembles/plain", json=stored["plain"]["definition"]))["changed"]

        line = stored["plain"]["definition"]["members"]["line"]["path"]
        assert ok(server.admin.put(f"{base}/members/forest", files={"file": (None, line)}))["version"] == 2
        assert poisson_votes() == pytest.approx(np.log(right)), "a swap leaves the other members alone"
        assert "Version 2" in problems()["claims"]

        ok(rollback(server, "claims", 1))
        applied = ok(server.admin.put(base, json=definition))
        assert (applied["version"], applied["changes"]) == (3, ["Built the outdated members again."])
        assert poisson_votes() == pytest.approx(right)
        assert "claims" not in problems()
        assert not ok(server.admin.put(base, json=definition))["changed"]

        ok(rollback(server, "claims", 1))
        assert poisson_votes() == pytest.approx(np.log(right))
        wait_for(lambda: "claims" in problems())


def named_if_old(tmp_path, model, subject, **keys):
    """The members that are outdated for this subject, had the first revision built this model."""
    loading = Loading(Files(tmp_path / "files"))
    keys["path"] = loading.files.add(tmp_path / saved(tmp_path, model))
    definition = parse_definition({"members": {"m": keys}})
    ensemble = open_manifest(build_manifest(definition, loading), loading)
    assert not list(outdated_in(ensemble, definition, loading))
    object.__setattr__(ensemble.members[0], "revision", 0)
    return [each.name for each in outdated_in(ensemble, definition, loading) if subject in each.subject]


@pytest.mark.parametrize(
    ("steps", "named"),
    [
        ([KNeighborsRegressor()], ["m"]),
        ([KernelPCA(2), KNeighborsRegressor()], ["m"]),
        ([KNeighborsRegressor(p=3)], []),
        ([Ridge()], []),
    ],
    ids=["compiled", "compiled behind a native step", "native", "another model"],
)
def test_compiled_neighbours_make_a_member_outdated(tmp_path, steps, named):
    assert named_if_old(tmp_path, make_pipeline(*steps).fit(X, X["a"]), "neighbours") == named


@pytest.mark.parametrize(("dtype", "named"), [("float32", ["m"]), ("float64", [])])
@pytest.mark.parametrize("steps", [[], [StandardScaler()]], ids=["bare", "scaled"])
def test_thresholds_of_float32_values_make_a_member_outdated(tmp_path, steps, dtype, named):
    rows = X.round(2).astype({"a": dtype})
    model = make_pipeline(*steps, HistGradientBoostingRegressor(min_samples_leaf=2)).fit(rows, X["a"])
    assert named_if_old(tmp_path, model, "float32", types={"a": "float64"}) == named


@pytest.mark.parametrize(("labels", "named"), [(None, ["m"]), (["low", "high"], [])])
def test_dummies_are_named_if_they_are_of_intervals(tmp_path, labels, named):
    bands = pd.DataFrame({"band": pd.cut([1, 2, 7, 8], [0, 5, 15], labels=labels)})
    model = Ridge().fit(pd.get_dummies(bands), [1, 2, 7, 8])
    assert named_if_old(tmp_path, model, "intervals", dummies=["band"]) == named


def named_if_read_as(tmp_path, content, inputs, subject=""):
    """Whether the member in this file is outdated for this subject, had revision 1 given it these inputs."""
    loading = Loading(Files(tmp_path / "files"))
    (tmp_path / "model").write_bytes(content)
    definition = parse_definition({"members": {"m": loading.files.add(tmp_path / "model")}})
    ensemble = open_manifest(build_manifest(definition, loading), loading)
    assert not list(outdated_in(ensemble, definition, loading))
    old = replace(ensemble.members[0], revision=1, schema=Schema(inputs))
    ensemble = replace(ensemble, roster=replace(ensemble.roster, members=(old,)))
    return any(subject in each.subject for each in outdated_in(ensemble, definition, loading))


@pytest.mark.parametrize("protocol", [0, 2, 5, "skops"])
@pytest.mark.parametrize(("rooms", "named"), [(2, True), ("2", False)])
def test_a_key_of_numbers_and_text_makes_a_member_outdated(tmp_path, protocol, rooms, named):
    rows = [{"rooms": "studio", "fee": 1}, {"rooms": rooms, "fee": 2}]
    # Revision 1 ran every DictVectorizer natively, as one that casts to integers still runs.
    model = make_pipeline(DictVectorizer(dtype=int), Ridge()).fit(rows, [1, 2])
    content = skops.io.dumps(model) if protocol == "skops" else pickle.dumps(model, protocol)
    inputs = Input("fee"), Input("rooms", "category", ("studio",))
    assert named_if_read_as(tmp_path, content, inputs, "numbers and text") == named


@pytest.mark.parametrize("imputes", [True, False])
def test_an_imputer_in_front_of_catboosts_categories_makes_a_member_outdated(tmp_path, imputes):
    steps = [SimpleImputer(strategy="most_frequent").set_output(transform="pandas")] * imputes
    trees = CatBoostRegressor(iterations=3, cat_features=["plan"], verbose=0, allow_writing_files=False)
    model = make_pipeline(*steps, trees).fit(pd.DataFrame({"plan": ["", "plus"] * 9}), [1, 2] * 9)
    assert named_if_read_as(tmp_path, pickle.dumps(model), (Input("plan", "category"),)) == imputes


@pytest.mark.parametrize("imputes", [True, False])
def test_a_model_that_takes_nan_from_its_dicts_makes_a_member_outdated(tmp_path, imputes):
    model = make_pipeline(DictVectorizer(), *[SimpleImputer()] * imputes, Ridge())
    model.fit([{"fee": 1}, {"fee": 2}], [1, 2])
    assert named_if_read_as(tmp_path, pickle.dumps(model), (Input("fee", optional=True),)) == imputes
