"""CatBoost, read from its binary format. It compares in float32 and sums in float64."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ensembles.engine.flow import Flow, Matrix, Unsupported
from ensembles.engine.groups import Array, group_positions
from ensembles.engine.importers import takes
from ensembles.engine.importers.catboost_counters import Tables
from ensembles.engine.importers.catboost_file import SavedModel
from ensembles.engine.importers.nodes import Nodes, joined, trees_of
from ensembles.engine.step import Method, Model
from ensembles.engine.steps.compose import chain, piped
from ensembles.engine.steps.conversions import as_dense, require_numbers
from ensembles.engine.steps.float32_cuts import at_most_float32
from ensembles.engine.steps.links import Link, LinkKind
from ensembles.engine.steps.oblivious import ObliviousTrees
from ensembles.engine.steps.trees import Trees

_CLASSIFYING: dict[str, LinkKind] = {
    "Logloss": "logistic",
    "CrossEntropy": "logistic",
    "Focal": "logistic",
    "MultiClass": "softmax",
    "MultiClassOneVsAll": "sigmoid",
}
# On sparse rows, oblivious trees are expanded into nodes. Above this size that is slower than CatBoost.
MAX_SPARSE_MEAN_LEAVES = 1024


class _Tests(NamedTuple):
    """What the model's splits test, in the order in which CatBoost numbers them."""

    columns: Array
    borders: Array
    missing_right: Array


@takes("codes", "csr", "raw")
def model(fitted: Any, flow: Flow, method: Method) -> Model:
    if fitted.get_text_feature_indices() or fitted.get_embedding_feature_indices():
        raise Unsupported("it has text or embedding features")
    saved = SavedModel(fitted._serialize_model())
    if not len(saved.sizes):
        raise Unsupported("it has no trees")
    link, cut = _link(fitted, saved.outputs)
    scale, bias = fitted.get_scale_and_bias()
    values, base = scale * saved.values.reshape(-1, saved.outputs), np.zeros(saved.outputs) + bias - cut
    trees = _nested if len(saved.steps) else _oblivious
    if not saved.categories:
        require_numbers(flow)
        return piped(trees(saved, _number_tests(saved), values, base, flow), link)
    steps, flow = as_dense(flow)
    if len(saved.numbers) + len(saved.categories) != flow.width:
        raise Unsupported("it is given other columns than it was trained on")
    require_numbers(Flow(tuple(flow.columns[number.column] for number in saved.numbers.values())))
    tables = Tables(saved)
    feature, rank = group_positions(tables.borders)
    derived = flow.width + tables.columns[feature], rank.astype(np.float32) + 0.5, np.zeros(len(rank), bool)
    tests = _Tests(*map(np.concatenate, zip(_number_tests(saved), derived, strict=True)))
    wide = Flow.numbers(flow.width + len(tables.columns))
    return piped(chain(*steps, tables.before(trees(saved, tests, values, base, wide), flow)), link)


def _number_tests(saved: SavedModel) -> _Tests:
    numbers = saved.numbers.values()
    counts = np.array([len(number.borders) for number in numbers], np.int64)
    return _Tests(
        np.array([number.column for number in numbers], np.int64).repeat(counts),
        joined([[], *(number.borders for number in numbers)], np.float32),
        np.array([number.missing_right for number in numbers], bool).repeat(counts),
    )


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


def _oblivious(
    saved: SavedModel, tests: _Tests, values: Matrix, base: Matrix, flow: Flow
) -> ObliviousTrees | Trees:
    # CatBoost's last split is the highest bit of a leaf's index, so it is the root.
    tree, level = group_positions(saved.sizes)
    splits = saved.splits[np.cumsum(saved.sizes)[tree] - 1 - level]
    used, first, features = np.unique(tests.columns[splits], return_index=True, return_inverse=True)
    if used.max(initial=0) >= flow.width:
        raise Unsupported("it reads more columns than it is given")
    columns, codes = flow.places
    step = ObliviousTrees(
        width=len(flow.columns),
        columns=columns[used].astype(np.int32),
        codes=codes[used].astype(np.int32),
        missing_right=tests.missing_right[splits[first]],
        depths=saved.sizes.copy(),
        features=features.astype(np.int32),
        borders=tests.borders[splits],
        values=values,
        base=base,
    )
    if flow.csr and len(values) > MAX_SPARSE_MEAN_LEAVES * len(saved.sizes):
        raise Unsupported(f"its rows are sparse, and its trees have over {MAX_SPARSE_MEAN_LEAVES:,} leaves")
    return replace(step.as_trees(), csr=True) if flow.csr else step


def _nested(saved: SavedModel, tests: _Tests, values: Matrix, base: Matrix, flow: Flow) -> Trees:
    """The trees of the Depthwise and Lossguide policies.

    A split may hold one of its children as its own leaf. So node i becomes node 2i, and its own leaf node
    2i + 1, which nothing points to if it has none.
    """
    is_split = np.column_stack([saved.steps.any(axis=1), np.zeros(len(saved.steps), bool)]).ravel()
    node = group_positions(saved.sizes)[1][:, None]
    left, right = np.repeat(2 * (node + saved.steps) + (saved.steps == 0), 2, axis=0).T
    test = np.where(is_split, np.repeat(saved.splits, 2), -1)
    columns, borders, missing_right = (
        np.append(each, np.array(-1).astype(each.dtype))[test] for each in tests
    )
    nodes = Nodes(2 * saved.sizes, columns, left, right, at_most_float32(borders), missing_right)
    leaves = np.repeat(saved.leaves // saved.outputs, 2)[~is_split]
    return trees_of(nodes, values.take(leaves, axis=0, mode="clip"), flow, base=base)
