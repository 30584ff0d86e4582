"""CatBoost with numeric features, read from its JSON export. It compares in float32 and sums in float64."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ensembles.engine.flow import Flow, Matrix, Unsupported
from ensembles.engine.importers import takes
from ensembles.engine.importers.nodes import Nodes, at_most_float32, joined, trees_of
from ensembles.engine.step import Method, Model
from ensembles.engine.steps.compose import piped
from ensembles.engine.steps.links import Link, LinkKind
from ensembles.engine.steps.tree_layout import Array, group_positions, starts_of

_CLASSIFYING: dict[str, LinkKind] = {
    "Logloss": "logistic",
    "CrossEntropy": "logistic",
    "Focal": "logistic",
    "MultiClass": "softmax",
    "MultiClassOneVsAll": "sigmoid",
}
# Above this size, an oblivious tree expanded into nodes is slower than CatBoost's own evaluation.
MAX_MEAN_LEAVES = 1024


@takes("codes", "csr", "raw")
def model(fitted: Any, flow: Flow, method: Method) -> Model:
    others = (
        fitted.get_cat_feature_indices,
        fitted.get_text_feature_indices,
        fitted.get_embedding_feature_indices,
    )
    if any(indices() for indices in others):
        raise Unsupported("it has category, text or embedding features")
    if fitted.get_tree_leaf_counts().mean() > MAX_MEAN_LEAVES:
        raise Unsupported(f"its trees have more than {MAX_MEAN_LEAVES:,} leaves")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        fitted.save_model(str(path), format="json")
        saved = json.loads(path.read_bytes())
    scale, bias = saved["scale_and_bias"]
    link, cut = _link(fitted, len(bias))
    nodes, values = (
        _symmetric(saved["oblivious_trees"]) if "oblivious_trees" in saved else _nested(saved["trees"])
    )
    features = saved["features_info"]["float_features"]
    high = np.array([feature["nan_value_treatment"] == "AsTrue" for feature in features])
    nodes.missing_right = high[nodes.features]
    step = trees_of(nodes, scale * values.reshape(-1, len(bias)), flow, base=np.array(bias) - cut)
    return piped(step, link)


def _link(fitted: Any, width: int) -> tuple[Link, float]:
    """The link, and the raw score above which a binary classifier votes for its second class."""
    if type(fitted).__name__ == "CatBoostRegressor":
        if width > 1:
            raise Unsupported("it has several outputs")
        return Link("exp" if fitted._get_default_prediction_type() == "Exponent" else "identity"), 0.0
    loss = fitted.get_all_params()["loss_function"].partition(":")[0]
    if loss not in _CLASSIFYING:
        raise Unsupported(f'its loss is "{loss}"')
    if width > 1 or (threshold := fitted.get_probability_threshold()) == 0.5:
        return Link(_CLASSIFYING[loss], ">"), 0.0
    cut = math.log(threshold / (1 - threshold))
    return Link("logistic", ">", np.ones(1), np.array([cut])), cut


def _tests(splits: list[Any]) -> tuple[Array, Matrix]:
    """The splits' features and cuts, each followed by one placeholder for leaves, which index -1 selects."""
    features = np.array([*(split["float_feature_index"] for split in splits), -1])
    return features, at_most_float32(np.array([*(split["border"] for split in splits), 0], np.float32))


def _symmetric(trees: list[Any]) -> tuple[Nodes, Matrix]:
    """Expand oblivious trees, which have one split for each level, into nodes and leaf values.

    CatBoost's last split is the highest bit of a leaf's index, so it becomes the root.
    """
    levels = [(tree["splits"] or [])[::-1] for tree in trees]
    depths = np.array([len(splits) for splits in levels])
    features, cuts = _tests([split for splits in levels for split in splits])
    sizes = 2 ** (depths + 1) - 1
    tree, node = group_positions(sizes)
    level = np.frexp(node + 1)[1] - 1
    test = np.where(level < depths[tree], starts_of(depths)[tree] + level, -1)
    nodes = Nodes(sizes, features[test], 2 * node + 1, 2 * node + 2, cuts[test], np.zeros(len(node), bool))
    return nodes, joined((tree["leaf_values"] for tree in trees), np.float64)


def _nested(trees: list[Any]) -> tuple[Nodes, Matrix]:
    """Flatten the nested trees of the Depthwise and Lossguide policies into nodes and leaf values."""
    splits: list[Any] = []
    sizes, tests, lefts, values = [], [], [], []
    for tree in trees:
        queue = [tree]
        for node in queue:
            lefts.append(len(queue))
            if "split" in node:
                tests.append(len(splits))
                splits.append(node["split"])
                queue += node["left"], node["right"]
            else:
                tests.append(-1)
                values.append(node["value"])
        sizes.append(len(queue))
    (features, cuts), left = _tests(splits), np.array(lefts)
    nodes = Nodes(np.array(sizes), features[tests], left, left + 1, cuts[tests], np.zeros(len(left), bool))
    return nodes, np.array(values, np.float64)
