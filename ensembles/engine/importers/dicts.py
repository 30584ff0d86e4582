"""DictVectorizer. A missing value stands for an absent key, unless `Flow.nan_in_dicts` is set."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from ensembles.engine.flow import Flow, FlowColumn, Unsupported
from ensembles.engine.importers import takes
from ensembles.engine.importers.column_tools import columnwise_step
from ensembles.engine.kernels import columnwise as op
from ensembles.engine.step import Step
from ensembles.engine.steps.columnwise import ColumnExpr, without_gaps
from ensembles.engine.steps.compose import chain
from ensembles.engine.steps.mixed_cells import SplitCells

# With `sort=False` a key's one-hot columns lie in several runs, and each run costs time on every row.
MAX_EXTRA_RUNS = 500


class Key(NamedTuple):
    categories: list[str]
    has_numbers: bool


def _features(vectoriser: Any) -> list[tuple[str, str | None]]:
    """For each column that it gives: the key, and the category or None for a number."""
    parts = (name.partition(vectoriser.separator) for name in vectoriser.feature_names_)
    return [(key, category if separator else None) for key, separator, category in parts]


def keys_of(vectoriser: Any) -> dict[str, Key]:
    """What each key held in training."""
    held: dict[str, list[str | None]] = {}
    for key, category in _features(vectoriser):
        held.setdefault(key, []).append(category)
    return {key: Key([c for c in each if c is not None], None in each) for key, each in held.items()}


@takes("raw")
def vectoriser(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    keys, dtype = keys_of(fitted), np.dtype(fitted.dtype)
    if [column.origin for column in flow.columns] != list(keys):
        raise Unsupported("its dicts come from another step")
    if dtype.name not in ("float32", "float64") and any(key.has_numbers for key in keys.values()):
        raise Unsupported(f"it casts its numbers to {dtype.name}")
    places = {name: j for j, name in enumerate(keys)}
    mixed = [name for name, key in keys.items() if key.categories and key.has_numbers]
    numbers = places | {name: j for j, name in enumerate(mixed, len(keys))}
    codes = {name: {label: code for code, label in enumerate(key.categories)} for name, key in keys.items()}
    exprs, columns = [], []
    for (name, is_number), run in itertools.groupby(_features(fitted), lambda f: (f[0], f[1] is None)):
        if is_number:
            expr = ColumnExpr(numbers[name], name)
            exprs.append(expr.then(op.FLOAT32) if dtype == np.float32 else expr)
            columns.append(FlowColumn(origin=name))
            continue
        found = {codes[name][category or ""]: place for place, (_, category) in enumerate(run)}
        # Looking up the codes of a run needs no entry for the key's other categories.
        is_whole = len(found) == len(codes[name])
        given = FlowColumn("category", categories=tuple(found)) if is_whole else FlowColumn()
        exprs.append(ColumnExpr(places[name], name).recode(given, found, -1, -1))
        columns.append(FlowColumn("code", len(found), origin=name))
    if len(exprs) > len(keys) + len(mixed) + MAX_EXTRA_RUNS:
        raise Unsupported("it has many columns, and does not sort them")
    step, result = columnwise_step(exprs, columns, dtype=dtype, sparse=fitted.sparse)
    if mixed:
        categories = tuple(tuple(keys[name].categories) for name in mixed)
        split = SplitCells(tuple(places[name] for name in mixed), categories, text_is_zero=flow.nan_in_dicts)
        step = chain(split, step)
    if flow.nan_in_dicts:
        return step, result.replace(stores_zeros=fitted.sparse and result.has("number"))
    if fitted.sparse and result.has("number"):
        return step, result.replace(stores_zeros=True, gaps=True)
    fill, result = without_gaps(result)
    return chain(step, fill), result
