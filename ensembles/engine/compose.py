"""Steps one after another, steps side by side, and steps in front of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.columns import Columns
from ensembles.engine.flow import Csr, Flow, Matrix, Unsupported, Votes
from ensembles.engine.forms import as_csr, join_csr
from ensembles.engine.refusals import Check
from ensembles.engine.step import Model, Step
from ensembles.stored import stored


@stored("engine.chain")
@dataclass(frozen=True, eq=False)
class Chain(Step):
    steps: tuple[Step, ...]

    def run(self, x: Any) -> Any:
        for step in self.steps:
            x = step.run(x)
        return x

    def thresholds(self) -> dict[int, Matrix]:
        return self.before({})

    def before(self, thresholds: dict[int, Matrix]) -> dict[int, Matrix]:
        for step in reversed(self.steps):
            thresholds = step.before(thresholds)
        return thresholds


@stored("engine.union")
@dataclass(frozen=True, eq=False)
class Union(Step):
    """The columns of each branch, side by side."""

    branches: tuple[Step, ...]

    def run(self, x: Any) -> Matrix | Csr:
        parts = [branch.run(x) for branch in self.branches]
        return join_csr(parts) if isinstance(parts[0], Csr) else np.concatenate(parts, axis=1)

    def thresholds(self) -> dict[int, Matrix]:
        return {j: values for branch in self.branches for j, values in branch.thresholds().items()}


@stored("engine.piped")
@dataclass(frozen=True, eq=False)
class Piped(Model):
    steps: tuple[Step, ...]
    model: Model

    def run(self, x: Any) -> tuple[Matrix, Votes | None]:
        for step in self.steps:
            x = step.run(x)
        return self.model.run(x)

    def unsettled(self, x: Any) -> NDArray[np.bool_]:
        return self.model.unsettled(Chain(self.steps).run(x))

    def thresholds(self) -> dict[int, Matrix]:
        return Chain(self.steps).before(self.model.thresholds())


def flatten(*steps: Step) -> tuple[Step, ...]:
    """The same work with no chains inside, and neighbouring column steps fused."""
    flat: list[Step] = []
    for outer in steps:
        for step in outer.steps if isinstance(outer, Chain) else (outer,):
            if flat and isinstance(flat[-1], Columns) and isinstance(step, Columns):
                flat[-1] = flat[-1].then(step)
            else:
                flat.append(step)
    return tuple(flat)


def chain(*steps: Step) -> Step:
    """One step that does these in order."""
    flat = flatten(*steps)
    return flat[0] if len(flat) == 1 else Chain(flat)


def after(step: Step, model: Model) -> Model:
    """A model that runs `step` first."""
    later, last = (model.steps, model.model) if isinstance(model, Piped) else ((), model)
    steps = flatten(step, *later)
    return Piped(steps, last) if steps else last


def checked(model: Model, flow: Flow, **allowed: Any) -> Model:
    """A model that first refuses NaN and infinity, but for what `Check.of` is told to allow."""
    return after(Check.of(flow, **allowed), model)


def beside(branches: Sequence[tuple[Step, Flow]]) -> tuple[Step, Flow]:
    """One step that gives the columns of all these. Its flow has no names, and is sparse if any is."""
    if any(flow.csr for _, flow in branches):
        converted = [(step, *as_csr(flow)) for step, flow in branches]
        branches = [(chain(step, *more), flow) for step, more, flow in converted]
    steps: list[Step] = []
    for step, _ in branches:
        if steps and isinstance(steps[-1], Columns) and isinstance(step, Columns):
            steps[-1] = Columns.beside([steps[-1], step])
        else:
            steps.append(step)
    flows = [flow for _, flow in branches]
    columns = tuple(column for flow in flows for column in flow.columns)
    dtype = np.result_type(*(flow.dtype for flow in flows)).name
    joined = Flow(columns, dtype, sparse=any(flow.sparse for flow in flows), csr=flows[0].csr)
    if len(steps) > 1 and joined.has("text"):
        raise Unsupported("it passes text through beside computed columns")
    return steps[0] if len(steps) == 1 else Union(tuple(steps)), joined
