"""The adapter for CatBoost."""

import io
import json
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ensembles.data.schema import Kind
from ensembles.members.libraries.adapter import (
    Adapter,
    FileFormat,
    chosen_rounds,
    refuse_rounds_without_best,
    several_targets,
)
from ensembles.members.messages import import_optional, unusable
from ensembles.members.readings import Reading, Readings

_CLASSIFICATION_LOSSES = ("Logloss", "CrossEntropy", "MultiClass", "Focal")
_MULTI_LABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")
_LOGARITHMIC_LOSSES = ("Poisson", "Tweedie")


class CatBoost(Adapter):
    name = "CatBoost"
    packages = ("catboost",)
    mlflow_flavour = ("catboost", "data")
    skops_types = tuple(f"catboost.core.CatBoost{kind}" for kind in ("", "Classifier", "Ranker", "Regressor"))

    def file_formats(self) -> list[FileFormat]:
        return [
            FileFormat(rb"CBM1", "a CatBoost model", _read),
            FileFormat(rb'\{\s*"(ctr_data|features_info)"', "a CatBoost model in JSON", _read_json),
        ]

    def as_logged(self, model: Any, flavour: Mapping[str, Any]) -> Any:
        if hasattr(model, "_saved_as"):
            model._saved_as = flavour.get("model_type")
        return model

    def as_estimator(self, model: Any) -> Any:
        return _wrapped(model, "CatBoost") if type(model).__name__ == "CatBoost" else model

    def as_read(self, model: Any, before: list[Any], in_pipeline: bool, readings: Readings) -> Any:
        loss = _loss(model)
        if loss.startswith(_MULTI_LABEL_LOSSES):
            raise several_targets(len(model.classes_))
        if hasattr(model, "_saved_as"):
            if loss.startswith(_LOGARITHMIC_LOSSES) and _takes_exponent(model._saved_as, readings):
                model = _reloaded(model, "CatBoostRegressor", loss_function=loss)
            elif loss.startswith("PythonUserDefined") and len(model.classes_):
                model = _reloaded(model, "CatBoostClassifier")
        return _with_rounds(model, readings)

    def is_fitted(self, model: Any) -> bool:
        return bool(model.is_fitted())

    def recorded_names(self, step: Any) -> Iterable[object] | None:
        names: list[str] | None = step.feature_names_
        return names

    def width(self, step: Any) -> int | None:
        return len(step.feature_names_)

    def column_kinds(self, model: Any) -> dict[int, Kind]:
        """CatBoost keeps only hashes of its categories, so their names are not known."""
        kinds: dict[int, Kind] = dict.fromkeys(model.get_cat_feature_indices(), "category")
        return kinds | dict.fromkeys(model.get_text_feature_indices(), "text")

    def hashes_categories(self, model: Any) -> bool:
        return hasattr(model, "is_fitted") and model.is_fitted() and bool(model.get_cat_feature_indices())

    def splits(self, model: Any, trees: int) -> Iterable[tuple[int, float]]:
        return ((j, border) for j, borders in model.get_borders().items() for border in borders)

    def saw_nan(self, model: Any) -> bool:
        if not (hasattr(model, "_get_nan_treatments") and model.is_fitted()):
            return False
        return any(treatment != "AsIs" for treatment in model._get_nan_treatments().values())

    def call(self, model: Any, method: str, rows: Any) -> Any:
        """CatBoost predicts on every core unless each call says otherwise."""
        values = getattr(model, method)(rows, thread_count=1)
        if method == "predict" and values.shape[1:] == (2,) and _loss(model) == "RMSEWithUncertainty":
            return values[:, 0]  # the second column is the prediction's variance
        return values


def _read(content: bytes) -> Any:
    catboost = import_optional("catboost")
    if len(content) < 8 + int.from_bytes(content[4:8], "little"):
        raise EOFError("it stops before the model's end")
    # From a `blob`, CatBoost may load a model with text features in a state that crashes it when copied.
    return _wrapped(catboost.CatBoost().load_model(stream=io.BytesIO(content)), None)


def _read_json(content: bytes) -> Any:
    # CatBoost's own parser ignores its errors, and then crashes on the part that it has read.
    counters = json.loads(content)["features_info"].get("ctrs", ())
    if any(counter["ctr_type"].endswith("MeanValue") for counter in counters):
        raise unusable("has counters of means, which CatBoost misreads from JSON. Save the model as .cbm.")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.json")).write_bytes(content)
        return _wrapped(import_optional("catboost").CatBoost().load_model(str(path), format="json"), None)


def _loss(model: Any) -> str:
    return str(model.get_all_params().get("loss_function", ""))


def _wrapped(bare: Any, saved_as: str | None) -> Any:
    """An estimator for the trees of `bare`. `saved_as` is the class that saved them, if that is known."""
    if not bare.is_fitted():
        raise unusable("holds a CatBoost model that was never fitted.")
    classifies = _loss(bare).startswith(_CLASSIFICATION_LOSSES)
    model = _reloaded(bare, "CatBoostClassifier" if classifies else "CatBoostRegressor")
    model._saved_as = saved_as
    return model


def _reloaded(model: Any, kind: str, **parameters: Any) -> Any:
    empty = getattr(import_optional("catboost"), kind)(**parameters)
    return empty.load_model(stream=io.BytesIO(model._serialize_model()))


def _takes_exponent(saved_as: str | None, readings: Readings) -> bool:
    """If the loss fits a logarithm, CatBoostRegressor takes the exponent, and the class CatBoost does not."""
    ways = [
        Reading(True, "gives the exponent of its raw value, as CatBoostRegressor does", "`expect`"),
        Reading(False, "gives its raw value, as the class CatBoost does", "`expect`"),
    ]
    if saved_as == "CatBoost":
        return readings.choose("exponent", ways[::-1], because="that class saved it")
    if readings.given("output") != "exp":
        return readings.choose("exponent", ways, because="its loss fits a logarithm")
    # `output: exp` may stand for that very exponent.
    if readings.has_expect or readings.given("exponent") is not None:
        return readings.choose("exponent", ways)
    raise unusable(
        "already gives the exponent of its raw value, as CatBoostRegressor does for this loss. Remove "
        "`output`. If your code takes the exponent a second time, show that with `expect`.",
        "bad_member_key",
    )


def _with_rounds(model: Any, readings: Readings) -> Any:
    """CatBoost drops the rounds after the best one, unless it was told `use_best_model=False`."""
    best = model.get_best_iteration()
    if best is None:
        refuse_rounds_without_best(readings)
    elif best + 1 < model.tree_count_ and chosen_rounds(readings, "all") == "best":
        model = model.copy()
        model.shrink(best + 1)
    return model
