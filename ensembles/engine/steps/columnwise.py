"""`Columnwise`: all preprocessing that treats each column by itself, fused into one kernel call.

Each output column is a `ColumnExpr`: a source column and a list of operations, which are done in the
original's order and precision. Two `Columnwise` steps in sequence, or side by side, fuse into one.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Flow, FlowColumn, Matrix, TextMatrix
from ensembles.engine.input_errors import input_error
from ensembles.engine.kernels import columnwise as op
from ensembles.engine.step import Step
from ensembles.engine.steps.input_check import LARGEST
from ensembles.engine.strided import Strided, rows_and_sources
from ensembles.errors import InputError
from ensembles.flaws import require, require_within
from ensembles.stored import stored

Operation = tuple[int, tuple[float, ...]]
UNKNOWN = math.inf  # tells `recode` to refuse a value instead of replacing it
_UNDO = {op.ADD: np.subtract, op.MULTIPLY: np.divide, op.DIVIDE: np.multiply}
_FEWEST_ARGUMENTS = (
    dict.fromkeys([op.FLOAT32, op.BIN], 0)
    | dict.fromkeys([op.ADD, op.MULTIPLY, op.DIVIDE, op.EQUALS, op.ABOVE], 1)
    | dict.fromkeys([op.FILL, op.CLIP, op.RECODE, op.LOOKUP, op.RANK], 2)
    | {op.REFUSE: 3}
)


class ColumnExpr(NamedTuple):
    """How one output column is computed from the column `source`, which comes from the input `origin`."""

    source: int
    origin: str | None = None
    operations: tuple[Operation, ...] = ()

    def then(self, code: int, *arguments: float, dtype: str = "float64") -> "ColumnExpr":
        """Append an operation. Rounding its result to float32 gives exactly what float32 arithmetic does."""
        expr = self._replace(operations=(*self.operations, (code, tuple(map(float, arguments)))))
        return expr.then(op.FLOAT32) if dtype == "float32" else expr

    def finite(self, dtype: str = "float64", *, allow_nan: bool = False) -> "ColumnExpr":
        """Append a check that refuses values that are not finite in `dtype`."""
        return self.then(op.REFUSE, -LARGEST[dtype], LARGEST[dtype], not allow_nan)

    def recode(
        self, column: FlowColumn, values: Mapping[Any, float], unknown: float, missing: float
    ) -> "ColumnExpr":
        """Replace categories, or numbers that serve as categories, by `values`."""
        if column.raw:
            known = [values.get(category, unknown) for category in column.categories]
            expr = self.then(op.RECODE, missing, unknown, *known)
        else:
            keys = sorted(key for key in values if not isinstance(key, str))
            expr = self.then(op.LOOKUP, missing, unknown, *keys, *(values[key] for key in keys))
        # A fourth argument makes the error say "unknown category" instead of "out of range".
        refuses = UNKNOWN in (unknown, missing)
        return expr.then(op.REFUSE, -math.inf, LARGEST["float64"], False, True) if refuses else expr


def identity_exprs(flow: Flow) -> list[ColumnExpr]:
    """For each column, an expression that passes it through unchanged."""
    return [ColumnExpr(j, column.origin) for j, column in enumerate(flow.columns)]


def without_gaps(flow: Flow) -> tuple["Columnwise", Flow]:
    """The step that puts 0 where a number is absent, and its flow."""
    pairs = zip(identity_exprs(flow), flow.columns, strict=True)
    exprs = [expr.then(op.FILL, math.nan, 0) if column.kind == "number" else expr for expr, column in pairs]
    return Columnwise.of(exprs), flow.replace(gaps=False)


@stored("engine.columns")
@dataclass(frozen=True, eq=False)
class Columnwise(Step):
    """Evaluates a list of `ColumnExpr`s, encoded as the kernel `run_expressions` describes."""

    plan: NDArray[np.int64]  # the expressions' source columns and operation codes
    table: Matrix  # the operations' arguments
    width: int  # the number of output columns; any further expressions only check their input
    origins: tuple[str | None, ...]  # the input behind each expression, for error messages
    text: bool  # whether a column of free text passes through

    @classmethod
    def of(
        cls, exprs: Sequence[ColumnExpr], unused: Iterable[ColumnExpr] = (), *, text: bool = False
    ) -> "Columnwise":
        """Encode expressions. `unused` ones give no column, but still refuse what the original would."""
        refusing = [expr for expr in unused if any(code == op.REFUSE for code, _ in expr.operations)]
        plan: list[int] = []
        table: list[float] = []
        for expr in (*exprs, *refusing):
            operations = _without_repeated_checks(expr.operations)
            plan += expr.source, len(operations)
            for code, arguments in operations:
                plan += code, len(table), len(arguments)
                table += arguments
        origins = tuple(expr.origin for expr in (*exprs, *refusing))
        # The kernel loads two arguments for every operation, even one with none, so the table is padded.
        return cls(np.array(plan, dtype=np.int64), np.array([*table, 0.0, 0.0]), len(exprs), origins, text)

    @cached_property
    def exprs(self) -> list[ColumnExpr]:
        """The expressions, decoded from `plan` and `table`."""
        plan, table, exprs = iter(self.plan.tolist()), self.table.tolist(), []
        for origin in self.origins:
            source, count = next(plan), next(plan)
            triples = [(next(plan), next(plan), next(plan)) for _ in range(count)]
            exprs.append(
                ColumnExpr(source, origin, tuple((c, tuple(table[at : at + n])) for c, at, n in triples))
            )
        return exprs

    def fuses_with(self, other: "Columnwise") -> bool:
        """Fusing repeats an expression for each use of it, which is too slow for one that searches."""
        uses = Counter(expr.source for expr in other.exprs)
        repeated = (self.exprs[j] for j, count in uses.items() if count > 1)
        return not any(code == op.LOOKUP for expr in repeated for code, _ in expr.operations)

    def then(self, other: "Columnwise") -> "Columnwise":
        """One fused step that does this step and then `other`."""
        ours = self.exprs
        joined = [
            ours[expr.source]._replace(operations=ours[expr.source].operations + expr.operations)
            for expr in other.exprs
        ]
        used = {expr.source for expr in other.exprs}
        unused = [*joined[other.width :], *(expr for j, expr in enumerate(ours) if j not in used)]
        return Columnwise.of(joined[: other.width], unused, text=other.text)

    @classmethod
    def beside(cls, steps: Sequence["Columnwise"]) -> "Columnwise":
        """One fused step that gives the columns of all these steps, side by side."""
        exprs = [expr for step in steps for expr in step.exprs[: step.width]]
        unused = [expr for step in steps for expr in step.exprs[step.width :]]
        return cls.of(exprs, unused, text=any(step.text for step in steps))

    def run(self, x: Matrix | TextMatrix | Strided) -> Matrix | TextMatrix:
        values = x.values if isinstance(x, TextMatrix) else x
        out = np.empty((values.shape[0], self.width))
        refused = op.run_expressions(*rows_and_sources(values), self.plan, self.table, out)
        if refused >= 0:
            raise self._refusal(values, *divmod(refused, len(self.plan)))
        return TextMatrix(out, x.words) if self.text and isinstance(x, TextMatrix) else out

    def _refusal(self, x: Matrix | Strided, row: int, place: int) -> Exception:
        """The error for the row that the operation at `plan[place]` refused."""
        if isinstance(x, Strided):  # The usual path reads these rows again, and words the error.
            return InputError("a value is refused.")
        ends = np.cumsum([2 + 3 * len(expr.operations) for expr in self.exprs])
        expr = self.exprs[int(np.searchsorted(ends, place, side="right"))]
        return input_error(x[row, expr.source], row, expr.origin, category=self.plan[place + 2] == 4)

    @property
    def cost(self) -> float:
        return float(len(self.plan) // 3)

    def thresholds(self) -> dict[int, Matrix]:
        found = {}
        for expr in self.exprs:
            for code, arguments in expr.operations:
                if code in (op.ABOVE, op.BIN):
                    found[expr.source] = np.array(arguments)
                elif code in (op.LOOKUP, op.RANK):
                    found[expr.source] = np.array(
                        arguments[2 * (code == op.LOOKUP) : len(arguments) // 2 + 1]
                    )
        return found

    def trace_thresholds(self, thresholds: dict[int, Matrix]) -> dict[int, Matrix]:
        found = self.thresholds()
        for j, values in thresholds.items():
            for code, arguments in reversed(self.exprs[j].operations):
                if code in _UNDO:
                    values = _UNDO[code](values, arguments[0])
                elif code not in (op.FLOAT32, op.FILL, op.CLIP, op.REFUSE):
                    break
            else:
                found[self.exprs[j].source] = values
        return found

    def audit(self, given: Bounds) -> Bounds:
        given.require("a step on columns", "dense", "text")
        self._audit_plan()
        require(0 <= self.width <= len(self.origins), "a step on columns lacks expressions")
        require_within([expr.source for expr in self.exprs], 0, given.width, "the sources of columns")
        codes, texts = {}, set()
        for j, (source, _, operations) in enumerate(self.exprs[: self.width]):
            if (limit := _code_limit(given.codes.get(source), operations)) is not None:
                codes[j] = limit
            if self.text and source in given.texts and not operations:
                texts.add(j)
        return Bounds(given.budget, given.form if self.text else "dense", self.width, codes, frozenset(texts))

    def _audit_plan(self) -> None:
        """The plan must hold one expression for each origin, whose arguments follow each other in `table`."""
        flaw = "the plan of a step on columns is malformed"
        require(self.plan.ndim == self.table.ndim == 1, flaw)
        plan, at, used = self.plan.tolist(), 0, 0
        for _ in self.origins:
            require(at + 2 <= len(plan) and 0 <= 3 * plan[at + 1] <= len(plan) - at - 2, flaw)
            first, at = at + 2, at + 2 + 3 * plan[at + 1]
            for place in range(first, at, 3):
                code, start, length = plan[place : place + 3]
                require(start == used and length >= _FEWEST_ARGUMENTS.get(code, math.inf), flaw)
                used += length
        require(at == len(plan) and used + 2 == len(self.table), flaw)


def _code_limit(limit: float | None, operations: Sequence[Operation]) -> float | None:
    """A column's entry in `Bounds.codes` after these operations, or None if it is not safe to index with."""
    unknown = False  # whether it may also hold `UNKNOWN`, which a later check must refuse
    for code, arguments in operations:
        if code in (op.RECODE, op.LOOKUP):
            results = {*arguments[:2], *arguments[2 if code == op.RECODE else len(arguments) // 2 + 1 :]}
            unknown = UNKNOWN in results
            limit = max(results - {UNKNOWN}, default=-1) if all(r >= -1 for r in results) else None
        elif code == op.BIN:
            limit, unknown = len(arguments), False
        elif code == op.REFUSE:
            unknown = unknown and not arguments[1] < UNKNOWN
        elif code != op.FLOAT32 or limit is None:
            limit = None
        else:
            limit = math.ceil(limit) if limit <= 2**24 else None  # rounding keeps these integers
    return None if unknown else limit


def _without_repeated_checks(operations: Sequence[Operation]) -> list[Operation]:
    """Drop each check that repeats the one before it, also if only an imputation lies between them."""
    kept: list[Operation] = []
    for operation in operations:
        filled = len(kept) > 1 and kept[-1][0] == op.FILL and abs(kept[-1][1][1]) <= LARGEST["float32"]
        earlier = kept[-2:-1] if filled else kept[-1:]
        if operation[0] != op.REFUSE or earlier != [operation]:
            kept.append(operation)
    return kept
