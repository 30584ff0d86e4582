"""Looks for the split that trained fold models, among those that scikit-learn's splitters usually make.

Small models leave too faint a trace to show that a fold column is wrong. But the usual mistake is another
`random_state`, or no shuffling, and another split that fits the models far beyond chance does show it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.builds.leaks.fold_traces import PLAIN, FoldTraces
from ensembles.data.table import Floats, Indices, Table
from ensembles.members.thread_limits import quiet_single_thread

_FAVOURITES = (42, 0, 1, 123, 1234, 7, 2, 10, 1337, 12345, 101, 111, 777, 888, 999, 1000)
SEEDS = tuple(dict.fromkeys((*_FAVOURITES, *range(2030, 2014, -1), *range(101))))
MAX_SHUFFLED = 2_000_000  # rows by seeds, so a large table gets only the likelier seeds
CHANCE = 1e-6  # for one split, so an honest column is refused less than once in a thousand times


def usual_split(traces: FoldTraces, table: Table, labels: NDArray[Any], folds: Indices | None) -> str | None:
    """The splitter, as Python, whose folds fit the models where they differ from these `folds`.

    `table` and `labels` are all of `data`, in its order.
    """
    if folds is not None and traces.chance_of_balance(folds) < CHANCE:
        return None
    # Unshuffled splits share most rows with each other, so one may be borne out and still be wrong.
    is_borne_out = folds is not None and traces.bear_out(folds)
    seeds = () if is_borne_out else SEEDS[: MAX_SHUFFLED // len(labels)]
    count, is_stratifiable = len(traces.answers), traces.truth.shape[1] > 1
    with quiet_single_thread():
        for seed in (None, *seeds):
            fitting = {
                name: chance
                for name, found in _splits(labels, count, seed, is_stratifiable)
                if (chance := min(traces.chance_of_excess(found, folds), traces.chance_of_balance(found)))
                < CHANCE
                and (seed is not None or _is_like_random(traces, table, found))
            }
            if fitting:
                return min(fitting, key=fitting.__getitem__)
    return None


def _splits(
    labels: NDArray[Any], count: int, seed: int | None, is_stratifiable: bool
) -> Iterator[tuple[str, Indices]]:
    from sklearn.model_selection import KFold, StratifiedKFold

    options = "" if seed is None else f", shuffle=True, random_state={seed}"
    for kind in (KFold, StratifiedKFold)[: 1 + is_stratifiable]:
        found, splitter = (
            np.empty(len(labels), np.intp),
            kind(count, shuffle=bool(options), random_state=seed),
        )
        try:
            for k, (_, test) in enumerate(splitter.split(found, labels)):
                found[test] = k
        except ValueError:  # There are more folds than rows, or than rows of any class.
            continue
        yield f"{kind.__name__}({count}{options})", found


def _is_like_random(traces: FoldTraces, table: Table, folds: Indices) -> bool:
    """In a sorted table, unshuffled folds are kinds of rows, and a model may just be bad at one kind."""
    columns: Floats = np.column_stack(
        [np.nan_to_num(table.values[traces.rows]), traces.truth, traces.answers.mean(axis=0)]
    )
    columns -= columns.mean(axis=0)
    is_in = folds[traces.rows] == np.arange(len(traces.answers))[:, None]
    errors = np.sqrt(is_in.sum(axis=1, keepdims=True)) * columns.std(axis=0)
    return bool((np.abs(is_in @ columns) <= PLAIN * errors + 1e-9).all())
