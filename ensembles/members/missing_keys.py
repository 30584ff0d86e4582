"""Tells which member key is missing, where the data or the other members give it away."""

from collections.abc import Iterable

from ensembles.data.schema import Schema, fold_name
from ensembles.errors import listed
from ensembles.members.formats.saved import unusable
from ensembles.members.inputs import Hints


def require_keys(schema: Schema, hints: Hints) -> None:
    """Refuse a member that was trained on something made from `data`'s columns, not on those themselves."""
    if hints.rows is None or schema.positional:
        return
    import pandas as pd

    numbers = {i.name: hints.column(i.name) for i in schema.inputs if i.kind == "number"}
    absent = [name for name, cells in numbers.items() if cells is None]
    unused = [str(name) for name in hints.rows if fold_name(str(name)) not in map(fold_name, schema.names)]
    if stems := dummy_stems(absent, unused):
        raise unusable(dummies_advice(stems), "missing_key")
    texts = {name: cells.dropna()[:200] for name, cells in numbers.items() if cells is not None}
    words = [
        name
        for name, cells in texts.items()
        if len(cells)
        and cells.dtype.kind == "O"
        and pd.to_numeric(cells.astype(object), "coerce").isna().all()
        if not {str(cell).casefold() for cell in cells} <= {"true", "false"}
    ]
    if words:
        raise unusable(
            f"takes numbers in {listed(words, 4)}, where `data` has text. "
            "If those were encoded for training, list the fitted encoder under `before`.",
            "missing_key",
        )


def dummy_stems(names: list[str], columns: Iterable[str]) -> list[str]:
    """The columns that `get_dummies` could have made these names from."""
    folded = [fold_name(name) for name in names]
    return [c for c in columns if any(name.startswith(f"{fold_name(c)} ") for name in folded)]


def dummies_advice(stems: list[str]) -> str:
    return f"takes columns that look like those of `get_dummies`. Add `dummies: [{listed(stems, 200)}]`."
