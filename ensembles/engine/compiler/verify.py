"""Comparing a compiled step or model with its original: answers and refusals, for one row and for many."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ensembles.engine.compiler import probes
from ensembles.engine.compiler.original import Original
from ensembles.engine.flow import Csr, Flow, Matrix, Texts, Unsupported, Votes
from ensembles.engine.handover import Handover, as_rows
from ensembles.engine.step import Model, Part, Step
from ensembles.errors import InputError

T = TypeVar("T")

# The original refuses a whole batch at once, so each refusal costs a call of its own.
MAX_REFUSALS = 12
STEP_TOLERANCE = {"float64": 1e-9, "float32": 1e-5}


@dataclass(frozen=True)
class Rows:
    """Rows in our form, and how to hand such rows to the original."""

    x: Any
    flow: Flow
    feed: Callable[[Any], Any]

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def __getitem__(self, index: slice | NDArray[Any]) -> "Rows":
        return self.holding(self.matrix[index])

    @property
    def matrix(self) -> Any:
        if isinstance(self.x, Csr):
            return sparse.csr_matrix((self.x.values, self.x.columns, self.x.starts), self.x.shape)
        return self.x.values if isinstance(self.x, Texts) else self.x

    @property
    def fed(self) -> Any:
        return self.feed(self.x)

    def holding(self, matrix: Any) -> "Rows":
        if isinstance(self.x, Csr):
            return replace(self, x=as_rows(matrix))
        matrix = np.ascontiguousarray(matrix)
        return replace(self, x=Texts(matrix, self.x.words) if isinstance(self.x, Texts) else matrix)

    def plus(self, matrix: Any) -> "Rows":
        if isinstance(self.x, Csr):
            return self.holding(sparse.vstack([self.matrix, matrix]))
        return self.holding(np.concatenate([self.matrix, matrix]))


def verify_step(step: Step, flow: Flow, original: Original, rows: Rows) -> tuple[Rows, Rows]:
    """Raise `Unsupported` unless they agree. Returns the rows that both take, and what they become."""
    accepted, probed, given = _agree_on_refusals(step, original.transform, original.name, rows)
    tolerance = STEP_TOLERANCE[flow.dtype if rows.flow.dtype == "float64" else "float32"]
    expected = sparse.csr_matrix(given) if sparse.issparse(given) else np.asarray(given, dtype=np.float64)
    narrow = np.asarray(given.data if sparse.issparse(given) else given).dtype == np.float32
    if sparse.issparse(given) != flow.sparse or narrow != (flow.dtype == "float32"):
        raise Unsupported(f"{original.name} gives another kind of matrix than its compiled form")
    scale, unnamed = _scale(expected), Handover.of(flow.but(names=None))
    for index in _batches(len(probed)):
        got = unnamed.give(step.run(probed[index].x))
        _require_close(got, expected[index], scale, tolerance, original.name)
    return accepted, Rows(step.run(accepted.x), flow, Handover.of(flow).give)


def verify_model(model: Model, original: Original, rows: Rows) -> Rows:
    """Raise `Unsupported` unless they agree. Returns the rows that both take."""
    name = original.name
    accepted, probed, (values, votes) = _agree_on_refusals(model, original.answer, name, rows)
    settled = ~model.unsettled(probed.x)
    tolerance = max(model.tolerance, STEP_TOLERANCE[rows.flow.dtype])
    scale = 1.0 if values is None or original.method == "predict_proba" else _scale(values)
    for index in _batches(len(probed)):
        got, voted = model.run(probed[index].x)
        keep = settled[index]
        if values is not None:
            _require_close(got[keep], values[index][keep], scale, tolerance, name)
        if votes is not None and not np.array_equal(_votes(got, voted)[keep], votes[index][keep]):
            raise Unsupported(f"{name} gives other labels than its compiled form")
    return accepted


def _votes(values: Matrix, votes: Votes | None) -> Votes:
    return values.argmax(axis=1) if votes is None else votes


def _batches(count: int) -> list[slice]:
    """All rows, a few, and single ones from all over: each size may have a kernel of its own."""
    singles = np.unique(np.linspace(0, count - 1, 2 * probes.FEW).astype(int)).tolist()
    return [slice(None), slice(-7, None), *(slice(i, i + 1) for i in singles)]


def _agree_on_refusals(
    part: Step | Model, native: Callable[[Any], T], name: str, rows: Rows
) -> tuple[Rows, Rows, T]:
    """The given rows that `part` takes; these with the probes that it takes; what the original gives."""
    taken = _taken(part, rows)
    if not taken.any():
        raise Unsupported(f"{name} refuses every row that it could be checked on; give the ensemble `data`")
    accepted = rows[taken]
    odd, huge = _probes(part, accepted)
    odd_taken = _taken(part, odd)
    # So far out, rounding decides the answer, and only whether there is one can be compared.
    for index in range(len(huge)):
        if _taken(part, one := huge[index : index + 1])[0] == _refuses(native, one):
            raise Unsupported(f"{name} treats huge numbers otherwise than its compiled form")
    for refused, most in ((rows[~taken], MAX_REFUSALS // 4), (odd[~odd_taken], MAX_REFUSALS)):
        if not all(_refuses(native, refused[i : i + 1], or_nan=True) for i in range(min(len(refused), most))):
            raise Unsupported(f"{name} answers a row that its compiled form refuses")
    probed = accepted.plus(odd[odd_taken].matrix)
    try:
        return accepted, probed, native(probed.fed)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:160].rstrip(".")
        raise Unsupported(f"{name} refuses a row that its compiled form answers ({cause})") from error


def _probes(part: Part, rows: Rows) -> tuple[Rows, Rows]:
    found = part.thresholds()
    if isinstance(rows.x, Csr):
        return rows.holding(probes.scattered(rows.flow, found)), rows[:0]
    odd = rows.holding(probes.with_one_odd_value(rows.matrix, rows.flow))
    if found:
        odd = odd.plus(probes.on_thresholds(rows.matrix, rows.flow, found))
    return odd, rows.holding(probes.with_one_huge_value(rows.matrix, rows.flow))


def _taken(part: Step | Model, rows: Rows) -> NDArray[np.bool_]:
    if not len(rows):
        return np.ones(0, dtype=bool)
    try:
        part.run(rows.x)
    except InputError:
        if len(rows) == 1:
            return np.zeros(1, dtype=bool)
        size = -(-len(rows) // 8)
        return np.concatenate([_taken(part, rows[i : i + size]) for i in range(0, len(rows), size)])
    return np.ones(len(rows), dtype=bool)


def _refuses(native: Callable[[Any], object], rows: Rows, *, or_nan: bool = False) -> bool:
    """With `or_nan`, a model that does not check its input and answers NaN counts as refusing."""
    try:
        result = native(rows.fed)
    except Exception:
        return True
    values = result[0] if or_nan and isinstance(result, tuple) else None
    return values is not None and bool(np.isnan(values).any())


def _scale(values: Any) -> float:
    """The usual size of these numbers. One that cancels to nearly zero is judged against it, not itself."""
    sizes = np.abs(values.data if sparse.issparse(values) else values).ravel()
    sizes = sizes[:: 1 + len(sizes) // 4096]
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.quantile(sizes, 0.75)) if len(sizes) else 1.0


def _require_close(got: Any, expected: Any, scale: float, tolerance: float, name: str) -> None:
    if got.shape != expected.shape:
        raise Unsupported(
            f"{name} gives {expected.shape[1:]} values a row, its compiled form {got.shape[1:]}"
        )
    if sparse.issparse(expected):
        places = (abs(got) + abs(expected)).nonzero()
        got, expected = (
            np.asarray(m[places]).ravel() if len(places[0]) else np.zeros(0) for m in (got, expected)
        )
    gaps = np.abs(got - expected) / np.maximum(np.abs(expected), scale)
    gaps[(got == expected) | (np.isnan(got) & np.isnan(expected))] = 0
    if not (gaps <= tolerance).all():
        raise Unsupported(f"{name} differs from its compiled form by {gaps.max():.1e}")
