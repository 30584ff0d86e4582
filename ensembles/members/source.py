"""Assembles a member's steps from its files, as the keys `key`, `before` and `dummies` say."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.data.schema import Label
from ensembles.errors import listed, quoted, suggestion
from ensembles.members.formats import load_saved
from ensembles.members.inputs.before import put_before
from ensembles.members.inputs.notebook_steps import Dummies
from ensembles.members.introspection import as_pipeline, steps_of
from ensembles.members.libraries import adapter_of, as_estimator
from ensembles.members.member import Loading
from ensembles.members.messages import unusable
from ensembles.stored import stored


@stored("member.file")
@dataclass(frozen=True, eq=False)
class FileSource:
    """The `ModelSource` of a member that was read from files."""

    file: str
    key: str | None = None
    before: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    dummies: Dummies | None = None

    def open(self, loading: Loading) -> Any:
        steps = self.steps(loading)
        return as_pipeline([self.dummies, *steps] if self.dummies else steps)

    def steps(self, loading: Loading) -> list[Any]:
        """The transformers of `before`, then the model's own steps."""
        transformers = [each for file in self.before for each in _load_transformers(file, loading)]
        return put_before(transformers, fitted_steps(self.model(loading)), self.columns)

    def model(self, loading: Loading) -> Any:
        saved = load_saved(self.file, loading).model
        if not isinstance(saved, dict):
            if self.key is not None:
                raise unusable(f"holds a {type(saved).__name__}, not a dict. Remove `key`.", "bad_member_key")
            return as_estimator(saved)
        if self.key is None:
            models = [key for key, value in saved.items() if hasattr(value, "predict")]
            fix = f"Add `key: {models[0]}`." if len(models) == 1 else "Name the model's with `key`."
            raise unusable(
                f"is a file that holds a dict, with the keys {listed(saved)}. {fix}", "missing_key"
            )
        if self.key not in saved:
            problem = f"has no key {quoted(self.key)} in its file. {suggestion(self.key, saved)}"
            raise unusable(problem, "bad_member_key")
        return as_estimator(saved[self.key])


def fitted_steps(model: Any) -> list[Any]:
    """The steps of a model. Anything that is not fitted, or cannot predict, is refused."""
    steps = steps_of(model)
    last = as_estimator(steps[-1]) if steps else model
    kind = type(last).__name__
    if hasattr(last, "cv_results_"):
        raise unusable(f"is a {kind} that kept no best estimator. Fit it with `refit=True`.")
    if not hasattr(type(last), "predict"):
        transforms = hasattr(last, "transform")
        fix = "List it under its model's `before`." if transforms else "Save the fitted model itself."
        raise unusable(f"is a {kind}, which does not predict. {fix}")
    if not adapter_of(last).is_fitted(last):
        raise unusable(f"is a {kind} that was never fitted. Save it after `fit`.")
    return [*steps[:-1], last]


def _is_label_encoder(saved: Any) -> bool:
    return type(saved).__name__ == "LabelEncoder"


def _transformers_in(saved: Any) -> list[Any]:
    """The transformers in a file's object, or among its values. A dict of LabelEncoders counts as one."""
    found = []
    for each in saved.values() if isinstance(saved, dict) and not _is_encoder_dict(saved) else [saved]:
        transforms = hasattr(each, "transform") and not hasattr(each, "predict") and not hasattr(each, "iloc")
        if _is_encoder_dict(each) or (transforms and not _is_label_encoder(each)):
            found.append(each)
    return found


def require_no_transformers(saved: Any, file: str) -> None:
    """Refuse a dict that also holds a transformer: without its scaler a model still answers, but wrongly."""
    if not isinstance(saved, dict):
        return
    if keys := [
        key for key, value in saved.items() if _transformers_in({key: value}) and not _is_label_encoder(value)
    ]:
        raise unusable(
            f"was saved together with {listed(keys)}. If it was trained behind that, add `before: [{file}]`; "
            "if not, `before: []`.",
            "missing_key",
        )


def _load_transformers(file: str, loading: Loading) -> list[Any]:
    saved = load_saved(file, loading).model
    found = _transformers_in(saved)
    if not found:
        fix = "Save the fitted transformer."
        if _is_label_encoder(saved):
            fix = "It does not know its column: save {column: encoder}. The target's goes under `classes`."
        problem = f"has {loading.shown(file)} in `before`, which holds a {type(saved).__name__}. {fix}"
        raise unusable(problem, "bad_member_key")
    return found


def _is_encoder_dict(saved: Any) -> bool:
    return isinstance(saved, dict) and bool(saved) and all(map(_is_label_encoder, saved.values()))


def classes_in(file: str, loading: Loading) -> list[Label]:
    """The classes of the one LabelEncoder that a file holds, by itself or in a dict."""
    saved = load_saved(file, loading).model
    found = [
        each for each in (saved.values() if isinstance(saved, dict) else [saved]) if _is_label_encoder(each)
    ]
    if len(found) != 1:
        raise unusable(
            f"has {loading.shown(file)} as its `classes`, which holds {len(found)} LabelEncoders. "
            "Give the target's, or list the classes.",
            "bad_member_key",
        )
    return list(np.asarray(found[0].classes_).tolist())
