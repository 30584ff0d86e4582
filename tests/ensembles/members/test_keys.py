"""Each member key, against what the notebook computed."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    LabelEncoder,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)

import ensembles
from ensembles.builds.advice import advice
from ensembles.errors import BuildError, InputError
from tests.ensembles.members.notebook import (
    NUMBERS,
    WORDS,
    alone,
    as_a_worker_would,
    assert_same,
    customers,
    definition,
    saved,
)

X, y, amount = customers()
N, codes, LABELLED = X[NUMBERS], (y == "yes").astype(int), X.assign(churn=y)


def logistic(rows, target=y):
    return LogisticRegression(max_iter=2000).fit(rows, target)


def assert_compiled_and_same(ensemble, expected, rows=X):
    assert ensemble.members[0].compiled
    assert_same(ensemble, rows, expected)


def test_classes_name_the_codes_in_the_order_written(tmp_path):
    model = logistic(N, 1 - codes)
    ensemble = alone(tmp_path, model, classes=["yes", "no"])
    assert list(ensemble.predict(N)) == [["yes", "no"][code] for code in model.predict(N)]
    assert_same(ensemble, N, model.predict_proba(N)[:, ::-1])


def test_classes_come_from_a_label_encoder(tmp_path):
    ensemble = alone(tmp_path, logistic(N, codes), classes=saved(tmp_path, LabelEncoder().fit(y), "target"))
    assert list(ensemble.predict(N)) == list(logistic(N).predict(N))


def test_columns_name_a_bare_array(tmp_path):
    model = logistic(N.to_numpy())
    assert_compiled_and_same(
        alone(tmp_path, model, columns=NUMBERS), model.predict_proba(N.to_numpy()), X.iloc[:, ::-1]
    )


def test_key_finds_a_search_in_a_dict(tmp_path):
    search = GridSearchCV(LogisticRegression(), {"C": [0.001, 1]}, cv=2).fit(N, y)
    assert_compiled_and_same(
        alone(tmp_path, {"search": search, "auc": 0.8}, key="search"), search.predict_proba(N)
    )


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(("undo", "log"), [("exp", np.log), ("expm1", np.log1p)])
def test_output_undoes_a_logarithm(tmp_path, undo, log, native):
    model = (GaussianProcessRegressor(alpha=1) if native else Ridge()).fit(N, log(amount))
    assert_same(alone(tmp_path, model, output=undo), N, getattr(np, undo)(model.predict(N)))


def test_an_output_that_overflows_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"Row 1.*finite"):
        alone(tmp_path, Ridge().fit(N, np.log(amount)), output="exp").predict([[30, 60], [30, 1e9]])


@pytest.mark.parametrize("step", [MinMaxScaler(), RobustScaler(), SimpleImputer()])
def test_a_first_step_that_was_fitted_on_float32_needs_no_dtype(tmp_path, step):
    wide = N + 1e7
    model = make_pipeline(step, StandardScaler(), LogisticRegression()).fit(wide.astype("float32"), y)
    expected = model.predict_proba(wide.astype("float32"))
    assert abs(model.predict_proba(wide) - expected).max() > 1e-3
    assert_same(alone(tmp_path, model), wide, expected, 1e-5)


def test_dtype_feeds_float32(tmp_path):
    wide = N + 1e7
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(wide.astype("float32"), y)
    expected = model.predict_proba(wide.astype("float32"))
    assert not np.allclose(expected, model.predict_proba(wide), atol=1e-3)
    assert_same(alone(tmp_path, model, dtype="float32"), wide, expected, 1e-5)


@pytest.mark.parametrize("options", [{}, {"drop_first": True}, {"dummy_na": True}])
def test_dummies_take_the_raw_columns(tmp_path, options):
    raw = X.assign(plan=X["plan"].mask(X.index % 7 == 0), floor=X["age"] % 3)
    encoded = pd.get_dummies(raw, columns=[*WORDS, "floor"], **options)
    model = logistic(encoded)
    ensemble = alone(tmp_path, model, dummies=[*WORDS, "floor"])
    assert set(ensemble.schema.names) == set(raw)
    assert_compiled_and_same(ensemble, model.predict_proba(encoded), raw)


def test_data_names_the_category_that_drop_first_dropped(tmp_path):
    ensemble = alone(tmp_path, logistic(pd.get_dummies(X, drop_first=True)), LABELLED, dummies=WORDS)
    assert {i.name: i.categories for i in ensemble.schema.inputs}["zip"] == ("007", "042", "NA")


@pytest.mark.parametrize("data", [None, LABELLED], ids=["alone", "with data"])
def test_dummies_survive_lightgbms_renaming(tmp_path, data):
    model = (
        pytest.importorskip("lightgbm")
        .LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)
        .fit(pd.get_dummies(X), y)
    )
    assert_compiled_and_same(
        alone(tmp_path, model, data, dummies=WORDS), model.predict_proba(pd.get_dummies(X))
    )


def test_dummies_of_a_bare_array_are_named_by_columns(tmp_path):
    encoded = pd.get_dummies(X)
    scaler = StandardScaler().fit(encoded.to_numpy(float))
    model = logistic(scaled := scaler.transform(encoded.to_numpy(float)))
    ensemble = alone(
        tmp_path, model, dummies=WORDS, columns=list(encoded), before=[saved(tmp_path, scaler, "s")]
    )
    assert_compiled_and_same(ensemble, model.predict_proba(scaled))


def scaled_in_place():
    scaler, rows = StandardScaler().fit(N), pd.get_dummies(X)
    rows[NUMBERS] = scaler.transform(N)
    return [scaler], rows, {"dummies": WORDS}


def scaled_in_place_then_bare():
    before, rows, keys = scaled_in_place()
    return before, rows.to_numpy(float), keys | {"columns": list(rows)}


def scaled_whole():
    scaler = StandardScaler().fit(pd.get_dummies(X))
    return [scaler], scaler.transform(pd.get_dummies(X)), {"dummies": WORDS}


def label_encoded():
    encoders = {name: LabelEncoder().fit(LABELLED[name]) for name in (*WORDS, "churn")}
    return [encoders], X.assign(**{name: encoders[name].transform(X[name]) for name in WORDS}), {}


def label_encoded_then_scaled():
    before, rows, _ = label_encoded()
    scaler = StandardScaler().fit(rows)
    return [*before, scaler], scaler.transform(rows), {}


def ordinal_in_place():
    encoder, rows = OrdinalEncoder().fit(X[WORDS]), X.copy()
    rows[WORDS] = encoder.transform(X[WORDS])
    return [encoder], rows, {}


def one_hot_joined():
    encoder = OneHotEncoder().fit(X[WORDS])
    hot = pd.DataFrame(encoder.transform(X[WORDS]).toarray(), columns=encoder.get_feature_names_out())
    return [encoder], hot.join(N), {}


def whole_preprocessor():
    columns = make_column_transformer((OneHotEncoder(), WORDS), (StandardScaler(), NUMBERS)).fit(X)
    return [columns], columns.transform(X), {}


def three_in_a_row():
    steps = make_pipeline(SimpleImputer(), StandardScaler(), PCA(1)).fit(N)
    return list(steps), steps.transform(N), {}


NOTEBOOKS = [
    scaled_in_place,
    scaled_in_place_then_bare,
    scaled_whole,
    label_encoded,
    label_encoded_then_scaled,
    ordinal_in_place,
    one_hot_joined,
    whole_preprocessor,
    three_in_a_row,
]


@pytest.mark.parametrize("notebook", NOTEBOOKS)
def test_before_applies_each_transformer_to_its_own_columns(tmp_path, notebook):
    transformers, rows, keys = notebook()
    keys["before"] = [saved(tmp_path, each, f"before{i}") for i, each in enumerate(transformers)]
    model = RandomForestClassifier(5, random_state=0).fit(rows, y)
    assert_compiled_and_same(alone(tmp_path, model, **keys), model.predict_proba(rows))
    native = GaussianProcessRegressor(alpha=1).fit(rows, amount)
    member, output = as_a_worker_would(tmp_path, X, path=saved(tmp_path, native), **keys)
    assert member.why
    np.testing.assert_allclose(output.values[:, 0], native.predict(rows), atol=1e-9)


def test_before_may_drop_columns(tmp_path):
    columns = make_column_transformer((StandardScaler(), NUMBERS)).set_output(transform="pandas").fit(X)
    model = logistic(columns.transform(X))
    assert_same(
        alone(tmp_path, model, before=[saved(tmp_path, columns, "c")]),
        X,
        model.predict_proba(columns.transform(X)),
    )


def test_before_takes_a_vectoriser(tmp_path):
    texts = (X["plan"] + " in " + X["zip"]).tolist()
    vectoriser = TfidfVectorizer().fit(texts)
    model = logistic(vectoriser.transform(texts))
    ensemble = alone(tmp_path, model, before=[saved(tmp_path, vectoriser, "v")], columns=["note"])
    assert_compiled_and_same(
        ensemble, model.predict_proba(vectoriser.transform(texts)), pd.DataFrame({"note": texts})
    )


def test_a_scaler_in_the_models_own_dict_must_be_accounted_for(tmp_path):
    scaler = StandardScaler().fit(N)
    bundle = {"model": logistic(scaler.transform(N)), "scaler": scaler, "target": LabelEncoder().fit(y)}
    with pytest.raises(BuildError, match=r'"scaler".*before: \[model.joblib\].*before: \[\]'):
        alone(tmp_path, bundle, key="model")
    expected = bundle["model"].predict_proba(scaler.transform(N))
    assert_compiled_and_same(alone(tmp_path, bundle, key="model", before=["model.joblib"]), expected)
    assert_same(alone(tmp_path, bundle, key="model", before=[]), scaler.transform(N), expected)


def test_a_value_that_a_label_encoder_does_not_know_is_refused(tmp_path):
    (encoders,), rows, _ = label_encoded()
    ensemble = alone(tmp_path, logistic(rows), before=[saved(tmp_path, encoders, "e")])
    with pytest.raises(InputError, match='Row 1, column "zip"'):
        ensemble.predict(X[:2].assign(zip=["007", "999"]))


@pytest.mark.parametrize(
    ("model", "keys", "hint"),
    [
        ({"model": logistic(N), "cutoff": 0.9}, {}, '"model", "cutoff".*add `key: model`'),
        ({"model": logistic(N)}, {"key": "modle"}, 'Did you mean "model"'),
        (logistic(N), {"key": "model"}, "Remove `key`"),
        (logistic(pd.get_dummies(X)), {}, r'Add `dummies: \["plan", "zip"\]`'),
        (logistic(pd.get_dummies(X)), {"dummies": ["plna", "zip"]}, 'Did you mean "plan"'),
        (logistic(label_encoded()[1]), {}, "encoder under `before`"),
        (logistic(N, codes), {}, "`classes`"),
        (logistic(N, codes), {"classes": ["a", "b", "c"]}, "2 classes, and `classes` lists 3"),
        (logistic(N), {"classes": ["a", "b"]}, "trained on 0, 1"),
        (logistic(N), {"output": "exp"}, "for regressors"),
        (logistic(N.to_numpy()), {}, "`columns`"),
        (logistic(N.to_numpy()), {"columns": ["age"]}, "takes 2 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_missing_or_wrong_key_is_named(tmp_path, model, keys, hint):
    with pytest.raises(BuildError, match=hint):
        alone(tmp_path, model, LABELLED, **keys)


def test_other_members_columns_reveal_a_missing_key(tmp_path):
    (columns,), rows, _ = whole_preprocessor()
    whole = saved(tmp_path, make_pipeline(columns, logistic(rows)), "whole")
    members = {"whole": whole, "dummies": saved(tmp_path, logistic(pd.get_dummies(X)), "dummies")}
    (hint,) = advice(ensembles.load(definition(tmp_path, members)))
    assert hint.startswith('Member "dummies"')
    assert 'dummies: ["plan", "zip"]' in hint
    with pytest.raises(BuildError, match="`before`"):
        ensembles.load(
            definition(tmp_path, {"whole": whole, "coded": saved(tmp_path, logistic(label_encoded()[1]))})
        )


def test_a_missing_scaler_shows_in_the_log_loss(tmp_path):
    scaler = StandardScaler().fit(N)
    model = logistic(pd.DataFrame(scaler.transform(N), columns=NUMBERS))
    model.coef_ /= 8
    assert "`before`" in next(advice(alone(tmp_path, model, LABELLED)))
    assert not list(advice(alone(tmp_path, model, LABELLED, before=[saved(tmp_path, scaler, "s")])))
