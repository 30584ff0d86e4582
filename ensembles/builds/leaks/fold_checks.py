"""Checks that out-of-fold answers are what they claim to be: the fold column, and a member's `oof`.

Each finding continues a sentence whose subject is the member.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.builds.leaks.evidence import MAX_INNER_MODELS, leaks_of, stores_rows
from ensembles.builds.leaks.fold_traces import FoldTraces
from ensembles.data.table import Floats, Indices, Table
from ensembles.errors import listed
from ensembles.members.folds import Folded
from ensembles.members.member import Member, Output

MIN_ROWS = 30  # with fewer, chance explains anything
MIN_AGREEMENT = 0.3  # a correlation that is enough however few the rows
AGREEMENT_ERRORS = 3.0

_LEAKED = "so it would be scored on rows that it was trained on."
_BY_ROW = (
    "Write each fold's answers to its own rows, as `oof[test] = model.predict(X[test])` does, and keep the "
    "order of `data`."
)


def fold_mismatch(
    member: Folded, table: Table, labels: NDArray[Any] | None, folds: Indices, names: list[str]
) -> str | None:
    """`folds` has each row's index in `names`, the values of the fold column."""
    traces = None if labels is None or len(table) < MIN_ROWS else FoldTraces.of(member, table, labels)
    if traces and (order := traces.true_order(folds)) is not None:
        return (
            f"has fold models that left out the folds {listed([names[k] for k in order])}, in this order, "
            f"{_LEAKED} List `folds` in the sorted order of the fold column's values, or number those as "
            "the files are."
        )
    stored = (
        any(leaks_of(model, table[(folds == k).nonzero()[0]], None))
        for k, model in enumerate(member.models[:MAX_INNER_MODELS])
        if stores_rows(model) and (folds == k).any()
    )
    if (traces and traces.contradict(folds)) or any(stored):
        return (
            f"was trained on other folds than the fold column of `data` gives, {_LEAKED} Write the column "
            "from the split that trained these models, or give the member `oof`."
        )
    return None


def oof_fault(member: Member, oof: Output, served: Output, labels: NDArray[Any] | None) -> str | None:
    """`served` is what the member itself answers for the same rows."""
    if len(oof.values) < MIN_ROWS:
        return None
    given, own = _ballots(member, oof), _ballots(member, served)
    truth = None
    if labels is not None:
        truth = labels[:, None] if member.is_regression else np.eye(own.shape[1] + 1)[labels, :-1]
    if _is_in_sample(member, given, own):
        return (
            "has an `oof` with the answers that it gives itself for the rows that it was trained on, so its "
            "scores would be too good. Give each row's answer from a model that was fitted without it, as "
            "`cross_val_predict` does."
        )
    if _is_unrelated(given, own, truth):
        return (
            "has an `oof` that agrees with its own answers for `data` no better than by chance, so the rows "
            f"or the classes seem to be in another order. {_BY_ROW}"
        )
    return None


def _ballots(member: Member, output: Output) -> Floats:
    if member.gives in ("scores", "labels"):
        return np.eye(len(member.classes or ()))[output.votes]
    return output.values


def _is_in_sample(member: Member, given: Floats, own: Floats) -> bool:
    """Only numbers can show it: a model that is fitted again may well give all the same labels."""
    if not member.is_regression and np.isin(own.round(3), (0, 1)).all():
        return False
    if not (spread := own.std(axis=0).max()):
        return False
    decimals = next((d for d in range(2, 7) if np.allclose(given.round(d), given, 0, 1e-9)), 7)
    rounding = 0.5 * 10.0**-decimals + 1e-6 * np.abs(own)
    return bool((np.abs(given - own) <= rounding + 1e-5 * spread).all())


def _is_unrelated(given: Floats, own: Floats, truth: Floats | None) -> bool:
    """Models that were fitted alike agree with each other, even in their errors."""
    least = min(MIN_AGREEMENT, AGREEMENT_ERRORS / np.sqrt(len(own)))
    if not (np.ptp(own, axis=0).any() and np.ptp(given, axis=0).any()):
        return False
    agree = _correlation(given, own) > least
    if truth is None:
        return not agree
    rests = _beyond(given, truth), _beyond(own, truth)
    if _correlation(*rests) > least:
        return False
    # In a table that is sorted by its labels, misplaced answers still agree through the labels. A model that
    # has learned its rows by heart has no errors to agree with, though.
    has_errors = (rests[1] ** 2).sum() > 0.01 * (rests[0] ** 2).sum()
    no_use = ((given - truth) ** 2).sum() > ((truth - truth.mean(axis=0)) ** 2).sum()
    return not agree or (has_errors and no_use)


def _beyond(answers: Floats, truth: Floats) -> Floats:
    """The part of the answers that the labels do not explain."""
    design = np.column_stack([truth, np.ones(len(truth))])
    rest: Floats = answers - design @ np.linalg.lstsq(design, answers, rcond=None)[0]
    return rest


def _correlation(one: Floats, other: Floats) -> float:
    one, other = one - one.mean(axis=0), other - other.mean(axis=0)
    scale = np.sqrt((one**2).sum() * (other**2).sum())
    return float((one * other).sum() / scale) if scale > 1e-12 * (one**2 + other**2).sum() else 0.0
