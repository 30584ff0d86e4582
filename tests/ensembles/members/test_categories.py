"""Boosters whose files do not say which category is which: LightGBM's lists, and XGBoost's bare codes."""

import json

import numpy as np
import pandas as pd
import pytest

from ensembles.errors import BuildError
from tests.ensembles.members.notebook import alone, assert_same

pytestmark = pytest.mark.needs("boosters")


def plain(frame):
    """The rows as a caller sends them."""
    return frame.astype(object).to_dict("records")


def lightgbm_on(X, y, **options):
    import lightgbm

    model = lightgbm.LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1, min_data_per_group=5)
    return model.fit(X, y, **options)


def graded():
    """The codes of `grade` span 0 to 2, and `count` spans 0 to 3, as the four levels of `grade` would."""
    rng = np.random.default_rng(0)
    grade = pd.Categorical(rng.choice([1, 2, 3], 300), [1, 2, 3, 4], ordered=True)
    X = pd.DataFrame({"fee": rng.normal(size=300), "count": rng.integers(4, size=300), "grade": grade})
    return X, X["fee"] + X["count"] + 3 * (X["grade"] == 2)


def test_lightgbms_list_is_placed_by_evidence_or_not_at_all(tmp_path):
    X, y = graded()
    model = lightgbm_on(X, y)
    with pytest.raises(BuildError, match=r"`types: \{grade: category\}`"):
        alone(tmp_path, model)
    X.assign(prediction=model.predict(X)).to_csv(tmp_path / "expect.csv", index=False)
    for keys in ({"data": X.assign(y=y)}, {"expect": "expect.csv"}, {"types": {"grade": "category"}}):
        ensemble = alone(tmp_path, model, **keys)
        assert ensemble.compiled
        assert_same(ensemble, plain(X), model.predict(X))


def test_a_number_column_declared_categorical_does_not_take_anothers_list(tmp_path):
    X, y = graded()
    model = lightgbm_on(X, y, categorical_feature=["count"])
    for keys in ({"data": X.assign(y=y)}, {"types": {"grade": "category"}}):
        assert_same(alone(tmp_path, model, **keys), plain(X), model.predict(X))


@pytest.mark.parametrize("seed", range(12))
def test_lightgbms_lists_go_to_their_columns_among_look_alikes(tmp_path, seed):
    rng = np.random.default_rng(seed)
    columns, y = {}, rng.normal(size=300)
    for j in range(6):
        count, kind = rng.integers(2, 5), rng.integers(4)
        codes = rng.integers(count, size=300)
        y += rng.normal(size=count)[codes] * 2
        levels = [np.arange(count + 1) + 1, rng.permutation(count) * 10, list("edcba")[: count + j % 2]]
        is_ordered = bool(rng.integers(2))
        columns[f"c{j}"] = codes if kind == 3 else pd.Categorical.from_codes(codes, levels[kind], is_ordered)
    X = pd.DataFrame(columns)
    model = lightgbm_on(X, y)
    assert_same(alone(tmp_path, model, X.assign(y=y)), plain(X), model.predict(X))


def xgboost_without_names(folder, levels):
    """A file as XGBoost wrote it before 3.1."""
    import xgboost

    rng = np.random.default_rng(1)
    codes = rng.integers(3, size=200)
    X = pd.DataFrame({"fee": rng.normal(size=200), "plan": pd.Categorical.from_codes(codes, levels)})
    y = X["fee"] + np.array([0, 5, -3])[codes]
    model = xgboost.XGBRegressor(n_estimators=8, enable_categorical=True, n_jobs=1).fit(X, y)
    saved = json.loads(model.get_booster().save_raw("json"))
    saved["learner"]["gradient_booster"]["model"].pop("cats", None)
    (folder / "m.json").write_text(json.dumps(saved))
    X.assign(prediction=model.predict(X)).to_csv(folder / "expect.csv", index=False)
    return X, y, model.predict(X)


@pytest.mark.parametrize("levels", [[1, 2, 3], ["day", "month", "year"]])
def test_xgboosts_codes_are_never_guessed(tmp_path, levels):
    X, y, expected = xgboost_without_names(tmp_path, levels)
    for data in (None, X.assign(y=y)):
        with pytest.raises(BuildError, match=r"`types: \{plan: category\}`.*`types: \{plan: int\}`"):
            alone(tmp_path, "m.json", data)
    for keys in ({"expect": "expect.csv"}, {"data": X.assign(y=y), "types": {"plan": "category"}}):
        ensemble = alone(tmp_path, "m.json", **keys)
        assert ensemble.compiled
        assert_same(ensemble, plain(X), expected, 1e-5)
    coded = X.assign(plan=X["plan"].cat.codes)
    assert_same(alone(tmp_path, "m.json", types={"plan": "int"}), coded, expected, 1e-5)


def test_xgboosts_categories_in_an_order_of_their_own_come_from_the_dtype(tmp_path):
    X, y, expected = xgboost_without_names(tmp_path, ["low", "medium", "high"])
    with pytest.raises(BuildError, match="`expect`"):
        alone(tmp_path, "m.json", expect="expect.csv")
    X.assign(prediction=expected).to_parquet(tmp_path / "expect.parquet")
    for data in (None, X.assign(y=y)):  # `data` is CSV, which has no order.
        assert_same(alone(tmp_path, "m.json", data, expect="expect.parquet"), plain(X), expected, 1e-5)


def test_a_list_under_types_gives_the_order_of_xgboosts_codes(tmp_path):
    X, y, expected = xgboost_without_names(tmp_path, levels := ["low", "medium", "high"])
    for data, name in ((X.assign(y=y), "plan"), (None, "Plan")):
        assert_same(alone(tmp_path, "m.json", data, types={name: levels}), plain(X), expected, 1e-5)
    with pytest.raises(BuildError, match=r"at least \d categories"):
        alone(tmp_path, "m.json", types={"plan": ["low"]})


def test_only_category_under_types_stands_for_the_sorted_values(tmp_path):
    X, y, expected = xgboost_without_names(tmp_path, ["low", "medium", "high"])
    with pytest.raises(BuildError, match="only the codes"):
        alone(tmp_path, "m.json", X.assign(y=y), types={"plan": "text"})
    coded = X.assign(plan=X["plan"].cat.codes)
    assert_same(alone(tmp_path, "m.json", types={"plan": "int8"}), coded, expected, 1e-5)


def test_lightgbm_takes_a_list_under_types_and_the_columns_own_name(tmp_path):
    X, y = graded()
    X = X.rename(columns={"grade": "loan grade"})  # LightGBM records it as loan_grade.
    model = lightgbm_on(X, y)
    for kind in ([1, 2, 3, 4], "category"):
        assert_same(alone(tmp_path, model, types={"loan grade": kind}), plain(X), model.predict(X))
