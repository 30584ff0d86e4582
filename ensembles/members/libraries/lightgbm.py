"""The adapter for LightGBM."""

import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ensembles.members.libraries.adapter import (
    TREE_DUMP,
    Adapter,
    FileFormat,
    Landmarks,
    ModelColumns,
    booster_settings,
    chosen_rounds,
    is_said_to_classify,
)
from ensembles.members.libraries.lightgbm_categories import categories_of
from ensembles.members.libraries.tree_checks import check_nodes, require_sound, within
from ensembles.members.messages import import_optional, unusable
from ensembles.members.readings import Readings

_THREAD_ALIASES = ("num_threads", "num_thread", "nthread", "nthreads")  # each would override `n_jobs`


class LightGBM(Adapter):
    name = "LightGBM"
    packages = ("lightgbm",)
    mlflow_flavour = ("lightgbm", "data")
    skops_types = (
        "lightgbm.basic.Booster",
        "lightgbm.sklearn.LGBMClassifier",
        "lightgbm.sklearn.LGBMRanker",
        "lightgbm.sklearn.LGBMRegressor",
    )
    unreadable_files = ((rb'\{\s*"name":\s*"tree"', TREE_DUMP),)

    def file_formats(self) -> list[FileFormat]:
        return [FileFormat(rb"tree\r?\n", "a LightGBM model", _read)]

    def check_indices(self, part: Any) -> None:
        if self.owns(type(part)) and type(part).__name__ == "Booster":
            _check_trees(part.model_to_string())

    def as_estimator(self, model: Any) -> Any:
        if getattr(model, "_Booster", None) and model._n_classes is None:
            # LightGBM 3 pickles a regressor with None, which later versions compare with a number.
            model = copy.copy(model)
            model._n_classes = -1
        return _wrapped(model) if type(model).__name__ == "Booster" else model

    def recorded_names(self, step: Any) -> Iterable[object] | None:
        """A wrapper that was pickled before 4.6 does not tell its columns' names, but its booster does."""
        booster = getattr(step, "_Booster", None)
        return None if booster is None else list(booster.feature_name())

    def recorded_spelling(self, name: str) -> str:
        return name.replace(" ", "_")

    def original_spellings(self, recorded: str) -> list[str]:
        return [recorded.replace("_", " "), recorded]

    def as_read(self, model: Any, before: list[Any], in_pipeline: bool, readings: Readings) -> Any:
        model = _with_rounds(model, readings)
        objective, is_classifier = _objective(model.booster_), hasattr(model, "classes_")
        if objective != "custom" and (objective != "cross_entropy" or is_classifier):
            return model
        if is_said_to_classify(readings):
            return _with_link(model)
        if is_classifier or model.booster_.num_model_per_iteration() > 1:
            raise unusable(
                "was trained with an objective of your own, so LightGBM gives raw scores and no "
                "probabilities. If the scores are logits, list its classes under `classes`.",
                "missing_key",
            )
        return model

    def categories(self, model: Any, columns: ModelColumns) -> dict[int, list[Any]]:
        return categories_of(model.booster_, columns)

    def splits(self, model: Any, trees: int) -> Iterable[tuple[int, float]]:
        text = model.booster_.model_to_string(num_iteration=trees)
        columns = " ".join(re.findall("\nsplit_feature=(.*)", text)).split()
        thresholds = " ".join(re.findall("\nthreshold=(.*)", text)).split()
        return zip(map(int, columns), map(float, thresholds), strict=True)

    def saw_nan(self, model: Any) -> bool:
        """Bit 3 of a split's type is set if its column held NaN."""
        if not hasattr(model, "model_to_string"):  # Every estimator has such a Booster among its parts.
            return False
        kinds = " ".join(re.findall("\ndecision_type=(.*)", model.model_to_string())).split()
        return any(int(kind) & 8 for kind in set(kinds))

    def splits_float32(self, model: Any) -> bool:
        return False

    def landmarks(self, step: Any) -> Iterable[Landmarks]:
        """Beside its thresholds, it keeps the range of each number column."""
        if not hasattr(step, "_Booster"):
            return
        yield from super().landmarks(step)
        infos = step.booster_.model_to_string(num_iteration=1).partition("\nfeature_infos=")[2]
        ranges = (
            each[1:-1].split(":") if each[0] == "[" else [0, 0] for each in infos.split("\n")[0].split()
        )
        yield Landmarks.of_rows("values", np.array(list(ranges), dtype=np.float64).T)

    def predicts_argmax(self, model: Any) -> bool:
        return type(model).__name__ == "LGBMClassifier"

    def serving_settings(self, part: Any) -> dict[str, int]:
        return booster_settings(part, {"n_jobs": 1, "verbose": -1})

    def apply_settings(self, part: Any, settings: Mapping[str, int]) -> None:
        super().apply_settings(part, settings)
        others = {key: value for key, value in part._other_params.items() if key not in _THREAD_ALIASES}
        part._other_params = others | {"verbose": -1, "verbosity": -1}

    def shared_with_copies(self, part: Any) -> list[Any]:
        """A copy of a Booster forgets its best iteration, and `apply_settings` leaves the Booster alone."""
        return [getattr(part, "_Booster", None)]


def _read(content: bytes) -> Any:
    lightgbm = import_optional("lightgbm")
    text = content.decode().replace("\r\n", "\n")
    # LightGBM aborts the process on some malformed files, and a file that is cut short would load without
    # its categories, which are on the last line.
    if "\nend of parameters" not in text:
        raise EOFError("it stops before the model's end")
    _check_trees(text)
    # Given `tree_sizes`, LightGBM parses the trees in parallel, where an error aborts instead of raising.
    text = "".join(line for line in text.splitlines(keepends=True) if not line.startswith("tree_sizes="))
    return _wrapped(lightgbm.Booster(model_str=text))


def _wrapped(booster: Any) -> Any:
    from sklearn.preprocessing import LabelEncoder

    lightgbm = import_optional("lightgbm")
    objective = _objective(booster)
    model = lightgbm.LGBMRegressor()
    if objective in ("binary", "multiclass", "multiclassova"):
        model = lightgbm.LGBMClassifier(num_class=booster.num_model_per_iteration())
        model._classes = np.arange(max(booster.num_model_per_iteration(), 2))
        model._n_classes = len(model._classes)
        model._le = LabelEncoder().fit(model._classes)
    # LightGBM has no public way to put a Booster into its wrapper.
    vars(model).update(
        _Booster=booster,
        _objective="regression" if objective == "custom" else objective,
        _n_features=booster.num_feature(),
        _n_features_in=booster.num_feature(),
        _best_iteration=booster.best_iteration,
        _fitted_with_feature_names=booster.feature_name()[0] != "Column_0",
        fitted_=True,
    )
    return model


def _with_rounds(model: Any, readings: Readings) -> Any:
    """LightGBM usually drops the rounds after the best one, and then both values of `rounds` are the same."""
    booster = model.booster_
    if 0 < booster.best_iteration < booster.current_iteration() and chosen_rounds(readings, "best") == "all":
        model = copy.copy(model)
        model._Booster = type(booster)(model_str=booster.model_to_string(num_iteration=-1))
    return model


def _with_link(model: Any) -> Any:
    """A classifier whose logits are this model's raw scores."""
    booster = model.booster_
    width = booster.num_model_per_iteration()
    objective = "binary sigmoid:1" if width == 1 else f"multiclass num_class:{width}"
    text = re.sub("\nobjective=.*", "", booster.model_to_string(), count=1)
    text = text.replace("\nfeature_names=", f"\nobjective={objective}\nfeature_names=", 1)
    linked = _wrapped(type(booster)(model_str=text))
    if hasattr(model, "classes_"):
        linked._classes, linked._le = model._classes, model._le
    linked.set_params(n_jobs=1, verbose=-1)
    return linked


def _objective(booster: Any) -> str:
    header = booster.model_to_string(num_iteration=1).partition("\nTree=")[0]
    return next(iter(header.partition("\nobjective=")[2].split()), "custom")


def _check_trees(text: str) -> None:
    header, *trees = (
        dict(line.split("=", 1) for line in block.splitlines() if "=" in line)
        for block in text.partition("end of trees")[0].split("\nTree=")
    )
    width = int(header["max_feature_idx"]) + 1
    for tree in trees:
        left, right, feature, kind, linear = (
            np.array(tree.get(key, "").split(), dtype=np.int64)
            for key in ("left_child", "right_child", "split_feature", "decision_type", "leaf_features")
        )
        leaves, splits = int(tree["num_leaves"]), len(left)
        require_sound(len(tree["leaf_value"].split()) == leaves and within(linear, width))
        if leaves > 1:
            require_sound(splits == len(right) == len(feature) == len(kind) == leaves - 1)
            # LightGBM writes a child that is a leaf as ~leaf. Number the leaves after the inner nodes.
            left, right = (np.where(side < 0, splits + ~side, side) for side in (left, right))
            left, right, feature = (np.pad(column, (0, leaves)) for column in (left, right, feature))
            check_nodes(left, right, feature, np.arange(splits + leaves) < splits, width)
            # The threshold of a categorical split is the index of its set of categories.
            sets = np.array(tree["threshold"].split(), dtype=np.float64)[kind & 1 == 1]
            require_sound(within(sets, int(tree["num_cat"])))
            ends = np.array(tree.get("cat_boundaries", "").split(), dtype=np.int64)
            require_sound(within(ends, len(tree.get("cat_threshold", "").split()) + 1))
