"""Tells which member key is missing, where the data or the other members give it away."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ensembles.errors import listed, quoted
from ensembles.members.formats.saved import unusable
from ensembles.members.inputs import Hints
from ensembles.schema import Input, Schema, fold_name

if TYPE_CHECKING:
    from ensembles.ensemble import Ensemble


def require_keys(schema: Schema, hints: Hints) -> None:
    """Refuse a member that was trained on something made from `data`'s columns, not on those themselves."""
    if hints.rows is None or schema.positional:
        return
    import pandas as pd

    numbers = {i.name: hints.column(i.name) for i in schema.inputs if i.kind == "number"}
    absent = [name for name, cells in numbers.items() if cells is None]
    unused = [str(name) for name in hints.rows if fold_name(str(name)) not in map(fold_name, schema.names)]
    if stems := _stems(absent, unused):
        raise unusable(_dummies(stems), "missing_key")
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


def advice(ensemble: "Ensemble") -> Iterator[str]:
    """What looks wrong in an ensemble that does build."""
    categorical = {i.name: i for i in ensemble.schema.inputs if i.kind == "category"}
    shares = ensemble.reference.labels if ensemble.reference else None
    constant = math.inf if shares is None else -sum(p * math.log(p) for p in shares if p)
    for name, member in zip(ensemble.names, ensemble.members, strict=True):
        numbers = [i.name for i in member.schema.inputs if i.kind == "number"]
        made = [
            number
            for number in numbers
            if any(
                fold_name(number) == fold_name(f"{i.name}_{c}")
                for i in _before(number, categorical)
                for c in i.categories
            )
        ]
        if stems := _stems(made, categorical):
            yield f"Member {quoted(name)} {_dummies(stems)}"
        loss = (ensemble.describe()["members"][name].get("scores") or {}).get("log_loss")
        if loss and loss > 2 * constant and member.type.startswith(_SCALED):
            yield (
                f"Member {quoted(name)} has a log loss of {loss:.2f} on `data`, where a constant has "
                f"{constant:.2f}. If it was trained behind a scaler, list that under `before`."
            )


# The kinds of model that people put a scaler in front of.
_SCALED = ("Logistic", "SGD", "MLP", "SVC", "NuSVC", "KNeighbors", "Calibrated")


def _before(name: str, columns: dict[str, Input]) -> list[Input]:
    return [columns[stem] for stem in _stems([name], columns)]


def _stems(names: list[str], columns: Iterable[str]) -> list[str]:
    """The columns that `get_dummies` could have made these names from."""
    folded = [fold_name(name) for name in names]
    return [c for c in columns if any(name.startswith(f"{fold_name(c)} ") for name in folded)]


def _dummies(stems: list[str]) -> str:
    return f"takes columns that look like those of `get_dummies`. Add `dummies: [{listed(stems, 200)}]`."
