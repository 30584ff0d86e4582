"""Fuses the programs of lone decision trees, such as a forest's learners, into one that answers for each.

Run apart, every tree costs a few calls from Python and ranks the rows for itself. Fused, they are one `Trees`
step in which each tree has an output of its own. Nothing here is stored: it is derived from whichever trees
an ensemble has when it is loaded, so one of them can be removed or swapped like any member.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ensembles.engine import cache
from ensembles.engine.flow import Matrix
from ensembles.engine.groups import Array, starts_of
from ensembles.engine.kernels.columnwise import RECODE
from ensembles.engine.program import Program
from ensembles.engine.step import Step
from ensembles.engine.steps.columnwise import ColumnExpr, Columnwise
from ensembles.engine.steps.compose import Piped
from ensembles.engine.steps.conversions import Densify
from ensembles.engine.steps.input_check import InputCheck
from ensembles.engine.steps.links import Link
from ensembles.engine.steps.tree_layout.forest import Fields
from ensembles.engine.steps.trees import Trees

_NODE_FIELDS = "features", "missing_right", "cut_counts", "cuts", "leaves", "values"


class LoneTree(NamedTuple):
    """A program that is some steps, perhaps a `Columnwise`, a check of the input, and one tree.

    The `Columnwise` is set apart because it differs between the trees that bagging gave different columns.
    """

    program: Program
    head: int  # the number of steps before the `Columnwise`
    picker: Columnwise | None
    check: InputCheck
    tree: Trees

    @classmethod
    def of(cls, program: Program) -> "LoneTree | None":
        match program.steps, program.model:
            case (*steps, InputCheck() as check), Piped(
                steps=(Trees(divisor=1) as tree,), model=Link(kind="identity", rule=None, scale=None)
            ):
                is_plain = tree.values.dtype == np.float64 and tree.base.shape == tree.values.shape[1:]
                if len(tree.outputs) == 1 and is_plain and not tree.base.any():
                    picker = steps[-1] if steps and isinstance(steps[-1], Columnwise) else None
                    return cls(program, len(steps) - (picker is not None), picker, check, tree)
        return None

    @property
    def kind(self) -> Hashable:
        """Trees of the same kind can be fused."""
        program, check = self.program, self.check
        rows = program.keys[self.head - 1] if self.head else program.example.schema.key
        allowed = check.dtype, check.allow_infinity, check.allow_negative, check.allow_nan
        return rows, self.picker is None, allowed, self.tree.values.shape[1]


def fuse(trees: Sequence[LoneTree]) -> tuple[Program, Matrix | None]:
    """A program that gives a column for each of these trees, and a table of their distinct leaves.

    The column holds the tree's row of the table. If a leaf is a single number, it holds that number, and
    there is no table. The program refuses every row that one of the trees refuses, and perhaps others.
    """
    first, given = trees[0].program, _common_input(trees)
    features, places = np.unique(np.concatenate(given.reads), axis=0, return_inverse=True)
    columns, codes = (np.ascontiguousarray(part, np.int32) for part in features.T)
    arrays = [getattr(each.tree, name) for each in trees for name in _NODE_FIELDS]
    nodes, table = cache.layout(_merge, starts_of(np.array([*map(len, given.reads)])), places, *arrays)
    outputs, base = np.arange(len(trees), dtype=np.int32), np.zeros(len(trees))
    fused = Trees(given.width, given.csr, columns, codes, outputs=outputs, base=base, divisor=1.0, **nodes)
    return first.with_model(given.shared, Piped((*given.steps, fused), Link())), table


class _Input(NamedTuple):
    """The rows that fused trees take."""

    shared: int  # the number of first steps that all the trees' programs have in common
    steps: tuple[Step, ...]  # that follow those
    width: int
    csr: bool
    reads: list[Array]  # for each tree, each of its features' column and code


def _common_input(trees: Sequence[LoneTree]) -> _Input:
    """If the trees take different columns, every column that one of them takes is computed once."""
    first, head, _, check, tree = trees[0]
    reads = [np.column_stack([each.tree.columns, each.tree.codes]) for each in trees]
    pickers = [each.picker for each in trees if each.picker]
    if not pickers or all(each.program.keys[-1] == first.keys[-1] for each in trees):
        return _Input(len(first.steps), (), tree.width, tree.csr, reads)
    exprs: dict[ColumnExpr, int] = {}
    reads = [_read_from(exprs, picker, read) for picker, read in zip(pickers, reads, strict=True)]
    checks = dict.fromkeys(expr for picker in pickers for expr in picker.exprs[picker.width :])
    picker = Columnwise.of(list(exprs), (expr for expr in checks if expr not in exprs))
    only_picks = not any(expr.operations for expr in picker.exprs) and all((r[:, 1] < 0).all() for r in reads)
    if only_picks and head and isinstance(first.steps[head - 1], Densify):
        # The trees can read the sparse rows themselves, however wide those are.
        width = first.with_model(head, Link()).run(first.example, {})[0].shape[1]
        sources = np.array([expr.source for expr in exprs])
        reads = [np.column_stack([sources[read[:, 0]], read[:, 1]]) for read in reads]
        return _Input(head - 1, (replace(check, origins=()),), width, True, reads)
    check = replace(check, origins=picker.origins[: picker.width])
    return _Input(head, (picker, check), picker.width, False, reads)


def _without_picks(expr: ColumnExpr) -> ColumnExpr:
    """The expression before a last operation that only picks some codes and numbers them afresh."""
    if expr.operations and expr.operations[-1][0] == RECODE:
        missing, unknown, *codes = expr.operations[-1][1]
        picked = sorted(code for code in codes if code != -1)
        if missing == unknown == -1 and picked == list(range(len(picked))):
            return expr._replace(operations=expr.operations[:-1])
    return expr


def _read_from(exprs: dict[ColumnExpr, int], picker: Columnwise, reads: Array) -> Array:
    """Add the picker's columns to `exprs`, and give a tree's pairs of a column and a code among those.

    A sample of one-hot columns is read from the codes of their whole group, which all trees can share.
    """
    own, found = picker.exprs[: picker.width], reads.copy()
    wholes = list(map(_without_picks, own))
    for column, code in reads.tolist():
        if wholes[column] is not own[column] and (code < 0 or code not in own[column].operations[-1][1]):
            wholes[column] = own[column]
    places = [exprs.setdefault(expr, len(exprs)) for expr in wholes]
    for f, (column, code) in enumerate(reads.tolist()):
        is_picked = wholes[column] is not own[column]
        found[f] = places[column], own[column].operations[-1][1].index(code) - 2 if is_picked else code
    return found


def _depths(features: Array) -> Array:
    """The depth of each node of one tree."""
    splits_before, ends = starts_of(features >= 0), [0, 1]
    while ends[-1] < len(features):
        ends.append(1 + 2 * int(splits_before[ends[-1]]))
    return np.repeat(np.arange(len(ends) - 1), np.diff(ends))


def _merge(first_places: Array, places: Array, *arrays: Array) -> tuple[Fields, Matrix | None]:
    """The `_NODE_FIELDS` of the fused trees, and the table. `arrays` has those of each tree in turn.

    Tree t's feature f becomes `places[first_places[t] + f]`. Each tree is stored breadth first, so a stable
    sort by depth puts all of them in that order.
    """
    own = [arrays[i :: len(_NODE_FIELDS)] for i in range(len(_NODE_FIELDS))]
    features, missing_right, cut_counts, cuts, leaves, values = map(np.concatenate, own)
    depths, is_split = np.concatenate([*map(_depths, own[0])]), features >= 0
    owners = np.repeat(np.arange(len(own[0])), [*map(len, own[0])])
    features[is_split] = places.ravel()[first_places[owners[is_split]] + features[is_split]]
    leaves = leaves + starts_of(np.array([*map(len, own[-1])]))[owners[~is_split]]
    table = None
    if values.shape[1] > 1:
        cells = np.ascontiguousarray(values + 0.0).view(f"V{values[0].nbytes}").ravel()
        distinct, rows = np.unique(cells, return_inverse=True)
        table, leaves = distinct.view(np.float64).reshape(len(distinct), -1), rows[leaves]
        # Where it holds every row's number exactly, float32 halves the memory that the trees sum in.
        values = np.arange(len(table), dtype=np.float32 if len(table) <= 2**24 else np.float64)[:, None]

    def by_depth(array: Array, keys: Array) -> Array:
        return array[np.argsort(keys, kind="stable")]

    return {
        "features": by_depth(features, depths),
        "missing_right": by_depth(missing_right, depths[is_split]),
        "cut_counts": by_depth(cut_counts, depths[is_split]),
        "cuts": by_depth(cuts, depths[is_split].repeat(cut_counts)),
        "leaves": by_depth(leaves.astype(np.int32), depths[~is_split]),
        "values": values,
    }, table
