"""A compiled model, ready for Tables; and the two halves of one, for a Pipeline whose other half is native."""

import hashlib
import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles import stored as neutral
from ensembles.engine.columns import Columns
from ensembles.engine.compose import Chain, Piped, after
from ensembles.engine.flow import Csr, Flow, Matrix, Texts, Votes
from ensembles.engine.forms import Densify, Expand
from ensembles.engine.handover import from_original, to_original
from ensembles.engine.refusals import Check
from ensembles.engine.step import Model, Part, Step
from ensembles.stored import stored
from ensembles.table import Table

WARM_SIZES = (1, 256)


@dataclass(frozen=True, eq=False)
class _Shared(Part):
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

    def run(self, table: Table, shared: dict[Any, Any]) -> Any:
        raise NotImplementedError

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
        # What a model does first is often what others do too. It is not fused, so that all share the steps before.
        while isinstance(model, Piped) and isinstance(model.steps[0], Check | Columns | Densify | Expand):
            steps, model = (*steps, model.steps[0]), after(Chain(model.steps[1:]), model.model)
        return cls(steps, cls._keys(steps, example), example, model)

    def run(self, table: Table, shared: dict[Any, Any]) -> tuple[Matrix, Votes | None]:
        """Values and votes, as `Model.run` gives them. Members that see the same rows pass the same `shared`."""
        return self.model.run(self._prepared(table, shared))

    def unsettled(self, table: Table) -> NDArray[np.bool_]:
        """The rows whose answer the original leaves to chance."""
        return self.model.unsettled(self._prepared(table, {}))


@stored("engine.front")
@dataclass(frozen=True, eq=False)
class Front(_Shared):
    """Compiled steps ahead of native ones."""

    flow: Flow

    @classmethod
    def of(cls, steps: tuple[Step, ...], flow: Flow, example: Table) -> "Front":
        return cls(steps, cls._keys(steps, example), example, flow)

    def run(self, table: Table, shared: dict[Any, Any]) -> Any:
        """What the first native step takes."""
        return to_original(self._prepared(table, shared), self.flow)


@stored("engine.back")
@dataclass(frozen=True, eq=False)
class Back(Part):
    """A compiled model behind native steps."""

    model: Model
    flow: Flow
    example: Matrix  # a row that it takes

    @classmethod
    def of(cls, model: Model, flow: Flow, example: Matrix | Csr) -> "Back":
        return cls(model, flow, np.zeros(example.shape) if isinstance(example, Csr) else example)

    def run(self, given: Any) -> tuple[Matrix, Votes | None]:
        """Values and votes for what the last native step gave."""
        return self.model.run(from_original(given, self.flow))

    def warm(self) -> None:
        super().warm()
        for count in WARM_SIZES:
            self.run(to_original(self.example.repeat(count, axis=0), self.flow))
