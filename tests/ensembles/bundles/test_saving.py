"""What `save` writes, and what `load` makes of it."""

import json
import pickle
import re
import threading

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skl2onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import ensembles
from ensembles import BuildError, DefinitionError
from ensembles.files import digest_of
from tests.ensembles.bundles.samples import DATA, FRESH, Clip, Forgery, answers, digest, entries, native
from tests.ensembles.samples import prepared, saved, table, trio

NUMBERS = ["a", "b", "c"]


def round_trip(ensemble, path, **options):
    ensemble.save(path / "it.votary", **options)
    return ensembles.load(path / "it.votary")


@pytest.mark.parametrize(
    "lines",
    [
        "threshold: {yes: 0.3}\nunknown: error",
        "combiner: {kind: stack, passthrough: true}",
        "combiner: gate",
        "combiner: {kind: cascade, max_disagreement: 0.1}",
    ],
)
def test_a_compiled_bundle_needs_no_original_and_no_pickle(tmp_path, lines):
    built = ensembles.load(saved(tmp_path / "models", trio(), lines, DATA))
    built.save(path := tmp_path / "it.votary")
    held = {digest(content): content for content in entries(path).values()}
    assert digest_of(tmp_path / "models/fit.csv") in held
    assert not held.keys() & set(map(digest_of, (tmp_path / "models").glob("*.joblib")))
    assert str(tmp_path).encode() not in path.read_bytes()
    (tmp_path / "models").rename(tmp_path / "gone")
    loaded = ensembles.load(path, pickle=False)
    assert answers(loaded) == answers(built)
    assert loaded.describe() == built.describe()
    assert loaded.explain(FRESH[:3], features=True) == built.explain(FRESH[:3], features=True)


def test_the_same_definition_gives_the_same_bytes(tmp_path):
    definition = saved(tmp_path, trio(), "combiner: stack", DATA)
    for name in ("one.votary", "two.votary"):
        ensembles.load(definition).save(tmp_path / name)
    assert (tmp_path / "one.votary").read_bytes() == (tmp_path / "two.votary").read_bytes()


def test_a_bundle_carries_no_allow(tmp_path):
    saved(tmp_path / "inner", trio(), "allow: [weak_member]")
    (tmp_path / "it.yaml").write_text("members: {inner: inner/it.yaml}\nallow: [new_column]")
    ensembles.load(tmp_path / "it.yaml").save(tmp_path / "it.votary")
    assert "allow" not in json.dumps(Forgery(tmp_path / "it.votary").manifest)


@pytest.mark.slow
def test_a_loaded_bundle_compares_pickles_and_saves_again(tmp_path):
    built = ensembles.build({**trio(), "own": native()}, "stack", X=DATA[0], y=DATA[1])
    loaded = round_trip(built, tmp_path)
    assert loaded.compare()["recommendation"] == built.compare()["recommendation"]
    assert answers(pickle.loads(pickle.dumps(loaded))) == answers(built)
    assert answers(round_trip(loaded, tmp_path)) == answers(built)


def test_a_native_member_travels_under_the_rules_for_pickles(tmp_path):
    built = ensembles.load(saved(tmp_path, {**trio(), "own": native()}))
    assert answers(round_trip(built, tmp_path)) == answers(built)
    originals = set(map(digest_of, tmp_path.glob("*.joblib")))
    held = set(map(digest, entries(tmp_path / "it.votary").values()))
    assert held & originals == {digest_of(tmp_path / "own.joblib")}
    with pytest.raises(BuildError, match=r'Member "own" .* is a pickle') as refusal:
        ensembles.load(tmp_path / "it.votary", pickle=False)
    assert refusal.value.code == "pickle_forbidden"


@pytest.mark.parametrize("data", [True, False])
@pytest.mark.parametrize(
    "final", [LogisticRegression(), make_pipeline(StandardScaler(), Clip(), GaussianNB())]
)
def test_from_and_a_fitted_meta_learner(tmp_path, final, data):
    learners = [("linear", LogisticRegression()), ("own", make_pipeline(Clip(), GaussianNB()))]
    model = prepared(StackingClassifier(learners, final, cv=2)).fit(*table(400))
    joblib.dump(model, tmp_path / "whole.joblib")
    opened = ensembles.load(saved(tmp_path, {}, "from: whole.joblib", DATA))
    assert answers(round_trip(opened, tmp_path, data=data)) == answers(opened)

    outputs = np.column_stack([member.predict_proba(DATA[0])[:, 1] for member in trio().values()])
    joblib.dump(meta := final.fit(outputs, DATA[1]), tmp_path / "meta.joblib")
    from_file = ensembles.load(saved(tmp_path, trio(), "combiner: {kind: stack, model: meta.joblib}"))
    for built in (from_file, ensembles.build(trio(), {"kind": "stack", "model": meta})):
        assert answers(round_trip(built, tmp_path, data=data)) == answers(from_file)
        assert str(tmp_path).encode() not in (tmp_path / "it.votary").read_bytes()


def test_a_notebooks_members_of_every_kind(tmp_path):
    joblib.dump(native(1), tmp_path / "own.joblib")
    inner = ensembles.build({"own": native(2), "linear": trio()["linear"]})
    ensembles.build({"own": native(3)}).save(tmp_path / "one.votary")
    with_lambda = prepared(make_pipeline(FunctionTransformer(lambda x: x * abs(x)), GaussianNB())).fit(
        *table(400)
    )
    members = {"file": tmp_path / "own.joblib", "inner": inner, "bundle": tmp_path / "one.votary"}
    members |= {"lambda": with_lambda, "twice": with_lambda, "forest": trio()["forest"]}
    built = ensembles.build(members, "stack", X=DATA[0], y=DATA[1], threshold={"yes": 0.4})
    loaded = round_trip(built, tmp_path)
    assert answers(loaded) == answers(built)
    assert list(loaded.predict(FRESH)) == list(built.predict(FRESH))


def data_in(path):
    forgery = Forgery(path)
    data = forgery.manifest["definition"]["data"]
    return pd.read_parquet(forgery.files.path(data["path"])), data["target"]


def test_a_notebooks_rows_become_data_as_they_were_at_the_build(tmp_path):
    rows = DATA[0].assign(count=7, y="an input", mixed=[1, "x"] * 60).astype({"kind": "category"})
    expected = rows.assign(mixed=["1", "x"] * 60, y_label=DATA[1])
    built = ensembles.build(trio(), X=rows, y=DATA[1])
    rows.loc[:, "a"] = 0.0
    built.save(tmp_path / "it.votary")
    frame, target = data_in(tmp_path / "it.votary")
    assert target == "y_label"
    pd.testing.assert_frame_equal(frame, expected)


@pytest.mark.parametrize("classes", [("no", "yes"), (False, True), (3, 5, 8), None])
@pytest.mark.parametrize("form", ["array", "unnamed frame", "polars", "dicts"])
def test_rows_and_labels_in_any_form(tmp_path, form, classes):
    named = form in ("polars", "dicts")
    (train, y_train), (rows, y) = table(200, 0, classes), table(60, 1, classes)
    model = LogisticRegression() if classes else Ridge()
    model.fit(train[NUMBERS] if named else train[NUMBERS].to_numpy(), y_train)
    rows = rows[NUMBERS]
    X = {
        "array": rows.to_numpy(),
        "unnamed frame": pd.DataFrame(rows.to_numpy()),
        "polars": pl.from_pandas(rows),
        "dicts": rows.to_dict("records"),
    }[form]
    built = ensembles.build({"m": model}, X=X, y=y.tolist())
    loaded = round_trip(built, tmp_path)
    assert answers(loaded, X) == answers(built, X)
    assert np.array_equal(loaded.built.fit_data.labels, built.built.fit_data.labels)


def test_what_cannot_be_saved_is_refused_and_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out/it.votary").parent.mkdir()
    path.write_bytes(b"before")
    locked, refitted = native(), native()
    built = [ensembles.build({"own": model}, X=DATA[0]) for model in (locked, refitted)]
    built.append(ensembles.load(saved(tmp_path, {"own": native()})))
    locked.lock = threading.Lock()
    refitted.fit(*table(400, 5))
    joblib.dump(native(5), tmp_path / "own.joblib")
    causes = ['"own" .* cannot be pickled', "fitted again or changed", "own.joblib has changed"]
    for ensemble, cause in zip(built, causes, strict=True):
        with pytest.raises(BuildError, match=cause):
            ensemble.save(path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"before"]


def test_saving_keeps_a_private_file_private_and_names_a_path_that_it_cannot_write(tmp_path):
    built = ensembles.build({"linear": trio()["linear"]})
    (path := tmp_path / "it.votary").touch(0o600)
    built.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match=r"absent/it\.votary"):
        built.save(tmp_path / "absent/it.votary")


def test_no_data_leaves_no_cell_of_any_row(tmp_path):
    def with_notes(rows, mark):
        return rows[0].assign(note=[f"good {mark}{i}" for i in range(len(rows[0]))]), rows[1]

    train, (rows, labels) = with_notes(table(400), "word"), with_notes(DATA, "secret")
    words = make_column_transformer((CountVectorizer(), "note"), (StandardScaler(), NUMBERS))
    clip_first = make_pipeline(make_column_transformer((Clip(), NUMBERS)), LogisticRegression())
    members = {"text": make_pipeline(words, LogisticRegression()), "back": clip_first}
    members = {name: model.fit(*train) for name, model in members.items()} | {"own": native()}
    saved(tmp_path / "inner", trio(), "combiner: gate", (rows, labels))
    definition = saved(tmp_path, members, data=(rows, labels))
    rows.assign(prediction=members["own"].predict(rows)).to_parquet(tmp_path / "expect.parquet")
    text = definition.read_text().replace("own.joblib", "{path: own.joblib, expect: expect.parquet}")
    definition.write_text(text.replace("data:", "  inner: inner/it.yaml\ncombiner: stack\ndata:"))
    built = ensembles.load(definition)

    def cells_found(data):
        loaded = round_trip(built, tmp_path, data=data)
        assert answers(loaded, rows) == answers(built, rows)
        forgery = Forgery(tmp_path / "it.votary")
        # A histogram's edges are quantiles of one column, and make up no row.
        own = forgery.read(forgery.manifest["ensemble"])
        forgery.replace(forgery.manifest["ensemble"], type(own)(**{**vars(own), "reference": None}))
        content = forgery.write().read_bytes()
        read = pd.read_csv(tmp_path / "fit.csv")
        found = sum(cell.tobytes() in content for cell in read[NUMBERS].to_numpy().ravel())
        return found, content.count(b"secret"), b"PAR1" in content

    assert all(cells_found(data=True))
    assert cells_found(data=False) == (0, 0, False)


def test_no_data_names_each_member_that_is_made_of_rows(tmp_path):
    rows, labels = table(100)
    rows = rows[NUMBERS].to_numpy()
    graph = skl2onnx.to_onnx(KNeighborsClassifier().fit(rows, labels), rows[:1].astype("float32"))
    (tmp_path / "knn.onnx").write_bytes(graph.SerializeToString())
    models = {
        "knn": KNeighborsClassifier(),
        "svm": SVC(),
        "process": GaussianProcessClassifier(optimizer=None),
    }
    members = {name: model.fit(rows, labels) for name, model in (models | {"plain": GaussianNB()}).items()}
    members |= {"inner": ensembles.build({"knn": members["knn"]}), "graph": tmp_path / "knn.onnx"}
    with pytest.raises(BuildError) as refusal:
        ensembles.build(members, {"kind": "vote", "voting": "hard"}).save(tmp_path / "it.votary", data=False)
    assert refusal.value.code == "real_rows"
    assert {name for name in members if f'"{name}"' in str(refusal.value)} == members.keys() - {"plain"}


def no_data_refusal(definition):
    with pytest.raises(BuildError) as refusal:
        ensembles.load(definition).save(definition.with_suffix(".votary"), data=False)
    assert refusal.value.code == "real_rows"
    return str(refusal.value)


def test_no_data_searches_the_whole_of_each_file_that_travels(tmp_path):
    rows, labels = table(100)
    beside = {
        "frame": rows,
        "array": rows.to_numpy(),
        "unused": KNeighborsClassifier().fit(rows[NUMBERS], labels),
        "importances": pd.DataFrame({"input": NUMBERS, "gain": 1.0}),
    }
    members = {name: {"model": native(), "other": other} for name, other in beside.items()}
    members["compiled"] = {"model": trio()["linear"], "other": rows}  # Its file stays behind.
    definition = saved(tmp_path, members)
    text = re.sub(r"\w+\.joblib", r"{path: \g<0>, key: model}", definition.read_text())
    definition.write_text(text + "  logged: logged\n")
    (folder := tmp_path / "logged").mkdir()
    joblib.dump(native(), folder / "model.pkl")
    (folder / "MLmodel").write_text("flavors: {sklearn: {pickled_model: model.pkl}}")
    rows.to_json(folder / "input_example.json", orient="split")
    named = re.findall(r'member "(\w+)"', no_data_refusal(definition))
    assert named == ["frame", "array", "unused", "logged"]


@pytest.mark.parametrize("final", [KNeighborsClassifier(), GaussianProcessClassifier(optimizer=None)])
def test_the_meta_learner_of_from_travels_even_under_another_combiner(tmp_path, final):
    learners = [("linear", LogisticRegression()), ("bayes", GaussianNB())]
    joblib.dump(prepared(StackingClassifier(learners, final, cv=2)).fit(*table(100)), tmp_path / "all.joblib")
    definition = saved(tmp_path, {}, "from: all.joblib\ncombiner: vote", DATA)
    assert "the meta-learner of `from`" in no_data_refusal(definition)
    built = ensembles.load(definition)
    assert answers(round_trip(built, tmp_path)) == answers(built)


def test_a_bundle_of_one_member_is_a_members_path(tmp_path):
    joblib.dump(model := prepared(Ridge()).fit(DATA[0], np.log1p(DATA[0].a.abs())), tmp_path / "log.joblib")
    (tmp_path / "one.yaml").write_text("members: {log: {path: log.joblib, output: expm1}}")
    ensembles.load(tmp_path / "one.yaml").save(tmp_path / "one.votary")
    (tmp_path / "log.joblib").unlink()
    other = trio(None)["linear"]
    outer = ensembles.load(saved(tmp_path, {"other": other}, "  log: one.votary"))
    expected = (np.expm1(model.predict(FRESH)) + other.predict(FRESH)) / 2
    assert outer.predict(FRESH) == pytest.approx(expected)
    assert answers(round_trip(outer, tmp_path)) == answers(outer)


@pytest.mark.parametrize(
    ("members", "lines", "use", "cause"),
    [
        (1, "", "members: {m: {path: it.votary, classes: [a, b]}}", 'takes no member keys. Give "classes"'),
        (2, "", "members: {m: it.votary}", "of a whole ensemble"),
        (1, "threshold: {yes: 0.2}", "members: {m: it.votary}", "`threshold` would be lost"),
        (1, "combiner: stack", "members: {m: it.votary}", "`combiner` would be lost"),
        (1, "", "from: it.votary", "is a bundle, which can stand only for"),
    ],
)
def test_a_bundle_is_no_member_if_that_would_change_its_answers(tmp_path, members, lines, use, cause):
    definition = saved(tmp_path, dict(list(trio().items())[:members]), lines, DATA)
    ensembles.load(definition).save(tmp_path / "it.votary")
    definition.write_text(use)
    with pytest.raises((DefinitionError, BuildError), match=cause):
        ensembles.load(definition)


def test_a_member_that_is_built_again_from_a_bundles_file_is_saved_with_it(tmp_path):
    ensembles.load(saved(tmp_path, {"own": native()})).save(tmp_path / "first.votary")
    reference = f"first.votary#{digest_of(tmp_path / 'own.joblib')}"
    (tmp_path / "own.joblib").unlink()
    (tmp_path / "it.yaml").write_text(f'members: {{m: {{path: "{reference}", dtype: float64}}}}')
    loaded = round_trip(ensembles.load(tmp_path / "it.yaml"), tmp_path)
    assert loaded.predict_proba(FRESH) == pytest.approx(native().predict_proba(FRESH))
