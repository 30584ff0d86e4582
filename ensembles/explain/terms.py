"""What an explanation knows of one member: the inputs that it reads, and its margin if it has one.

A *margin* is a sum of trees or a linear function, whose columns each come from one input. The member's output
is a smooth link of it. Where that link changes nothing, the member's Shapley values can be computed exactly.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.data.table import Floats, Indices, Table
from ensembles.engine.step import Step
from ensembles.engine.steps.compose import Chain, Piped
from ensembles.engine.steps.links import Link
from ensembles.engine.steps.network import Network
from ensembles.engine.steps.oblivious import ObliviousTrees
from ensembles.engine.steps.trees import Trees
from ensembles.explain.path_kernels import MOST_PLAYERS
from ensembles.explain.sources import sources_after
from ensembles.members.compiled import CompiledMember
from ensembles.members.folds import Folded
from ensembles.members.member import Member, Output
from ensembles.members.postprocess import as_output

MOST_NODES = 1 << 22  # Larger trees are only run, since their paths would take about 80 bytes for each node.
MOST_DEPTH = 1 << 10
_SMOOTH_LINKS = frozenset(["identity", "exp", "sigmoid", "logistic", "softmax"])


@dataclass(frozen=True, eq=False)
class Margin:
    member: CompiledMember
    before: Chain  # the preprocessing
    before_key: Hashable  # equal for members with the same preprocessing
    last: Step  # gives the margin
    step: Trees | Network  # the same, in the form that is explained
    owners: Indices  # for each column that `step` is given, its input; -1 if it has several and is not read
    link: Link

    @property
    def is_output(self) -> bool:
        return self.link.kind == "identity" and self.link.scale is None and self.member.output is None

    @property
    def width(self) -> int:
        return len(self.step.base if isinstance(self.step, Trees) else self.step.biases[0])

    def visits(self, starts: int) -> int:
        """About how many nodes the synthetic rows for one row can reach, with this many background rows."""
        step = self.step
        return min(len(step.features), 100 * len(step.outputs) * starts) if isinstance(step, Trees) else 0

    def prepared(self, table: Table) -> Any:
        """The rows as `step` takes them."""
        return self.before.run(self.member.program.matrix_of(table.to(self.member.schema)))

    def output(self, margins: Floats) -> Output:
        return as_output(self.member.gives, self.member.output, *self.link.run(margins))


@dataclass(frozen=True, eq=False)
class Term:
    member: Member
    inputs: frozenset[int]  # those that its output can depend on
    margin: Margin | None = None


def inputs_of(terms: Iterable[Term]) -> frozenset[int]:
    return frozenset().union(*(term.inputs for term in terms))


def term_of(member: Member, example: Table) -> Term:
    """`example` is a row of the ensemble's inputs that the member takes."""
    inputs = member.schema.locate(example.schema.names)
    if isinstance(member, Folded):
        return Term(member, inputs_of([term_of(model, example) for model in member.models]))
    if not isinstance(member, CompiledMember):
        return Term(member, frozenset(inputs))
    program, x = member.program, member.program.matrix_of(example.to(member.schema))
    own, model = (
        (program.model.steps, program.model.model) if isinstance(program.model, Piped) else ((), None)
    )
    steps = (*program.steps, *own)
    before, last = Chain(steps[:-1]), steps[-1] if steps else Chain(())
    given = sources_after(before, [frozenset([j]) for j in inputs], x)
    read = frozenset().union(*set(sources_after(last, given, before.run(x))))
    if not (read and isinstance(model, Link) and model.kind in _SMOOTH_LINKS and member.gives != "labels"):
        return Term(member, read)
    owners = np.array([min(each) if len(each) == 1 else -1 for each in given], dtype=np.intp)
    if not (step := _summed(last, owners)):
        return Term(member, read)
    key = (member.schema.key, program.keys[-1:]) if len(own) == 1 else member.key
    return Term(member, read, Margin(member, before, key, last, step, owners, model))


def _summed(step: Step, owners: Indices) -> Trees | Network | None:
    """The step as a sum of trees or a linear function, if it is one and its columns have one owner each."""
    if isinstance(step, Network):
        return step if step.activations == ("identity",) and owners.min() >= 0 else None
    if isinstance(step, ObliviousTrees) and 2 * len(step.values) <= MOST_NODES:
        step = step.as_trees()
    if not isinstance(step, Trees) or len(step.features) > MOST_NODES or owners[step.columns].min() < 0:
        return None
    depth = len(levels_of(step)) - 1
    return (
        step if depth <= MOST_DEPTH and min(depth, len(set(owners[step.columns]))) <= MOST_PLAYERS else None
    )


def levels_of(trees: Trees) -> list[Indices]:
    """For each level from the roots down, the tree that each of its nodes is in."""
    levels, first = [np.arange(len(trees.outputs))], 0
    while (splits := trees.features[first : first + len(levels[-1])] >= 0).any():
        first += len(splits)
        levels.append(levels[-1][splits].repeat(2))
    return levels
