"""Members that their own library runs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

import ensembles
from ensembles.data.from_frames import as_table
from ensembles.errors import BuildError, InputError, MemberError
from ensembles.members import member_of
from tests.ensembles.members.notebook import (
    NUMBERS,
    WORDS,
    Centred,
    FeePerYear,
    FilledFromTheBatch,
    alone,
    as_a_worker_would,
    assert_same,
    customers,
    saved,
)

X, y, amount = customers()
N = X[NUMBERS]


class Forest(RandomForestClassifier):
    """A subclass may predict differently, so it is never compiled."""

    def predict_proba(self, X):
        assert self.n_jobs == 1
        return super().predict_proba(X)


class Rule(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_, self.feature_names_in_ = np.unique(y), np.array(X.columns)
        return self

    def predict(self, X):
        if (X["age"] > 150).any():
            raise ValueError("nobody is that old")
        return pd.Series(np.where(X["age"] > 49, "yes", "no"))


class InAColumn(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X):
        return X.sum(axis=1, keepdims=True)


@pytest.fixture(scope="module")
def strict():
    columns = make_column_transformer(
        (SplineTransformer(), NUMBERS), (OneHotEncoder(), WORDS), sparse_threshold=0
    )
    return ensembles.build({"m": make_pipeline(columns, GaussianProcessClassifier(optimizer=None)).fit(X, y)})


def test_a_model_with_no_compiled_form_runs_as_it_is_and_says_why(tmp_path):
    model = make_pipeline(StandardScaler(), GaussianProcessClassifier(optimizer=None)).fit(N, y)
    member, output = as_a_worker_would(tmp_path, X, path=saved(tmp_path, model))
    assert "GaussianProcessClassifier" in member.why
    np.testing.assert_allclose(output.values, model.predict_proba(N))


def test_the_model_behind_a_users_own_step_is_still_compiled(tmp_path):
    columns = make_column_transformer((StandardScaler(), ["ratio", "age"]), (OneHotEncoder(), ["plan"]))
    model = make_pipeline(FeePerYear(), columns, RandomForestClassifier(5, random_state=0)).fit(X, y)
    member, output = as_a_worker_would(tmp_path, X, path=saved(tmp_path, model))
    assert member.back
    np.testing.assert_allclose(output.values, model.predict_proba(X))


@pytest.mark.parametrize(
    "inner", [LogisticRegression(), GaussianProcessClassifier(optimizer=None)], ids=["compiled", "native"]
)
def test_a_members_vote_is_its_predict(inner):
    model = FixedThresholdClassifier(inner, threshold=0.6).fit(N, y)
    member = member_of("m", model)
    output = member.run(as_table(member.schema, N), {})
    assert list(model.classes_[output.votes]) == list(model.predict(N))
    assert (output.votes != output.values.argmax(axis=1)).any()


def test_answers_may_come_as_a_column_or_a_series():
    assert_same(
        ensembles.build({"m": InAColumn().fit(N.to_numpy(), amount)}), N.to_numpy(), N.to_numpy().sum(axis=1)
    )
    rule = Rule().fit(N, y)
    assert list(ensembles.build({"m": rule}, {"kind": "vote", "voting": "hard"}).predict(N)) == list(
        rule.predict(N)
    )


def test_a_member_saved_verbose_and_parallel_is_silent_and_takes_one_thread(tmp_path, capfd):
    model = Forest(4, n_jobs=1, random_state=0).fit(N, y)
    expected = model.predict_proba(N)
    model.set_params(n_jobs=-1, verbose=1)
    for ensemble in (alone(tmp_path, model), ensembles.build({"m": model})):
        assert_same(ensemble, N, expected)
    assert capfd.readouterr() == ("", "")
    assert (model.n_jobs, model.verbose) == (-1, 1)


@pytest.mark.parametrize(
    ("column", "value", "code"),
    [
        ("monthly fee", None, "missing_value"),
        ("zip", "999", "unknown_category"),
        ("plan", None, "missing_value"),
    ],
)
def test_a_refusal_names_the_first_row_its_column_and_the_member(strict, column, value, code):
    rows = X[:40].to_dict("records")
    rows[17][column] = value
    rows[30]["age"] = None
    with pytest.raises(InputError) as refusal:
        strict.predict(rows)
    assert refusal.value.to_json() | {"error": ""} == {
        "error": "",
        "code": code,
        "row": 17,
        "column": column,
        "member": "m",
    }


def test_a_refusal_by_the_users_own_code_keeps_its_words():
    ensemble = ensembles.build({"m": Rule().fit(N, y)}, {"kind": "vote", "voting": "hard"})
    with pytest.raises(InputError, match=r'Row 1, column "age".*nobody is that old'):
        ensemble.predict([[30, 50], [200, 50]])


def test_a_member_that_fails_on_its_example_too_blames_no_row(monkeypatch):
    ensemble = ensembles.build({"m": Rule().fit(N, y)}, {"kind": "vote", "voting": "hard"})

    def fail(*_):
        error = RuntimeError("the store is down")
        raise error from error

    monkeypatch.setattr(Rule, "predict", fail)
    with pytest.raises(MemberError, match=r'^Member "m" failed .*the store is down') as failure:
        ensemble.predict([[30, 50], [40, 50]])
    assert failure.value.row is None


def test_no_rows_give_no_answers(strict):
    assert strict.predict_proba(X[:0]).shape == (0, 2)


@pytest.mark.parametrize("step", [Centred(), FilledFromTheBatch()], ids=lambda step: type(step).__name__)
def test_a_member_whose_answers_depend_on_the_other_rows_is_refused(tmp_path, step):
    with pytest.raises(BuildError, match="depend on the other rows"):
        alone(tmp_path, make_pipeline(step, StandardScaler(), LogisticRegression()).fit(N, y))
