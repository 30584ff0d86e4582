"""Advice on an ensemble that builds, but whose members look as if a member key were missing."""

import math
from collections.abc import Iterator

from ensembles.data.schema import Input, fold_name
from ensembles.ensemble import Ensemble
from ensembles.errors import quoted
from ensembles.members.missing_keys import dummies_advice, dummy_stems


def advice(ensemble: Ensemble) -> Iterator[str]:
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
        if stems := dummy_stems(made, categorical):
            yield f"Member {quoted(name)} {dummies_advice(stems)}"
        loss = (ensemble.describe()["members"][name].get("scores") or {}).get("log_loss")
        if loss and loss > 2 * constant and member.type.startswith(_SCALED):
            yield (
                f"Member {quoted(name)} has a log loss of {loss:.2f} on `data`, where a constant has "
                f"{constant:.2f}. If it was trained behind a scaler, list that under `before`."
            )


# The kinds of model that people put a scaler in front of.
_SCALED = ("Logistic", "SGD", "MLP", "SVC", "NuSVC", "KNeighbors", "Calibrated")


def _before(name: str, columns: dict[str, Input]) -> list[Input]:
    return [columns[stem] for stem in dummy_stems([name], columns)]
