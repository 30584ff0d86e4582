"""Applies a member's readings to its final model, and to the XGBoost models inside a meta-estimator."""

import copy
from typing import Any

from ensembles.errors import BuildError
from ensembles.members.introspection import parts, steps_of
from ensembles.members.libraries import adapter_of
from ensembles.members.libraries.catboost import CatBoost
from ensembles.members.libraries.lightgbm import LightGBM
from ensembles.members.libraries.xgboost import XGBoost, with_zeros_as_trained
from ensembles.members.messages import unusable
from ensembles.members.readings import Readings


def as_read(model: Any, before: list[Any], in_pipeline: bool, readings: Readings) -> Any:
    """`Adapter.as_read`, with the same arguments."""
    adapter = adapter_of(model)
    model = adapter.as_read(model, before, in_pipeline, readings)
    inner = [] if adapter.inner_models(model) is None else _xgboost_on_its_rows(model)
    if readings.given("sparse") is not None and not (inner or isinstance(adapter, XGBoost)):
        raise _does_not_apply("sparse", "an XGBoost model that is handed the member's rows", model)
    if readings.given("rounds") and not isinstance(adapter, XGBoost | LightGBM | CatBoost):
        raise _does_not_apply("rounds", "a member whose own model is XGBoost, LightGBM or CatBoost", model)
    if not inner:
        return model
    changed = with_zeros_as_trained(inner, before, in_pipeline, readings)
    if changed is inner:
        return model
    # A copy of the meta-estimator, which shares all its other fitted parts that a copy could change.
    shared = {id(each): each for part in parts(model) for each in adapter_of(part).shared_with_copies(part)}
    return copy.deepcopy(model, shared | {id(old): new for old, new in zip(inner, changed, strict=True)})


def _does_not_apply(key: str, fits: str, model: Any) -> BuildError:
    kind = adapter_of(model).type_name(model)
    return unusable(f"({kind}) has `{key}`, which applies only to {fits}. Remove it.", "bad_member_key")


def _xgboost_on_its_rows(model: Any) -> list[Any]:
    """The fitted XGBoost models that a meta-estimator hands its own rows to."""
    found = list(parts(model))
    # The last step of a Pipeline, and the final estimator of a stack, are handed other rows.
    others = [steps[-1] for part in found if len(steps := steps_of(part)) > 1]
    others += [part.final_estimator_ for part in found if hasattr(part, "final_estimator_")]
    excluded = {id(part) for part in parts(others)}
    return [
        part
        for part in found
        if isinstance(adapter_of(part), XGBoost) and hasattr(part, "_Booster") and id(part) not in excluded
    ]
