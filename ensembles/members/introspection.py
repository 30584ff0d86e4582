"""What can be asked of any fitted model without knowing its library."""

from collections.abc import Iterator
from typing import Any

import numpy as np

LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost")
RESHAPERS = (None, np.asarray, np.array, np.ravel)  # functions that change no value


def library(part: object) -> str:
    return type(part).__module__.partition(".")[0]


def parts(model: object) -> Iterator[Any]:
    """The model and every object inside it, once each."""
    seen: set[int] = set()
    waiting = [model]
    while waiting:
        part = waiting.pop()
        if isinstance(part, str | bytes | int | float | np.generic | type | None) or id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, dict):
            waiting += part.values()
        elif isinstance(part, list | tuple | set):
            waiting += part
        elif isinstance(part, np.ndarray):
            waiting += part.ravel().tolist() if part.dtype == object else []
        else:
            yield part
            if library(part) in LIBRARIES or any(hasattr(type(part), m) for m in ("predict", "transform")):
                waiting += getattr(part, "__dict__", {}).values()


def steps_of(model: Any) -> list[Any]:
    """A model as a flat list: whatever transforms its input, then itself. A search is its best estimator."""
    if model is None or isinstance(model, str):  # "passthrough"
        return []
    if hasattr(model, "best_estimator_"):
        return steps_of(model.best_estimator_)
    if type(model).__name__ == "FrozenEstimator":
        return steps_of(model.estimator)
    if type(model).__name__ == "Pipeline" and library(model) in ("sklearn", "imblearn"):
        # A sampler only acts during training.
        return [
            part for _, step in model.steps if not hasattr(step, "fit_resample") for part in steps_of(step)
        ]
    return [model]


def chained(steps: list[Any]) -> Any:
    """The inverse of `steps_of`."""
    from sklearn.pipeline import Pipeline

    return steps[0] if len(steps) == 1 else Pipeline([(f"step{i}", step) for i, step in enumerate(steps)])


def names_of(step: Any) -> list[str] | None:
    """The columns that a step was fitted on, or None for a bare array."""
    names = step.feature_names_ if library(step) == "catboost" else getattr(step, "feature_names_in_", None)
    if names is None:
        return None
    names = [str(name) for name in names]
    # What the boosting libraries call the columns of an array.
    made_up = library(step) != "sklearn" and any(
        names == [f"{prefix}{j}" for j in range(len(names))] for prefix in ("", "Column_")
    )
    return None if made_up else names


def width_of(step: Any) -> int | None:
    return len(step.feature_names_) if library(step) == "catboost" else getattr(step, "n_features_in_", None)


def is_foreign(part: Any) -> bool:
    """Whether a part runs code of the user's own, about which nothing is known."""
    if type(part).__name__ == "FunctionTransformer":
        func = getattr(part.func, "func", part.func)
        known = func in (*RESHAPERS, np.clip, np.nan_to_num) or isinstance(func, np.ufunc)
        return not (known or str(getattr(func, "__module__", "")).startswith("sklearn.utils"))
    own = library(part) in (*LIBRARIES, "ensembles")
    return not own and any(hasattr(type(part), method) for method in ("predict", "transform"))


def cause(error: BaseException) -> str:
    """A library's complaint, cut to what fits in a sentence."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[0][:240].rstrip('.: ')}".rstrip(": ")


def is_vectoriser(step: Any) -> bool:
    return type(step).__name__ in ("CountVectorizer", "HashingVectorizer", "TfidfVectorizer")
