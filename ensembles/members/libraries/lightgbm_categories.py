"""Matches LightGBM's lists of categories to its columns.

LightGBM keeps one list for each `category` column, in the columns' order, but not which columns those were.
An unordered one is marked as categorical, though so is a column of numbers that the user declared to be. An
ordered one is split as a number, and shows only as a range of codes.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from ensembles.data.schema import Label, Labels
from ensembles.data.table import Floats
from ensembles.errors import listed
from ensembles.members.libraries.adapter import ModelColumns, types_key
from ensembles.members.messages import unusable
from ensembles.members.readings import Reading

MAX_PLACEMENTS = 16  # that are tried on real rows
MAX_VALUES = 1000  # of a column's real rows that are looked up in a list

# What speaks for a column having a list. Each kind of evidence outweighs any amount of the kinds after it.
_DECLARED, _REAL_VALUES, _MARKED, _SAME_SPAN = 1e12, 1e8, 1e4, 1.0


def categories_of(booster: Any, columns: ModelColumns) -> dict[int, list[Any]]:
    lists = booster.pandas_categorical
    if not lists:
        return {}
    text = booster.model_to_string()
    spans = text.partition("\nfeature_infos=")[2].partition("\n")[0].split()
    declared = re.search(r"\[categorical_feature: ([\d,]*)\]", text)
    marked = {int(j) for j in declared[1].split(",") if j} if declared else set()
    marked |= {j for j, span in enumerate(spans) if span != "none" and not span.startswith("[")}
    fractional = _split_between_fractions(text)
    scores = np.full((len(lists), len(spans)), -np.inf)
    for j, span in enumerate(spans):
        if j not in fractional:
            scores[:, j] = _scores(lists, span, j in marked, j, columns)
    best = list(islice(_best_placements(scores), MAX_PLACEMENTS + 1))
    if not best:
        raise unusable(
            f"was trained on {len(lists)} `category` columns, which do not fit the columns that `types` "
            "leaves for them. Give each of them the type `category`.",
            "unknown_columns",
        )
    placement = _chosen(best, scores, columns)
    return dict(zip(placement, lists, strict=True))


def _split_between_fractions(text: str) -> set[int]:
    """The columns that cannot have held codes, since a threshold is not midway between whole numbers."""
    features, thresholds = (
        np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), np.float64)
        for key in ("split_feature", "threshold")
    )
    doubled = 2 * thresholds[ordinary := np.abs(thresholds) < 1e30]
    return set(features[ordinary][np.abs(doubled - doubled.round()) > 1e-6].astype(int).tolist())


def _scores(lists: list[list[Any]], span: str, is_marked: bool, j: int, columns: ModelColumns) -> list[float]:
    """How much speaks for each list being this column's. Minus infinity rules it out."""
    # A column that never varied has no span. A marked one lists its codes, with -1 for the rest.
    codes = [] if span == "none" else [float(code) for code in span.strip("[]").split(":")]
    whole = all(code.is_integer() and code >= (-1 if is_marked else 0) for code in codes)
    fitting = [whole and max(codes, default=0) < max(len(categories), 1) for categories in lists]
    declared = columns.declared(j) if any(fitting) else None
    if not any(fitting) or (declared == "number" and not is_marked):
        return [-np.inf] * len(lists)
    cells = columns.cells(j)
    base = _DECLARED * {None: 0, "category": 1, "number": -1}[declared] + _MARKED * is_marked
    scores = []
    for categories, fits in zip(lists, fitting, strict=True):
        score = base + _REAL_VALUES * _support(categories, codes, cells) if fits else -np.inf
        # A list of numbers on the wrong column changes answers in silence, so a span is too little for it.
        if not is_marked and codes == [0, len(categories) - 1] and not any(map(_is_number, categories)):
            score += _SAME_SPAN
        scores.append(score)
    return scores


def _support(categories: list[Any], codes: list[float], cells: Any) -> int:
    """1 if a column's real values are the list's rather than the model's own numbers, -1 if the reverse."""
    if cells is None:
        return 0
    if cells.dtype.name == "category" and cells.cat.categories.tolist() == categories:
        return 1
    labels = Labels([category for category in categories if isinstance(category, Label)])
    values = cells.iloc[:: 1 + len(cells) // MAX_VALUES].tolist()
    in_list = sum(isinstance(value, Label) and labels.find(value) is not None for value in values)
    low, high = min(codes, default=-np.inf), max(codes, default=np.inf)
    in_span = sum(_is_number(value) and low <= float(value) <= high for value in values)
    return int(np.sign(in_list - in_span))


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _best_placements(scores: Floats) -> Iterator[list[int]]:
    """The ascending choices of a column for each list (each row of `scores`) that have the highest sum."""
    count, width = scores.shape
    # most[i, j] is the highest sum for the lists from i on, among the columns from j on.
    most = np.zeros((count + 1, width + 1))
    most[:count, width] = -np.inf
    for i in reversed(range(count)):
        most[i, :width] = np.maximum.accumulate((scores[i] + most[i + 1, 1:])[::-1])[::-1]
    waiting: list[list[int]] = [[]] if np.isfinite(most[0, 0]) else []
    while waiting:
        placed = waiting.pop()
        i, start = len(placed), placed[-1] + 1 if placed else 0
        if i == count:
            yield placed
        else:
            ties = np.flatnonzero(scores[i, start:] + most[i + 1, start + 1 :] == most[i, start]) + start
            waiting += [[*placed, j] for j in reversed(ties.tolist())]


def _chosen(best: list[list[int]], scores: Floats, columns: ModelColumns) -> list[int]:
    """One of the best placements. If there is only one, `expect` may still show a lesser one to be right."""
    if len(best) == 1:
        others = _best_placements(np.where(np.isfinite(scores), 0, -np.inf))
        placements = best + [other for other in islice(others, MAX_PLACEMENTS) if other != best[0]]
    else:
        placements = best
    # What an earlier step computes keeps the dtype that the step gives it, so only inputs tell two apart.
    by_inputs: dict[tuple[tuple[int, str], ...], list[int]] = {}
    for placement in placements:
        inputs = tuple((i, name) for i, j in enumerate(placement) if (name := columns.names[j]) is not None)
        by_inputs.setdefault(inputs, placement)
    if len(by_inputs) == 1:
        return best[0]
    if len(best) > MAX_PLACEMENTS:
        raise unusable(
            f"was trained on {len(scores)} `category` columns, and LightGBM did not record which they are. "
            "Give the definition `data`, or name each as in `types: {grade: category}`.",
            "unknown_columns",
        )
    ways = []
    for inputs, placement in by_inputs.items():
        names = [name for _, name in inputs]
        ways.append(Reading(placement, f"takes {listed(names)} as `category`", types_key(names, "category")))
    because = "its lists of categories fit those columns best" if len(best) == 1 else None
    return columns.readings.choose("categories", ways, because)
