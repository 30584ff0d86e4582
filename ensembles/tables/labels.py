"""Decodes the labels of `data` into class indices or numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.from_frames import from_columns
from ensembles.data.schema import Input, Label, Schema
from ensembles.errors import InputError, listed, quoted


def encode_labels(cells: Any, classes: Sequence[Label] | None, column: str = "y") -> NDArray[Any]:
    """Each label's index in `classes` or, without classes, its number."""
    if getattr(cells, "ndim", 1) == 2 and cells.shape[1] == 1:
        cells = np.asarray(cells)[:, 0]
    if hasattr(cells, "to_arrow"):  # Polars
        cells = cells.to_arrow()
    target = Input(column) if classes is None else Input(column, "category", tuple(classes))
    table = from_columns(Schema((target,)), [column], lambda _: cells)
    values = table.values[:, 0]
    if (missing := np.isnan(values)).any():
        message = "the label is missing. Fill it in, or remove the row."
        raise InputError(message, code="missing_label", row=int(missing.argmax()), column=column)
    if classes is None:
        return values
    if (values < 0).any():
        row = int((values < 0).argmax())
        codes = list(classes) == list(range(len(classes)))
        fix = "Give each member `classes`, to name them." if codes else "Correct it, or remove the row."
        raise InputError(
            f"{quoted(table.cell(0, values[row]))} is not one of the classes {listed(classes)}. {fix}",
            code="unknown_label",
            row=row,
            column=column,
        )
    return values.astype(np.intp)
