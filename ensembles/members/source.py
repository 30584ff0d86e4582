"""Assembles a member's steps from its files, as the keys `key`, `before` and `dummies` say."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from ensembles.data.schema import Label
from ensembles.members.as_read import as_read
from ensembles.members.containers import (
    entries_of,
    is_label_encoder,
    is_transformer,
    model_in,
    transformers_beside,
    with_one_fold,
)
from ensembles.members.formats import load_saved
from ensembles.members.formats.saved import Saved
from ensembles.members.inputs.before import put_before
from ensembles.members.inputs.notebook_steps import Dummies
from ensembles.members.introspection import as_pipeline, steps_of
from ensembles.members.libraries import adapter_of, as_estimator
from ensembles.members.libraries.adapter import package_of
from ensembles.members.member import Loading
from ensembles.members.messages import unusable
from ensembles.members.readings import Readings
from ensembles.stored import stored

_LEARNING_STEPS = ("ColumnTransformer", "Encoder", "Imputer", "Scaler")


class MemberFiles:
    """Reads each of a member's files once, however many keys name it and however many readings are tried."""

    def __init__(self, loading: Loading) -> None:
        self.load: Callable[[str], Saved] = cache(partial(load_saved, loading=loading))
        self.digest, self.shown = loading.digest, loading.shown


@stored("member.file")
@dataclass(frozen=True, eq=False)
class FileSource:
    """The `ModelSource` of a member that was read from files."""

    file: str
    key: str | None = None
    before: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    dummies: Dummies | None = None
    # The build's `Readings.values`. A member stored without them was built from the model just as it loads.
    readings: dict[str, Any] | None = None
    fold: int | None = None  # the model's position among the fold models that the file holds

    def open(self, loading: Loading) -> Any:
        readings = Readings({"before": ()} if self.readings is None else self.readings)
        steps = self.steps(MemberFiles(loading), readings)
        return as_pipeline([self.dummies, *steps] if self.dummies else steps)

    def steps(self, files: MemberFiles, readings: Readings) -> list[Any]:
        """The transformers of `before`, then the model's own steps."""
        transformers = [each for file in self.before for each in _transformers_in(file, files)]
        saved, key = files.load(self.file).model, self.key
        if self.fold is not None:
            saved, key = with_one_fold(saved, key, self.fold)
        model = model_in(saved, key, readings)
        transformers += transformers_beside(model, saved, files.shown(self.file), readings)
        _require_fitted(transformers)
        own = fitted_steps(as_estimator(model))
        *before, last = put_before(
            transformers, own, self.columns, None if self.readings is None else readings
        )
        if self.readings is not None:
            last = as_read(last, before, len(own) > 1, readings)
        return [*before, last]


def fitted_steps(model: Any) -> list[Any]:
    """The steps of a model. Anything that is not fitted, or cannot predict, is refused."""
    steps = steps_of(model)
    last = as_estimator(steps[-1]) if steps else model
    kind = type(last).__name__
    if hasattr(last, "cv_results_") and hasattr(last, "refit"):
        raise unusable(f"is a {kind} that kept no best estimator. Fit it with `refit=True`.")
    if not hasattr(type(last), "predict"):
        transforms = hasattr(last, "transform")
        fix = "List it under its model's `before`." if transforms else "Save the fitted model itself."
        fix += " The models of a cross-validation go in `folds`." * isinstance(model, list | tuple)
        raise unusable(f"is a {kind}, which does not predict. {fix}")
    if not adapter_of(last).is_fitted(last):
        raise unusable(f"is a {kind} that was never fitted. Save it after `fit`.")
    return [*steps[:-1], last]


def _require_fitted(transformers: list[Any]) -> None:
    """Only scikit-learn's steps that always learn something are checked, since others may need no `fit`."""
    for step in (step for transformer in transformers for step in steps_of(transformer)):
        kind = type(step).__name__
        learns = package_of(step) == "sklearn" and kind.endswith(_LEARNING_STEPS)
        if learns and not adapter_of(step).is_fitted(step):
            raise unusable(f"has a {kind} in front of it that was never fitted. Save it after `fit`.")


def _objects_in(saved: Any) -> list[Any]:
    entries = entries_of(saved)
    return [saved] if entries is None else list(entries.values())


def _transformers_in(file: str, files: MemberFiles) -> list[Any]:
    saved = files.load(file).model
    found = [saved] if is_transformer(saved) else list(filter(is_transformer, _objects_in(saved)))
    if not found:
        fix = "Save the fitted transformer."
        if is_label_encoder(saved):
            fix = "It does not know its column: save {column: encoder}. The target's goes under `classes`."
        problem = f"has {files.shown(file)} in `before`, which holds a {type(saved).__name__}. {fix}"
        raise unusable(problem, "bad_member_key")
    return found


def classes_in(file: str, files: MemberFiles) -> list[Label]:
    """The classes of the one LabelEncoder that a file holds, by itself or beside other objects."""
    found = list(filter(is_label_encoder, _objects_in(files.load(file).model)))
    if len(found) != 1:
        raise unusable(
            f"has {files.shown(file)} as its `classes`, which holds {len(found)} LabelEncoders. "
            "Give the target's, or list the classes.",
            "bad_member_key",
        )
    return list(np.asarray(found[0].classes_).tolist())
