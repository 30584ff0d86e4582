"""Objects of the user's own that offer little more than `predict`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import ensembles
from ensembles.errors import BuildError
from tests.ensembles.members.notebook import alone, as_a_worker_would, assert_same, definition, saved

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "c"])
AMOUNT = X["a"] + 3 * X["b"] - 2 * X["c"]
SHUFFLED = X[["b", "c", "a"]]


class Wrapper:
    def __init__(self, model):
        self.model = model

    def predict(self, X):
        return self.model.predict(X)


class ByPosition(Wrapper):
    def predict(self, X):
        return self.model.predict(np.asarray(X))


class WithProbabilities(Wrapper):
    def predict_proba(self, X):
        return self.model.predict_proba(X)


class Rule:
    def __init__(self, *labels):
        self.labels = labels

    def predict(self, X):
        return np.where(X["a"] > 0.5, self.labels[1], self.labels[0])


class Count:
    def predict(self, X):
        return (X["a"] * 100).round().astype(int)


@pytest.mark.parametrize("wrapper", [Wrapper, ByPosition])
@pytest.mark.parametrize("data", [None, SHUFFLED.assign(id=range(200), price=AMOUNT)], ids=["alone", "data"])
def test_the_model_inside_a_wrapper_shows_its_columns(tmp_path, wrapper, data):
    model = wrapper(Ridge().fit(X, AMOUNT))
    ensemble = alone(tmp_path, model, data)
    assert ensemble.schema.names == ("a", "b", "c")
    assert_same(ensemble, SHUFFLED, model.model.predict(X))


def test_an_order_of_columns_is_taken_from_data_only_if_it_is_clearly_right(tmp_path):
    model = ByPosition(Ridge().fit(X.to_numpy(), AMOUNT))
    assert_same(alone(tmp_path, model, X.assign(price=AMOUNT)), SHUFFLED, model.predict(X))
    with pytest.raises(BuildError, match=r"by position.*`columns: "):
        alone(tmp_path, model, SHUFFLED.assign(price=AMOUNT))
    assert_same(alone(tmp_path, model, columns=["a", "b", "c"]), SHUFFLED, model.predict(X))


@pytest.mark.parametrize("labels", [("no", "yes"), (0, 1), (0.0, 1.0), (False, True), (-1, 1)], ids=str)
@pytest.mark.parametrize("evidence", ["data", "expect", "classes"])
def test_an_object_whose_predict_gives_labels_is_a_classifier(tmp_path, labels, evidence):
    rule = Rule(*labels)
    X.assign(prediction=rule.predict(X)).to_csv(tmp_path / "expect.csv", index=False)
    keys = {
        "data": {},
        "expect": {"expect": "expect.csv"},
        "classes": {"classes": list(labels), "columns": ["a"]},
    }
    members = {"m": {"path": saved(tmp_path, rule), **keys[evidence]}}
    data = X.assign(y=rule.predict(X)) if evidence == "data" else None
    ensemble = ensembles.load(
        definition(tmp_path, members, data, combiner={"kind": "vote", "voting": "hard"})
    )
    assert [(c, type(c)) for c in ensemble.classes] == [(c, type(c)) for c in labels]
    assert list(ensemble.predict(X)) == list(rule.predict(X))


def test_classes_names_the_codes_that_an_object_predicts(tmp_path):
    rule = Rule(0, 1)
    member, output = as_a_worker_would(
        tmp_path, X, path=saved(tmp_path, rule), classes=["no", "yes"], columns=["a"]
    )
    assert member.classes == ("no", "yes")
    assert list(output.votes) == list(rule.predict(X))


@pytest.mark.parametrize("labels", [("no", "yes"), (0, 1), (0.0, 1.0)], ids=str)
def test_labels_are_never_served_as_quantities(tmp_path, labels):
    with pytest.raises(BuildError, match=r"look like labels.*`classes`"):
        alone(tmp_path, Rule(*labels), columns=["a"])


def test_many_whole_numbers_are_quantities(tmp_path):
    expected = Count().predict(X)
    assert_same(alone(tmp_path, Count(), X.assign(y=expected)), X, expected.to_numpy())


def test_probabilities_follow_the_classes_of_the_model_inside(tmp_path):
    model = WithProbabilities(LogisticRegression().fit(X, np.where(AMOUNT > 0, "yes", "no")))
    ensemble = alone(tmp_path, model)
    assert ensemble.classes == ("no", "yes")
    assert_same(ensemble, X, model.predict_proba(X))


class OneColumn(Wrapper):
    def predict(self, X):
        return self.model.predict(X["review"])


@pytest.mark.parametrize("wrapper", [Wrapper, OneColumn])
def test_a_wrapped_vectoriser_is_given_its_texts(tmp_path, wrapper):
    rows = pd.DataFrame({"review": rng.choice(["very good", "not good", "very bad"], 200)})
    inner = make_pipeline(CountVectorizer(), Ridge()).fit(rows["review"], AMOUNT)
    assert_same(alone(tmp_path, wrapper(inner), columns=["review"]), rows, inner.predict(rows["review"]))
