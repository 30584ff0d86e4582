"""XGBoost, read from its JSON export. It compares and sums in float32."""

import json
import math
from itertools import pairwise
from typing import Any

import numpy as np

from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.groups import Array, starts_of
from ensembles.engine.importers import takes
from ensembles.engine.importers.nodes import (
    Nodes,
    below_float32,
    encoded,
    joined,
    runs,
    trees_of,
)
from ensembles.engine.kernels import columnwise as op
from ensembles.engine.step import Method, Model, Step
from ensembles.engine.steps.columnwise import Columnwise, identity_exprs, without_gaps
from ensembles.engine.steps.compose import chain, piped
from ensembles.engine.steps.conversions import require_numbers
from ensembles.engine.steps.float32_cuts import at_most_float32
from ensembles.engine.steps.input_check import InputCheck
from ensembles.engine.steps.links import Link, LinkKind
from ensembles.engine.steps.network import linear

_OBJECTIVES: dict[LinkKind, tuple[str, ...]] = {
    "identity": (
        *("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
        *("reg:quantileerror", "rank:pairwise", "rank:ndcg", "rank:map", "binary:logitraw"),
    ),
    "exp": ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
    "sigmoid": ("reg:logistic", "binary:logistic"),
    "softmax": ("multi:softprob", "multi:softmax"),
}


@takes("codes", "csr", "raw", "gaps")
def model(fitted: Any, flow: Flow, method: Method) -> Model:
    learner = json.loads(fitted.get_booster().save_raw("json"))["learner"]
    objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
    kind = next((kind for kind, names in _OBJECTIVES.items() if objective in names), None)
    classifies = hasattr(fitted, "classes_")
    if kind is None or (kind not in ("sigmoid", "softmax") if classifies else kind == "softmax"):
        raise Unsupported(f'its objective is "{objective}"')
    if int(sizes.get("num_target", 1)) > 1:
        raise Unsupported("it has several outputs")
    base = np.array(json.loads(sizes["base_score"]), np.float32)
    base = -np.log(1 / base - 1) if kind == "sigmoid" else np.log(base) if kind == "exp" else base
    base = np.resize(base, max(int(sizes["num_class"]), 1))
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        step = _linear(fitted, np.array(booster["model"]["weights"], np.float32), flow)
    else:
        step = _trees(fitted, learner, base, flow)
    return piped(step, Link("logistic" if classifies and kind == "sigmoid" else kind, dtype="float32"))


def _linear(fitted: Any, weights: Array, flow: Flow) -> Step:
    """The gblinear booster, in which a missing value counts as 0.

    XGBoost's releases combine the intercept differently, so it is taken from a prediction on zeros.
    """
    require_numbers(flow)
    if fitted.missing and not math.isnan(fitted.missing):
        raise Unsupported("it is linear, and takes a number for missing")
    bias = fitted.predict(np.zeros((1, flow.width)), output_margin=True, validate_features=False).ravel()
    network = linear(flow, weights.reshape(-1, len(bias))[:-1], bias)
    check = InputCheck.of(flow, dtype="float32", allow_nan=True)
    if flow.csr:
        return chain(check, network)
    return chain(
        check, Columnwise.of([expr.then(op.FILL, math.nan, 0) for expr in identity_exprs(flow)]), network
    )


def _trees(fitted: Any, learner: dict[str, Any], base: Array, flow: Flow) -> Step:
    booster = learner["gradient_booster"]
    forest = booster.get("gbtree", booster)["model"]
    trees = forest["trees"]
    if "best_iteration" in learner["attributes"]:
        trees = trees[: forest["iteration_indptr"][int(learner["attributes"]["best_iteration"]) + 1]]
    if not trees:
        raise Unsupported("it has no trees")
    given = {
        int(flow.starts[j]): column.categories for j, column in enumerate(flow.columns) if column.categories
    }
    encode, flow = encoded(flow, given | _categories(forest) if flow.names else {})
    nodes = _nodes(trees)
    if fitted.missing is not None and not math.isnan(fitted.missing):
        marker = np.array([fitted.missing], np.float32)
        nodes.as_missing(below_float32(marker)[0], at_most_float32(marker)[0])
    # XGBoost treats the entries absent from a sparse matrix as missing. The member key `sparse` may have
    # given the booster a prediction that passes its rows as the other kind of matrix.
    if getattr(fitted.get_booster().inplace_predict, "sparse", flow.sparse):
        if flow.stores_zeros and not flow.gaps:
            raise Unsupported("it is given stored zeros, which it tells from absent entries")
        is_one_hot = flow.places[1][np.clip(nodes.features, 0, flow.width - 1)] >= 0
        nodes.as_missing(math.nextafter(0, -1), 0, is_one_hot | (not flow.gaps))
    elif flow.gaps:
        encode, flow = without_gaps(flow)
    weights = booster.get("weight_drop") or forest.get("weight_drop") or [1] * len(trees)
    values = joined(_leaves(tree) * np.float32(weight) for tree, weight in zip(trees, weights, strict=False))
    outputs = np.array(forest["tree_info"][: len(trees)])
    return chain(encode, trees_of(nodes, values, flow, outputs=outputs, base=base))


def _categories(forest: dict[str, Any]) -> dict[int, list[Any]]:
    """By column, the categories of the training frame. XGBoost saves them from release 3.1 on."""
    found = {}
    for j, column in enumerate(forest.get("cats", {}).get("enc", ())):
        values = column.get("values") or column.get("utf8_bytes", [])
        if "offsets" in column:
            text = bytes(value & 255 for value in values)
            whole = "utf8_bytes" in column or text.isascii()  # the older format garbles non-ASCII text
            values = [text[start:end].decode() for start, end in pairwise(column["offsets"]) if whole]
        if values:
            found[j] = values
    return found


def _leaves(tree: dict[str, Any]) -> Array:
    leaf, width = np.array(tree["left_children"]) < 0, int(tree["tree_param"]["size_leaf_vector"])
    if width <= 1:
        return np.array(tree["split_conditions"], np.float32)[leaf, None]
    if "leaf_weights" in tree:  # since XGBoost 3.2; a leaf's right child is then its row here
        rows: Array = np.array(tree["right_children"])[leaf]
        return np.array(tree["leaf_weights"], np.float32).reshape(-1, width)[rows]
    return np.array(tree["base_weights"], np.float32).reshape(-1, width)[leaf]


def _nodes(trees: list[dict[str, Any]]) -> Nodes:
    def column(key: str, dtype: Any = np.int64) -> Array:
        return joined((tree[key] for tree in trees), dtype)

    left = column("left_children")
    nodes = Nodes(
        np.array([len(tree["left_children"]) for tree in trees]),
        np.where(left < 0, -1, column("split_indices")),
        left,
        column("right_children"),
        below_float32(column("split_conditions", np.float32)),
        column("default_left") == 0,
    )
    for first, tree in zip(starts_of(nodes.sizes).tolist(), trees, strict=False):
        sets = (tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes"))
        for node, start, size in zip(*sets, strict=True):
            nodes.send_right(
                first + node, below_float32(runs(np.array(tree["categories"][start : start + size])))
            )
    return nodes
