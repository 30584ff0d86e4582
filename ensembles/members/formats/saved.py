"""What every format's reader gives, and how it complains."""

import importlib
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from ensembles.data.schema import Kind
from ensembles.errors import BuildError

MAX_INFLATED = 8 << 30

# By import name, where pip knows a library under another.
_DISTRIBUTIONS = {"sklearn": "scikit-learn", "imblearn": "imbalanced-learn"}
LIBRARIES = (
    *("xgboost", "lightgbm", "catboost", "onnx", "onnxruntime", "skops", "cloudpickle", "dill"),
    *("imblearn", "category_encoders", "feature_engine", "mlxtend"),
)


@dataclass(frozen=True)
class Saved:
    """What a file holds, and what it says about it."""

    model: Any
    version: str | None = None  # of the scikit-learn that saved it, if that is not the installed one
    columns: dict[str, Kind] = field(default_factory=dict)  # from an MLflow signature


def unusable(problem: str, code: str = "bad_model_file") -> BuildError:
    """`problem` continues a sentence that begins with the file's name."""
    return BuildError(problem, code=code)


def missing_library(module: str) -> BuildError:
    name = _DISTRIBUTIONS.get(module, module)
    wanted = "onnxruntime onnx" if name.startswith("onnx") else name
    return unusable(f"needs {name}, which is not installed. Run `pip install {wanted}`.", "missing_extra")


def need(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise missing_library(module.partition(".")[0]) from None
