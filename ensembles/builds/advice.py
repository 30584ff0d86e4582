"""Advice on an ensemble that builds, but whose members look as if a member key were missing."""

import math
from collections.abc import Iterator

from ensembles.data.schema import Input, fold_name
from ensembles.ensemble import Ensemble
from ensembles.errors import quoted
from ensembles.members.inputs.missing_keys import dummies_advice, dummy_stems

# How the class names begin of the models that are usually trained behind a scaler.
_USUALLY_SCALED = ("Logistic", "SGD", "MLP", "SVC", "NuSVC", "KNeighbors", "Calibrated")


def advice(ensemble: Ensemble) -> Iterator[str]:
    """One message for each member that seems to lack `dummies`, or a scaler under `before`."""
    categorical = {i.name: i for i in ensemble.schema.inputs if i.kind == "category"}
    shares = ensemble.reference.labels if ensemble.reference else None
    # The log loss of always predicting the classes' shares.
    baseline = math.inf if shares is None else -sum(p * math.log(p) for p in shares if p)
    for name, member in zip(ensemble.names, ensemble.members, strict=True):
        numbers = [i.name for i in member.schema.inputs if i.kind == "number"]
        dummies = [number for number in numbers if _is_dummy(number, categorical)]
        if stems := dummy_stems(dummies, categorical):
            yield f"Member {quoted(name)} {dummies_advice(stems)}"
        loss = (ensemble.describe()["members"][name].get("scores") or {}).get("log_loss")
        if loss and loss > 2 * baseline and member.type.startswith(_USUALLY_SCALED):
            yield (
                f"Member {quoted(name)} has a log loss of {loss:.2f} on `data`, where a constant has "
                f"{baseline:.2f}. If it was trained behind a scaler, list that under `before`."
            )


def _is_dummy(name: str, categorical: dict[str, Input]) -> bool:
    """Whether `get_dummies` would give this name to a category of one of these columns."""
    return any(
        fold_name(name) == fold_name(f"{stem}_{category}")
        for stem in dummy_stems([name], categorical)
        for category in categorical[stem].categories
    )
