"""The adapter for CatBoost."""

from collections.abc import Iterable
from typing import Any

from ensembles.data.schema import Kind
from ensembles.members.libraries.adapter import Adapter, FileFormat
from ensembles.members.messages import import_optional, unusable

_CLASSIFICATION_LOSSES = ("Logloss", "CrossEntropy", "MultiClass", "Focal")


class CatBoost(Adapter):
    name = "CatBoost"
    packages = ("catboost",)
    mlflow_flavour = ("catboost", "data")
    skops_types = ("catboost.core.CatBoostClassifier", "catboost.core.CatBoostRegressor")
    unreadable_files = (
        (rb'(?s)\{\s*"(ctr_data|features_info)"', "is CatBoost's JSON export. Save the model as .cbm."),
    )

    def file_formats(self) -> list[FileFormat]:
        return [FileFormat(rb"CBM1", "a CatBoost model", _read)]

    def as_estimator(self, model: Any) -> Any:
        return _wrapped(model) if type(model).__name__ == "CatBoost" else model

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

    def splits(self, model: Any) -> Iterable[tuple[int, float]]:
        return ((j, border) for j, borders in model.get_borders().items() for border in borders)

    def call(self, model: Any, method: str, rows: Any) -> Any:
        """CatBoost predicts on every core unless each call says otherwise."""
        return getattr(model, method)(rows, thread_count=1)


def _read(content: bytes) -> Any:
    catboost = import_optional("catboost")
    if len(content) < 8 + int.from_bytes(content[4:8], "little"):
        raise EOFError("it stops before the model's end")
    return _wrapped(catboost.CatBoost().load_model(blob=content))


def _wrapped(bare: Any) -> Any:
    catboost = import_optional("catboost")
    if not bare.is_fitted():
        raise unusable("holds a CatBoost model that was never fitted.")
    classifies = bare.get_all_params().get("loss_function", "").startswith(_CLASSIFICATION_LOSSES)
    model = catboost.CatBoostClassifier() if classifies else catboost.CatBoostRegressor()
    return model.load_model(blob=bare._serialize_model())
