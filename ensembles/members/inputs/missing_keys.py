"""Recognises a missing member key (`dummies`, `before`) from the columns of `data` or of other members."""

from collections.abc import Iterable
from typing import Any

from ensembles.data.schema import Schema, fold_name
from ensembles.errors import listed
from ensembles.members.inputs.infer import ColumnHints
from ensembles.members.messages import unusable


def require_keys(schema: Schema, hints: ColumnHints) -> None:
    """Refuse a member that takes dummies or codes of `data`'s columns, and lacks the key to make them."""
    if hints.rows is None or schema.positional:
        return
    numbers = {i.name: hints.column(i.name) for i in schema.inputs if i.kind == "number"}
    absent = [name for name, cells in numbers.items() if cells is None]
    unused = [str(name) for name in hints.rows if fold_name(str(name)) not in map(fold_name, schema.names)]
    if stems := dummy_stems(absent, unused):
        raise unusable(dummies_advice(stems), "missing_key")
    textual = [name for name, cells in numbers.items() if cells is not None and _holds_text(cells)]
    if textual:
        raise unusable(
            f"takes numbers in {listed(textual, 4)}, where `data` has text. "
            "If those were encoded for training, list the fitted encoder under `before`.",
            "missing_key",
        )


def _holds_text(cells: Any) -> bool:
    """Whether a column's first values are all text that is neither numbers nor booleans."""
    import pandas as pd

    sample = cells.dropna()[:200]
    if not len(sample) or sample.dtype.kind != "O":
        return False
    booleans = {str(cell).casefold() for cell in sample} <= {"true", "false"}
    return not booleans and bool(pd.to_numeric(sample.astype(object), "coerce").isna().all())


def dummy_stems(names: list[str], columns: Iterable[str]) -> list[str]:
    """The columns that `get_dummies` could have made these names from."""
    folded = [fold_name(name) for name in names]
    return [c for c in columns if any(name.startswith(f"{fold_name(c)} ") for name in folded)]


def dummies_advice(stems: list[str]) -> str:
    return f"takes columns that look like those of `get_dummies`. Add `dummies: [{listed(stems, 200)}]`."
