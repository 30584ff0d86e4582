"""Small models of every proven kind, trained under one version of the libraries and asked under another.

    python samples.py write FOLDER    saves the models, and samples.json with their answers
    python samples.py read LIST       prints, as JSON, how the files that LIST names answer under this version

It runs in the environments of .ci/libraries, which have neither Votary nor pytest, on libraries as old as
scikit-learn 1.2. A sample that a version cannot train is left out there.
"""

import importlib
import io
import json
import pickle
import sys
import warnings
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import sklearn
import xgboost
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import chi2
from sklearn.utils import all_estimators

VERSIONS = {
    "scikit-learn": sklearn.__version__,
    "XGBoost": xgboost.__version__,
    "LightGBM": lightgbm.__version__,
    "CatBoost": catboost.__version__,
}
METHODS = ("predict", "predict_proba", "decision_function", "transform")
with warnings.catch_warnings(action="ignore"):
    importlib.import_module("sklearn.experimental.enable_iterative_imputer")
    CLASSES = dict(all_estimators())


def tables(count, seed):
    """The same rows in each form that a sample takes."""
    rng = np.random.RandomState(seed)
    numbers = pd.DataFrame(rng.uniform(0.1, 4, (count, 4)), columns=["a", "b", "c", "d"])
    words = pd.DataFrame({name: rng.choice(list("pqrs"), count, p=[0.5, 0.3, 0.15, 0.05]) for name in "uv"})
    return {
        "numbers": numbers,
        "float32": numbers.astype("float32"),
        "gaps": numbers.mask(rng.rand(count, 4) < 0.15),
        "codes": numbers.astype(int),
        "words": words.astype(object),
        "mixed": numbers.join(words.astype(object)),
        "categories": numbers.join(words.astype(pd.CategoricalDtype(list("srqp")))),
        "text": [
            " ".join(rng.choice(["red", "Green", "the", "blüe", "sky", "sea"], 5)) for _ in range(count)
        ],
        "column": numbers["a"].to_numpy(),
        "records": numbers.join(words).to_dict("records"),
    }


def unusual(rows):
    """Rows with missing values, with values beyond those seen, and with the categories in another order."""
    if not hasattr(rows, "columns"):
        return []
    missing, far, reordered = rows.mask(np.arange(rows.size).reshape(rows.shape) % 5 == 0), rows.copy(), []
    for name, column in rows.items():
        far[name] = column * 9 if column.dtype.kind in "fi" else column.where(column != "p", np.nan)
        if column.dtype == object:
            far[name] = column.where(column != "p", "new")
        elif column.dtype == "category":
            reordered = [rows.assign(**{name: column.cat.reorder_categories(list("pqrs"))})]
    return [missing, far, *reordered]


TRAINING = tables(90, 0)
ASKED = {form: [rows, *unusual(rows)] for form, rows in tables(30, 1).items()}
_signal = TRAINING["numbers"].eval("a + b * c / 3").to_numpy() + (TRAINING["words"]["u"] == "q").to_numpy()
TARGETS = {
    "number": _signal,
    "share": _signal / 11,
    "two": (_signal > 3.5).astype(int),
    "three": np.digitize(_signal, [2.8, 4.2]),
}


def new(name, *arguments, **options):
    """An estimator that is small and quick to train."""
    model = CLASSES[name](*arguments, **options)
    quick = {"n_estimators": 3, "random_state": 0, "cv": 2, "n_components": 2, "n_quantiles": 20}
    if name.startswith(("MLP", "Hist", "Logistic", "Latent")):
        quick |= {"max_iter": 8, "hidden_layer_sizes": (5,), "min_samples_leaf": 5, "Cs": 2}
    known = model.get_params(deep=False)
    return model.set_params(**{k: v for k, v in quick.items() if k in known and k not in options})


def bayes():
    return new("GaussianNB")


def ridge():
    return new("Ridge")


def pair(make):
    return [("one", make()), ("other", make())]


def plainly(names):
    return {name: [{}] for name in names.split()}


def each(name, *values):
    return [{name: value} for value in values]


def columns(**options):
    steps = [
        ("n", new("MinMaxScaler"), ["a", "b"]),
        ("w", new("OneHotEncoder", handle_unknown="ignore"), ["u"]),
    ]
    return {"transformers": steps, **options}


GAPS = {"form": "gaps"}
TREES = [{}, GAPS, {"max_depth": 3}, {"form": "categories", "categorical_features": ["u", "v"]}]
NEIGHBOURS = [{}, {"weights": "distance", "algorithm": "brute", "p": 1}, {"algorithm": "ball_tree"}]
KERNELS = each("kernel", "rbf", "linear", "poly", "sigmoid")
HISTOGRAMS = [
    {},
    GAPS,
    {"form": "codes", "categorical_features": [2]},
    {"form": "categories", "categorical_features": "from_dtype"},
]
WORDS = [{"form": "text", **more} for more in ({}, {"ngram_range": (1, 2)}, {"analyzer": "char_wb"})]

# By class, the options to train it with. `form` names its rows.
CLASSIFIERS = {
    **plainly("BernoulliNB ComplementNB GaussianNB MultinomialNB LinearSVC Perceptron"),
    **plainly("RidgeClassifier RidgeClassifierCV GaussianProcessClassifier"),
    **dict.fromkeys(("DecisionTreeClassifier", "ExtraTreeClassifier"), TREES),
    **dict.fromkeys(("RandomForestClassifier", "ExtraTreesClassifier"), TREES),
    **dict.fromkeys(
        ("LogisticRegression", "LogisticRegressionCV"),
        (
            *each("solver", "lbfgs", "liblinear", "saga", "newton-cholesky"),
            *each("multi_class", "ovr", "multinomial"),
        ),
    ),
    **dict.fromkeys(("SVC", "NuSVC"), (*KERNELS, {"probability": True}, {"break_ties": True})),
    "AdaBoostClassifier": [{}, {"algorithm": "SAMME"}],
    "BaggingClassifier": [{}, {"estimator": bayes(), "max_features": 2}],
    "CalibratedClassifierCV": [
        {"estimator": make(), "method": method, "ensemble": ensemble}
        for make, ensemble in ((bayes, True), (lambda: new("LinearSVC"), False))
        for method in ("sigmoid", "isotonic", "temperature")
    ],
    "CategoricalNB": [{"form": "codes"}],
    "DummyClassifier": [{}],
    "FixedThresholdClassifier": [{"estimator": bayes(), "threshold": 0.2}],
    "GradientBoostingClassifier": [{}, {"loss": "exponential"}, {"init": "zero"}],
    "GridSearchCV": [{"estimator": bayes(), "param_grid": {"var_smoothing": [0.1, 1]}}],
    "HistGradientBoostingClassifier": HISTOGRAMS,
    "KNeighborsClassifier": NEIGHBOURS,
    "LinearDiscriminantAnalysis": [{"n_components": None, "solver": solver} for solver in ("svd", "eigen")],
    "MLPClassifier": each("activation", "relu", "tanh", "logistic"),
    "NearestCentroid": [{}],
    "OneVsOneClassifier": [{"estimator": bayes()}],
    "OneVsRestClassifier": [{"estimator": bayes()}, {"estimator": new("LinearSVC")}],
    "Pipeline": [{"steps": [("scale", new("MinMaxScaler")), ("skip", "passthrough"), ("model", bayes())]}],
    "QuadraticDiscriminantAnalysis": [{}, {"reg_param": 0.2}, {"solver": "eigen", "shrinkage": 0.2}],
    "RandomizedSearchCV": [{"estimator": bayes(), "param_distributions": {"var_smoothing": [0.1, 1]}}],
    "SGDClassifier": each("loss", "hinge", "log_loss", "modified_huber"),
    "StackingClassifier": [
        {"estimators": pair(bayes), "final_estimator": bayes(), "passthrough": through}
        for through in (False, True)
    ],
    "TunedThresholdClassifierCV": [{"estimator": bayes(), "thresholds": 5}],
    "VotingClassifier": [
        {"estimators": pair(bayes), "voting": how, "weights": [1, 2]} for how in ("hard", "soft")
    ],
}
REGRESSORS = {
    **plainly("LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV"),
    **plainly("ARDRegression BayesianRidge HuberRegressor Lars LassoLars LinearSVR"),
    **plainly("GammaRegressor PoissonRegressor SGDRegressor DummyRegressor"),
    **plainly("GaussianProcessRegressor KernelRidge RANSACRegressor"),
    **dict.fromkeys(("DecisionTreeRegressor", "ExtraTreeRegressor"), TREES),
    **dict.fromkeys(("RandomForestRegressor", "ExtraTreesRegressor"), TREES),
    **dict.fromkeys(("SVR", "NuSVR"), KERNELS),
    "AdaBoostRegressor": [{}],
    "BaggingRegressor": [{}, {"estimator": ridge(), "max_features": 2}],
    "GradientBoostingRegressor": each("loss", "squared_error", "absolute_error", "huber", "quantile"),
    "HistGradientBoostingRegressor": [*HISTOGRAMS, *each("loss", "poisson", "gamma", "absolute_error")],
    "IsotonicRegression": [{"form": "column", "out_of_bounds": "clip"}],
    "KNeighborsRegressor": NEIGHBOURS,
    "MLPRegressor": [{}, {"loss": "poisson"}],
    "PLSRegression": [{}],
    "QuantileRegressor": [{"solver": "highs", "alpha": 0}],
    "StackingRegressor": [{"estimators": pair(ridge), "final_estimator": ridge(), "passthrough": True}],
    "TransformedTargetRegressor": [
        {"regressor": ridge(), "func": np.log1p, "inverse_func": np.expm1},
        {"regressor": ridge(), "transformer": new("MinMaxScaler")},
    ],
    "TweedieRegressor": each("power", 0, 1.5),
    "VotingRegressor": [{"estimators": pair(ridge), "weights": [1, 2]}],
}
TRANSFORMERS = {
    **plainly("Binarizer Normalizer VarianceThreshold SelectPercentile Nystroem"),
    **plainly("RBFSampler TruncatedSVD KernelPCA FastICA"),
    **dict.fromkeys(("KNNImputer", "MissingIndicator", "IterativeImputer"), (GAPS,)),
    **dict.fromkeys(("CountVectorizer", "HashingVectorizer"), WORDS),
    **dict.fromkeys(("RFE", "RFECV", "SelectFromModel"), ({"estimator": new("LinearSVC")},)),
    "ColumnTransformer": [
        {"form": "mixed", **columns()},
        {"form": "mixed", **columns(sparse_threshold=1, transformer_weights={"n": 2})},
        {"form": "mixed", **columns(remainder="passthrough")},
        {
            "form": "mixed",
            "transformers": [("n", "passthrough", list("abcd")), ("w", new("OneHotEncoder"), ["u", "v"])],
        },
    ],
    "DictVectorizer": [{"form": "records"}],
    "FeatureUnion": [{"transformer_list": pair(lambda: new("MinMaxScaler"))}],
    "FunctionTransformer": [{}, {"func": np.log1p, "validate": True, "feature_names_out": "one-to-one"}],
    "KBinsDiscretizer": each("encode", "onehot", "ordinal"),
    "KMeans": [{"n_clusters": 3, "n_init": 1}],
    "LabelEncoder": [{"form": "labels"}],
    "MaxAbsScaler": [{}, {"clip": True}],
    "MinMaxScaler": [{}, {"clip": True}, {"form": "float32"}],
    "OneHotEncoder": [
        {"form": "words", **more}
        for more in (
            {},
            {"handle_unknown": "ignore", "sparse_output": False},
            {"handle_unknown": "ignore", "drop": "first"},
            {"handle_unknown": "infrequent_if_exist", "min_frequency": 15, "drop": "if_binary"},
            {"handle_unknown": "warn", "min_frequency": 15},
        )
    ],
    "OrdinalEncoder": [
        {"form": "words", "handle_unknown": "use_encoded_value", "unknown_value": -1, **more}
        for more in ({}, {"encoded_missing_value": -2}, {"min_frequency": 15})
    ],
    "PCA": [{}, {"whiten": True}],
    "PolynomialFeatures": [{}, {"degree": 3, "interaction_only": True, "include_bias": False}],
    "PowerTransformer": each("method", "yeo-johnson", "box-cox"),
    "QuantileTransformer": each("output_distribution", "uniform", "normal"),
    "RobustScaler": [{}, {"form": "float32"}],
    "SelectKBest": [{"k": 2}, {"k": 2, "score_func": chi2}],
    "SimpleImputer": [
        GAPS,
        {**GAPS, "strategy": "median", "add_indicator": True},
        {"form": "words", "strategy": "most_frequent"},
        {"form": "words", "strategy": "constant"},
    ],
    "StandardScaler": [{}, {"with_mean": False}, GAPS, {"form": "float32"}],
    "TargetEncoder": [{"form": "words"}],
    "TfidfTransformer": [{"form": "codes"}],
    "TfidfVectorizer": [*WORDS, {"form": "text", "sublinear_tf": True, "stop_words": "english"}],
}
TRAINING["labels"], ASKED["labels"] = list("pqrsqp"), [list("sqp")]


def scikit_learn_models():
    """Each sample's name, the form of its rows, its target, and a function that makes it."""
    for table, targets in (
        (CLASSIFIERS, ("two", "three")),
        (REGRESSORS, ("number",)),
        (TRANSFORMERS, ("two",)),
    ):
        for name, variants in table.items():
            for number, variant in enumerate(variants):
                options = {key: value for key, value in variant.items() if key != "form"}
                for target in targets:
                    form = variant.get("form", "numbers")
                    yield (
                        f"{name}-{number}-{target}",
                        form,
                        target,
                        lambda n=name, o=options: clone(new(n, **o)),
                    )
    frozen = bayes().fit(TRAINING["numbers"], TARGETS["two"])
    yield "FrozenEstimator-0-two", "numbers", "two", lambda: CLASSES["FrozenEstimator"](frozen)


def booster_models(classifier, regressor, key, objectives, variants):
    """Every objective by itself, and every variant for each kind of target."""
    plain = {"number": regressor, "two": classifier, "three": classifier}
    for target, names in objectives.items():
        for name in names:
            make = plain.get(target, regressor)
            yield f"{name.replace(':', '_')}-{target}", "gaps", target, lambda m=make, n=name: m(**{key: n})
    for name, variant in variants.items():
        options = {key: value for key, value in variant.items() if key != "form"}
        for target, make in plain.items():
            yield f"{name}-{target}", variant.get("form", "gaps"), target, lambda m=make, o=options: m(**o)


def xgboost_models():
    def sized(kind):
        def make(**options):
            small = {"n_estimators": 5, "n_jobs": 1, "verbosity": 0}
            if options.get("booster") != "gblinear":
                small |= {"max_depth": 3, "tree_method": "hist"}
            if options.get("objective") == "reg:quantileerror":
                small |= {"quantile_alpha": 0.7}
            return kind(**small | options)

        return make

    losses = [
        "squarederror",
        "squaredlogerror",
        "absoluteerror",
        "pseudohubererror",
        "quantileerror",
        "gamma",
        "tweedie",
    ]
    objectives = {
        "number": [*(f"reg:{loss}" for loss in losses), "count:poisson", "survival:cox"],
        "share": ["reg:logistic"],
        "two": ["binary:logistic", "binary:logitraw", "binary:hinge"],
        "three": ["multi:softprob", "multi:softmax"],
    }
    variants = {
        "dart": {"booster": "dart", "rate_drop": 0.5},
        "linear": {"booster": "gblinear", "form": "numbers"},
        "categories": {"enable_categorical": True, "max_cat_to_onehot": 1, "form": "categories"},
        "forest": {"num_parallel_tree": 2, "subsample": 0.7, "tree_method": "exact"},
        "vectors": {"multi_strategy": "multi_output_tree"},
        "stopped": {"early_stopping_rounds": 2, "n_estimators": 30, "learning_rate": 1.5},
    }
    kinds = sized(xgboost.XGBClassifier), sized(xgboost.XGBRegressor)
    return booster_models(*kinds, "objective", objectives, variants)


def lightgbm_models():
    def sized(kind):
        return lambda **options: kind(n_estimators=5, min_child_samples=5, n_jobs=1, verbose=-1, **options)

    objectives = {
        "number": [
            "regression",
            "regression_l1",
            "huber",
            "fair",
            "poisson",
            "quantile",
            "mape",
            "gamma",
            "tweedie",
        ],
        "share": ["cross_entropy", "cross_entropy_lambda"],
        "two": ["binary"],
        "three": ["multiclass", "multiclassova"],
    }
    variants = {
        "dart": {"boosting_type": "dart", "drop_rate": 0.5},
        "forest": {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1},
        "linear": {"linear_tree": True},
        "categories": {"min_data_per_group": 2, "cat_smooth": 1, "form": "categories"},
        "zeros": {"zero_as_missing": True, "form": "codes"},
    }
    kinds = sized(lightgbm.LGBMClassifier), sized(lightgbm.LGBMRegressor)
    return booster_models(*kinds, "objective", objectives, variants)


def catboost_models():
    def sized(kind):
        small = {"iterations": 4, "depth": 3, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
        return lambda **options: kind(**small, **options)

    objectives = {
        "number": ["RMSE", "MAE", "Quantile", "Poisson", "Tweedie:variance_power=1.5", "Huber:delta=1"],
        "two": ["Logloss", "CrossEntropy"],
        "three": ["MultiClass", "MultiClassOneVsAll"],
    }
    variants = {
        "categories": {"cat_features": ["u", "v"], "form": "mixed"},
        "one_hot": {"cat_features": ["u", "v"], "one_hot_max_size": 9, "form": "mixed"},
        "depthwise": {"grow_policy": "Depthwise"},
    }
    kinds = sized(catboost.CatBoostClassifier), sized(catboost.CatBoostRegressor)
    return booster_models(*kinds, "loss_function", objectives, variants)


MODELS = {
    "scikit-learn": scikit_learn_models,
    "XGBoost": xgboost_models,
    "LightGBM": lightgbm_models,
    "CatBoost": catboost_models,
}


def fit(model, form, target):
    rows, labels = TRAINING[form], TARGETS[target]
    if form == "labels":
        return model.fit(rows)
    if getattr(model, "early_stopping_rounds", None):
        return model.fit(rows[:60], labels[:60], eval_set=[(rows[60:], labels[60:])], verbose=False)
    return model.fit(rows, labels)


def as_numbers(answer):
    if hasattr(answer, "toarray"):  # hashed text has a million columns
        return np.r_[answer.shape, *answer.sorted_indices().nonzero(), answer.sorted_indices().data]
    cells = np.ravel(answer)
    if cells.dtype == object:
        return np.array([sum(cell.encode()) if isinstance(cell, str) else cell for cell in cells], float)
    return cells.astype(float)


def answers(model, form):
    """By method and batch, what the model answers. A call that fails is left out."""
    found = {}
    for number, rows in enumerate(ASKED[form]):
        if isinstance(model, xgboost.Booster):
            rows = xgboost.DMatrix(rows, enable_categorical=True, nthread=1)
        for method in METHODS:
            if method == "decision_function" and isinstance(model, lightgbm.LGBMModel):
                continue  # only some versions have it, and probabilities are asked for in its place
            with suppress(Exception):
                found[f"{method} {number}"] = as_numbers(getattr(model, method)(rows)).tolist()
    return found


def load(path):
    if path.suffix == ".pkl":
        return pickle.loads(path.read_bytes())
    if path.suffix == ".txt":
        return lightgbm.Booster(model_file=str(path))
    if path.suffix == ".cbm":
        return catboost.CatBoost().load_model(str(path))
    return xgboost.Booster(model_file=str(path))


def save(library, model, stem):
    """Save the model in each of its library's formats, and give the files."""
    native = {"XGBoost": (".json", ".ubj"), "LightGBM": (".txt",), "CatBoost": (".cbm",)}.get(library, ())
    Path(f"{stem}.pkl").write_bytes(pickle.dumps(model))
    for suffix in native:
        getattr(model, "booster_", model).save_model(f"{stem}{suffix}")
    return [Path(f"{stem}{suffix}") for suffix in (".pkl", *native)]


def estimators_in(model):
    """The name and the plain attributes of each public estimator in a pickle of this model."""
    found = {}

    class Noting(pickle.Pickler):
        def persistent_id(self, part):
            if isinstance(part, BaseEstimator) and type(part).__module__.startswith("sklearn."):
                plain = {k: v for k, v in vars(part).items() if isinstance(v, str | bool)}
                classes = list(range(len(vars(part).get("classes_", ()))))
                found[type(part).__name__] = plain | {"classes_": classes}

    Noting(io.BytesIO()).dump(model)
    return {name: attributes for name, attributes in found.items() if not name.startswith("_")}


def write(folder):
    folder.mkdir(parents=True)
    samples = {}
    for library, models in MODELS.items():
        for name, form, target, make in models():
            try:
                model = fit(make(), form, target)
            except Exception:
                continue
            for path in save(library, model, folder / f"{library}-{name}"):
                samples[path.name] = {
                    "library": library,
                    "form": form,
                    "estimators": estimators_in(model),
                    "model": answers(model, form),
                }
                if path.suffix != ".pkl":  # a library's own file is opened as a bare booster
                    samples[path.name]["file"] = answers(load(path), form)
    (folder / "samples.json").write_text(json.dumps({"versions": VERSIONS, "samples": samples}))


def verdict(path, sample):
    """Gives "same", or "fails" if it does not load or answers nothing, or else how it differs."""
    try:
        found = answers(load(path), sample["form"])
    except Exception:
        return "fails"
    if not found.keys() & {"predict 0", "transform 0"}:
        return "fails"
    tolerance = 1e-5 if sample["library"] == "XGBoost" else 1e-9
    for call, expected in sample.get("file", sample["model"]).items():
        if len(found.get(call, ())) != len(expected):
            return f"refuses {call}"
        if not np.allclose(found[call], expected, tolerance, tolerance, equal_nan=True):
            return f"differs in {call}"
    return "same"


@cache
def samples_in(folder):
    return json.loads((folder / "samples.json").read_text())["samples"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    xgboost.set_config(verbosity=0)
    command, place = sys.argv[1], Path(sys.argv[2])
    if command == "write":
        write(place)
    else:
        paths = map(Path, place.read_text().splitlines())
        with redirect_stdout(sys.stderr):
            verdicts = {str(path): verdict(path, samples_in(path.parent)[path.name]) for path in paths}
        print(json.dumps(verdicts))
