"""The member key `expect`: a build reproduces the user's own answers, or names the row that differs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import ensembles
from ensembles.errors import BuildError
from tests.ensembles.members.notebook import (
    NUMBERS,
    assert_same,
    customers,
    expecting,
    readings,
    saved,
)

X, y, amount = customers()
N = X[NUMBERS]
CODES = (y == "yes").astype(int)
LINEAR = LogisticRegression().fit(N, y)


def answers_of(model, rows=N, classes=None):
    probabilities = model.predict_proba(rows).T
    names = (f"probability_{label}" for label in classes or model.classes_)
    return {"prediction": model.predict(rows), **dict(zip(names, probabilities, strict=True))}


@pytest.mark.parametrize("file", ["expect.csv", "expect.parquet"])
@pytest.mark.parametrize("columns", [slice(None), slice(1), slice(1, None), slice(2, None)])
def test_labels_or_probabilities_or_both_confirm_a_member(tmp_path, file, columns):
    ensemble = expecting(tmp_path, LINEAR, dict(list(answers_of(LINEAR).items())[columns]), file=file)
    assert ensemble.compiled
    assert readings(ensemble) == {"gives the answers in `expect`": "all 240 rows were compared"}


@pytest.mark.parametrize("column", ["prediction", "probability_yes"])
def test_the_first_row_that_differs_is_named(tmp_path, column):
    answers = answers_of(LINEAR)
    for row in (17, 100):
        other = {"no": "yes", "yes": "no"}.get(answers[column][row]) or answers[column][row] + 1e-4
        answers[column][row] = other
    with pytest.raises(
        BuildError, match=f'2 of 240 rows differ. The first is row 17, where "{column}"'
    ) as error:
        expecting(tmp_path, LINEAR, answers)
    assert (error.value.code, error.value.row, error.value.member) == ("unexpected_answer", 17, "m")


def test_a_scaler_that_was_left_out_is_caught(tmp_path):
    scaler = StandardScaler().fit(N)
    model = Ridge().fit(scaler.transform(N), amount)
    answers = {"prediction": model.predict(scaler.transform(N))}
    with pytest.raises(BuildError, match=r"240 of 240 rows differ.*`before`"):
        expecting(tmp_path, model, answers, columns=NUMBERS)
    ensemble = expecting(tmp_path, model, answers, before=[saved(tmp_path, scaler, "scaler")])
    assert_same(ensemble, N, answers["prediction"])


@pytest.mark.parametrize("size", [1, 1e6])
@pytest.mark.parametrize(("forward", "back"), [(np.log, np.exp), (np.log1p, np.expm1)])
def test_it_shows_a_target_on_the_log_scale(tmp_path, forward, back, size):
    model = Ridge().fit(N, forward(amount * size))
    ensemble = expecting(tmp_path, model, {"prediction": back(model.predict(N))})
    assert_same(ensemble, N, back(model.predict(N)), 1e-10)
    assert "`expect` shows it" in readings(ensemble).values()


def test_it_does_not_overrule_a_key(tmp_path):
    model = Ridge().fit(N, np.log(amount))
    with pytest.raises(BuildError, match="240 of 240 rows differ"):
        expecting(tmp_path, model, {"prediction": model.predict(N)}, output="exp")


@pytest.mark.parametrize("names", [None, ["no", "yes"]])
def test_classes_may_be_named_as_the_member_or_as_the_model_has_them(tmp_path, names):
    model = LogisticRegression().fit(N, CODES)
    answers = answers_of(model, classes=names)
    assert list(expecting(tmp_path, model, answers, classes=["no", "yes"]).classes) == ["no", "yes"]
    with pytest.raises(BuildError, match="rows differ"):
        expecting(tmp_path, model, answers_of(model, classes=["no", "yes"]), classes=["yes", "no"])


def test_a_bare_boosters_prediction_is_a_probability(tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    booster = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(N, CODES), 5)
    booster.save_model(tmp_path / "model.txt")
    assert expecting(tmp_path, "model.txt", {"prediction": booster.predict(N)}).compiled
    with pytest.raises(BuildError, match="rows differ"):
        expecting(tmp_path, "model.txt", {"prediction": 1 - booster.predict(N)})


def test_a_compiled_form_that_differs_is_not_served(tmp_path, monkeypatch):
    monkeypatch.setattr(KNeighborsRegressor, "takes_any_tie_", True, raising=False)  # as a gate's does
    rows = pd.DataFrame(np.random.default_rng(0).integers(3, size=(240, 2)), columns=["a", "b"])
    model = KNeighborsRegressor(3).fit(rows, amount)
    ensemble = expecting(tmp_path, model, {"prediction": model.predict(rows)}, rows)
    assert "differs from `expect`" in ensemble.members[0].why
    assert_same(ensemble, rows, model.predict(rows))


def test_it_is_checked_for_from(tmp_path):
    model = VotingClassifier([("a", LINEAR), ("b", RandomForestClassifier(3))], voting="soft").fit(N, y)
    (tmp_path / "e.yaml").write_text(f"from: {{path: {saved(tmp_path, model)}, expect: expect.csv}}")
    N.assign(**answers_of(model)).to_csv(tmp_path / "expect.csv")
    assert_same(ensembles.load(tmp_path / "e.yaml"), N, model.predict_proba(N))
    N.assign(**answers_of(LINEAR)).to_csv(tmp_path / "expect.csv")
    with pytest.raises(BuildError, match="rows differ"):
        ensembles.load(tmp_path / "e.yaml")


def test_an_input_may_be_named_like_an_answer(tmp_path):
    rows = N.rename(columns={"age": "probability_of_rain"})
    model = LogisticRegression().fit(rows, y)
    assert_same(expecting(tmp_path, model, answers_of(model, rows), rows), rows, model.predict_proba(rows))


@pytest.mark.parametrize(
    ("model", "rows", "answers", "cause"),
    [
        (LINEAR, N, {}, "has no answers"),
        (LINEAR, N[:0], {"prediction": []}, "has no rows"),
        (LINEAR, N[["age"]], answers_of(LINEAR), '"monthly fee": this column is absent'),
        (LINEAR, N, {"prediction": np.where(N.index == 5, None, y)}, '"prediction" in row 5'),
        (LINEAR, N, {"probability_maybe": 0.5}, '`expect` has "maybe"'),
        (LINEAR, N, {"probability_yes": "high"}, "Write numbers"),
        (LINEAR, N, {"probability_yes": LINEAR.predict_proba(N)[:, 1].round(3)}, "without rounding"),
        (LogisticRegression().fit(N, CODES), N, {"prediction": y}, "under `classes`"),
        (LinearSVC().fit(N, y), N, answers_of(LINEAR), "gives no probabilities"),
        (Ridge().fit(N, amount), N, {"prediction": y}, "has text"),
        (Ridge().fit(N, amount), N, {"prediction": np.inf}, "infinite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_compared_says_why(tmp_path, model, rows, answers, cause):
    with pytest.raises(BuildError, match=cause) as error:
        expecting(tmp_path, model, answers, rows)
    assert error.value.member == "m"


@pytest.mark.parametrize("file", ["expect.csv", "expect.parquet"])
@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, "float64"), (1e7, "float32")])
def test_a_huge_offset_hides_no_difference(tmp_path, file, offset, dtype):
    X, _, amount = customers()
    rows = X[NUMBERS]
    model = Ridge().fit(rows, offset + amount)
    answers = model.predict(rows)
    assert expecting(tmp_path, model, {"prediction": answers.astype(dtype)}, rows, file).compiled
    with pytest.raises(BuildError, match="does not give the answers"):
        expecting(tmp_path, model, {"prediction": (answers + 5).astype(dtype)}, rows, file)
