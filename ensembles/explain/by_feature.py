"""Explains an answer by input: each input's interventional Shapley value, for the whole ensemble.

The inputs are the players. Those outside a coalition take their values from a background row.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ensembles.combiners import shapley
from ensembles.data.table import Floats, Indices, Table
from ensembles.errors import InputError
from ensembles.threads import parallel_map

BACKGROUND_ROWS = 100
MAX_ROWS = 100  # the most that a server explains by input in one request
EXACT_ROWS = 1 << 15  # The values are exact if that takes at most this many synthetic rows.
SAMPLED_ROWS = 1 << 13  # Otherwise they are estimated from about this many.
CELLS = 1 << 20  # the most cells to score at once


def background_rows(inputs: int) -> int:
    """How many background rows to keep: fewer for a wide table, since each costs two rows for every input."""
    return max(1, min(BACKGROUND_ROWS, EXACT_ROWS // (2 * inputs)))


@dataclass(frozen=True)
class BlackBox:
    """The ensemble as a black box."""

    blend: Callable[[Table], Floats]  # gives rows by classes
    cells: int  # the ballot cells that one row takes, which limits how many are scored at once


def explain_by_feature(
    model: BlackBox, background: Table, table: Table, classes: Indices
) -> list[tuple[dict[str, float], float]]:
    """For each row and its class: the values by input, and the baseline to which they add."""
    table = table.to(background.schema)

    def of_row(i: int) -> tuple[dict[str, float], float]:
        try:
            values, baseline = _values(model, Table.concat([table[i : i + 1], background]), classes[i])
        except InputError as error:  # A synthetic row can reach a member that the row itself skipped.
            error.row = i
            raise
        return dict(zip(background.schema.names, values.tolist(), strict=True)), baseline

    return parallel_map(of_row, range(len(table)))


def _values(model: BlackBox, rows: Table, chosen: int) -> tuple[Floats, float]:
    """`rows` holds the row to explain, then the background."""
    inputs, others = len(rows.schema), len(rows) - 1
    if others << min(inputs, 62) <= EXACT_ROWS:
        exact = shapley.exact(inputs)
        masks, against = exact.masks().repeat(others, axis=0), np.tile(np.arange(others), len(exact))
        worths = np.concatenate(list(_worths(model, rows, masks, against, chosen))).reshape(-1, others)
        return exact.values(worths).mean(axis=1), float(worths[0].mean())
    # Each background row gets its own orders, so that the sampling errors average out.
    pairs = max(1, SAMPLED_ROWS // (2 * inputs * others))
    sampled = shapley.sampled(inputs, pairs * others)
    masks = sampled.masks()
    against = np.arange(others).repeat(len(masks) // others)
    worths = np.concatenate(list(_worths(model, rows, masks, against, chosen)))
    return sampled.values(worths[:, None])[:, 0], float(worths[:: inputs + 1].mean())


def _worths(
    model: BlackBox, rows: Table, masks: shapley.Masks, against: Indices, chosen: int
) -> Iterator[Floats]:
    """The answers for synthetic rows: the row's own cells where the mask is set, else a background row's."""
    step = max(2, CELLS // max(len(rows.schema), model.cells))
    for start in range(0, len(masks), step):
        part = slice(start, start + step)
        mixed = np.where(masks[part], rows.values[0], rows.values[1 + against[part]])
        # Where the row and the background agree in an input, consecutive synthetic rows are equal. Score one.
        fresh = np.append(True, (mixed[1:].view(np.int64) != mixed[:-1].view(np.int64)).any(axis=1))
        blend = model.blend(Table(rows.schema, mixed[fresh], rows.words))
        yield blend[fresh.cumsum() - 1, chosen]
