"""The compiler's check against the original, and partly compiled Pipelines."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, FunctionTransformer, OneHotEncoder, StandardScaler

from ensembles import stored
from ensembles.data.from_frames import as_table
from ensembles.data.schema import Input, Schema
from ensembles.data.table import Table
from ensembles.engine.compiler import compile_model
from ensembles.engine.steps.columnwise import Columnwise
from ensembles.members import member_of
from tests.ensembles.engine.parity import assert_compiles, assert_same_answers

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"a": RNG.normal(size=80), "b": RNG.normal(size=80), "kind": RNG.choice(list("xyz"), 80)})
Y = (ROWS.a + (ROWS.kind == "x") > 0.5).to_numpy()
SCHEMA = Schema((Input("a"), Input("b"), Input("kind", "category", ("x", "y", "z"))))


class Doubler(TransformerMixin, BaseEstimator):
    def fit(self, rows, target=None):
        self.fitted_ = True
        return self

    def transform(self, rows):
        return rows * 2


def pipeline(*later, numbers=None, unknown="ignore"):
    columns = make_column_transformer(
        (numbers or StandardScaler(), ["a", "b"]), (OneHotEncoder(handle_unknown=unknown), ["kind"])
    )
    return make_pipeline(columns, *later).fit(ROWS, Y)


def compiled(model):
    return compile_model([step for _, step in model.steps], SCHEMA, "predict_proba", Table.to_frame)


def alter(monkeypatch, cls, method, change):
    """Make a library behave in a way that its importer does not know of, as a new release might."""
    original = getattr(cls, method)
    monkeypatch.setattr(cls, method, lambda self, rows: change(lambda x: original(self, x), rows))


def refuse_negatives(original, rows):
    if (np.asarray(rows) < 0).any():
        raise ValueError("negative")
    return original(rows)


@pytest.mark.parametrize(
    ("cls", "method", "change", "why"),
    [
        (StandardScaler, "transform", lambda f, x: f(x) * (1 + 1e-7), "ColumnTransformer differs"),
        (
            StandardScaler,
            "transform",
            lambda f, x: f(x).astype(np.float32) * 1.0,
            "ColumnTransformer differs",
        ),
        (StandardScaler, "transform", lambda f, x: np.nan_to_num(f(x)), "ColumnTransformer differs"),
        (StandardScaler, "transform", refuse_negatives, "refuses a row that its compiled form answers"),
        (OneHotEncoder, "transform", lambda f, x: f(x.where(x.isin(list("xyz")), "x")), "differs"),
        (LogisticRegression, "predict_proba", lambda f, x: f(x) + 1e-5, "LogisticRegression differs"),
        (LogisticRegression, "predict", lambda f, x: ~f(x), "gives other labels"),
        (LogisticRegression, "decision_function", lambda f, x: f(np.nan_to_num(x)), "answers a row that"),
    ],
)
def test_a_member_that_differs_runs_natively_and_says_why(monkeypatch, cls, method, change, why):
    model = pipeline(LogisticRegression())
    assert compiled(model).why is None
    alter(monkeypatch, cls, method, change)
    result = compiled(model)
    assert result.program is None
    assert why in result.why


def test_a_difference_only_on_a_threshold_is_found(monkeypatch):
    model = pipeline(LogisticRegression(), numbers=Binarizer(threshold=0.123))
    alter(monkeypatch, Binarizer, "transform", lambda f, x: f(x) + (np.asarray(x) == 0.123))
    assert "differs" in compiled(model).why


def test_a_difference_only_for_single_rows_is_found(monkeypatch):
    alter(monkeypatch, Columnwise, "run", lambda f, x: f(x) * [1 + (len(x) == 1), 1, 1])
    assert "differs" in compiled(pipeline(LogisticRegression())).why


def test_an_importer_that_fails_leaves_the_member_native():
    model = pipeline(LogisticRegression(), numbers=SimpleImputer())
    del model[0].transformers_[1][1].categories_
    assert "reading it failed (AttributeError" in compiled(model).why


def test_a_subclass_is_not_taken_for_its_parent():
    class Own(LogisticRegression):
        pass

    assert compiled(pipeline(Own())).why == "Own has no compiled form"


def test_the_model_behind_a_step_of_the_users_own_is_compiled():
    model = pipeline(Doubler(), StandardScaler(), RandomForestClassifier(5, random_state=0))
    result = compiled(model)
    assert (result.why, result.cut, result.front) == ("Doubler has no compiled form", 2, None)
    result.back.warm()
    np.testing.assert_allclose(result.back.run(model[:2].transform(ROWS))[0], model.predict_proba(ROWS))
    member = member_of("own", model)
    assert member.back
    assert_same_answers(member, model, ROWS)


def test_a_model_behind_a_million_hashed_columns_is_compiled_and_stays_small(tmp_path):
    texts = [f"word{i % 7} other{i % 5}" for i in range(len(Y))]
    model = make_pipeline(HashingVectorizer(), SGDClassifier("log_loss", random_state=0)).fit(texts, Y)
    member = member_of("hashed", model)
    member.back.warm()
    with (tmp_path / "back").open("wb") as file:
        stored.write(member.back, file)
    assert (tmp_path / "back").stat().st_size < 20_000_000
    np.testing.assert_allclose(
        member.run(as_table(member.schema, texts), {}).values, model.predict_proba(texts)
    )


def test_the_steps_before_a_native_model_are_compiled():
    model = pipeline(FunctionTransformer(np.tanh), GaussianProcessClassifier())
    result = compiled(model)
    assert (result.why, result.cut, result.back) == (
        "GaussianProcessClassifier has no compiled form",
        2,
        None,
    )
    result.front.warm()
    np.testing.assert_array_equal(result.front.run(as_table(SCHEMA, ROWS), {}), model[:2].transform(ROWS))
    member = member_of("gaussian", model)
    assert member.front
    assert_same_answers(member, model, ROWS)


def test_a_model_that_is_fed_float32_computes_in_it():
    rows = ROWS[["a", "b"]].to_numpy(np.float32) + 1000
    model = make_pipeline(StandardScaler(), RandomForestClassifier(5, random_state=0)).fit(rows, Y)
    schema = Schema((Input("a", typical=1000), Input("b", typical=1000)))
    program = compile_model(
        list(model), schema, "predict_proba", lambda t: t.values.astype(np.float32)
    ).program
    tried = np.random.default_rng(1).normal(1000, 1, (20_000, 2))
    expected = model.predict_proba(tried.astype(np.float32))
    assert not np.allclose(expected, model.predict_proba(tried))
    np.testing.assert_allclose(program.run(Table(schema, tried), {})[0], expected)


def test_members_with_the_same_preprocessing_run_it_once(monkeypatch):
    models = [pipeline(LogisticRegression()), pipeline(RandomForestClassifier(3))]
    models.append(pipeline(LogisticRegression(), numbers=StandardScaler(with_mean=False)))
    programs = [compiled(model).program for model in models]
    calls, shared, table = [], {}, as_table(SCHEMA, ROWS)
    alter(monkeypatch, Columnwise, "run", lambda f, x: calls.append(1) or f(x))
    for model, program in zip(models, programs, strict=True):
        np.testing.assert_allclose(program.run(table, shared)[0], model.predict_proba(ROWS))
    assert len(calls) == 2


def test_a_program_is_stored_as_data_and_is_the_same_each_time(tmp_path):
    model = pipeline(RandomForestClassifier(3))
    for name in "ab":
        with (tmp_path / name).open("wb") as file:
            stored.write(compiled(model).program, file)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    program = stored.read(tmp_path / "a")
    program.warm()
    np.testing.assert_allclose(program.run(as_table(SCHEMA, ROWS), {})[0], model.predict_proba(ROWS))


def test_a_missing_value_is_imputed_alike_alone_and_in_a_batch():
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    model = make_pipeline(
        make_column_transformer((SimpleImputer(), ["a"]), (words, ["kind"])), LogisticRegression()
    ).fit(ROWS, Y)
    member = assert_compiles(model, ROWS)
    missing, filled = (
        {"a": None, "b": 0, "kind": None},
        {"a": ROWS.a.mean(), "b": 0, "kind": ROWS.kind.mode()[0]},
    )
    for rows in [missing], [missing, filled]:
        values = member.run(as_table(member.schema, rows), {}).values
        np.testing.assert_allclose(values[0], model.predict_proba(pd.DataFrame([filled]))[0])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("inner", [LogisticRegression(), RidgeClassifier(), BernoulliNB()], ids=str)
def test_calibration_follows_the_installed_release(inner, method, classes):
    """Releases differ in which of a model's methods they calibrate, and on what scale."""
    rows, labels = ROWS[["a", "b"]], (ROWS.a + ROWS.b).rank().astype(int) * classes // (len(ROWS) + 1)
    assert_compiles(CalibratedClassifierCV(inner, method=method, cv=2).fit(rows, labels), rows[:10])
