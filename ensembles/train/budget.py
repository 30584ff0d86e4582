"""How many of a table's rows there is time and memory for, and how long the members may take."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ensembles.combiners.fit_data import sample_rows
from ensembles.members.thread_limits import quiet_single_thread
from ensembles.train.columns import TrainingTable
from ensembles.train.encoders import dense_columns, encoder
from ensembles.train.recipes import linear

ALWAYS_TRAINED_ROWS = 1000
MAX_CELLS = 30_000_000  # once encoded; every fold keeps a copy in each encoding
CELLS_A_SECOND = 100_000  # With more, a usual core leaves the boosters too few rounds to learn from them.
PILOT_ROWS = 5000
# In linear fits: the least that a whole training needs, and what choosing the combiner and writing take.
LEAST_FITS, CLOSING_FITS = 16, 3
CLOSING_SECONDS, CLOSING_SHARE = 0.5, 0.03  # kept back beside those fits


class Budget(NamedTuple):
    table: TrainingTable  # the whole one, or a sample
    hurry: float  # from 0, with time to spare, to 1
    deadline: float  # for the members


def budget_for(table: TrainingTable, seconds: float, deadline: float, say: Callable[[str], None]) -> Budget:
    """The rows and `hurry` follow from the table and `seconds` alone, unless the machine is too slow."""
    count, columns = len(table.rows), dense_columns(table)
    letters = sum(table.rows[name].str.len().mean() for name in table.columns.texts)
    # In rough units of one column's time: one-hot columns are cheap, and a booster has trees for each class.
    cells = max(table.rows.shape[1], columns / 8) + 4 * table.width + 2 * letters
    usual, in_memory = seconds * CELLS_A_SECOND / cells, MAX_CELLS // (columns + table.width)
    a_row = _seconds_a_row(_sample(table, int(np.clip(usual, ALWAYS_TRAINED_ROWS, PILOT_ROWS))))
    in_time = min(usual, (deadline - time.monotonic()) / (LEAST_FITS * a_row))
    most = max(ALWAYS_TRAINED_ROWS, int(min(in_time, in_memory)))
    table = _sample(table, most)
    if (rows := len(table.rows)) < count:
        why = "A longer --time trains on more" if in_time < in_memory else "More would take too much memory"
        say(f"Left out {count - rows:,} of the {count:,} rows. {why}.")
    closing = CLOSING_SECONDS + CLOSING_SHARE * seconds + CLOSING_FITS * a_row * rows
    return Budget(table, min(1, rows / usual), deadline - closing)


def _seconds_a_row(table: TrainingTable) -> float:
    """Times one fit of the linear model, with its encoder."""
    recipe, started = linear(table), time.monotonic()
    with quiet_single_thread(reproducible=True):
        recipe.make().fit(encoder(table, recipe.encoding).fit_transform(table.rows, table.codes), table.codes)
    return (time.monotonic() - started) / len(table.rows)


def _sample(table: TrainingTable, most: int) -> TrainingTable:
    if len(table.rows) <= most:
        return table
    rows = sample_rows(len(table.rows), most)
    if table.classified:  # With two rows, a class is both learned and scored.
        rows = np.union1d(rows, table.labels.groupby(table.codes).head(2).index)
    sample = {name: getattr(table, name).iloc[rows].reset_index(drop=True) for name in ("rows", "labels")}
    return replace(table, **sample)
