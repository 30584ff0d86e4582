"""A member's files, and the way from them to one model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.data.schema import Label
from ensembles.errors import BuildError, listed, quoted, suggestion
from ensembles.members.adapters import Dummies, joined, put_before
from ensembles.members.formats import load_saved
from ensembles.members.formats.boosters import as_estimator
from ensembles.members.formats.saved import unusable
from ensembles.members.introspection import steps_of
from ensembles.members.member import Loading
from ensembles.stored import stored


@stored("member.file")
@dataclass(frozen=True, eq=False)
class FileSource:
    file: str
    key: str | None = None
    before: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    dummies: Dummies | None = None

    def open(self, loading: Loading) -> Any:
        return joined(self.dummies, self.steps(loading))

    def steps(self, loading: Loading) -> list[Any]:
        transformers = [each for file in self.before for each in _transformers(file, loading)]
        return put_before(transformers, fitted_steps(self.model(loading)), self.columns)

    def model(self, loading: Loading) -> Any:
        held = from_file(self.file, loading)
        if not isinstance(held, dict):
            if self.key is not None:
                raise unusable(f"holds a {type(held).__name__}, not a dict. Remove `key`.", "bad_member_key")
            return as_estimator(held)
        if self.key is None:
            models = [key for key, value in held.items() if hasattr(value, "predict")]
            fix = f"Add `key: {models[0]}`." if len(models) == 1 else "Name the model's with `key`."
            raise unusable(f"is a file that holds a dict, with the keys {listed(held)}. {fix}", "missing_key")
        if self.key not in held:
            problem = f"has no key {quoted(self.key)} in its file. {suggestion(self.key, held)}"
            raise unusable(problem, "bad_member_key")
        return as_estimator(held[self.key])


def from_file(file: str, loading: Loading) -> Any:
    try:
        return load_saved(file, loading).model
    except BuildError as error:
        raise unusable(f"cannot be loaded: t{error.message[1:]}", error.code) from None


def fitted_steps(model: Any) -> list[Any]:
    """The steps of something that can predict."""
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    steps = steps_of(model)
    last = as_estimator(steps[-1]) if steps else model
    kind = type(last).__name__
    if hasattr(last, "cv_results_"):
        raise unusable(f"is a {kind} that kept no best estimator. Fit it with `refit=True`.")
    if not hasattr(type(last), "predict"):
        transforms = hasattr(last, "transform")
        fix = "List it under its model's `before`." if transforms else "Save the fitted model itself."
        raise unusable(f"is a {kind}, which does not predict. {fix}")
    if hasattr(last, "__sklearn_tags__") and type(last).__module__.startswith(("sklearn", "xgb", "lightgbm")):
        try:
            check_is_fitted(last)
        except NotFittedError:
            raise unusable(f"is a {kind} that was never fitted. Save it after `fit`.") from None
    return [*steps[:-1], last]


def _is_label_encoder(held: Any) -> bool:
    return type(held).__name__ == "LabelEncoder"


def _transformers_in(held: Any) -> list[Any]:
    """A transformer, a dict of LabelEncoders by column, or those of either kind in a dict."""
    found = []
    for each in held.values() if isinstance(held, dict) and not _encoders(held) else [held]:
        transforms = hasattr(each, "transform") and not hasattr(each, "predict") and not hasattr(each, "iloc")
        if _encoders(each) or (transforms and not _is_label_encoder(each)):
            found.append(each)
    return found


def require_no_transformers(held: Any, file: str) -> None:
    """Without its scaler a model still answers, only wrongly."""
    if isinstance(held, dict) and (
        keys := [
            key for key in held if _transformers_in({key: held[key]}) and not _is_label_encoder(held[key])
        ]
    ):
        raise unusable(
            f"was saved together with {listed(keys)}. If it was trained behind that, add `before: [{file}]`; "
            "if not, `before: []`.",
            "missing_key",
        )


def _transformers(file: str, loading: Loading) -> list[Any]:
    held = from_file(file, loading)
    found = _transformers_in(held)
    if not found:
        fix = "Save the fitted transformer."
        if _is_label_encoder(held):
            fix = "It does not know its column: save {column: encoder}. The target's goes under `classes`."
        problem = f"has {loading.shown(file)} in `before`, which holds a {type(held).__name__}. {fix}"
        raise unusable(problem, "bad_member_key")
    return found


def _encoders(held: Any) -> bool:
    return isinstance(held, dict) and bool(held) and all(map(_is_label_encoder, held.values()))


def classes_in(file: str, loading: Loading) -> list[Label]:
    """The classes of the one LabelEncoder that a file holds, by itself or in a dict."""
    held = from_file(file, loading)
    found = [
        each for each in (held.values() if isinstance(held, dict) else [held]) if _is_label_encoder(each)
    ]
    if len(found) != 1:
        raise unusable(
            f"has {loading.shown(file)} as its `classes`, which holds {len(found)} LabelEncoders. "
            "Give the target's, or list the classes.",
            "bad_member_key",
        )
    return list(np.asarray(found[0].classes_).tolist())
