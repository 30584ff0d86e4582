"""One adapter for each training library, and the table in which the general code looks them up.

To support another library, subclass `Adapter` in a module of its own and add it to `ADAPTERS`. An adapter
imports its library only inside the methods that need it.
"""

from functools import lru_cache
from typing import Any

from ensembles.members.libraries.adapter import Adapter
from ensembles.members.libraries.catboost import CatBoost
from ensembles.members.libraries.lightgbm import LightGBM
from ensembles.members.libraries.onnx import Onnx
from ensembles.members.libraries.scikit_learn import ScikitLearn, ScikitLearnCompatible
from ensembles.members.libraries.xgboost import XGBoost

SCIKIT_LEARN = ScikitLearn()
ADAPTERS: tuple[Adapter, ...] = (SCIKIT_LEARN, XGBoost(), LightGBM(), CatBoost(), Onnx())
UNKNOWN = ScikitLearnCompatible()  # for every class that no adapter in the table owns

# If a file needs one of these and it is missing, the advice is `pip install` rather than `--import`.
PUBLIC_PACKAGES = (
    *(package for adapter in ADAPTERS for package in adapter.packages),
    *("skops", "cloudpickle", "dill", "imblearn", "category_encoders", "feature_engine", "mlxtend"),
)


def adapter_of(part: object) -> Adapter:
    """The adapter of the library that defines this object's class. A user's subclass is `UNKNOWN`."""
    kind: type = type(part)
    return _adapter_of_class(kind)


def as_estimator(model: Any) -> Any:
    """A bare booster as an estimator that answers as it does. Anything else is returned as it is."""
    return adapter_of(model).as_estimator(model)


@lru_cache(maxsize=256)
def _adapter_of_class(kind: type) -> Adapter:
    return next((adapter for adapter in ADAPTERS if adapter.owns(kind)), UNKNOWN)
