"""Models that hold other models, against scikit-learn."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingClassifier,
    BaggingRegressor,
    GradientBoostingClassifier,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PowerTransformer, QuantileTransformer, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from ensembles.members import member_of
from tests.ensembles.engine.parity import assert_compiles
from tests.ensembles.engine.samples import check, encoded, fitted, mixed, numbers, texts, values, why_native

TREE = DecisionTreeClassifier(max_depth=3, random_state=0)
CLASSIFIERS = [
    ("linear", LogisticRegression()),
    ("gone", "drop"),
    ("tree", TREE),
    ("near", KNeighborsClassifier()),
]
REGRESSORS = [("ridge", Ridge()), ("tree", DecisionTreeRegressor(random_state=0)), ("svm", SVR())]
FEW = {"n_estimators": 4, "random_state": 0}


def name(model):
    return " ".join(str(model).split())[:90]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        VotingClassifier(CLASSIFIERS, voting="soft", weights=[1, 9, 2, 0.5]),
        VotingClassifier(CLASSIFIERS, weights=[0.1, 9, 0.2, 0.3]),
        VotingClassifier(CLASSIFIERS[:3]),
        StackingClassifier([*CLASSIFIERS, ("svm", SVC())], cv=2),
        StackingClassifier(CLASSIFIERS, TREE, cv=2, stack_method="predict", passthrough=True),
        OneVsRestClassifier(LogisticRegression()),
        OneVsRestClassifier(SVC()),
        OneVsRestClassifier(KNeighborsClassifier(3)),
        OneVsRestClassifier(GradientBoostingClassifier(**FEW)),
        BaggingClassifier(max_features=0.6, bootstrap_features=True, **FEW),
        BaggingClassifier(max_samples=4, **FEW),
        BaggingClassifier(LogisticRegression(), max_features=0.7, **FEW),
        BaggingClassifier(KNeighborsClassifier(2), max_samples=4, bootstrap=False, **FEW),
        BaggingClassifier(RidgeClassifier(), **FEW),
        AdaBoostClassifier(n_estimators=12, random_state=0),
        AdaBoostClassifier(DecisionTreeClassifier(), **FEW),
        AdaBoostClassifier(GaussianNB(), **FEW),
        GridSearchCV(LinearSVC(), {"C": [0.1, 1]}, cv=2),
        DummyClassifier(),
        DummyClassifier(strategy="constant", constant=1),
    ],
    ids=name,
)
def test_classifiers_of_classifiers_agree(model, classes):
    check(encoded(model), mixed(), classes)


@pytest.mark.parametrize(
    "model",
    [
        VotingRegressor(REGRESSORS, weights=[3, 1, 2]),
        StackingRegressor(REGRESSORS, cv=2, passthrough=True),
        BaggingRegressor(max_features=3, **FEW),
        BaggingRegressor(KNeighborsRegressor(), max_features=3, bootstrap=False, **FEW),
        AdaBoostRegressor(n_estimators=9, random_state=0),
        AdaBoostRegressor(Ridge(), **FEW),
        DummyRegressor(strategy="median"),
    ],
    ids=name,
)
def test_regressors_of_regressors_agree(model):
    check(model, numbers())


@pytest.mark.parametrize(
    "model",
    [
        StackingClassifier([("bayes", MultinomialNB()), ("svm", LinearSVC())], cv=2, passthrough=True),
        OneVsRestClassifier(MultinomialNB()),
        CalibratedClassifierCV(LinearSVC(), cv=2),
        BaggingClassifier(max_features=0.5, **FEW),
        AdaBoostClassifier(**FEW),
    ],
    ids=name,
)
def test_wrappers_agree_on_sparse_text(model):
    check(
        make_pipeline(make_column_transformer((TfidfVectorizer(), "text"), sparse_threshold=1), model),
        texts(),
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: VotingClassifier([("a", inner), ("b", encoded(TREE))], voting="soft"),
        lambda inner: StackingClassifier([("a", inner), ("b", encoded(TREE))], cv=2),
        lambda inner: CalibratedClassifierCV(inner, cv=2),
        FixedThresholdClassifier,
        OneVsRestClassifier,
    ],
)
def test_pipelines_inside_a_wrapper_get_the_raw_columns(wrap):
    check(wrap(encoded(LogisticRegression())), mixed(), 2)


# Fitting a temperature, scikit-learn takes numeric labels as indices, and reads beyond its arrays.
@pytest.mark.parametrize("classes", [("no", "yes"), ("a", "b", "c")], ids=len)
@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize(("inner", "ensemble"), [(SVC(), False), (GaussianNB(), True)], ids=name)
def test_calibration_agrees(inner, ensemble, method, classes):
    check(CalibratedClassifierCV(inner, method=method, cv=2, ensemble=ensemble), numbers(), classes)


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9, pos_label=-1),
        FixedThresholdClassifier(
            LogisticRegression(), threshold=1, pos_label=-1, response_method="decision_function"
        ),
        FixedThresholdClassifier(KNeighborsClassifier(4)),
        FixedThresholdClassifier(SVC()),
        TunedThresholdClassifierCV(GaussianNB(), scoring="recall", cv=2),
    ],
    ids=name,
)
def test_a_threshold_decides_the_vote(model):
    check(model, numbers(), 2)


def test_frozen_models_and_transformers_agree():
    x = numbers()
    inner, scaler = FrozenEstimator(fitted(LinearSVC(), x)), FrozenEstimator(StandardScaler().fit(x * 3))
    check(make_pipeline(scaler, CalibratedClassifierCV(inner)), x)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"func": np.log1p, "inverse_func": np.expm1},
        {"transformer": make_pipeline(MinMaxScaler((-3, 5)), PowerTransformer())},
        {"transformer": PowerTransformer("box-cox", standardize=False)},
        {"transformer": QuantileTransformer(n_quantiles=30)},
        {"transformer": QuantileTransformer(n_quantiles=30, output_distribution="normal")},
    ],
    ids=name,
)
def test_a_transformed_target_is_turned_back(options):
    x = numbers()
    x[-4:] *= 5
    check(TransformedTargetRegressor(Ridge(), **options), x)


def test_one_vs_rest_keeps_zeros_where_no_class_claims_a_row():
    x = numbers(300)
    model = fitted(OneVsRestClassifier(DecisionTreeClassifier(random_state=0)), x, 5)
    assert (values(assert_compiles(model, x[-45:]), x).sum(axis=1) == 0).any()


def test_tied_neighbours_inside_a_wrapper_do_not_keep_it_from_compiling():
    x = np.random.default_rng(0).integers(3, size=(300, 17)) * 1.0
    assert member_of("model", fitted(StackingClassifier(CLASSIFIERS, cv=2), x)).compiled


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (TransformedTargetRegressor(func=np.cbrt, inverse_func=lambda y: y**3), "<lambda>"),
        (VotingClassifier([("near", KNeighborsClassifier(p=3))]), "its metric"),
        (DummyClassifier(strategy="uniform"), "at random"),
    ],
)
def test_what_is_not_compiled_says_why(model, why):
    assert why in why_native(model, numbers())
