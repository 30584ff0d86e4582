"""Compiled transformers against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import decomposition, feature_selection, preprocessing, random_projection
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from ensembles.data.from_frames import as_table
from ensembles.engine.flow import Flow
from ensembles.engine.importers import import_step
from ensembles.engine.steps.native_format import NativeFormat, from_native_matrix
from ensembles.errors import InputError
from ensembles.members import member_of
from ensembles.members.thread_limits import quiet_single_thread
from tests.ensembles.engine.parity import assert_compiles

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.lognormal(size=300), RNG.integers(1, 5, 300), RNG.uniform(1e9, 2e10, 300).round(-9)])
Y = RNG.integers(3, size=300)
PEOPLE = pd.DataFrame(
    {
        "age": np.where(RNG.random(300) < 0.1, np.nan, RNG.integers(18, 80, 300)),
        "town": RNG.choice(["Oslo", "Lima", "007", "Åre"], 300, p=[0.6, 0.3, 0.07, 0.03]),
        "floor": RNG.choice([1, 2, 30], 300),
        "note": [" ".join(RNG.choice(["red", "green", "blue", "big", "old"], 3)) for _ in range(300)],
    }
)


def fitted(*steps, rows=PEOPLE):
    with quiet_single_thread():
        return make_pipeline(*map(clone, steps)).fit(rows, Y)


def both_ways(transformer, rows):
    flow = Flow.numbers(rows.shape[1], rows.dtype.name, csr=sparse.issparse(rows))
    with quiet_single_thread():
        step, transformed = import_step(transformer, flow)
        results = (
            NativeFormat.of(transformed).to_native(step.run(from_native_matrix(rows))),
            transformer.transform(rows),
        )
    assert sparse.issparse(results[0]) == sparse.issparse(results[1])
    return [each.toarray() if sparse.issparse(each) else each for each in results]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "transformer",
    [
        StandardScaler(),
        preprocessing.MinMaxScaler((0.1, 0.7), clip=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.Normalizer("l1"),
        preprocessing.Binarizer(threshold=0.7),
        preprocessing.PowerTransformer(),
        preprocessing.PowerTransformer("box-cox", standardize=False),
        preprocessing.QuantileTransformer(n_quantiles=50),
        preprocessing.QuantileTransformer(n_quantiles=50, output_distribution="normal"),
        preprocessing.KBinsDiscretizer(7),
        preprocessing.PolynomialFeatures(4),
        preprocessing.PolynomialFeatures((2, 3), interaction_only=True),
        FunctionTransformer(np.log1p),
        FunctionTransformer(np.clip, kw_args={"a_min": 0.3, "a_max": None}),
        SimpleImputer(missing_values=2, add_indicator=True),
        make_union(StandardScaler(), "passthrough", FunctionTransformer(np.sqrt)),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_column_is_transformed_to_the_last_bit(transformer, dtype):
    rows = (X * [1, 1, 1e-6] if isinstance(transformer, preprocessing.PolynomialFeatures) else X).astype(
        dtype
    )
    with quiet_single_thread():
        transformer = clone(transformer).fit(rows[:200])
    tried = np.concatenate([rows, np.nextafter(rows, 0), np.nextafter(rows, np.inf), rows * 1.1])
    np.testing.assert_array_equal(*both_ways(transformer, tried))


@pytest.mark.parametrize(
    "transformer",
    [
        StandardScaler(with_mean=False),
        preprocessing.MaxAbsScaler(),
        preprocessing.Normalizer(),
        preprocessing.Normalizer("max"),
        preprocessing.PolynomialFeatures(3),
        feature_selection.SelectKBest(feature_selection.chi2, k=2),
        FunctionTransformer(np.log1p),
        make_union(preprocessing.Binarizer(), "passthrough").set_params(
            transformer_weights={"binarizer": 0.3}
        ),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_sparse_matrix_stays_sparse(transformer):
    rows = sparse.csr_matrix(X * (np.random.default_rng(1).random(X.shape) < 0.4))
    np.testing.assert_array_equal(*both_ways(clone(transformer).fit(rows, Y), rows))


@pytest.mark.parametrize(
    "transformer",
    [
        decomposition.PCA(2, whiten=True),
        decomposition.IncrementalPCA(2),
        decomposition.TruncatedSVD(2),
        decomposition.FastICA(2, random_state=0),
        random_projection.GaussianRandomProjection(2),
        LinearDiscriminantAnalysis(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_projection_gives_the_same_coordinates(transformer):
    rows = X * [1, 1, 1e-9]
    np.testing.assert_allclose(*both_ways(fitted(transformer, rows=rows)[0], rows), atol=1e-12)


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(),
        OneHotEncoder(handle_unknown="ignore", drop="first"),
        OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=30, drop=["Lima", 2]),
        OneHotEncoder(handle_unknown="ignore", max_categories=1, drop="first"),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, max_categories=3),
        preprocessing.TargetEncoder(),
        make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore")),
        make_pipeline(OneHotEncoder(handle_unknown="ignore"), feature_selection.SelectKBest(k=4)),
        make_pipeline(SimpleImputer(strategy="most_frequent", add_indicator=True), OrdinalEncoder()),
    ],
    ids=lambda step: type(step).__name__,
)
def test_known_unknown_and_missing_categories_are_encoded_as_in_training(encoder):
    columns = ["town"] if "constant" in str(encoder) else ["town", "floor"]
    model = fitted(make_column_transformer((encoder, columns), (SimpleImputer(), ["age"])), Ridge())
    tried = PEOPLE[:60].copy()
    tried["town"] = ["Oslo", "Lima", "007", "Åre", "7", None] * 10
    tried["floor"] = [1, 2, 30, 4, np.nan] * 12
    assert_compiles(model, tried)


def test_an_imputer_drops_a_column_that_was_empty_but_still_marks_its_missing_values():
    rows = np.where([True, False, False], np.nan, X)
    assert_compiles(fitted(SimpleImputer(add_indicator=True), Ridge(), rows=rows), np.vstack([rows, X])[::9])


def test_text_categories_and_numbers_go_side_by_side():
    text = make_pipeline(TfidfVectorizer(), feature_selection.SelectKBest(k=3))
    columns = make_column_transformer((OneHotEncoder(), ["town"]), (text, "note"), (SimpleImputer(), ["age"]))
    assert_compiles(fitted(columns, decomposition.TruncatedSVD(3), Ridge()), PEOPLE[:40])


def test_steps_that_pass_data_frames_find_their_columns_by_name():
    first = make_column_transformer(
        (SimpleImputer(), ["age"]), ("passthrough", ["town"]), verbose_feature_names_out=False
    )
    second = make_column_transformer((OneHotEncoder(), ["town"]), (StandardScaler(), ["age"]))
    assert_compiles(fitted(first.set_output(transform="pandas"), second, Ridge()), PEOPLE[:40])


def test_scaled_values_on_and_beside_each_threshold_reach_the_same_leaves():
    model = fitted(StandardScaler(), RandomForestRegressor(3, max_depth=5, random_state=0), rows=X)
    rows = []
    for tree in (each.tree_ for each in model[1].estimators_):
        for j, threshold in zip(
            tree.feature[tree.feature >= 0], tree.threshold[tree.feature >= 0], strict=True
        ):
            # Where the side changes: halfway between the float32 values around the threshold.
            near = np.float32(threshold)
            for other in np.nextafter(near, np.float32([-np.inf, np.inf])):
                on = (float(near) + float(other)) / 2 * model[0].scale_[j] + model[0].mean_[j]
                for value in (np.nextafter(on, -np.inf), on, np.nextafter(on, np.inf)):
                    rows.append(np.where(np.arange(3) == j, value, X[len(rows) % len(X)]))
    assert_compiles(model, np.array(rows))


@pytest.mark.parametrize(
    ("column", "value", "code"),
    [("town", "Bern", "unknown_category"), ("floor", 4, "unknown_category"), ("age", None, "missing_value")],
)
def test_an_error_names_the_row_and_the_column(column, value, code):
    columns = make_column_transformer((OneHotEncoder(), ["town", "floor"]), (StandardScaler(), ["age"]))
    rows = PEOPLE.fillna(40)
    member = assert_compiles(fitted(columns, Ridge(), rows=rows), rows[:5])
    rows.loc[280, column] = value
    with pytest.raises(InputError) as refused:
        member.run(as_table(member.schema, rows), {})
    assert (refused.value.code, refused.value.row, refused.value.column) == (code, 280, column)


@pytest.mark.parametrize(
    ("column", "value", "code"),
    [("town", "Bern", "unknown_category"), ("floor", -5, "out_of_range"), ("age", None, "missing_value")],
)
def test_an_error_describes_the_value_that_was_sent_and_not_a_steps_result(column, value, code):
    columns = make_column_transformer(
        (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan), ["town"]),
        (FunctionTransformer(np.log1p), ["floor"]),
        ("passthrough", ["age"]),
    )
    rows = PEOPLE[:9].fillna(40)
    member = assert_compiles(fitted(columns, Ridge(), rows=PEOPLE.fillna(40)), rows)
    rows.loc[7, column] = value
    with pytest.raises(InputError) as refused:
        member.run(as_table(member.schema, rows), {})
    assert (refused.value.code, refused.value.row, refused.value.column) == (code, 7, column)


def test_an_imputer_fills_a_word_that_marks_missing_values():
    rows = PEOPLE[["town"]].replace("Lima", "?")
    imputer = SimpleImputer(missing_values="?", strategy="most_frequent")
    assert_compiles(fitted(imputer, OneHotEncoder(), Ridge(), rows=rows), rows[:30])


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_a_projection_before_cuts_at_training_values_keeps_its_last_bits(in_a_branch):
    rng = np.random.default_rng(0)
    x, y = rng.lognormal(size=(1500, 1)).round(3), rng.integers(2, size=1500)
    projection = LinearDiscriminantAnalysis()
    projection = make_union(projection, "passthrough") if in_a_branch else projection
    model = make_pipeline(projection, StandardScaler(), HistGradientBoostingRegressor(max_iter=20)).fit(x, y)
    member = member_of("model", model)
    assert member.back, "the trees are still compiled"
    np.testing.assert_allclose(member.run(as_table(member.schema, x), {}).values[:, 0], model.predict(x))
