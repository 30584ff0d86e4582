"""A member that its own library runs, but for the steps at one end that are compiled."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ensembles.data.from_rows import from_rows
from ensembles.data.table import Floats, Table
from ensembles.engine.program import Back, Front
from ensembles.engine.refusals import refusal
from ensembles.engine.step import Method
from ensembles.errors import InputError
from ensembles.members.answers import as_output, require_finite
from ensembles.members.feed import Feed
from ensembles.members.formats.onnx import OnnxModel
from ensembles.members.introspection import cause, library, steps_of
from ensembles.members.member import Gives, Loading, Member, Output
from ensembles.members.thread_limits import hushed, keep_to_budget, quietly
from ensembles.stored import stored

METHODS: dict[Gives, Method] = {
    "probabilities": "predict_proba",
    "scores": "decision_function",
    "labels": "predict",
    "numbers": "predict",
}
MAX_SUSPECTS = 32  # each is a call into the library

# Their `predict` is by definition the first largest probability, so one call gives both.
_ARGMAX = frozenset(
    (
        "sklearn.BaggingClassifier",
        "sklearn.CalibratedClassifierCV",
        "sklearn.DecisionTreeClassifier",
        "sklearn.ExtraTreesClassifier",
        "sklearn.RandomForestClassifier",
        "lightgbm.LGBMClassifier",
    )
)


class Source(Protocol):
    """A `@stored` way back to a model."""

    def open(self, loading: Loading) -> Any: ...


@stored("member.native")
@dataclass(frozen=True, kw_only=True, eq=False)
class NativeMember(Member):
    source: Source | None
    feed: Feed
    example: Table  # one row that it answers
    output: str | None = None
    front: Front | None = None  # does steps[:cut]
    back: Back | None = None  # does steps[cut:]
    cut: int = 0
    steps: list[Any] = field(default_factory=list, init=False, repr=False)

    def holding(self, steps: list[Any], **changes: Any) -> "NativeMember":
        """This member with its model already open."""
        member = replace(self, **changes)
        member.steps[:] = steps
        return member

    def warm(self, loading: Loading) -> None:
        if not self.steps and self.source:
            self.steps[:] = hushed(steps_of(self.source.open(loading)), own=True)
        keep_to_budget()
        if compiled := self.front or self.back:
            compiled.warm()
        self.run(self.example, {})

    def run(self, table: Table, shared: dict[Any, Any]) -> Output:
        with quietly():
            try:
                return self.answer(table if len(table) else self.example, shared, len(table))
            except MemoryError:
                raise
            except Exception as error:
                if isinstance(error, InputError) and error.column in self.schema.names:
                    raise
                raise self._refusal(table, error) from error

    def answer(self, table: Table, shared: dict[Any, Any], count: int | None = None) -> Output:
        """The first `count` answers. Whatever the library raises is left as it is."""
        x = self.front.run(table, shared) if self.front else self.feed(table)
        for step in self.steps[self.cut if self.front else 0 : self.cut if self.back else -1]:
            x = step.transform(x)
        values, votes = self.back.run(x) if self.back else self._predict(x)
        if len(values) != len(table):
            raise ValueError(f"it gave {len(values)} answers for {len(table)} rows")
        if self.gives != "labels":
            require_finite(values)
        return as_output(self.gives, self.output, values[:count], None if votes is None else votes[:count])

    @cached_property
    def _predict(self) -> Callable[[Any], tuple[Floats, Any]]:
        return _Caller(self.steps[-1], self.gives)

    def _refusal(self, table: Table, error: Exception) -> InputError:
        """A library refuses a whole batch, so the row is found by halving."""
        start, stop = 0, len(table)
        while stop - start > 1:
            middle = (start + stop) // 2
            start, stop = (start, middle) if self._fault(table[start:middle]) else (middle, stop)
        row = table[start:stop]
        fault = error if len(table) == 1 else self._fault(row) or error
        j = self._culprit(row)
        name = None if j is None else self.schema.names[j]
        if j is not None and np.isnan(row.values[0, j]):
            return refusal(np.nan, start, name)
        if j is not None and self.schema.inputs[j].categories and row.unknown(j)[0]:
            return refusal(0, start, name, category=True)
        if isinstance(fault, InputError):
            return InputError(fault.message, code=fault.code, row=start, column=name)
        what = "row" if j is None else "value"
        message = f"the model refuses this {what} ({cause(fault)}). Send one like those it was trained on."
        return InputError(message, code="refused", row=start, column=name)

    def _culprit(self, row: Table) -> int | None:
        """The first column whose value alone spoils a good row. The likeliest are tried first."""
        # Through its cells, since a column of no known kind has taken the ensemble's.
        both = Table.concat([from_rows(row.schema, [list(self.example.to_rows()[0].values())]), row])
        cells = both.values[1]
        odd = np.isnan(cells) | (np.abs(cells) > 1e30)
        for j in row.schema.categorical:
            odd[j] |= row.unknown(j)[0]
        for j in np.argsort(~odd, kind="stable")[:MAX_SUSPECTS].tolist():
            values = both.values[:1].copy()
            values[0, j] = cells[j]
            if self._fault(Table(row.schema, values, both.words)):
                return int(j)
        return None

    def _fault(self, table: Table) -> Exception | None:
        try:
            self.answer(table, {})
        except Exception as error:
            return error
        return None


class _Caller:
    """Asks the last step for its values and its votes."""

    def __init__(self, model: Any, gives: Gives) -> None:
        self.model, self.gives = model, gives
        self.options = {"thread_count": 1} if library(model) == "catboost" else {}
        self.argmax = gives == "probabilities" and f"{library(model)}.{type(model).__name__}" in _ARGMAX
        labels = [] if gives == "numbers" else np.asarray(model.classes_).tolist()
        # CatBoost may give a label as text.
        self.places = {str(label): i for i, label in enumerate(labels)} | {c: i for i, c in enumerate(labels)}

    def __call__(self, x: Any) -> tuple[Floats, Any]:
        if isinstance(self.model, OnnxModel):  # one run gives both
            labels, values = self.model.answer(x)
        else:
            asks_labels = self.gives != "numbers" and not self.argmax
            values = None if self.gives == "labels" else self._call(METHODS[self.gives], x)
            labels = self._call("predict", x) if asks_labels else None
        votes = None
        if labels is not None:
            votes = np.array([self.places[label] for label in np.ravel(labels).tolist()], dtype=np.intp)
        if values is None:
            return np.empty((len(labels), 0)), votes
        values = np.ascontiguousarray(values, dtype=np.float64)
        return values.reshape(len(values), -1), votes

    def _call(self, method: str, x: Any) -> Any:
        return getattr(self.model, method)(x, **self.options)
