"""The adapter for XGBoost."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from ensembles.errors import quoted
from ensembles.members.libraries.adapter import (
    MAX_TREES,
    TREE_DUMP,
    Adapter,
    FileFormat,
    TextColumns,
    booster_settings,
)
from ensembles.members.libraries.tree_checks import check_nodes, require_sound, within
from ensembles.members.messages import import_optional, unusable


class XGBoost(Adapter):
    name = "XGBoost"
    packages = ("xgboost",)
    mlflow_flavour = ("xgboost", "data")
    skops_types = (
        "xgboost.core.Booster",
        "xgboost.sklearn.XGBClassifier",
        "xgboost.sklearn.XGBRegressor",
        "xgboost.sklearn.XGBRFClassifier",
        "xgboost.sklearn.XGBRFRegressor",
    )
    unreadable_files = (
        (rb'booster\[0\]|\[\s*\{\s*"nodeid"', TREE_DUMP),
        (rb"binf", "is in XGBoost's old binary format. Load it in XGBoost 2, and save it as .ubj or .json."),
    )

    def file_formats(self) -> list[FileFormat]:
        return [FileFormat(rb'(?s)\s*\{.{0,40}?(learner|Config)["{]', "an XGBoost model", _read)]

    def check_indices(self, part: Any) -> None:
        if self.owns(type(part)) and type(part).__name__ == "Booster":
            _check_trees(part)

    def as_estimator(self, model: Any) -> Any:
        return _wrapped(model.copy()) if type(model).__name__ == "Booster" else model

    def categories(self, model: Any, text_columns: TextColumns) -> dict[int, list[Any]]:
        booster = model.get_booster()
        # Before 3.1, XGBoost keeps only the categories' codes.
        if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):
            return {}
        kept = booster.get_categories(export_to_arrow=True)
        columns = [] if kept.empty() else kept.to_arrow()
        intact = b"utf8_bytes" in booster.save_raw()  # since 3.5
        return {
            j: array.to_pylist() if intact else _recovered_categories(name, array, j, text_columns)
            for j, (name, array) in enumerate(columns)
            if array is not None
        }

    def splits(self, model: Any) -> Iterable[tuple[int, float]]:
        if model.booster == "gblinear":
            return ()
        booster = model.get_booster()
        names = booster.feature_names or [f"f{j}" for j in range(booster.num_features())]
        positions = {name: j for j, name in enumerate(names)}
        try:
            dump = "".join(booster[: min(MAX_TREES, booster.num_boosted_rounds())].get_dump())
        except import_optional("xgboost").core.XGBoostError:  # XGBoost 2 cannot dump multi-output trees
            return ()
        found = re.findall(r"\[(.+)<([-+.e\d]+)\] yes", dump)
        return [(positions[name], float(threshold)) for name, threshold in found if name in positions]

    def serving_settings(self, part: Any) -> dict[str, int]:
        return booster_settings(part, {"n_jobs": 1, "verbosity": 0})

    def apply_settings(self, part: Any, settings: Mapping[str, int]) -> None:
        super().apply_settings(part, settings)
        # The wrapper applies `verbosity` for the length of a call. Given to the booster, it would change
        # XGBoost's global configuration.
        part.get_booster().set_param({"nthread": 1})


def _read(content: bytes) -> Any:
    booster = import_optional("xgboost").Booster()
    if not content.rstrip().endswith(b"}"):
        raise EOFError("it stops before the model's end")
    booster.load_model(bytearray(content))
    _check_trees(booster)
    return _wrapped(booster)


def _wrapped(booster: Any) -> Any:
    """An estimator that answers as whatever saved this booster did. The booster is changed."""
    xgboost = import_optional("xgboost")
    if booster.attr("scikit_learn") is None:
        # A Booster predicts with every round, where the wrapper would stop at the best one.
        booster.set_attr(best_iteration=None, best_score=None)
    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    classifies = objective.startswith(("binary:logistic", "binary:hinge", "multi:"))
    if wrapper := booster.attr("scikit_learn"):
        if "_estimator_type" in (saved := json.loads(wrapper)):
            classifies = saved["_estimator_type"] == "classifier"
        booster.set_attr(scikit_learn=None)
    model = xgboost.XGBClassifier() if classifies else xgboost.XGBRegressor()
    model.load_model(booster.save_raw())
    return model


def _check_trees(booster: Any) -> None:
    # XGBoost writes a bare NaN for a categorical split's threshold, which is not JSON.
    saved = re.sub(rb"(?<=[\[,])(NaN|-?Infinity)(?=[\],])", b"0", booster.save_raw("json"))
    learner = msgspec.json.decode(saved)["learner"]
    forest = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])["model"]
    groups = max(int(learner["learner_model_param"].get(key, 1)) for key in ("num_class", "num_target"))
    require_sound(within(forest.get("tree_info", []), max(groups, 1)))
    for tree in forest.get("trees", ()):
        left = np.array(tree["left_children"])
        check_nodes(left, tree["right_children"], tree["split_indices"], left != -1, booster.num_features())


def _recovered_categories(column: str, array: Any, j: int, text_columns: TextColumns) -> list[Any]:
    """The categories of one column, whose names may be garbled.

    Some versions count a name's characters and then keep that many bytes, which garbles any name beyond
    ASCII. A model does not say whether that happened to it, so such names are taken from `data`, provided
    that they fit the lengths and the bytes that were kept.
    """
    if str(array.type) != "string" or (kept := array.buffers()[2].to_pybytes()).isascii():
        return list(array.to_pylist())
    lengths = np.diff(np.frombuffer(array.buffers()[1], np.int32)).tolist()
    cells = text_columns().get(j)
    seen = [] if cells is None else sorted(map(str, cells.dropna().unique()))
    in_characters, in_bytes = [len(text) for text in seen], [len(text.encode()) for text in seen]
    if lengths in (in_characters, in_bytes) and "".join(seen).encode().startswith(kept):
        return seen
    raise unusable(
        f"has categories beyond ASCII in {quoted(column)}, whose names XGBoost does not keep. "
        "Give the definition `data` that holds them all, or encode the column in a Pipeline.",
        "unknown_categories",
    )
