"""What a native member makes of some rows, in enough detail to compare two ways of passing them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Input, Schema
from ensembles.data.table import Floats, Table
from ensembles.data.written import as_written
from ensembles.errors import InputError
from ensembles.members.inputs.dtypes import Dtype
from ensembles.members.inputs.infer import ColumnHints
from ensembles.members.member import Output
from ensembles.members.native import NativeMember
from ensembles.members.smoke_checks import attempt, made_up_rows

TRIAL_ROWS = 256  # of `data`
MAX_FEATURES = 4096  # a wider sparse matrix is folded into this many columns


@dataclass(frozen=True)
class Behaviour:
    """For each row: the features that the final estimator is handed, and its answer.

    The features show a difference that the answers to a few rows can hide, as trees ignore most of theirs.
    """

    features: Floats
    answers: Floats

    def equals(self, other: "Behaviour | Exception") -> bool:
        return (
            isinstance(other, Behaviour)
            and _close(self.features, other.features)
            and self.answers_like(other)
        )

    def answers_like(self, other: "Behaviour | Exception") -> bool:
        return isinstance(other, Behaviour) and _close(self.answers, other.answers)

    def says_more_than(self, other: "Behaviour") -> bool:
        """Whether some feature varies that is constant in `other`, and none the other way round.

        A type that the code was not written for leaves such a feature: no value equals the 0 or the "yes"
        that it is compared with, and an encoder knows none of them.
        """
        ours, theirs = self._varies(), other._varies()
        return ours.shape == theirs.shape and bool((ours >= theirs).all() and (ours > theirs).any())

    def _varies(self) -> NDArray[np.bool_]:
        both = np.nan_to_num(np.hstack([self.features, self.answers]), nan=np.pi)
        varies: NDArray[np.bool_] = (both != both[:1]).any(axis=0)
        return varies


def _close(one: Floats, other: Floats) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 1e-9, 1e-12, equal_nan=True)


class _Tap:
    """A step that keeps a copy of each batch that passes through it."""

    def __init__(self) -> None:
        self.batches: list[Floats] = []

    def transform(self, given: Any) -> Any:
        self.batches.append(_as_numbers(given).copy())
        return given


def behaviour_of(member: NativeMember, table: Table) -> Behaviour | Exception:
    *before, model = member.steps
    tap = _Tap()
    # A model with no steps before it is handed the columns themselves, which are no features.
    tapped = member.with_steps([*before, tap, model]) if before else member
    if not isinstance(output := attempt(tapped, table), Output):
        return output
    answers = output.values if output.values.size else np.array(output.votes, dtype=np.float64)[:, None]
    if len({batch.shape[1] for batch in tap.batches}) != 1:
        return Behaviour(np.empty((len(table), 0)), answers)
    groups = member.feed.groups(table) if len(tap.batches) > 1 else [np.arange(len(table))]
    features = np.concatenate([batch[: len(rows)] for batch, rows in zip(tap.batches, groups, strict=True)])
    return Behaviour(features[np.concatenate(groups).argsort()], answers)


def behaviour_on(member: NativeMember, frame: Any) -> Behaviour | Exception:
    """On the rows of `frame`, or else on made-up ones."""
    try:
        table = made_up_rows(member.schema) if frame is None else as_written(member.schema, frame)
    except InputError as error:
        return error
    return behaviour_of(member, table)


def with_dtypes(member: NativeMember, dtypes: dict[int, Dtype], inputs: dict[int, Input]) -> NativeMember:
    """The member with these dtypes and inputs in place of its own, both by position."""
    schema = Schema(tuple(inputs.get(j, column) for j, column in enumerate(member.schema.inputs)))
    before = member.feed.each_dtype
    feed = replace(member.feed, dtypes=tuple(dtypes.get(j, dtype) for j, dtype in enumerate(before)))
    example = from_rows(schema, [[column.example for column in schema.inputs]])
    return member.with_steps(member.steps, schema=schema, feed=feed, example=example)


def all_float32(member: NativeMember) -> NativeMember:
    """The member with float32 for every number that has no dtype of its own."""
    return member.with_steps(member.steps, feed=replace(member.feed, dtype="float32"))


def trial_rows(hints: ColumnHints) -> Any:
    """An even sample of the real rows, or None."""
    return None if hints.rows is None else hints.rows.iloc[:: 1 + len(hints.rows) // TRIAL_ROWS]


def _as_numbers(given: Any) -> Floats:
    """Features as a dense matrix, in which text is replaced by its hash."""
    import pandas as pd
    from scipy import sparse

    if sparse.issparse(given):
        cells = sparse.coo_matrix(given)
        shape = cells.shape[0], min(cells.shape[1], MAX_FEATURES)
        given = sparse.coo_matrix((cells.data, (cells.row, cells.col % MAX_FEATURES)), shape).toarray()
    try:
        return np.asarray(given, dtype=np.float64).reshape(len(given), -1)
    except (TypeError, ValueError):
        pass
    columns = []
    for _, cells in pd.DataFrame(given).items():
        try:
            columns.append(cells.to_numpy(np.float64, na_value=np.nan))
        except (TypeError, ValueError):
            hashes = pd.util.hash_array(np.array(list(map(str, cells)), dtype=object))
            columns.append(np.where(cells.isna(), np.nan, hashes))
    return np.column_stack(columns)
