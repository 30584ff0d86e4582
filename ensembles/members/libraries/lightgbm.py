"""The adapter for LightGBM."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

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

_THREAD_ALIASES = ("num_threads", "num_thread", "nthread", "nthreads")  # each would override `n_jobs`


class LightGBM(Adapter):
    name = "LightGBM"
    packages = ("lightgbm",)
    mlflow_flavour = ("lightgbm", "data")
    skops_types = (
        "lightgbm.basic.Booster",
        "lightgbm.sklearn.LGBMClassifier",
        "lightgbm.sklearn.LGBMRegressor",
    )
    unreadable_files = ((rb'\{\s*"name":\s*"tree"', TREE_DUMP),)

    def file_formats(self) -> list[FileFormat]:
        return [FileFormat(rb"tree\r?\n", "a LightGBM model", _read)]

    def check_indices(self, part: Any) -> None:
        if self.owns(type(part)) and type(part).__name__ == "Booster":
            _check_trees(part.model_to_string())

    def as_estimator(self, model: Any) -> Any:
        return _wrapped(model) if type(model).__name__ == "Booster" else model

    def recorded_spelling(self, name: str) -> str:
        return name.replace(" ", "_")

    def original_spellings(self, recorded: str) -> list[str]:
        return [recorded.replace("_", " "), recorded]

    def categories(self, model: Any, text_columns: TextColumns) -> dict[int, list[Any]]:
        """LightGBM keeps a list for each `category` column, but not which columns those were.

        Three sets of columns are tried, and the first that has one column for each list is taken.
        """
        lists = model.booster_.pandas_categorical
        if not lists:
            return {}
        text = model.booster_.model_to_string(num_iteration=1)
        declared = re.search(r"\[categorical_feature: ([\d,]*)\]", text)
        ranges = text.partition("\nfeature_infos=")[2].partition("\n")[0].split()
        known = {int(j) for j in declared[1].split(",") if j} if declared else set()
        known |= {j for j, span in enumerate(ranges) if span != "none" and not span.startswith("[")}
        # An ordered category is split as a number, and so shows only as a range of codes.
        spans = {f"[0:{len(categories) - 1}]" for categories in lists}
        coded = {j for j, span in enumerate(ranges) if span in spans}
        textual = set(text_columns())
        for columns in (known | textual, textual, known | coded):
            if len(columns) == len(lists):
                return dict(zip(sorted(columns), lists, strict=True))
        raise unusable(
            f"was trained on {len(lists)} `category` columns, and LightGBM did not record which they are. "
            "Give the definition `data`, or train it on unordered categories.",
            "unknown_columns",
        )

    def splits(self, model: Any) -> Iterable[tuple[int, float]]:
        text = model.booster_.model_to_string(num_iteration=MAX_TREES)
        columns = " ".join(re.findall("\nsplit_feature=(.*)", text)).split()
        thresholds = " ".join(re.findall("\nthreshold=(.*)", text)).split()
        return zip(map(int, columns), map(float, thresholds), strict=True)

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
        return [part._Booster]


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
    header = booster.model_to_string(num_iteration=1).partition("\nTree=")[0]
    objective = next(iter(header.partition("\nobjective=")[2].split()), "regression")
    model = lightgbm.LGBMRegressor()
    if objective in ("binary", "multiclass", "multiclassova"):
        model = lightgbm.LGBMClassifier()
        model._classes = np.arange(max(booster.num_model_per_iteration(), 2))
        model._n_classes = len(model._classes)
        model._le = LabelEncoder().fit(model._classes)
    # LightGBM has no public way to put a Booster into its wrapper.
    vars(model).update(
        _Booster=booster,
        _objective=objective,
        _n_features=booster.num_feature(),
        _n_features_in=booster.num_feature(),
        _best_iteration=booster.best_iteration,
        _fitted_with_feature_names=booster.feature_name()[0] != "Column_0",
        fitted_=True,
    )
    return model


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
