"""scikit-learn's decision trees, forests, gradient boosting and histogram gradient boosting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ensembles.engine.flow import Flow, Matrix, Unsupported
from ensembles.engine.groups import Array
from ensembles.engine.importers import takes
from ensembles.engine.importers.nodes import Nodes, encoded, joined, runs, set_bits, trees_of
from ensembles.engine.step import Method, Model, Step
from ensembles.engine.steps.compose import chain, piped
from ensembles.engine.steps.float32_cuts import at_most_float32
from ensembles.engine.steps.input_check import InputCheck
from ensembles.engine.steps.links import Link, LinkKind

_BITSET, _HASH = 1, 2  # the kinds of a split on categories
_LINKS: dict[str, tuple[LinkKind, float]] = {
    "IdentityLink": ("identity", 1),
    "LogLink": ("exp", 1),
    "LogitLink": ("logistic", 1),
    "HalfLogitLink": ("logistic", 2),
    "MultinomialLogit": ("softmax", 1),
}


def leaf_values(tree: Any) -> Matrix:
    """A row for each leaf: a classifier's probabilities, or a regressor's number."""
    if tree.n_outputs_ != 1:
        raise Unsupported("it has several outputs")
    return np.asarray(tree.tree_.value[tree.tree_.children_left < 0, 0])


def sum_trees(
    trees: Sequence[Any],
    values: Sequence[Matrix],
    flow: Flow,
    *,
    columns: Sequence[Array] | None = None,
    allow_nan: bool = True,
    has_codes: bool = False,
    **options: Any,
) -> Step:
    """The step that sums the leaves of these decision trees, and refuses the rows that they refuse.

    `values` has a matrix like `leaf_values` for each tree. `columns` has the columns that each tree was
    fitted on, if not all. `has_codes` says that categories are already encoded. Other options go to
    `trees_of`.
    """
    categorical = getattr(trees[0], "is_categorical_", None) is not None
    if categorical and not has_codes:
        raise Unsupported("each of its trees encodes categories")
    arrays = [tree.tree_ for tree in trees]
    features = [array.feature for array in arrays]
    if columns is not None:
        features = [np.where(f < 0, -1, c[np.maximum(f, 0)]) for f, c in zip(features, columns, strict=True)]
    nodes = Nodes(
        np.array([array.node_count for array in arrays]),
        joined(features),
        joined(array.children_left for array in arrays),
        joined(array.children_right for array in arrays),
        at_most_float32(joined(array.threshold for array in arrays)),
        joined(array.missing_go_to_left for array in arrays) == 0,
    )
    if categorical:
        _split_categories(nodes, joined(array.__getstate__()["nodes"] for array in arrays), arrays[0])
    allow_nan = allow_nan and not flow.sparse and trees[0].__sklearn_tags__().input_tags.allow_nan
    check = InputCheck.of(flow, dtype="float32", allow_nan=allow_nan)
    return chain(check, trees_of(nodes, joined(values), flow, **options))


def _split_categories(nodes: Nodes, records: Array, tree: Any) -> None:
    """Turn the splits on categories, by bitset or by hash, into cuts around the codes that go left."""
    counts, kinds, bitsets = tree._n_categories, records["split_kind"], records["left_cat_bitset"]
    if counts[nodes.features[kinds == _HASH]].sum() > 20_000_000:
        raise Unsupported("it splits too many categories at random")
    for node in np.flatnonzero(kinds >= _BITSET).tolist():
        if kinds[node] == _BITSET:
            left = set_bits(bitsets[node])
        else:
            # The lowest bit of the "lowbias32" hash of the node's seed and the category.
            mixed = np.arange(counts[nodes.features[node]], dtype=np.uint32) ^ bitsets[node, 0]
            mixed = (mixed ^ mixed >> 16) * np.uint32(0x7FEB352D)
            mixed = (mixed ^ mixed >> 15) * np.uint32(0x846CA68B)
            left = np.flatnonzero((mixed ^ mixed >> 16) & 1)
        nodes.send_left(node, runs(left) - 0.5)


def _encoded(fitted: Any, flow: Flow, encoder: str) -> tuple[Step, Flow]:
    if getattr(fitted, "is_categorical_", None) is None:
        return chain(), flow
    if getattr(fitted, "_preprocessor", None) is None:
        raise Unsupported("its categories were encoded by the forest that it came from")
    categories = fitted._preprocessor.named_transformers_[encoder].categories_
    columns = np.flatnonzero(fitted.is_categorical_).tolist()
    return encoded(
        flow, {j: known.tolist() for j, known in zip(columns, categories, strict=True)}, finite=True
    )


@takes("codes", "csr", "raw")
def forest(fitted: Any, flow: Flow, method: Method) -> Model:
    """A single tree is a forest of one."""
    encode, flow = _encoded(fitted, flow, "categorical")
    trees = getattr(fitted, "estimators_", None) or [fitted]
    step = sum_trees(trees, [leaf_values(tree) for tree in trees], flow, has_codes=True, divisor=len(trees))
    return piped(chain(encode, step), Link())


def _link(fitted: Any, method: Method, rule: Any) -> Link:
    name = type(fitted._loss.link).__name__
    if name not in _LINKS:
        raise Unsupported(f"its loss has the link {name}")
    kind, scale = _LINKS[name]
    if not hasattr(fitted, "classes_"):
        return Link(kind)
    if method != "predict_proba":
        return Link(rule=rule)
    return Link(kind, rule, None if scale == 1 else np.array([float(scale)]))


@takes("codes", "csr")
def gradient_boosting(fitted: Any, flow: Flow, method: Method) -> Model:
    from sklearn.ensemble._gb import _init_raw_predictions

    rounds, width = fitted.estimators_.shape
    base, init = np.zeros(width), fitted.init_
    if init != "zero":
        if type(init).__name__ not in ("DummyClassifier", "DummyRegressor") or init.strategy == "stratified":
            raise Unsupported(f"it starts from the predictions of {type(init).__name__}")
        row = np.zeros((1, fitted.n_features_in_), np.float32)
        base = _init_raw_predictions(row, init, fitted._loss, hasattr(fitted, "classes_"))[0]
    trees = fitted.estimators_.ravel()
    values = [fitted.learning_rate * leaf_values(tree) for tree in trees]
    allow_nan = fitted.__sklearn_tags__().input_tags.allow_nan
    step = sum_trees(
        trees, values, flow, allow_nan=allow_nan, outputs=np.tile(np.arange(width), rounds), base=base
    )
    return piped(step, _link(fitted, method, ">="))


@takes("codes", "raw")
def histogram_boosting(fitted: Any, flow: Flow, method: Method) -> Model:
    encode, flow = _encoded(fitted, flow, "encoder")
    trees = [tree for one_round in fitted._predictors for tree in one_round]
    records, sizes = joined(tree.nodes for tree in trees), np.array([len(tree.nodes) for tree in trees])
    leaf, features = records["is_leaf"] != 0, records["feature_idx"]
    if fitted.is_categorical_ is not None:  # the model moves its categorical columns to the front
        features = np.argsort(~fitted.is_categorical_, kind="stable")[features]
    nodes = Nodes(
        sizes,
        np.where(leaf, -1, features),
        records["left"].astype(np.int64),
        records["right"].astype(np.int64),
        records["num_threshold"].copy(),
        records["missing_go_to_left"] == 0,
    )
    owners = np.repeat(np.arange(len(trees)), sizes)
    for node in np.flatnonzero(~leaf & (records["is_categorical"] != 0)).tolist():
        bitset = trees[owners[node]].raw_left_cat_bitsets[records["bitset_idx"][node]]
        nodes.send_left(node, runs(set_bits(bitset)) - 0.5)
    base = fitted._baseline_prediction.ravel()
    step = trees_of(
        nodes, records["value"][leaf, None], flow, outputs=np.arange(len(trees)) % len(base), base=base
    )
    return piped(chain(encode, step), _link(fitted, method, ">"))
