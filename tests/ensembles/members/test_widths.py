"""A column is read in the width of float that it had in training, however its values are spelled."""

import io
import json
import random

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from sklearn import ensemble, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import ensembles
from ensembles.errors import BuildError
from ensembles.files import Files
from ensembles.members import Loading
from ensembles.members.evidence import Evidence
from ensembles.members.load import open_member
from ensembles.members.spec import MemberSpec
from ensembles.members.widths import may_scale_in_float32
from tests.ensembles.members.notebook import Own, alone, as_a_worker_would, expecting, readings, saved

TRAIN, FRESH = 200, 1500  # rows

VALUES = {
    "hundredths": lambda u: u.round(2),
    "tenths": lambda u: (20 * u - 7).round(1),
    "cents": lambda u: (5 + 90 * u).round(2),
    "years": lambda u: (2000 + 20 * u).round(1),
    "unrounded": lambda u: 3 * u,
    "sevenths": lambda u: (21 * u).round() / 7,
    "64ths": lambda u: (200 * u).round() / 64,
    "counts": lambda u: (40 * u).round(),
    "millions": lambda u: (9e6 * u).round(),
}


class Logged(Own):
    def transform(self, X):
        return X.assign(a=np.log1p(X["a"].abs()))


def capped(X):
    return X.assign(b=X["b"].fillna(0).clip(upper=1e6), empty=X["a"].isna())


def widened(X):
    return X.astype("float64")


STEPS = {
    "none": lambda: [],
    "standard": lambda: [StandardScaler()],
    "min-max": lambda: [MinMaxScaler()],
    "robust": lambda: [preprocessing.RobustScaler()],
    "max-abs": lambda: [preprocessing.MaxAbsScaler()],
    "mean": lambda: [SimpleImputer(), StandardScaler()],
    "median": lambda: [SimpleImputer(strategy="median"), StandardScaler(with_mean=False)],
    "branch": lambda: [make_column_transformer((StandardScaler(), ["a"]), remainder="passthrough")],
    "branches": lambda: [make_column_transformer((MinMaxScaler(), ["b"]), (StandardScaler(), ["c", "a"]))],
    "quantiles": lambda: [preprocessing.QuantileTransformer(n_quantiles=50)],
    "own logarithm": lambda: [Logged(), StandardScaler()],
    "own function": lambda: [FunctionTransformer(capped)],
    "own widening": lambda: [FunctionTransformer(widened), StandardScaler()],
}


def booster(library, kind, **options):
    return lambda: getattr(pytest.importorskip(library), kind)(n_estimators=15, **options)


MODELS = {
    "tree": lambda: DecisionTreeRegressor(max_depth=5, random_state=0),
    "forest": lambda: ensemble.RandomForestRegressor(5, max_depth=6, random_state=0),
    "bagging": lambda: ensemble.BaggingRegressor(n_estimators=4, max_features=2, random_state=0),
    "histograms": lambda: ensemble.HistGradientBoostingRegressor(max_iter=20, min_samples_leaf=2),
    "LightGBM": booster("lightgbm", "LGBMRegressor", min_child_samples=5, n_jobs=1, verbose=-1),
    "XGBoost": booster("xgboost", "XGBRegressor", max_depth=3, n_jobs=1),
    "exact XGBoost": booster("xgboost", "XGBRegressor", max_depth=3, n_jobs=1, tree_method="exact"),
    "CatBoost": booster(
        "catboost", "CatBoostRegressor", thread_count=1, verbose=0, allow_writing_files=False
    ),
}


def table(values, dtypes, seed=0, gaps=False, train=TRAIN):
    """Rows with the columns a, b and c, and the target of the training rows, which come first."""
    rng = np.random.default_rng(seed)
    levels = rng.random((3, train + FRESH))
    X = pd.DataFrame({name: VALUES[kind](u) for name, kind, u in zip("abc", values, levels, strict=True)})
    X = X.mask(gaps & (rng.random(X.shape) < 0.1)).astype(dict(zip("abc", dtypes, strict=True)))
    return X, (np.sin(6 * levels).sum(axis=0) + rng.normal(0, 0.3, len(X)))[:train]


def through_csv(X):
    return pyarrow.csv.read_csv(io.BytesIO(X.to_csv(index=False).encode())).to_pandas()


def assert_same_either_way(served, model, X, about=""):
    for rows in (through_csv(X), X):
        np.testing.assert_allclose(served.predict(rows), model.predict(X), 1e-5, 1e-5, err_msg=about)


def drawn(seed, train=TRAIN):
    """A fitted model, its rows, and the words that describe both."""
    draw = random.Random(seed)
    steps, model = draw.choice(list(STEPS)), draw.choice(list(MODELS))
    values = draw.choices(list(VALUES), [4, 2, 2, 1, 1, 1, 1, 1, 1], k=3)
    dtypes = draw.choice([["float64"] * 3, ["float32"] * 3, *[draw.choices(["float32", "float64"], k=3)] * 3])
    X, y = table(values, dtypes, seed, steps in ("mean", "median"), train)
    fitted = make_pipeline(*STEPS[steps](), MODELS[model]()).fit(X[:train], y)
    return fitted, X, f"{steps}, {model}, {values}, {dtypes}"


def widths(served):
    """What `votary check` says of the widths."""
    found = served.describe()["members"]["m"].get("readings", ())
    return [each["reading"] for each in found if "float" in each["reading"]]


@pytest.mark.needs("boosters")
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 80), marks=pytest.mark.slow)], ids=str)
def test_each_column_is_read_in_its_own_width(tmp_path, seeds):
    mattered, refusals = set(), []
    for seed in seeds:
        model, X, about = drawn(seed)
        try:
            served = alone(tmp_path, model)
        except BuildError as error:
            refusals.append((str(error), X.select_dtypes("float32").columns))
            served = alone(tmp_path, model, types=X.dtypes.astype(str).to_dict())
        assert_same_either_way(served, model, X, f"{seed}: {about}")
        assert served.compiled or about.startswith("own"), about
        others = {"rounding": X.astype("float32"), "not rounding": through_csv(X)}
        mattered |= {
            way for way, rows in others.items() if not np.allclose(model.predict(rows), model.predict(X))
        }
    assert len(mattered) == 2
    assert len(refusals) <= len(seeds) / 30
    for message, narrow in refusals:
        assert any(f"`types: {{{name}: float32}}`" in message for name in narrow)


def ratios(dtype="float32"):
    return table(["tenths", "cents", "counts"], [dtype, "float64", "int64"])


def fitted(X, y, *steps):
    """Histogram boosting behind these steps, on rows for which CSV's spelling changes some answers."""
    model = make_pipeline(*steps, MODELS["histograms"]()).fit(X[: len(y)], y)
    assert not np.allclose(model.predict(through_csv(X)), model.predict(X))
    return model


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float16"])
@pytest.mark.parametrize("steps", ["none", "standard", "own function"])
def test_the_reading_is_shown_and_stored(tmp_path, dtype, steps):
    X, y = ratios(dtype)
    model = fitted(X, y, *STEPS[steps]())
    served = alone(tmp_path, model)
    assert_same_either_way(served, model, X)
    assert "keeps from training" in readings(served)[f'was fed "a" as {dtype.lower()}']
    _, output = as_a_worker_would(tmp_path, through_csv(X), path="model.joblib")
    np.testing.assert_allclose(output.values[:, 0], model.predict(X))


def test_a_bare_array_stays_compiled(tmp_path):
    X, y = ratios()
    model = MODELS["histograms"]().fit(X[:TRAIN].to_numpy(), y)
    served = alone(tmp_path, model, columns=list(X))
    np.testing.assert_allclose(served.predict(through_csv(X)), model.predict(X.to_numpy()))
    assert served.compiled


@pytest.mark.parametrize("widen", [False, True])
def test_a_scaler_computes_in_the_width_that_it_did(tmp_path, widen):
    X, y = table(["hundredths", "tenths", "counts"], ["float32"] * 3)
    fed = X.astype("float64") if widen else X
    model = make_pipeline(StandardScaler(), MODELS["histograms"]()).fit(fed[:TRAIN], y)
    served = alone(tmp_path, model)
    np.testing.assert_allclose(served.predict(through_csv(X)), model.predict(fed))
    assert served.compiled


def test_a_power_transformer_shows_that_it_was_fitted_on_float32(tmp_path):
    X, y = table(["tenths", "cents", "unrounded"], ["float32"] * 3)
    model = make_pipeline(preprocessing.PowerTransformer(), Ridge()).fit(X[:TRAIN], y)
    served = alone(tmp_path, model)
    assert_same_either_way(served, model, X)
    assert widths(served) == ["was fed float32"]


def test_a_scaler_of_some_columns_behind_dummies_stays_compiled(tmp_path):
    X, y = ratios()
    X["plan"] = np.resize(["month", "year"], len(X))
    scaler = StandardScaler().fit(X[["a"]])
    fed = pd.get_dummies(X).assign(a=scaler.transform(X[["a"]])[:, 0])
    model = MODELS["histograms"]().fit(fed[:TRAIN], y)
    served = alone(tmp_path, model, dummies=["plan"], before=[saved(tmp_path, scaler, "scaler.joblib")])
    np.testing.assert_allclose(served.predict(through_csv(X)), model.predict(fed))
    assert served.compiled


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("values", ["cents", "unrounded", "years"])
def test_a_scalers_means_alone_show_it(tmp_path, seed, values):
    for dtype, said in (("float32", ['was fed "a", "b", "c" as float32']), ("float64", [])):
        X, y = table([values] * 3, [dtype] * 3, seed)
        assert widths(alone(tmp_path, make_pipeline(StandardScaler(), Ridge()).fit(X[:TRAIN], y))) == said


@pytest.mark.parametrize("step", [StandardScaler(), MinMaxScaler(), SimpleImputer()])
def test_numbers_that_every_width_holds_show_nothing(tmp_path, step):
    X, y = table(["64ths", "counts", "millions"], ["float64"] * 3)
    assert not widths(alone(tmp_path, make_pipeline(step, KNeighborsRegressor()).fit(X[:TRAIN], y)))


@pytest.mark.parametrize("keys", [{"types": {"a": "float64"}}, {"dtype": "float64"}])
def test_a_key_is_not_overruled(tmp_path, keys):
    X, y = ratios()
    model, rows = fitted(X, y), through_csv(X)
    np.testing.assert_allclose(alone(tmp_path, model, **keys).predict(rows), model.predict(rows))


def test_expect_outranks_the_file(tmp_path):
    X, y = ratios()
    model, rows = fitted(X, y), through_csv(X)
    served = expecting(tmp_path, model, {"prediction": model.predict(rows)}, rows)
    np.testing.assert_allclose(served.predict(rows), model.predict(rows))


@pytest.mark.parametrize(
    ("trained", "recorded"),
    [
        ("float32", {"a": "float64"}),
        ("float64", {"a": "float32"}),
        ("float32", "float32"),
        ("float64", "float32"),
    ],
    ids=str,
)
def test_the_file_outranks_data(tmp_path, trained, recorded):
    X, y = ratios(trained)
    model = MODELS["histograms"]().fit(X[:TRAIN], y)
    held = through_csv(X[-TRAIN:]).astype(recorded)
    held.assign(target=model.predict(held) + np.resize([0.3, -0.3], TRAIN)).to_parquet(
        tmp_path / "data.parquet"
    )
    keys = {
        "members": {"m": {"path": saved(tmp_path, model)}},
        "data": {"path": "data.parquet", "target": "target"},
    }
    (tmp_path / "ensemble.yaml").write_text(json.dumps(keys))
    assert_same_either_way(ensembles.load(tmp_path / "ensemble.yaml"), model, X)


def test_expect_shows_a_column_of_which_the_file_keeps_nothing(tmp_path):
    X, _ = table(["years", "cents", "counts"], ["float32", "float64", "int64"])
    model = Ridge().fit(X[:TRAIN], 100 * (X["a"][:TRAIN] - 2010) + X["b"][:TRAIN])
    rows = X[(X["a"] - 2010).abs() < 0.5]
    served = expecting(tmp_path, model, {"prediction": model.predict(rows)}, rows)
    assert widths(served) == ['was fed "a" as float32']


def test_a_weak_sign_is_refused_until_something_settles_it(tmp_path):
    X, y = table(["cents", "cents", "tenths"], ["float64", "float64", "float32"], 47, gaps=True)
    model = make_pipeline(*STEPS["mean"](), MODELS["forest"]()).fit(X[:TRAIN], y)
    with pytest.raises(BuildError, match=r"`types: \{c: float32\}`, and otherwise `types: \{c: float64\}`"):
        alone(tmp_path, model)
    assert_same_either_way(alone(tmp_path, model, types={"c": "float32"}), model, X)
    assert_same_either_way(expecting(tmp_path, model, {"prediction": model.predict(X)}, X), model, X)


def test_an_encoder_knows_its_numbers_as_csv_spells_them(tmp_path):
    X, y = ratios()
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["a"]), remainder="passthrough"
    )
    model = make_pipeline(encoder, Ridge()).fit(X[:TRAIN], y)
    served = alone(tmp_path, model)
    assert_same_either_way(served, model, X)
    assert served.compiled


@pytest.mark.parametrize("dtypes", [["float32", "float64", "int64"], ["float32"] * 3], ids=str)
def test_the_learners_of_an_opened_model_are_fed_as_the_whole(tmp_path, dtypes):
    X, y = table(["tenths", "tenths", "counts"], dtypes)
    forest = ensemble.RandomForestRegressor(20, max_depth=4, random_state=0)
    model = make_pipeline(StandardScaler(), forest).fit(X[:TRAIN], y)
    assert not np.allclose(model.predict(through_csv(X)), model.predict(X))
    (tmp_path / "opened.yaml").write_text(f"from: {saved(tmp_path, model)}")
    assert_same_either_way(ensembles.load(tmp_path / "opened.yaml"), model, X)


@pytest.mark.parametrize(("steps", "narrow"), [("branch", True), ("standard", False)])
def test_a_scaler_of_only_narrow_columns_is_found(tmp_path, steps, narrow):
    """Versions of scikit-learn round such a scaler's results differently."""
    X, y = ratios()
    spec = MemberSpec(path=saved(tmp_path, fitted(X, y, *STEPS[steps]())))
    loading = Loading(Files(tmp_path / "files"))
    tested = open_member(
        spec.map_files(lambda file: loading.files.add(tmp_path / file)), loading, Evidence(), ()
    )
    assert may_scale_in_float32(tested.member, tested.answered) == narrow
