"""`folds`, `data.fold` and `oof`, against the same stack made by hand in scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier, RidgeCV
from sklearn.metrics import accuracy_score, log_loss, root_mean_squared_error
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ensembles
from ensembles.builds import builder
from ensembles.combiners.fit_data import sample_rows
from ensembles.errors import BuildError, VotaryError
from tests.ensembles.builds.folded import (
    DATA,
    NO_FOLD,
    THREE,
    TWO,
    CrossValidation,
    answers,
    crossed,
    fold_column,
    refusal,
)
from tests.ensembles.builds.versions import Versions
from tests.ensembles.samples import prepared, table

REFIT = "{path: linear-all.joblib, oof: linear.parquet}"
NEW = table(40, 9)[0]


@pytest.fixture
def cv(tmp_path):
    return crossed(tmp_path, names=["linear"])


def outputs_of(ensemble):
    return ensemble.built.fit_data.panel.values


@pytest.mark.parametrize("classes", [TWO, THREE, ()])
def test_members_are_scored_out_of_fold_and_serve_their_mean(tmp_path, classes):
    cv = crossed(tmp_path, classes)
    ensemble, new = ensembles.load(cv.definition()), table(40, 9, classes)[0]
    method, split = "predict_proba" if classes else "predict", PredefinedSplit(cv.folds)
    oof = {n: cross_val_predict(m[0], cv.x, cv.y, cv=split, method=method) for n, m in cv.models.items()}
    vote = np.mean(list(oof.values()), axis=0)
    described = ensemble.describe()
    found = [described["scores"], *(member["scores"] for member in described["members"].values())]
    for scores, wanted in zip(found, [vote, *oof.values()], strict=True):
        if classes:
            assert scores["accuracy"] == accuracy_score(cv.y, np.unique(cv.y)[wanted.argmax(axis=1)])
        else:
            assert scores["rmse"] == pytest.approx(root_mean_squared_error(cv.y, wanted))
    if classes:
        assert found[0]["log_loss"] == pytest.approx(log_loss(cv.y, vote))
    served = np.mean([cv.mean(name, new) for name in cv.models], axis=0)
    np.testing.assert_allclose(answers(ensemble, new), served, atol=1e-6)
    assert ensemble.compiled
    assert described["out_of_fold"] == ["linear", "forest"]
    assert "warnings" not in described


@pytest.mark.parametrize("classes", [TWO, THREE, ()])
@pytest.mark.slow
def test_a_stack_is_the_one_made_by_hand(tmp_path, classes):
    cv = crossed(tmp_path, classes)
    refit = cv.refit("linear")
    ensemble = ensembles.load(cv.definition("combiner: stack", linear=REFIT, forest=None))

    def features(*outputs):
        if classes == TWO:
            return np.column_stack([logit(each[:, 1].clip(1e-4, 1 - 1e-4)) for each in outputs])
        return np.column_stack(outputs)

    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 13)))
    meta = LogisticRegression(max_iter=1000) if classes else ridge
    meta.fit(features(cv.oof("linear"), cv.oof("forest")), cv.y)
    wanted = answers(meta, features(answers(refit, NEW), cv.mean("forest", NEW)))
    np.testing.assert_allclose(answers(ensemble, NEW), wanted, atol=1e-4)
    method, columns = "predict_proba" if classes else "predict", features(cv.oof("linear"), cv.oof("forest"))
    unseen = cross_val_predict(meta, columns, cv.y, cv=PredefinedSplit(cv.folds), method=method)
    metric, score = ("log_loss", log_loss) if classes else ("rmse", root_mean_squared_error)
    assert ensemble.describe()["scores"][metric] == pytest.approx(score(cv.y, unseen), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 7])
def test_a_combiner_is_not_scored_on_the_twins_of_its_own_rows(count):
    """The labels are noise, which a stack can learn from the inputs only by recognising a group."""
    random, group = np.random.default_rng(0), np.arange(140).repeat(8)
    x, y = random.normal(size=(140, 60))[group], random.integers(2, size=140)[group]
    fold, allow = group % count, ["weak_member", "leaked_data"]
    models = [LogisticRegression().fit(x[fold != k], y[fold != k]) for k in range(count)]
    combiner = {"kind": "stack", "passthrough": True}
    ensemble = ensembles.build({"m": models}, combiner, X=x, y=y, fold=fold, calibrate=True, allow=allow)
    assert ensemble.describe()["scores"]["accuracy"] < 0.65
    assert len(ensemble.built.fit_data.folds()) == min(count, 5)


@pytest.mark.slow
@pytest.mark.parametrize("cuts", [None, [0], [-0.6, 0.6]], ids=["numbers", "two", "three"])
def test_passthrough_cannot_recover_labels_from_out_of_fold_answers(cuts, tmp_path):
    random, fold = np.random.default_rng(0), np.arange(600) % 5
    x = random.normal(size=(600, 40))
    y = x[:, 0] / 2 + random.normal(size=600)
    y = np.digitize(y, cuts) if cuts else y
    learner = LogisticRegression if cuts else RidgeCV
    models = [learner().fit(x[fold != k], y[fold != k]) for k in range(5)]
    ensemble = ensembles.build({"m": models}, {"kind": "stack", "passthrough": True}, X=x, y=y, fold=fold)
    described, metric = ensemble.describe(), "accuracy" if cuts else "r2"
    # The stack is the member's own kind of model, so it has nothing honest to add.
    assert described["scores"][metric] == pytest.approx(described["members"]["m"]["scores"][metric], abs=0.04)
    ensemble.save(tmp_path / "it.votary")
    assert ensembles.load(tmp_path / "it.votary").explain(x[:2]) == ensemble.explain(x[:2])


def test_folds_that_leave_one_class_to_learn_from_are_drawn_afresh(cv):
    cv.refit("linear")
    cv.write_data(cv.y == "yes")
    ensemble = ensembles.load(cv.definition("combiner: stack", linear=REFIT))
    assert len(ensemble.built.fit_data.folds()) == 5


@pytest.mark.slow
def test_what_follows_the_combiner_learns_out_of_fold(tmp_path):
    """A full forest is right on its own rows, so its sets would hold one class and cover too little."""
    cv = CrossValidation(tmp_path, rows=600)
    cv.fit("forest", prepared(RandomForestClassifier(20, random_state=0)))
    ensemble = ensembles.load(cv.definition("calibrate: true", "coverage: 0.95"))
    before = ensemble.describe()["achieved"]["calibrate"]["before"]
    assert before["brier"] == pytest.approx(ensemble.describe()["members"]["forest"]["scores"]["brier"])
    x, y = table(2000, 5)
    sets = ensemble.answer(ensemble._table(x)).sets
    assert sets[np.arange(len(y)), (y == "yes").to_numpy(int)].mean() > 0.93


@pytest.mark.slow
def test_compare_scores_out_of_fold(tmp_path):
    cv = crossed(tmp_path)
    report = ensembles.load(cv.definition()).compare("accuracy")
    wanted = accuracy_score(cv.y, np.unique(cv.y)[cv.oof("forest").argmax(axis=1)])
    assert next(row["score"] for row in report["members"] if row["name"] == "forest") == pytest.approx(wanted)


@pytest.mark.slow
def test_drift_and_explanations_go_by_the_served_mean(tmp_path):
    cv = crossed(tmp_path)
    ensemble = ensembles.load(cv.definition())
    served = ensembles.load(cv.definition("allow: leaked_data", data=NO_FOLD))
    np.testing.assert_array_equal(ensemble.reference.answers.counts, served.reference.answers.counts)
    assert ensemble.explain(NEW[:3], features=True) == served.explain(NEW[:3], features=True)
    assert ensemble.describe()["scores"]["brier"] > served.describe()["scores"]["brier"]


@pytest.mark.parametrize(
    "names", [[2, 10, 11], [-1.5, 0, 0.5], ["cv2", "cv10", "cv11"], ["a", "b", "c"]], ids=str
)
@pytest.mark.parametrize("file", ["train.csv", "train.parquet"])
def test_folds_are_taken_in_sorted_order(cv, names, file):
    cv.write_data(np.array(names)[cv.folds], file)
    ensemble = ensembles.load(cv.definition(data=DATA.replace("train.parquet", file)))
    np.testing.assert_allclose(outputs_of(ensemble)[0], cv.oof("linear"))


def test_the_fold_column_is_no_input_of_a_bare_array(tmp_path):
    cv = CrossValidation(tmp_path, ())
    cv.x = cv.x[["a", "b", "c"]]
    cv.write_data()
    cv.x = cv.x.to_numpy()
    cv.fit("ridge", RidgeCV())
    np.testing.assert_allclose(outputs_of(ensembles.load(cv.definition()))[0, :, 0], cv.oof("ridge"))


def test_a_sample_of_a_large_table_keeps_its_folds_and_its_oof(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "MAX_DATA_ROWS", 100)
    cv = crossed(tmp_path)
    cv.refit("linear")
    ensemble = ensembles.load(cv.definition(linear=REFIT, forest=None))
    wanted = np.array([cv.oof("linear"), cv.oof("forest")])[:, sample_rows(len(cv.y), 100)]
    np.testing.assert_allclose(outputs_of(ensemble), wanted, atol=1e-6)


@pytest.mark.parametrize(
    "written",
    [
        lambda p: {"probability_yes": p[:, 1], "probability_no": p[:, 0], "id": 7},
        lambda p: {"probability_yes": p[:, 1]},
        lambda p: {"probability_0": p[:, 0], "probability_1": p[:, 1]},
        lambda p: {"prediction": p[:, 1]},
        lambda p: {"prediction": np.array(TWO)[p.argmax(axis=1)], "probability_no": p[:, 0]},
    ],
)
def test_an_oof_has_the_columns_of_expect(cv, written):
    cv.refit("linear")
    pd.DataFrame(written(cv.oof("linear"))).to_csv(cv.folder / "oof.csv")
    ensemble = ensembles.load(cv.definition(data=NO_FOLD, linear="{path: linear-all.joblib, oof: oof.csv}"))
    np.testing.assert_allclose(outputs_of(ensemble)[0], cv.oof("linear"), atol=1e-9)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda oof: oof[1:], "has 239 rows, and `data` has 240"),
        (lambda oof: oof.mask(oof.index.to_series() == 7, axis=0), "in row 7"),
        (lambda oof: oof.mul(oof.index != 3, axis=0), "in row 3 that are not probabilities"),
        (lambda oof: oof.assign(probability_no="high"), "has text"),
        (lambda oof: oof.assign(probability_no=np.inf), "infinite"),
        (lambda oof: oof.add_suffix("!"), "has the classes"),
        (lambda oof: oof.add_prefix("my_"), "Add `probability_<class>`"),
        (lambda oof: oof.assign(prediction="no")[["prediction"]], "gives probabilities"),
    ],
)
def test_a_bad_oof_is_refused(cv, change, words):
    cv.refit("linear")
    change(cv.frame_of(cv.oof("linear"))).to_parquet(cv.folder / "linear.parquet")
    assert words in refusal(cv.definition(linear=REFIT), "bad_oof")


def test_labels_do_not_stand_in_for_decision_scores(tmp_path):
    cv = CrossValidation(tmp_path)
    model = cv.fit("linear", prepared(RidgeClassifier()))[0]
    labels = cross_val_predict(model, cv.x, cv.y, cv=PredefinedSplit(cv.folds))
    pd.DataFrame({"prediction": labels}).to_parquet(tmp_path / "linear.parquet")
    member = "{folds: linear?.joblib, oof: linear.parquet}"
    for keys in (member, None):
        voted = ensembles.load(cv.definition("combiner: {kind: vote, voting: hard}", linear=keys))
        assert voted.describe()["scores"]["accuracy"] == accuracy_score(cv.y, labels)
    assert "decision scores" in refusal(cv.definition("combiner: stack", linear=member), "bad_oof")


def test_keys_that_do_not_go_together_are_refused(cv):
    cv.refit("linear")
    assert "neither `folds` nor `oof`" in refusal(cv.definition(linear="linear-all.joblib"), "needs_folds")
    assert "row for row with `data`" in refusal(cv.definition(data="", linear=REFIT), "needs_data")
    same = cv.definition(data=DATA.replace("fold: fold", "fold: y"))
    assert "same column" in refusal(same, "bad_definition")
    assert '"split"' in refusal(cv.definition(data=DATA.replace(": fold", ": split")), "missing_column")
    twice = cv.definition(data=NO_FOLD, linear=REFIT, again="linear-all.joblib")
    assert "same model as another" in refusal(twice, "bad_oof")
    (path := cv.folder / "from.yaml").write_text("from: {folds: linear?.joblib}")
    assert "takes no `folds`" in refusal(path, "bad_definition")
    cv.write_data(np.where(np.arange(240) == 5, np.nan, cv.folds))
    assert "the fold is missing" in refusal(cv.definition(), "bad_folds")
    cv.write_data(fold_column(240, 4))
    assert "has 3 fold models, and the column" in refusal(cv.definition("allow: leaked_data"), "bad_folds")


@pytest.mark.slow
def test_a_nested_member_answers_out_of_fold(tmp_path):
    cv = crossed(tmp_path)
    cv.refit("linear")
    members = f"members: {{linear: {REFIT}, forest: {{folds: forest?.joblib}}}}"
    ensemble = ensembles.load(cv.definition(inner=f"{{{members}}}"))
    np.testing.assert_allclose(outputs_of(ensemble)[0], (cv.oof("linear") + cv.oof("forest")) / 2, atol=1e-6)
    plain = cv.definition(inner="{members: {linear: linear-all.joblib}}")
    assert '"inner.linear" has neither' in refusal(plain, "needs_folds")

    alone = ensembles.load(cv.definition("combiner: stack", linear=REFIT, forest=None))
    ensemble = ensembles.load(cv.definition(inner=f"{{{members}, combiner: stack, {DATA}}}"))
    assert ensemble.describe()["scores"] == pytest.approx(alone.describe()["scores"])


@pytest.mark.slow
def test_members_are_averaged_on_the_log_scale(tmp_path):
    cv = CrossValidation(tmp_path, ())
    prices, cv.y = cv.y.clip(1), np.log1p(cv.y.clip(1))
    cv.fit("ridge", prepared(RidgeCV()))
    cv.y = prices
    cv.write_data()
    ensemble = ensembles.load(cv.definition("output: expm1"))
    np.testing.assert_allclose(ensemble.predict(NEW), np.expm1(cv.mean("ridge", NEW)))
    wanted = root_mean_squared_error(prices, np.expm1(cv.oof("ridge")))
    assert ensemble.describe()["scores"]["rmse"] == pytest.approx(wanted)
    own = "{folds: ridge?.joblib, output: expm1}"
    ensemble = ensembles.load(cv.definition(ridge=own))
    each = [np.expm1(model.predict(NEW)) for model in cv.models["ridge"]]
    np.testing.assert_allclose(ensemble.predict(NEW), np.mean(each, axis=0))
    assert "twice" in refusal(
        cv.definition("output: expm1", "allow: weak_member", ridge=own), "bad_definition"
    )


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.slow
def test_python_takes_lists_of_models_and_arrays(tmp_path, by_name):
    cv = crossed(tmp_path)
    cv.fit("native", prepared(RadiusNeighborsClassifier(2.5, outlier_label="most_frequent")))
    members = cv.models | {"linear": cv.refit("linear")}
    wanted = ensembles.load(cv.definition("combiner: stack", linear=REFIT, forest=None, native=None))
    given = {"X": cv.x.assign(part=cv.folds), "fold": "part"} if by_name else {"X": cv.x, "fold": cv.folds}
    built = ensembles.build(members, "stack", y=cv.y, oof={"linear": cv.oof("linear")}, **given)
    built.save(tmp_path / "it.votary")
    for ensemble in (built, ensembles.load(tmp_path / "it.votary")):
        np.testing.assert_allclose(ensemble.predict_proba(NEW), wanted.predict_proba(NEW), atol=1e-9)
        np.testing.assert_allclose(outputs_of(ensemble), outputs_of(wanted))


def test_python_names_what_is_wrong(cv):
    members, rows = {"linear": cv.models["linear"]}, {"X": cv.x, "y": cv.y}
    for arguments, words in [
        ({"fold": cv.folds}, "not given"),
        (rows | {"fold": "part"}, "has no column"),
        (rows | {"fold": cv.folds[1:]}, "each of the 240 rows"),
        (rows | {"fold": 3}, "each of the 240 rows"),
        (rows | {"oof": {"other": []}}, "members' names"),
        (rows | {"oof": {"linear": np.zeros((240, 3))}}, "has the shape"),
    ]:
        with pytest.raises(VotaryError, match=words):
            ensembles.build(members, **arguments)
    with pytest.raises(BuildError, match="has 0 models"):
        ensembles.build({"linear": []})


@pytest.mark.slow
def test_a_bundle_holds_folds_and_oof_unless_it_has_no_data(tmp_path):
    cv = crossed(tmp_path)
    cv.refit("linear")
    inner = f"{{members: {{linear: {REFIT}}}}}"
    ensemble = ensembles.load(cv.definition("combiner: stack", inner=inner, forest=None))
    for data in (True, False):
        ensemble.save(tmp_path / "it.votary", data=data)
        loaded = ensembles.load(tmp_path / "it.votary", pickle=False)
        np.testing.assert_array_equal(loaded.predict_proba(NEW), ensemble.predict_proba(NEW))
        assert ("oof" in str(loaded.originals.definition), bool(loaded.held_out)) == (data, data)
        if data:
            np.testing.assert_array_equal(outputs_of(loaded), outputs_of(ensemble))


@pytest.mark.slow
def test_a_bundled_member_keeps_its_oof_only_for_the_same_data(cv):
    cv.refit("linear")
    ensembles.load(cv.definition(linear=REFIT)).save(cv.folder / "one.votary")
    np.testing.assert_allclose(outputs_of(ensembles.load(cv.definition(m="one.votary")))[0], cv.oof("linear"))
    cv.x, cv.y, cv.folds = cv.x[::-1], cv.y[::-1], cv.folds[::-1]
    cv.write_data()
    refusal(cv.definition(m="one.votary"), "needs_folds")
    cv.write_oof("linear", cv.oof("linear"))
    ensemble = ensembles.load(cv.definition(m="{path: one.votary, oof: linear.parquet}"))
    np.testing.assert_allclose(outputs_of(ensemble)[0], cv.oof("linear"))


def test_new_data_needs_a_new_oof_unless_its_rows_are_the_same(cv):
    cv.refit("linear")
    versions = Versions(cv.folder / "files")
    versions.apply(cv.definition(linear=REFIT))
    cv.write_data(file="train.csv")
    versions.apply(cv.definition(data=DATA.replace("parquet", "csv"), linear=REFIT))
    cv.x, cv.y, cv.folds = cv.x[::-1], cv.y[::-1], cv.folds[::-1]
    cv.write_data()
    with pytest.raises(BuildError, match="`oof` of the `data` that is replaced"):
        versions.apply(cv.definition(linear=REFIT))
    cv.write_oof("linear", cv.oof("linear"))
    versions.apply(cv.definition(linear=REFIT))
    assert not any(step.startswith("Building") for step in versions.steps)


@pytest.mark.parametrize("refits", [False, True])
@pytest.mark.slow
def test_a_retrain_is_compared_with_the_live_out_of_fold_answers(tmp_path, refits):
    """The live forest is right on every row that it saw, and the new one must not seem worse for that."""
    cv, versions, errors = CrossValidation(tmp_path, rows=400), Versions(tmp_path / "files"), []
    for seed in (0, 1):
        cv.folds = fold_column(400, seed=seed)
        cv.write_data()
        cv.fit("linear", prepared(RandomForestClassifier(15, random_state=seed)))
        cv.refit("linear")
        versions.apply(cv.definition("combiner: {kind: vote}", linear=REFIT if refits else None))
        errors.append(1 - versions.live["scores"]["accuracy"])
    found = versions.live["comparison"]
    assert [found["rows"], found["error"]["before"], found["error"]["after"]] == pytest.approx([400, *errors])
    assert versions.live["changed_share"] < 0.05


@pytest.mark.slow
def test_a_training_table_is_no_fair_test_of_a_version_that_does_not_know_it(cv):
    cv.refit("linear")
    versions = Versions(cv.folder / "files")
    for before in ("", NO_FOLD):
        versions.live = None
        versions.apply(cv.definition(data=before, linear="linear-all.joblib"))
        versions.apply(cv.definition(linear=REFIT))
        assert "is a training table" in versions.live["comparison"]["not_compared"]
