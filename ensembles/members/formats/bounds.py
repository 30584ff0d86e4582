"""Checks the indices in trees before anything follows them: the libraries' own loops do not."""

import re
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from ensembles.members.formats.saved import unusable
from ensembles.members.introspection import parts


def check_parts(model: object) -> None:
    """Every tree in a scikit-learn model, against the columns that its owner will pass to it."""
    for part in parts(model):
        held = getattr(part, "__dict__", {})
        name = type(part).__module__ + "." + type(part).__name__
        if "tree_" in held:
            _check_sklearn(part.tree_, held.get("n_features_in_", 0))
        elif "_predictors" in held:
            for predictor in parts(part._predictors):
                _check_histogram(predictor, part)
        elif name == "xgboost.core.Booster":
            check_xgboost(part)
        elif name == "lightgbm.basic.Booster":
            check_lightgbm(part.model_to_string())
        elif name.endswith((".KDTree", ".BallTree")):
            _check_neighbours(*part.get_arrays()[:3])
        if "estimators_" in held and not hasattr(part, "estimators_features_"):
            # A forest checks the rows' width once, and its trees take its word for it.
            for tree in (
                p.tree_ for p in np.ravel(np.array(part.estimators_, object)) if hasattr(p, "tree_")
            ):
                _require(_within(tree.feature[tree.children_left != -1], getattr(part, "n_features_in_", 0)))


def _check_sklearn(tree: Any, width: int) -> None:
    _require(0 < tree.node_count <= tree.capacity)
    _check_nodes(tree.children_left, tree.children_right, tree.feature, tree.children_left != -1, width)


def _check_histogram(predictor: Any, owner: Any) -> None:
    nodes = predictor.nodes
    inner = nodes["is_leaf"] == 0
    _check_nodes(nodes["left"], nodes["right"], nodes["feature_idx"], inner, owner.n_features_in_)
    sets = nodes[inner & (nodes["is_categorical"] != 0)]
    _require(_within(sets["bitset_idx"], len(predictor.raw_left_cat_bitsets)))
    if len(sets):
        _require(predictor.raw_left_cat_bitsets.shape[1] == 8)
        _require(bool(owner._bin_mapper.is_categorical_[sets["feature_idx"]].all()))


def _check_neighbours(rows: Any, order: Any, nodes: Any) -> None:
    _require(len(order) == len(rows) and _within(order, len(rows)))
    _require(_within(nodes["idx_start"], len(rows) + 1) and _within(nodes["idx_end"], len(rows) + 1))
    _require(len(nodes) > 0 and _within(2 * np.flatnonzero(nodes["is_leaf"] == 0) + 2, len(nodes)))


def check_xgboost(booster: Any) -> None:
    # XGBoost writes a bare NaN for a categorical split's threshold, which is not JSON.
    saved = re.sub(rb"(?<=[\[,])(NaN|-?Infinity)(?=[\],])", b"0", booster.save_raw("json"))
    learner = msgspec.json.decode(saved)["learner"]
    forest = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])["model"]
    groups = max(int(learner["learner_model_param"].get(key, 1)) for key in ("num_class", "num_target"))
    _require(_within(forest.get("tree_info", []), max(groups, 1)))
    for tree in forest.get("trees", ()):
        left = np.array(tree["left_children"])
        _check_nodes(left, tree["right_children"], tree["split_indices"], left != -1, booster.num_features())


def check_lightgbm(text: str) -> None:
    header, *trees = (
        dict(line.split("=", 1) for line in block.splitlines() if "=" in line)
        for block in text.partition("end of trees")[0].split("\nTree=")
    )
    width = int(header["max_feature_idx"]) + 1
    for tree in trees:
        left, right, feature, kind, linear = (
            np.array(tree.get(key, "").split(), dtype=np.int64)
            for key in ("left_child", "right_child", "split_feature", "decision_type", "leaf_features")
        )
        leaves, splits = int(tree["num_leaves"]), len(left)
        _require(len(tree["leaf_value"].split()) == leaves and _within(linear, width))
        if leaves > 1:
            _require(splits == len(right) == len(feature) == len(kind) == leaves - 1)
            # Leaves are numbered apart, as ~leaf: here they follow the inner nodes.
            left, right = (np.where(side < 0, splits + ~side, side) for side in (left, right))
            padded = (np.pad(column, (0, leaves)) for column in (left, right, feature))
            _check_nodes(next(padded), next(padded), next(padded), np.arange(splits + leaves) < splits, width)
            sets = np.array(tree["threshold"].split(), dtype=np.float64)[kind & 1 == 1]
            _require(_within(sets, int(tree["num_cat"])))
            ends = np.array(tree.get("cat_boundaries", "").split(), dtype=np.int64)
            _require(_within(ends, len(tree.get("cat_threshold", "").split()) + 1))


def _check_nodes(left: ArrayLike, right: ArrayLike, feature: ArrayLike, inner: Any, width: int) -> None:
    children = np.concatenate([np.asarray(left)[inner], np.asarray(right)[inner]]).astype(np.int64)
    # With no node a child twice, and the root never, a walk from the root cannot go round.
    _require(len(inner) > 0 and _within(children - 1, len(inner) - 1))
    _require(np.bincount(children).max(initial=0) <= 1 and _within(np.asarray(feature)[inner], width))


def _within(indices: ArrayLike, size: int) -> bool:
    array = np.asarray(indices)
    return bool(((array >= 0) & (array < size)).all())


def _require(sound: object) -> None:
    if not sound:
        raise unusable(
            "holds a tree that points outside its own nodes or columns, so it is damaged or forged. "
            "Save the model again."
        )
