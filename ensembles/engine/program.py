"""A compiled model, ready for Tables."""

import hashlib
import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ensembles import stored as neutral
from ensembles.engine.flow import Matrix, Texts, Votes
from ensembles.engine.step import Model, Step
from ensembles.stored import stored
from ensembles.table import Table


@stored("engine.program")
@dataclass(frozen=True, eq=False)
class Program:
    """`keys[i]` is a hash of the schema and of `steps[: i + 1]`: equal keys give equal rows."""

    steps: tuple[Step, ...]
    keys: tuple[str, ...]
    model: Model
    text: bool
    example: Table  # rows that it answers

    @classmethod
    def of(cls, steps: tuple[Step, ...], model: Model, example: Table) -> "Program":
        digest, keys = hashlib.sha256(example.schema.key.encode()), []
        for step in steps:
            neutral.write(step, written := io.BytesIO())
            digest.update(written.getbuffer())
            keys.append(digest.hexdigest()[:32])
        text = any(column.kind == "text" for column in example.schema.inputs)
        return cls(steps, tuple(keys), model, text, example)

    @cached_property
    def _keyed(self) -> tuple[tuple[str, Step], ...]:
        return tuple(zip(self.keys, self.steps, strict=True))

    def run(self, table: Table, shared: dict[Any, Any]) -> tuple[Matrix, Votes | None]:
        """Values and votes, as `Model.run` gives them. Programs that see the same rows pass the same `shared`."""
        x: Any = Texts(table.values, table.words) if self.text else table.values
        for key, step in self._keyed:
            done = shared.get(key)
            if done is None:
                done = shared[key] = step.run(x)
            x = done
        return self.model.run(x)

    @property
    def cost(self) -> float:
        return self.model.cost + sum(step.cost for step in self.steps)

    def warm(self) -> None:
        """Load the kernels and layouts for one row and for many."""
        for part in (*self.steps, self.model):
            part.warm()
        for count in (1, 256):
            self.run(self.example[np.zeros(count, dtype=np.intp)], {})
