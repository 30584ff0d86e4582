"""`SplitCells`: the first step of a model with a column that holds both numbers and text."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Matrix, TextMatrix
from ensembles.engine.step import Step
from ensembles.flaws import require, require_within
from ensembles.stored import stored


@stored("engine.split")
@dataclass(frozen=True, eq=False)
class SplitCells(Step):
    """Turns each of these columns of words into a category column, and appends one with its numbers.

    A number is an unknown category in the first, and text is missing in the second, or else 0.
    """

    columns: tuple[int, ...]
    categories: tuple[tuple[str, ...], ...]  # for each of the columns
    text_is_zero: bool = False

    @cached_property
    def _codes(self) -> list[dict[Any, int]]:
        return [{label: code for code, label in enumerate(known)} for known in self.categories]

    def run(self, x: TextMatrix) -> Matrix:
        count, width = x.shape
        out = np.full((count, width + len(self.columns)), np.nan)
        out[:, :width] = x.values
        of_text = 0.0 if self.text_is_zero else np.nan
        for place, (j, codes) in enumerate(zip(self.columns, self._codes, strict=True), width):
            # A forged step could name a column of numbers, which need not stand for any word.
            rows = np.flatnonzero((out[:, j] <= -1) & (out[:, j] >= -len(x.words)))
            used, index = np.unique((-1 - out[rows, j]).astype(np.intp), return_inverse=True)
            words = list(map(x.words.__getitem__, used.tolist()))
            out[rows, j] = np.array([codes.get(word, -1) for word in words])[index]
            out[rows, place] = np.array([of_text if isinstance(w, str) else w for w in words], float)[index]
        return out

    @property
    def cost(self) -> float:
        return 100.0 * len(self.columns)

    def audit(self, given: Bounds) -> Bounds:
        given.require("a step that splits cells", "text")
        require_within(self.columns, 0, given.width, "the split columns")
        require(
            len(set(self.columns)) == len(self.columns) == len(self.categories), "a split column is amiss"
        )
        return given.to("dense", given.width + len(self.columns))
