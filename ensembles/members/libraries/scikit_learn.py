"""The adapter for scikit-learn, and the one for classes of other packages that follow its API."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, Literal

import numpy as np

from ensembles.members.libraries.adapter import Adapter, Landmarks, package_of
from ensembles.members.libraries.tree_checks import check_nodes, require_sound, within

MAX_NODES = 200  # how many of a tree's nodes are read for typical values and landmarks
MAX_ROWS = 32  # and how many of the rows or bins that a step keeps

# The arrays in which steps keep training values, or medians and quantiles, with one entry for each column.
_LANDMARKS: list[tuple[Literal["values", "cuts"], tuple[str, ...]]] = [
    ("values", ("data_min_", "data_max_", "max_abs_", "_fit_X", "support_vectors_")),
    ("cuts", ("center_", "quantiles_")),
]

_ARGMAX_CLASSIFIERS = (
    "BaggingClassifier",
    "CalibratedClassifierCV",
    "DecisionTreeClassifier",
    "ExtraTreesClassifier",
    "RandomForestClassifier",
)

# Where each meta-estimator keeps the models that it hands its own rows to.
_INNER_MODELS: dict[str, Callable[[Any], list[Any]]] = {
    "CalibratedClassifierCV": lambda model: [model.calibrated_classifiers_[0].estimator],
    "TransformedTargetRegressor": lambda model: [model.regressor_],
    **dict.fromkeys(
        ("FixedThresholdClassifier", "TunedThresholdClassifierCV", "SelfTrainingClassifier"),
        lambda model: [getattr(model, "estimator_", model.estimator)],
    ),
    **dict.fromkeys(
        ("VotingClassifier", "VotingRegressor", "StackingClassifier", "StackingRegressor"),
        lambda model: model.estimators_,
    ),
    **dict.fromkeys(("OneVsRestClassifier", "OneVsOneClassifier"), lambda model: model.estimators_[:1]),
}


class ScikitLearn(Adapter):
    name = "scikit-learn"
    packages: tuple[str, ...] = ("sklearn",)
    placeholder_prefixes: tuple[str, ...] = ()
    mlflow_flavour = ("sklearn", "pickled_model")
    skops_types = (
        "sklearn.calibration._CalibratedClassifier",
        "sklearn.calibration._SigmoidCalibration",
        "sklearn.calibration._TemperatureScaling",
        "sklearn.compose._column_transformer._RemainderColsList",
        "sklearn.compose._column_transformer.make_column_selector",
        "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
        "sklearn.metrics._scorer._PassthroughScorer",
        "sklearn.metrics._scorer._Scorer",
        "sklearn.neighbors._ball_tree.BallTree",
        "sklearn.neighbors._kd_tree.KDTree",
        "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
        "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
        "sklearn.tree._tree.Tree",
        "sklearn.utils._bunch.Bunch",
        "sklearn.utils.validation.check_array",
    )
    # These hold nothing but arithmetic: scores, splitters, distances and kernels.
    skops_modules = (
        "sklearn.feature_selection._mutual_info",
        "sklearn.feature_selection._univariate_selection",
        "sklearn.gaussian_process.kernels",
        "sklearn.metrics._classification",
        "sklearn.metrics._dist_metrics",
        "sklearn.metrics._ranking",
        "sklearn.metrics._regression",
        "sklearn.model_selection._split",
    )

    def check_indices(self, part: Any) -> None:
        attributes = getattr(part, "__dict__", {})
        if "tree_" in attributes:
            _check_tree(part.tree_, attributes.get("n_features_in_", 0))
        elif "_predictors" in attributes:
            for predictor in chain.from_iterable(part._predictors):
                _check_histogram_tree(predictor, part)
        elif type(part).__name__ in ("KDTree", "BallTree"):
            _check_neighbour_tree(*part.get_arrays()[:3])
        if "estimators_" in attributes and not hasattr(part, "estimators_features_"):
            # A forest checks the width of the rows once, and then calls its trees without any check.
            for tree in _trees(part.estimators_):
                columns = tree.feature[tree.children_left != -1]
                require_sound(within(columns, getattr(part, "n_features_in_", 0)))

    def recorded_names(self, step: Any) -> Iterable[object] | None:
        """A vote or a stack reports its first learner's names, which LightGBM may have respelled."""
        names = super().recorded_names(step)
        if names is None or not type(step).__name__.startswith(("Voting", "Stacking")):
            return names
        learners = (getattr(learner, "feature_names_in_", ()) for learner in step.estimators_)
        respelled = [str(name).replace(" ", "_") for name in names]
        same = (own for own in learners if [str(name).replace(" ", "_") for name in own] == respelled)
        return max(same, key=lambda own: sum(" " in name for name in own), default=names)

    def inner_models(self, model: Any) -> list[Any] | None:
        find = _INNER_MODELS.get(type(model).__name__)
        return find(model) if find else None

    def typical_values(self, step: Any, width: int) -> dict[int, float]:
        for name in ("mean_", "center_"):
            if getattr(getattr(step, name, None), "shape", None) == (width,):
                return dict(enumerate(getattr(step, name).tolist()))
        if hasattr(step, "data_min_"):
            return dict(enumerate(((step.data_min_ + step.data_max_) / 2).tolist()))
        for name in ("_fit_X", "support_vectors_", "theta_", "means_", "quantiles_"):
            rows = getattr(step, "__dict__", {}).get(name)
            if isinstance(rows, np.ndarray) and rows.shape[1:] == (width,) and len(rows) > 1:
                return dict(enumerate(rows.mean(axis=0).tolist()))
        return super().typical_values(step, width)

    def splits(self, model: Any, trees: int) -> Iterator[tuple[int, float]]:
        if hasattr(model, "_bin_mapper"):  # histogram boosting
            edges = model._bin_mapper.bin_thresholds_
            moved = getattr(model, "_preprocessor", None) is not None  # which puts the categories first
            columns = np.argsort(~model.is_categorical_, kind="stable") if moved else np.arange(len(edges))
            for j, column in zip(columns.tolist(), edges, strict=True):
                yield from ((j, edge) for edge in column[:: 1 + len(column) // MAX_ROWS].tolist())
            return
        samples = getattr(model, "estimators_features_", None)  # each tree numbers its own sample of columns
        learners = enumerate(getattr(model, "estimators_", [model])[:trees])
        for i, tree in islice(((i, tree) for i, each in learners for tree in _trees([each])), trees):
            columns, thresholds = tree.feature[:MAX_NODES], tree.threshold[:MAX_NODES]
            columns, thresholds = columns[columns >= 0], thresholds[columns >= 0]
            columns = columns if samples is None else samples[i][columns]
            yield from zip(columns.tolist(), thresholds.tolist(), strict=True)

    def saw_nan(self, model: Any) -> bool:
        """A split that had no missing values sends them to the side with more rows."""
        marks = getattr(model, "indicator_", model)  # An imputer may note the columns that had gaps.
        if type(marks).__name__ == "MissingIndicator":
            is_nan = isinstance(marks.missing_values, float) and np.isnan(marks.missing_values)
            return bool(is_nan and marks.features == "missing-only" and len(getattr(marks, "features_", ())))
        for left, right, rows, goes_left in _nodes(model):
            inner = left > 0
            lead = rows[left[inner]].astype(np.int64) - rows[right[inner]].astype(np.int64)
            if np.where(goes_left[inner], lead < 0, lead > 0).any():
                return True
        return False

    def splits_float32(self, model: Any) -> bool:
        return not hasattr(model, "_bin_mapper")

    def landmarks(self, step: Any) -> Iterable[Landmarks]:
        yield from super().landmarks(step)
        kept = getattr(step, "__dict__", {})
        if "n_samples_seen_" in kept and _are_numbers(kept.get("mean_")):
            yield Landmarks.of_rows("means", step.mean_, kept["n_samples_seen_"])
        if _are_numbers(kept.get("statistics_")) and step.strategy != "constant":
            yield Landmarks.of_rows("means" if step.strategy == "mean" else "cuts", step.statistics_)
        for kind, names in _LANDMARKS:
            if rows := [
                np.atleast_2d(kept[name])[:MAX_ROWS] for name in names if _are_numbers(kept.get(name))
            ]:
                yield Landmarks.of_rows(kind, np.vstack(rows))
        if len(edges := kept.get("bin_edges_", ())):
            columns = np.repeat(np.arange(len(edges)), list(map(len, edges)))
            yield Landmarks("cuts", columns, np.concatenate(list(edges)).astype(np.float64))

    def predicts_argmax(self, model: Any) -> bool:
        return type(model).__name__ in _ARGMAX_CLASSIFIERS


class ScikitLearnCompatible(ScikitLearn):
    """The user's own classes, and those of packages without an adapter.

    They often derive from scikit-learn's, so its attributes are read where they exist. Nothing is assumed
    about what their methods do.
    """

    packages = ()
    placeholder_prefixes = Adapter.placeholder_prefixes  # the class may derive from a booster's

    def is_fitted(self, model: Any) -> bool:
        """Only the libraries' add-ons, such as sklearn_extra, can be relied on to mark a fitted model."""
        return not package_of(model).startswith(("sklearn", "xgb", "lightgbm")) or super().is_fitted(model)

    def landmarks(self, step: Any) -> Iterable[Landmarks]:
        """A class that inherits no `fit` from scikit-learn may keep anything under the same names."""
        bases = (each for each in type(step).__mro__ if each.__module__.startswith("sklearn."))
        return super().landmarks(step) if any("fit" in vars(each) for each in bases) else ()

    def predicts_argmax(self, model: Any) -> bool:
        return False


def _are_numbers(kept: Any) -> bool:
    return isinstance(kept, np.ndarray) and kept.dtype.kind == "f" and kept.size > 0


def _trees(estimators: Any) -> list[Any]:
    return [each.tree_ for each in np.array(estimators, object).ravel() if hasattr(each, "tree_")]


def _nodes(model: Any) -> Iterator[tuple[Any, Any, Any, Any]]:
    """For each tree, its nodes' left and right children, their rows, and whether NaN goes left."""
    for predictor in chain.from_iterable(getattr(model, "_predictors", ())):
        nodes = predictor.nodes
        yield nodes["left"], nodes["right"], nodes["count"], nodes["missing_go_to_left"]
    learners = getattr(model, "estimators_", None)
    for each in learners if isinstance(learners, list) else [model]:
        tree: Any = getattr(each, "tree_", None)
        if hasattr(tree, "missing_go_to_left"):
            yield tree.children_left, tree.children_right, tree.n_node_samples, tree.missing_go_to_left


def _check_tree(tree: Any, width: int) -> None:
    require_sound(0 < tree.node_count <= tree.capacity)
    check_nodes(tree.children_left, tree.children_right, tree.feature, tree.children_left != -1, width)


def _check_histogram_tree(predictor: Any, owner: Any) -> None:
    nodes = predictor.nodes
    inner = nodes["is_leaf"] == 0
    check_nodes(nodes["left"], nodes["right"], nodes["feature_idx"], inner, owner.n_features_in_)
    categorical = nodes[inner & (nodes["is_categorical"] != 0)]
    require_sound(within(categorical["bitset_idx"], len(predictor.raw_left_cat_bitsets)))
    if len(categorical):
        require_sound(predictor.raw_left_cat_bitsets.shape[1] == 8)
        require_sound(owner._bin_mapper.is_categorical_[categorical["feature_idx"]].all())


def _check_neighbour_tree(rows: Any, order: Any, nodes: Any) -> None:
    require_sound(len(order) == len(rows) and within(order, len(rows)))
    require_sound(within(nodes["idx_start"], len(rows) + 1) and within(nodes["idx_end"], len(rows) + 1))
    require_sound(len(nodes) > 0 and within(2 * np.flatnonzero(nodes["is_leaf"] == 0) + 2, len(nodes)))
