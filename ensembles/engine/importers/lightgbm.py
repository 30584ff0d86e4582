"""LightGBM, read from its text export, which has every number in full and stops at the best iteration."""

import re
from typing import Any

import numpy as np

from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.groups import Array, group_positions, starts_of
from ensembles.engine.importers import takes
from ensembles.engine.importers.nodes import Nodes, encoded, runs, set_bits, trees_of
from ensembles.engine.step import Method, Model
from ensembles.engine.steps.compose import chain, piped
from ensembles.engine.steps.links import Link, LinkKind

# LightGBM treats values within 1e-35 of 0 as 0. These are the cuts on either side of that range.
_ZERO_HIGH = float(np.float32(1e-35))
_ZERO_LOW = float(np.nextafter(-_ZERO_HIGH, -1))
_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # the low bits of a decision type
_NONE, _ZERO = 0, 1  # the next two bits: which values count as missing, if not NaN alone

_OBJECTIVES: dict[LinkKind, tuple[str, ...]] = {
    "identity": (
        "regression",
        "regression_l1",
        "huber",
        "fair",
        "quantile",
        "mape",
        "lambdarank",
        "rank_xendcg",
    ),
    "exp": ("poisson", "gamma", "tweedie"),
    "sigmoid": ("binary", "cross_entropy", "multiclassova"),
    "softmax": ("multiclass",),
}


@takes("codes", "csr", "raw")
def model(fitted: Any, flow: Flow, method: Method) -> Model:
    if fitted.get_params().get("pred_early_stop"):
        raise Unsupported("it stops predicting early")
    head, _, text = fitted.booster_.model_to_string().partition("\nend of trees")[0].partition("\nTree=")
    header = {key: value for key, _, value in (line.partition("=") for line in head.splitlines())}
    if not text or "\nis_linear=1" in text:
        raise Unsupported("its leaves are linear models" if text else "it has no trees")
    encode, flow = encoded(flow, _categories(fitted.booster_.pandas_categorical, flow))
    nodes, width = _nodes(text, flow.sparse), int(header["num_tree_per_iteration"])
    count, raw = len(nodes.sizes), method == "decision_function"
    step = trees_of(
        nodes,
        _numbers(text, "leaf_value", np.float64)[:, None],
        flow,
        outputs=np.arange(count) % width,
        divisor=count // width if "average_output" in header and not raw else 1,
    )
    link = _link(header.get("objective", ""), width, hasattr(fitted, "classes_"))
    return piped(chain(encode, step), Link(rule=">") if raw else link)


def _link(objective: str, width: int, classifies: bool) -> Link:
    if not objective or objective == "custom":
        if classifies:
            raise Unsupported("its objective is a function")
        return Link()
    name, *words = objective.split()
    options = {key: value for key, _, value in (word.partition(":") for word in words)}
    kind = next((kind for kind, names in _OBJECTIVES.items() if name in names), None)
    if classifies and width == 1:
        kind = "logistic" if kind == "sigmoid" else None
    if kind is None or "sqrt" in options or (width > 1 and not classifies):
        raise Unsupported(f'its objective is "{objective}"')
    scale = float(options.get("sigmoid", 1))
    return Link(kind, scale=None if scale == 1 else np.full(width, scale))


def _categories(lists: list[list[Any]] | None, flow: Flow) -> dict[int, list[Any]]:
    """Match the model's lists of categories, one for each `category` column in training, to the columns."""
    if not lists or flow.names is None:
        return {}
    columns = [int(flow.starts[j]) for j, column in enumerate(flow.columns) if column.categories]
    if len(columns) != len(lists):
        raise Unsupported("it does not say which of its columns are categories")
    return dict(zip(columns, lists, strict=True))


def _numbers(text: str, key: str, dtype: Any = np.int64) -> Array:
    """The numbers on the line `key=...` of every tree, concatenated."""
    return np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), dtype)


def _nodes(text: str, sparse: bool) -> Nodes:
    """Parse the trees. Within each tree, the splits are numbered first and the leaves after them."""
    counts = _numbers(text, "num_leaves") - 1
    tree, place = group_positions(counts)
    starts = starts_of(2 * counts + 1)
    splits = starts[tree] + place

    def per_node(values: Array, leaves: int = 0) -> Array:
        full = np.full(starts[-1], leaves, values.dtype)
        full[splits] = values
        return full

    children = (_numbers(text, key) for key in ("left_child", "right_child"))
    left, right = (per_node(np.where(child < 0, counts[tree] + ~child, child)) for child in children)
    decision, limits = _numbers(text, "decision_type"), _numbers(text, "threshold", np.float64)
    categorical, missing = decision & _CATEGORICAL != 0, decision >> 2 & 3
    # It rounds tiny values to 0 as it reads a dense row, and keeps those of a sparse one.
    is_near_zero = (np.abs(limits) <= _ZERO_HIGH) & (not sparse)
    cuts = np.where(is_near_zero, np.where(limits < 0, _ZERO_LOW, _ZERO_HIGH), limits)
    missing_right = categorical | np.where(missing == _NONE, cuts < 0, decision & _DEFAULT_LEFT == 0)
    features = per_node(_numbers(text, "split_feature"), -1)
    nodes = Nodes(np.diff(starts), features, left, right, per_node(cuts), per_node(missing_right))
    nodes.as_missing(_ZERO_LOW, _ZERO_HIGH, per_node(~categorical & (missing == _ZERO)))

    bitsets = {}
    for t, block in enumerate(text.split("\nTree=")):
        if "\ncat_boundaries=" in block:
            bitsets[t] = np.split(_numbers(block, "cat_threshold"), _numbers(block, "cat_boundaries")[1:])
    for split in np.flatnonzero(categorical):
        edges = runs(set_bits(bitsets[tree[split]][int(limits[split])]))
        # Values are truncated, so category 0 reaches down to -1.
        nodes.send_left(int(splits[split]), np.where(edges == 0, -1, np.nextafter(edges, -1)))
    return nodes
