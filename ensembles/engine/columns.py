"""`Columns`: all preprocessing that treats each column by itself, fused into one kernel call.

Each output column is a `Lane`: a source column and a few operations, done in the original's order and
precision. Two such steps in a row, or side by side, are again one.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.flow import Column, Flow, Matrix, Texts
from ensembles.engine.kernels import columns as op
from ensembles.engine.refusals import LARGEST, refusal
from ensembles.engine.step import Step
from ensembles.stored import stored

Operation = tuple[int, tuple[float, ...]]
UNKNOWN = math.inf  # what `recode` is given for a value that is to be refused
_UNDO = {op.ADD: np.subtract, op.MULTIPLY: np.divide, op.DIVIDE: np.multiply}


class Lane(NamedTuple):
    source: int
    origin: str | None = None
    operations: tuple[Operation, ...] = ()

    def then(self, code: int, *arguments: float, dtype: str = "float64") -> "Lane":
        """One more operation. Rounding its result is exactly what float32 arithmetic does."""
        lane = self._replace(operations=(*self.operations, (code, tuple(map(float, arguments)))))
        return lane.then(op.FLOAT32) if dtype == "float32" else lane

    def finite(self, dtype: str = "float64", *, allow_nan: bool = False) -> "Lane":
        return self.then(op.REFUSE, -LARGEST[dtype], LARGEST[dtype], not allow_nan)

    def recode(self, column: Column, values: Mapping[Any, float], unknown: float, missing: float) -> "Lane":
        """Replace categories, or numbers that serve as categories, by `values`."""
        if column.raw:
            known = [values.get(category, unknown) for category in column.categories]
            lane = self.then(op.RECODE, missing, unknown, *known)
        else:
            keys = sorted(key for key in values if not isinstance(key, str))
            lane = self.then(op.LOOKUP, missing, unknown, *keys, *(values[key] for key in keys))
        # A fourth argument marks the refusal as one of a category.
        refuses = UNKNOWN in (unknown, missing)
        return lane.then(op.REFUSE, -math.inf, LARGEST["float64"], False, True) if refuses else lane


def lanes_of(flow: Flow) -> list[Lane]:
    """Lanes that pass each column through."""
    return [Lane(j, column.origin) for j, column in enumerate(flow.columns)]


@stored("engine.columns")
@dataclass(frozen=True, eq=False)
class Columns(Step):
    """`plan` and `table` are as `run_lanes` describes them. `text` says that free text passes through."""

    plan: NDArray[np.int64]
    table: Matrix
    width: int
    origins: tuple[str | None, ...]
    text: bool

    @classmethod
    def of(cls, lanes: Sequence[Lane], unused: Iterable[Lane] = (), *, text: bool = False) -> "Columns":
        """`unused` lanes give no column, but still refuse what the original would."""
        refusing = [lane for lane in unused if any(code == op.REFUSE for code, _ in lane.operations)]
        plan: list[int] = []
        table: list[float] = []
        for lane in (*lanes, *refusing):
            operations = _needed(lane.operations)
            plan += lane.source, len(operations)
            for code, arguments in operations:
                plan += code, len(table), len(arguments)
                table += arguments
        origins = tuple(lane.origin for lane in (*lanes, *refusing))
        # The kernel reads two arguments ahead of every operation.
        return cls(np.array(plan, dtype=np.int64), np.array([*table, 0.0, 0.0]), len(lanes), origins, text)

    @cached_property
    def lanes(self) -> list[Lane]:
        plan, table, lanes = iter(self.plan.tolist()), self.table.tolist(), []
        for origin in self.origins:
            source, count = next(plan), next(plan)
            triples = [(next(plan), next(plan), next(plan)) for _ in range(count)]
            lanes.append(Lane(source, origin, tuple((c, tuple(table[at : at + n])) for c, at, n in triples)))
        return lanes

    def then(self, other: "Columns") -> "Columns":
        """This step and then the other, as one."""
        ours = self.lanes
        joined = [
            ours[lane.source]._replace(operations=ours[lane.source].operations + lane.operations)
            for lane in other.lanes
        ]
        used = {lane.source for lane in other.lanes}
        unused = [*joined[other.width :], *(lane for j, lane in enumerate(ours) if j not in used)]
        return Columns.of(joined[: other.width], unused, text=other.text)

    @classmethod
    def beside(cls, steps: Sequence["Columns"]) -> "Columns":
        lanes = [lane for step in steps for lane in step.lanes[: step.width]]
        unused = [lane for step in steps for lane in step.lanes[step.width :]]
        return cls.of(lanes, unused, text=any(step.text for step in steps))

    def run(self, x: Matrix | Texts) -> Matrix | Texts:
        values = x.values if isinstance(x, Texts) else x
        out = np.empty((len(values), self.width))
        refused = op.run_lanes(values, self.plan, self.table, out)
        if refused >= 0:
            raise self._refusal(values, *divmod(refused, len(self.plan)))
        return Texts(out, x.words) if self.text and isinstance(x, Texts) else out

    def _refusal(self, x: Matrix, row: int, place: int) -> Exception:
        ends = np.cumsum([2 + 3 * len(lane.operations) for lane in self.lanes])
        lane = self.lanes[int(np.searchsorted(ends, place, side="right"))]
        return refusal(x[row, lane.source], row, lane.origin, category=self.plan[place + 2] == 4)

    @property
    def cost(self) -> float:
        return float(len(self.plan) // 3)

    def thresholds(self) -> dict[int, Matrix]:
        found = {}
        for lane in self.lanes:
            for code, arguments in lane.operations:
                if code in (op.ABOVE, op.BIN):
                    found[lane.source] = np.array(arguments)
                elif code in (op.LOOKUP, op.RANK):
                    found[lane.source] = np.array(
                        arguments[2 * (code == op.LOOKUP) : len(arguments) // 2 + 1]
                    )
        return found

    def before(self, thresholds: dict[int, Matrix]) -> dict[int, Matrix]:
        found = self.thresholds()
        for j, values in thresholds.items():
            for code, arguments in reversed(self.lanes[j].operations):
                if code in _UNDO:
                    values = _UNDO[code](values, arguments[0])
                elif code not in (op.FLOAT32, op.FILL, op.CLIP, op.REFUSE):
                    break
            else:
                found[self.lanes[j].source] = values
        return found


def _needed(operations: Sequence[Operation]) -> list[Operation]:
    """Leave out a refusal that an earlier one has made, with only the filling of a gap between them."""
    kept: list[Operation] = []
    for operation in operations:
        filled = len(kept) > 1 and kept[-1][0] == op.FILL and abs(kept[-1][1][1]) <= LARGEST["float32"]
        earlier = kept[-2:-1] if filled else kept[-1:]
        if operation[0] != op.REFUSE or earlier != [operation]:
            kept.append(operation)
    return kept
