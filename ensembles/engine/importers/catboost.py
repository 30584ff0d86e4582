"""CatBoost on numbers, read from its JSON form. It compares in float32 and adds in float64."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ensembles.engine.compose import after
from ensembles.engine.flow import Flow, Matrix, Unsupported
from ensembles.engine.importers import takes
from ensembles.engine.importers.nodes import Nodes, at_most_float32, joined, trees_of
from ensembles.engine.link import Kind, Link
from ensembles.engine.step import Method, Model
from ensembles.engine.tree_layout import Array, spread, starts_of

_CLASSIFYING: dict[str, Kind] = {
    "Logloss": "logistic",
    "CrossEntropy": "logistic",
    "Focal": "logistic",
    "MultiClass": "softmax",
    "MultiClassOneVsAll": "sigmoid",
}
# Beyond this, writing out a symmetric tree costs more than CatBoost's own way of indexing it.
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
        fitted.save_model(path := f"{folder}/model.json", format="json")
        saved = json.loads(Path(path).read_bytes())
    scale, bias = saved["scale_and_bias"]
    link, cut = _link(fitted, len(bias))
    nodes, values = (
        _symmetric(saved["oblivious_trees"]) if "oblivious_trees" in saved else _nested(saved["trees"])
    )
    features = saved["features_info"]["float_features"]
    high = np.array([feature["nan_value_treatment"] == "AsTrue" for feature in features])
    nodes.missing_right = high[nodes.features]
    step = trees_of(nodes, scale * values.reshape(-1, len(bias)), flow, base=np.array(bias) - cut)
    return after(step, link)


def _link(fitted: Any, width: int) -> tuple[Link, float]:
    """Also the score above which it votes for the second of two classes."""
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
    """Their features and cuts, and after those a leaf's."""
    features = np.array([*(split["float_feature_index"] for split in splits), -1])
    return features, at_most_float32(np.array([*(split["border"] for split in splits), 0], np.float32))


def _symmetric(trees: list[Any]) -> tuple[Nodes, Matrix]:
    """Each level has one test. The last is the highest bit of a leaf's number, so it becomes the root."""
    levels = [(tree["splits"] or [])[::-1] for tree in trees]
    depths = np.array([len(splits) for splits in levels])
    features, cuts = _tests([split for splits in levels for split in splits])
    sizes = 2 ** (depths + 1) - 1
    tree, node = spread(sizes)
    level = np.frexp(node + 1)[1] - 1
    test = np.where(level < depths[tree], starts_of(depths)[tree] + level, -1)
    nodes = Nodes(sizes, features[test], 2 * node + 1, 2 * node + 2, cuts[test], np.zeros(len(node), bool))
    return nodes, joined((tree["leaf_values"] for tree in trees), np.float64)


def _nested(trees: list[Any]) -> tuple[Nodes, Matrix]:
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
