"""Runs a model on a frame's own columns, without first copying them into a Table.

For a few trees, for a linear model, or for many columns, that copy takes as long as the model or far longer.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.data.table import Indices
from ensembles.engine.flow import Matrix, Votes
from ensembles.engine.program import Program
from ensembles.engine.step import Model
from ensembles.engine.steps.columnwise import Columnwise
from ensembles.engine.steps.compose import Piped
from ensembles.engine.steps.input_check import LARGEST, InputCheck
from ensembles.engine.steps.oblivious import ObliviousTrees
from ensembles.engine.steps.trees import Trees
from ensembles.engine.strided import Strided
from ensembles.errors import InputError


@dataclass(frozen=True)
class _Scan:
    """The test of an `InputCheck`, and at the start also a Table's test for infinity. It names no row."""

    limit: float = LARGEST["float64"]
    allow_nan: bool = True

    def run(self, x: Strided) -> Strided:
        if not x.within(self.limit, self.allow_nan):
            raise InputError("a value is missing or out of range.")
        return x


@dataclass(frozen=True)
class _Recode:
    """A `Columnwise` that copies only the columns that it changes, such as a booster's categories."""

    step: Columnwise
    order: Indices  # each column of the result, among the given ones followed by those of `step`

    @classmethod
    def of(cls, whole: Columnwise, width: int) -> "_Recode":
        outputs, unused = whole.exprs[: whole.width], whole.exprs[whole.width :]
        changes = np.array([bool(expr.operations) for expr in outputs], bool)
        sources = np.array([expr.source for expr in outputs], np.intp)
        order = np.where(changes, width + changes.cumsum() - 1, sources)
        return cls(Columnwise.of([expr for expr in outputs if expr.operations], unused), order)

    def run(self, x: Strided) -> Strided:
        changed: Any = self.step.run(x)
        return x.beside(changed, self.order)


@dataclass(frozen=True)
class InPlace:
    """A Program's calls, of which the first ones take a `Strided`."""

    steps: tuple[Any, ...]
    model: Model
    copies: bool  # whether the rows become a matrix on the way

    @classmethod
    def of(cls, program: Program) -> "InPlace | None":
        """None unless the program starts with a step on single columns, or with trees after any checks."""
        own, model = (
            (program.model.steps, program.model.model)
            if isinstance(program.model, Piped)
            else ((), program.model)
        )
        steps, width = [*program.steps, *own], len(program.example.schema)
        if any(column.kind == "text" for column in program.example.schema.inputs):
            return None
        front: list[_Scan | _Recode] = [_Scan()]
        for at, step in enumerate(steps):
            if isinstance(step, Trees | ObliviousTrees):
                return cls((*front, *steps[at:]), model, copies=False)
            if isinstance(step, Columnwise):
                front.append(_Recode.of(step, width))
                width = step.width
            elif isinstance(step, InputCheck) and step.allow_negative and not step.allow_infinity:
                last = front.pop() if isinstance(front[-1], _Scan) else _Scan()
                assert isinstance(last, _Scan)
                front.append(_Scan(min(last.limit, LARGEST[step.dtype]), last.allow_nan and step.allow_nan))
            else:
                break
        return (
            cls((_Scan(), *steps), model, copies=True) if steps and isinstance(steps[0], Columnwise) else None
        )

    def run(self, rows: Strided) -> tuple[Matrix, Votes | None]:
        """As `Program.run`, except that an InputError does not say where the fault is."""
        x: Any = rows
        for step in self.steps:
            x = step.run(x)
        return self.model.run(x)
