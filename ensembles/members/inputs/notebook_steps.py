"""The preprocessing that a notebook did outside its model, as transformers to put in front of the model.

`Dummies` and `Applied` take a frame with the columns `feature_names_in_` and give the columns `names`: as a
frame, or as an array if `bare` is set. The engine's importers find these classes by name, and read their
fields.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.data.schema import Label
from ensembles.members.inputs.dtypes import codes_among
from ensembles.members.introspection import names_of, steps_of
from ensembles.stored import stored


@stored("member.dummies")
@dataclass(frozen=True, eq=False)
class Dummies:
    """`pandas.get_dummies`, with the columns that it made in training."""

    feature_names_in_: Sequence[str]
    names: Sequence[str]
    categories: dict[str, tuple[Label, ...]]
    # For each dummy, its source column and the values that set it to 1. With no values, it marks a null.
    made: dict[str, tuple[str, tuple[Label, ...]]]
    bare: bool

    def transform(self, frame: Any) -> Any:
        def dummy(column: str, values: tuple[Label, ...]) -> Any:
            return (frame[column].isin(values) if values else frame[column].isna()).astype(np.uint8)

        columns = {name: dummy(*self.made[name]) if name in self.made else frame[name] for name in self.names}
        return _frame_or_array(columns, self.bare)


@dataclass(frozen=True, eq=False)
class Applied:
    """A transformer that was fitted on some of the columns. The others pass through unchanged."""

    feature_names_in_: Sequence[str]
    names: Sequence[str]
    step: Any
    takes: Sequence[str]  # the columns that `step` transforms
    gives: Sequence[str]  # the columns that it makes of them
    bare: bool

    def transform(self, frame: Any) -> Any:
        given = frame[list(self.takes)]
        given = self.step.transform(given if names_of(steps_of(self.step)[0]) else given.to_numpy())
        matrix = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        made = dict(zip(self.gives, matrix.T, strict=True))
        return _frame_or_array({n: made[n] if n in made else frame[n].array for n in self.names}, self.bare)


@dataclass(frozen=True, eq=False)
class Encoded:
    """A LabelEncoder for each column, as one transformer."""

    feature_names_in_: list[str]
    categories_: list[Any]

    def transform(self, frame: Any) -> Any:
        import pandas as pd

        pairs = zip(self.feature_names_in_, self.categories_, strict=True)
        codes = np.column_stack([codes_among(pd.Index(known), frame[name]) for name, known in pairs])
        if (codes < 0).any():
            raise ValueError("a LabelEncoder does not know this value")
        return codes.astype(np.float64)


def _frame_or_array(columns: dict[str, Any], bare: bool) -> Any:
    import pandas as pd

    frame = pd.DataFrame(columns)
    return frame.to_numpy() if bare else frame
