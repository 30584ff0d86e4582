"""A compiled model, ready for Tables, and the compiled half of a Pipeline whose other half is native."""

import hashlib
import io
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles import stored as neutral
from ensembles.data.table import Table
from ensembles.engine.columns import Columns
from ensembles.engine.compose import Chain, Piped, after
from ensembles.engine.flow import Csr, Flow, Matrix, Texts, Votes
from ensembles.engine.forms import Densify, Expand
from ensembles.engine.handover import Handover
from ensembles.engine.refusals import Check, traced
from ensembles.engine.step import Model, Part, Step
from ensembles.errors import InputError
from ensembles.stored import stored

WARM_SIZES = (1, 256)


@dataclass(frozen=True, eq=False)
class _Shared(Part, ABC):
    """Steps whose results members share. `keys[i]` is a hash of the schema and of `steps[: i + 1]`."""

    steps: tuple[Step, ...]
    keys: tuple[str, ...]
    example: Table  # a row that they take

    @staticmethod
    def _keys(steps: tuple[Step, ...], example: Table) -> tuple[str, ...]:
        digest, keys = hashlib.sha256(example.schema.key.encode()), []
        for step in steps:
            neutral.write(step, written := io.BytesIO())
            digest.update(written.getbuffer())
            keys.append(digest.hexdigest()[:32])
        return tuple(keys)

    @cached_property
    def _plan(self) -> tuple[bool, tuple[tuple[str, Any], ...]]:
        text = any(column.kind == "text" for column in self.example.schema.inputs)
        return text, tuple((key, step.run) for key, step in zip(self.keys, self.steps, strict=True))

    def _prepared(self, table: Table, shared: dict[Any, Any]) -> Any:
        text, steps = self._plan
        x: Any = Texts(table.values, table.words) if text else table.values
        for key, run in steps:
            done = shared.get(key)
            if done is None:
                done = shared[key] = run(x)
            x = done
        return x

    @abstractmethod
    def run(self, table: Table, shared: dict[Any, Any]) -> Any: ...

    def warm(self) -> None:
        """Load the kernels and layouts for one row and for many."""
        super().warm()
        for count in WARM_SIZES:
            self.run(self.example[np.zeros(count, dtype=np.intp)], {})


@stored("engine.program")
@dataclass(frozen=True, eq=False)
class Program(_Shared):
    model: Model

    @classmethod
    def of(cls, steps: tuple[Step, ...], model: Model, example: Table) -> "Program":
        # Other models often begin alike. These steps are not fused, so that all share the ones before.
        while isinstance(model, Piped) and isinstance(model.steps[0], Check | Columns | Densify | Expand):
            steps, model = (*steps, model.steps[0]), after(Chain(model.steps[1:]), model.model)
        return cls(steps, cls._keys(steps, example), example, model)

    @cached_property
    def _calls(self) -> tuple[str | None, tuple[Any, ...]]:
        """The key of the prepared rows, and what is left to call: for one row, each call counts."""
        parts: Any = (*self.model.steps, self.model.model) if isinstance(self.model, Piped) else (self.model,)
        return self.keys[-1] if self.keys else None, tuple(part.run for part in parts)

    def run(self, table: Table, shared: dict[Any, Any]) -> tuple[Matrix, Votes | None]:
        """What `Model.run` gives. Members that see the same rows pass the same `shared`."""
        key, calls = self._calls
        try:
            x: Any = shared[key] if key in shared else self._prepared(table, shared)
            for run in calls:
                x = run(x)
        except InputError as error:
            raise traced(error, table) from None
        return x  # type: ignore[no-any-return]

    def unsettled(self, table: Table) -> NDArray[np.bool_]:
        """The rows whose answer the original leaves to chance."""
        return self.model.unsettled(self._prepared(table, {}))


@stored("engine.front")
@dataclass(frozen=True, eq=False)
class Front(_Shared):
    """Compiled steps ahead of native ones."""

    handover: Handover

    @classmethod
    def of(cls, steps: tuple[Step, ...], flow: Flow, example: Table) -> "Front":
        return cls(steps, cls._keys(steps, example), example, Handover.of(flow))

    def run(self, table: Table, shared: dict[Any, Any]) -> Any:
        """What the first native step takes."""
        return self.handover.give(self._prepared(table, shared))


@stored("engine.back")
@dataclass(frozen=True, eq=False)
class Back(Part):
    """A compiled model behind native steps."""

    model: Model
    handover: Handover
    example: Matrix | None  # a row that it takes; a sparse one may be empty

    @classmethod
    def of(cls, model: Model, flow: Flow, example: Matrix | Csr) -> "Back":
        return cls(model, Handover.of(flow), None if isinstance(example, Csr) else example)

    def run(self, given: Any) -> tuple[Matrix, Votes | None]:
        """Values and votes for what the last native step gave."""
        return self.model.run(self.handover.take(given))

    def warm(self) -> None:
        super().warm()
        for count in WARM_SIZES:
            empty = Csr(
                np.zeros(count + 1, np.int64), np.empty(0, np.int32), np.empty(0), self.handover.width
            )
            self.model.run(empty if self.example is None else self.example.repeat(count, axis=0))
