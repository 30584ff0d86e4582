"""XGBoost takes a zero in a sparse matrix for a missing value, and one in a dense matrix for a number."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import ensembles
from ensembles.errors import BuildError, InputError
from tests.ensembles.members.notebook import (
    NUMBERS,
    WORDS,
    alone,
    as_a_worker_would,
    assert_same,
    customers,
    readings,
    saved,
)

xgboost = pytest.importorskip("xgboost")

rng = np.random.default_rng(0)
VOCABULARY = np.array([f"word{i}" for i in range(14)])
SPAM = rng.integers(2, size=400)
TEXTS = pd.DataFrame(
    {"text": [" ".join(rng.choice(VOCABULARY[:10] if s else VOCABULARY[3:], 5)) for s in SPAM]}
)
X, y, _ = customers(400)


def booster(**options):
    return xgboost.XGBClassifier(**{"n_estimators": 20, "n_jobs": 1} | options)


def behind(name):
    """A transformer that gives a sparse matrix, what it takes, the raw rows and their labels."""
    if name == "columns":
        steps = (StandardScaler(), NUMBERS), (OneHotEncoder(), WORDS)
        return make_column_transformer(*steps, sparse_threshold=1), X, X, (y == "yes").astype(int)
    if name == "one-hot":
        return OneHotEncoder(), X[WORDS], X[WORDS], (y == "yes").astype(int)
    return {"counts": CountVectorizer, "tf-idf": TfidfVectorizer}[name](), TEXTS["text"], TEXTS, SPAM


def both_ways(model, matrix, is_sparse):
    """The answers as the model was trained, and for the other kind of matrix."""
    answers = model.predict_proba(csr_matrix(matrix).toarray()), model.predict_proba(csr_matrix(matrix))
    assert not np.allclose(*answers, atol=1e-3)
    return answers[::-1] if is_sparse else answers


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("name", ["counts", "tf-idf", "one-hot", "columns"])
def test_behind_a_transformer_saved_apart_the_splits_show_the_kind_of_matrix(tmp_path, name, is_sparse):
    transformer, taken, rows, labels = behind(name)
    matrix = transformer.fit_transform(taken)
    model = booster().fit(matrix if is_sparse else matrix.toarray(), labels)
    own, other = both_ways(model, matrix, is_sparse)
    before = [saved(tmp_path, transformer, "before.joblib")]
    for keys, expected in (({}, own), ({"sparse": not is_sparse}, other)):
        ensemble = alone(tmp_path, model, before=before, **keys)
        assert ensemble.compiled
        assert_same(ensemble, rows, expected, 1e-5)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_native_member_reads_zeros_alike_when_a_worker_opens_it(tmp_path, is_sparse):
    vectoriser = CountVectorizer().fit(TEXTS["text"])
    matrix = vectoriser.transform(TEXTS["text"])
    model = booster(objective="binary:hinge").fit(matrix if is_sparse else matrix.toarray(), SPAM)
    own = both_ways(model, matrix, is_sparse)[0]
    files = {"path": saved(tmp_path, model), "before": [saved(tmp_path, vectoriser, "before.joblib")]}
    member, output = as_a_worker_would(tmp_path, TEXTS, **files)
    assert not member.compiled
    np.testing.assert_array_equal(output.values, own)
    output = as_a_worker_would(tmp_path, matrix.toarray(), path=files["path"], sparse=is_sparse)[1]
    np.testing.assert_array_equal(output.values, own)


def test_a_pipeline_feeds_its_model_as_it_did_in_training(tmp_path):
    model = make_pipeline(TfidfVectorizer(), booster(n_estimators=1, max_depth=1)).fit(TEXTS["text"], SPAM)
    assert_same(alone(tmp_path, model), TEXTS, model.predict_proba(TEXTS["text"]), 1e-5)


def test_xgboost_inside_another_model_is_read_the_same_way(tmp_path):
    vectoriser = CountVectorizer().fit(TEXTS["text"])
    matrix = vectoriser.transform(TEXTS["text"])
    model = CalibratedClassifierCV(booster(), cv=2).fit(matrix.toarray(), SPAM)
    ensemble = alone(tmp_path, model, before=[saved(tmp_path, vectoriser, "before.joblib")])
    assert_same(ensemble, TEXTS, both_ways(model, matrix, False)[0], 1e-5)


def matrix_of(kind, seed):
    rng = np.random.default_rng(seed)
    values = {"flags": np.ones, "counts": lambda shape: rng.integers(1, 4, shape), "amounts": rng.random}
    matrix = values[kind]((300, 6)) * (rng.random((300, 6)) < 0.3)
    signal = matrix @ rng.normal(size=6) + rng.normal(0, 0.2, 300)
    return matrix, (signal > np.median(signal)).astype(int)


@pytest.mark.parametrize("method", ["hist", "exact"])
@pytest.mark.parametrize("kind", ["flags", "counts", "amounts"])
def test_a_bare_dense_model_needs_no_key_and_a_sparse_one_is_never_misread(tmp_path, kind, method):
    matrix, labels = matrix_of(kind, 1)
    incomplete = np.where(np.random.default_rng(2).random(matrix.shape) < 0.1, np.nan, matrix)
    for rows in (matrix, incomplete):
        model = booster(tree_method=method).fit(rows, labels)
        assert_same(alone(tmp_path, model), rows, model.predict_proba(rows), 1e-5)
    model = booster(tree_method=method).fit(csr_matrix(matrix), labels)
    own = both_ways(model, matrix, True)[0]
    data = pd.DataFrame(matrix).add_prefix("x")
    data.assign(probability_1=own[:, 1], probability_0=own[:, 0]).to_csv(tmp_path / "e.csv", index=False)
    if kind != "flags":
        with pytest.raises(BuildError, match="`sparse: true`"):
            alone(tmp_path, model)
    evidence = [{"sparse": True}, {"expect": "e.csv"}, {"data": data.assign(y=labels)}]
    for keys in [{}] if kind == "flags" else evidence:
        ensemble = alone(tmp_path, model, **keys)
        assert ensemble.compiled
        assert_same(ensemble, matrix, own, 1e-5)
        assert_same(ensemble, csr_matrix(matrix), own, 1e-5)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_an_ordinary_array_of_measurements_needs_no_key(gaps):
    rng = np.random.default_rng(5)
    for matrix in (rng.normal(size=(200, 4)), rng.random((200, 4)), rng.normal(60, 15, (200, 4))):
        labels = (matrix[:, 0] > np.median(matrix[:, 0])).astype(int)
        matrix[rng.random(matrix.shape) < gaps] = np.nan
        model = xgboost.XGBClassifier(n_jobs=1).fit(matrix, labels)
        matrix[::3, 0] = 0
        assert_same(ensembles.build({"m": model}), matrix, model.predict_proba(matrix), 1e-5)


def test_a_sparse_matrix_made_of_an_ordinary_table_is_not_taken_for_dense(tmp_path):
    rng = np.random.default_rng(6)
    matrix = np.column_stack([rng.normal(60, 9, 300), rng.normal(500, 90, 300) * (rng.random(300) < 0.7)])
    labels = (matrix @ [1, 0.03] + rng.normal(0, 5, 300) > 70).astype(int)
    with pytest.raises(BuildError, match="`sparse: true`"):
        alone(tmp_path, booster().fit(csr_matrix(matrix), labels))


def test_a_nearly_full_sparse_matrix_of_whole_numbers_is_not_taken_for_dense(tmp_path):
    rng = np.random.default_rng(0)
    matrix = rng.integers(5, 300, (600, 6)) * (rng.random((600, 6)) < 0.87)
    labels = (np.log1p(matrix).sum(axis=1) + rng.normal(size=600) > 26).astype(int)
    with pytest.raises(BuildError, match="`sparse: true`"):
        alone(tmp_path, booster().fit(csr_matrix(matrix), labels))


def test_a_measurement_just_beside_a_whole_number_is_no_trace_of_missing_values(tmp_path):
    rng = np.random.default_rng(0)
    matrix = rng.uniform(5, 40, (200, 3))
    matrix[:20, 0] = 21.000002
    model = booster().fit(matrix, (matrix[:, 0] // 7 % 2 == 1) & (matrix[:, 1:].sum(axis=1) > 30))
    assert "f0<21.00000" in "".join(model.get_booster().get_dump())
    assert_same(alone(tmp_path, model), matrix, model.predict_proba(matrix), 1e-5)


def test_a_sparse_matrix_is_refused_where_xgboost_would_answer_it_otherwise():
    matrix, labels = matrix_of("flags", 3)
    model = booster().fit(matrix, labels)
    ensemble = ensembles.build({"m": model})
    for method in (ensemble.predict, ensemble.explain):
        with pytest.raises(InputError, match=r"toarray.*`sparse: true`"):
            method(csr_matrix(matrix))


def test_reading_a_model_as_sparse_leaves_the_users_own_unchanged():
    matrix, labels = matrix_of("flags", 4)
    model = booster(missing=-1).fit(csr_matrix(matrix), labels)
    own, other = both_ways(model, matrix, True)
    assert_same(ensembles.build({"m": model}), matrix, own, 1e-5)
    np.testing.assert_array_equal(model.predict_proba(matrix), other)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_real_rows_show_what_became_of_the_zeros_even_without_labels(tmp_path, is_sparse, nested):
    matrix, labels = matrix_of("counts", 7)
    model = booster(n_estimators=3, max_depth=2).fit(csr_matrix(matrix) if is_sparse else matrix, labels)
    member = {"path": saved(tmp_path, model)}
    members = {"m": {"members": {"inner": member}} if nested else member}
    pd.DataFrame(matrix).add_prefix("x").to_csv(tmp_path / "rows.csv", index=False)
    file = tmp_path / "ensemble.yaml"
    file.write_text(json.dumps({"members": members, "data": {"path": "rows.csv"}}))
    ensemble = ensembles.load(file)
    assert_same(ensemble, matrix, both_ways(model, matrix, is_sparse)[0], 1e-5)
    assert any("your rows" in why for why in readings(ensemble).values())
    assert ensemble.members[0].depends_on_data


@pytest.mark.parametrize("keys", [{"sparse": True}, {"sparse": False}, {"rounds": "best"}], ids=str)
def test_a_key_that_cannot_apply_to_the_model_is_refused(tmp_path, keys):
    matrix, labels = matrix_of("counts", 8)
    with pytest.raises(BuildError, match=f"`{next(iter(keys))}`, which applies only to"):
        alone(tmp_path, LogisticRegression().fit(matrix, labels), **keys)
