"""The parts into which an answer is split, each explained by its own method. Their values add up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ensembles.data.table import Floats, Indices, Table
from ensembles.explain import sampling_kernels as kernels
from ensembles.explain.stripes import Stripes
from ensembles.explain.sums import chances, sum_of
from ensembles.explain.terms import Margin
from ensembles.explain.walks import Walks
from ensembles.members.outputs import Outputs

Answer: TypeAlias = Callable[[Outputs], Floats]  # a part of the answer, as rows by classes

CELLS = 1 << 20  # the most cells to hold at once
CACHED_CELLS = 1 << 18  # Walks are taken for so few rows at a time that their arrays stay in the cache.


class Part(ABC):
    rows: int  # the most to give to `values` at once
    cost: float  # about the nanoseconds for each

    @abstractmethod
    def values(self, outputs: Outputs, classes: Indices) -> Floats:
        """Rows by inputs. `outputs` holds the rows, and what members have answered for them so far."""


class Structural(Part):
    """Members whose outputs are their margins. Their values are exact, and take no synthetic rows."""

    def __init__(
        self, margins: Sequence[Margin], weights: Sequence[float], outputs: Indices, background: Table
    ) -> None:
        """`outputs` has the members' output for each of the ensemble's classes, or -1."""
        self._sum, self._outputs = sum_of(margins, weights, background), outputs
        self.rows = max(1, CELLS // max(self._sum.cells, self._sum.inputs))
        self.cost = sum(4 * margin.visits(len(background)) + margin.member.cost for margin in margins)

    def values(self, outputs: Outputs, classes: Indices) -> Floats:
        return self._sum.values(outputs.table, self._outputs[classes])


@dataclass(frozen=True, eq=False)
class Scoring:
    """How to get the answers for synthetic rows.

    Members with `margins` are followed from their structure. The others are run on the rows themselves.
    """

    answer: Answer
    margins: Sequence[Margin]
    read: frozenset[int] | None  # the inputs of the members that are run, or None if there is no such member
    width: int  # the cells that `answer` holds for each row
    cost: float  # about the nanoseconds for all the synthetic rows of one row


class Synthetic(Part):
    """A part of any form, which is explained from its answers for synthetic rows."""

    def __init__(self, scoring: Scoring, background: Table) -> None:
        self._answer, self._read, self.cost = scoring.answer, scoring.read, scoring.cost
        self._background, self._inputs = background, len(background.schema)
        self._sums = [sum_of([margin], [1.0], background) for margin in scoring.margins]
        self._starts = [margin.last.run(margin.prepared(background)) for margin in scoring.margins]
        self._slice = max(1, CELLS // max(scoring.width, 1 if self._read is None else self._inputs))

    def _outputs(self, table: Table, rows: Floats | None, margins: list[Floats], part: slice) -> Outputs:
        """These synthetic rows, with the followed members' outputs. `table` has their schema and words."""
        if rows is None:  # Nothing looks at the rows, so only their number matters.
            rows = np.broadcast_to(table.values[0], (len(margins[0][part]), self._inputs))
        known = {
            each.margin.member.key: each.margin.output(margin[part])
            for each, margin in zip(self._sums, margins, strict=True)
        }
        return Outputs(Table(table.schema, rows, table.words), known)


class Enumerated(Synthetic):
    """Exact values, from every coalition of a few players against every background row."""

    rows = 1

    def __init__(self, scoring: Scoring, background: Table, players: Indices) -> None:
        super().__init__(scoring, background)
        self._players = players

    def values(self, outputs: Outputs, classes: Indices) -> Floats:
        both, players, mixed = Table.concat([outputs.table, self._background]), self._players, None
        bits = both.values[:, players].view(np.int64)
        differs = bits[1:] != bits[0]
        differing, total = differs @ (1 << np.arange(len(players))), (1 << differs.sum(axis=1)).sum()
        if self._read is not None:
            mixed = np.empty((total, self._inputs))
            kernels.coalition_rows(both.values[0], both.values[1:], players, differing, mixed)
        margins = [np.empty((total, starts.shape[1])) for starts in self._starts]
        for each, starts, margin in zip(self._sums, self._starts, margins, strict=True):
            dividends = np.zeros((starts.shape[1], 1 << len(players), len(starts)))
            each.dividends(outputs.table, players, dividends)
            dividends[:, 0] = starts.T
            kernels.sum_dividends(dividends, differing, margin)
        worths, out = np.empty(total), np.zeros(self._inputs)
        for first in range(0, total, self._slice):
            part = slice(first, first + self._slice)
            synthetic = self._outputs(both, None if mixed is None else mixed[part], margins, part)
            worths[part] = self._answer(synthetic)[:, classes[0]]
        kernels.add_exact_gains(worths, players, differing, chances(), out)
        return out[None] / len(differs)


class Sampled(Synthetic):
    """Estimates from walks. The steps that cannot change the answer are never scored."""

    def __init__(self, scoring: Scoring, background: Table, walks: Walks, stripes: Stripes | None) -> None:
        """`stripes` add to the answer."""
        super().__init__(scoring, background)
        self._walks, self._stripes = walks, stripes
        self._is_read = np.isin(np.arange(self._inputs), list(self._read or ()))
        self._firsts = self._answer(Outputs(background))
        if stripes:
            self._firsts = self._firsts + stripes.run(background, np.arange(len(background)))
        self.rows = max(1, CACHED_CELLS // (walks.joiners.size * self._firsts.shape[1]))

    def values(self, outputs: Outputs, classes: Indices) -> Floats:
        table, walks, joiners, count = outputs.table, self._walks, self._walks.joiners, len(classes)
        moved = np.zeros((count, joiners.size), np.bool_)
        changes = [np.zeros((starts.shape[1], *moved.shape)) for starts in self._starts]
        for each, own in zip(self._sums, changes, strict=True):
            each.walk(table, walks, own)
            moved |= (own != 0).any(axis=0)
        if self._read is not None:
            table = Table.concat([table, self._background])
            bits = table.values.view(np.int64)
            kernels.flag_differences(bits[:count], bits[count:], self._is_read, joiners, moved)
        steps, spans = np.empty(moved.size, np.intp), np.empty((count * len(walks), 2), np.intp)
        total = kernels.list_steps(moved, joiners, steps, spans)
        margins = [np.empty((total, len(own))) for own in changes]
        for own, starts, margin in zip(changes, self._starts, margins, strict=True):
            kernels.accumulate(own.reshape(len(own), len(spans), -1), starts, steps, spans, margin)
        worths, mixed = np.empty(total), None
        for first in range(0, total, self._slice):
            part = slice(first, first + self._slice)
            if self._read is not None:
                mixed, both = np.empty((len(worths[part]), self._inputs)), table.values
                kernels.walked_rows(both[:count], both[count:], joiners, steps, spans, first, mixed)
            synthetic = self._outputs(table, mixed, margins, part)
            answers = self._answer(synthetic)
            if self._stripes:
                walk_of = np.arange(len(spans)).repeat(np.diff(spans[:, 0], prepend=0))
                answers = answers + self._stripes.run(synthetic.table, walk_of[part] % walks.starts)
            kernels.pick_classes(answers, classes, spans, first, worths)
        lasts, out = self._answer(outputs)[:, None], np.zeros((count, self._inputs))
        if self._stripes:
            lasts = lasts + self._stripes.run_all(outputs.table)
        kernels.add_gains(worths, self._firsts, lasts, classes, joiners, steps, spans, out)
        return out / len(walks)
