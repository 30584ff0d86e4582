"""The original's steps, run by their own libraries. A build treats their answers as the truth."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.data.table import Table
from ensembles.engine.flow import Matrix, Unsupported, Votes
from ensembles.engine.labels import LabelPositions
from ensembles.engine.step import Method


@dataclass(frozen=True)
class Original:
    steps: list[Any]
    method: Method

    def __getitem__(self, part: slice) -> "Original":
        return Original(self.steps[part], self.method)

    @property
    def name(self) -> str:
        return " and ".join(type(step).__name__ for step in self.steps)

    def transform(self, given: Any) -> Any:
        for step in self.steps:
            given = step.transform(given)
        return given

    def transform_some(self, feed: Callable[[Table], Any], table: Table) -> Any:
        """Transform the table, retrying with fewer leading rows for as long as the original refuses them.

        Real rows come first in the table, and synthetic ones are more likely to be refused.
        """
        while len(table) > 1:
            try:
                return self.transform(feed(table))
            except Exception:
                table = table[: len(table) // 4 + 1 if len(table) > 4 else 1]
        return self.transform(feed(table))

    def answer(self, given: Any) -> tuple[Matrix | None, Votes | None]:
        """The values of `method` (None if those are labels) and the votes (None for a regressor)."""
        given, model = self[:-1].transform(given), self.steps[-1]
        # CatBoost's regressor has an empty list of classes.
        classes = model.classes_ if len(getattr(model, "classes_", ())) else None
        values = votes = None
        if classes is None or self.method != "predict":
            values = np.asarray(getattr(model, self.method)(given), dtype=np.float64)
            values = values.reshape(len(values), -1)
        if classes is not None:
            votes = LabelPositions(classes)(model.predict(given))
        return values, votes

    def require_alike(self, ours: Any, theirs: Any) -> None:
        """Require the same answers on rows prepared by compiled steps (`ours`) and native ones (`theirs`).

        There is nothing to compare if these steps refuse `theirs`.
        """
        try:
            expected = self.answer(theirs)
        except Exception:
            return
        for got, wanted in zip(self.answer(ours), expected, strict=True):
            if got is not None and wanted is not None and not np.allclose(got, wanted, 1e-6, 1e-9, True):
                raise Unsupported(f"{self.name} answers differently behind compiled steps")
