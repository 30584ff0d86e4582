"""The questions that the general code asks about a model, and to which the answer depends on its library.

The defaults follow scikit-learn's estimator API, so an adapter overrides only where its library departs
from that. Columns are counted by their position in what the model itself is handed.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ensembles.data.schema import Kind
from ensembles.data.table import Floats, Indices
from ensembles.errors import BuildError, quoted
from ensembles.members.messages import unusable
from ensembles.members.readings import BY_DEFAULT, Reading, Readings

MAX_TREES = 10  # how many of a model's trees are read for typical values
MAX_LANDMARK_TREES = 200  # and how many for landmarks
TREE_DUMP = "is a dump of a booster's trees, which its library cannot load. Save it with `save_model`."


class ModelColumns(NamedTuple):
    """What is known of the columns that a model is handed, from outside the model."""

    names: Sequence[str | None]  # the input that each one is, or None if a step computed it
    column: Callable[[str], Any]  # gives an input's real values as a pandas Series, or None
    readings: Readings

    def cells(self, j: int) -> Any:
        """The real values of a column, without the missing ones, or None."""
        name = self.names[j]
        cells = None if name is None else self.column(name)
        return None if cells is None or not cells.notna().any() else cells.dropna()

    def declared(self, j: int) -> Literal["category", "number"] | None:
        """Whether the member key `types` makes the column a "category" or a "number", if it does either."""
        given = self._given(j)
        if given == "category" or isinstance(given, list):
            return "category"
        return "number" if re.fullmatch(r"(?i)(u?int|float)\d*", given or "") else None

    def declared_order(self, j: int) -> list[Any] | None:
        """The column's categories, if `types` lists them."""
        return given if isinstance(given := self._given(j), list) else None

    def _given(self, j: int) -> Any:
        name = self.names[j]
        return None if name is None else self.readings.given_type(name)


class Landmarks(NamedTuple):
    """Numbers that a step took from its training rows, and the column of each.

    They are training "values" as a rule, or "cuts" at or halfway between two of them, or "means".
    """

    kind: Literal["values", "cuts", "means"]
    columns: Indices
    numbers: Floats
    casts: bool = False  # whether the step rounded its rows to float32 first
    counts: Any = 0  # of the rows behind the means, for all columns or by column, if they are known

    @classmethod
    def of_rows(cls, kind: Literal["values", "cuts", "means"], rows: Any, counts: Any = 0) -> "Landmarks":
        """From a matrix with the step's own columns."""
        rows = np.atleast_2d(rows)
        columns = np.tile(np.arange(rows.shape[1]), len(rows))
        return cls(kind, columns, rows.astype(np.float64).ravel(), rows.dtype == np.float32, counts)


class FileFormat(NamedTuple):
    """A library's own file format."""

    signature: bytes  # a regular expression that matches the start of such a file
    description: str  # as in "begins like an XGBoost model"
    read: Callable[[bytes], Any]  # gives an estimator


def package_of(part: object) -> str:
    """The top-level package that defines an object's class."""
    return type(part).__module__.partition(".")[0]


class Adapter:
    name: str  # as messages spell it
    packages: tuple[str, ...] = ()  # by import name

    def owns(self, kind: type) -> bool:
        return kind.__module__.partition(".")[0] in self.packages

    # Files

    mlflow_flavour: tuple[str, str] | None = None  # its name, and its key that names the model's file
    skops_types: tuple[str, ...] = ()  # trusted in a skops file, beyond skops' own list
    skops_modules: tuple[str, ...] = ()  # likewise, for everything that these modules define
    unreadable_files: tuple[tuple[bytes, str], ...] = ()  # each one's signature, and the advice to give

    def file_formats(self) -> list[FileFormat]:
        return []

    def check_indices(self, part: Any) -> None:
        """Refuse an object whose indices would make this library's loops read out of bounds.

        Every adapter is shown every object in a file, since a forged file can put a tree anywhere.
        """

    def mlflow_content(self, content: bytes, read_beside: Callable[[str], bytes]) -> bytes:
        """The model's file in an MLflow folder, joined with any files beside it that it refers to."""
        return content

    def as_logged(self, model: Any, flavour: Mapping[str, Any]) -> Any:
        """The model from an MLflow folder, as the class that this entry of its MLmodel file names."""
        return model

    # What a model is

    def as_estimator(self, model: Any) -> Any:
        """A bare booster wrapped in its library's scikit-learn class. Anything else is returned as it is."""
        return model

    def as_read(self, model: Any, before: list[Any], in_pipeline: bool, readings: Readings) -> Any:
        """An estimator that answers as the user's code made `model` answer. `model` is left unchanged.

        `before` are the steps in front of it. `in_pipeline` says that the last of those was saved with it in
        a Pipeline, so that no code of the user's came between them.
        """
        return model

    def type_name(self, model: Any) -> str:
        return type(model).__name__

    def is_fitted(self, model: Any) -> bool:
        """False only if the model is known never to have been fitted."""
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            if hasattr(model, "__sklearn_tags__"):
                check_is_fitted(model)
        except NotFittedError:
            return False
        return True

    def inner_models(self, model: Any) -> list[Any] | None:
        """The models to which a meta-estimator hands its rows unchanged, or None if it is not one."""
        return None

    # Its columns

    # Boosting libraries name the columns of a bare array by their position, after one of these prefixes.
    placeholder_prefixes: tuple[str, ...] = ("", "Column_")

    def column_names(self, step: Any) -> list[str] | None:
        """The columns that a step was fitted on, or None for a bare array."""
        recorded = self.recorded_names(step)
        if recorded is None:
            return None
        names = [str(name) for name in recorded]
        for prefix in self.placeholder_prefixes:
            if names == [f"{prefix}{j}" for j in range(len(names))]:
                return None
        return names

    def recorded_names(self, step: Any) -> Iterable[object] | None:
        """The column names as the library keeps them, even if they are placeholders."""
        return getattr(step, "feature_names_in_", None)

    def width(self, step: Any) -> int | None:
        return getattr(step, "n_features_in_", None)

    def recorded_spelling(self, name: str) -> str:
        """How the library spells the name of a training column."""
        return name

    def original_spellings(self, recorded: str) -> list[str]:
        """The likely names that `recorded_spelling` turns into this one."""
        return [recorded]

    def column_kinds(self, model: Any) -> dict[int, Kind]:
        """The columns that do not hold numbers, and whose categories the model does not list."""
        return {}

    def categories(self, model: Any, columns: ModelColumns) -> dict[int, list[Any]]:
        """For each column that must be fed as a pandas `category`, its categories in their codes' order."""
        return {}

    def typical_values(self, step: Any, width: int) -> dict[int, float]:
        """A central value for each number column, from what the step keeps of its training rows."""
        found: dict[int, list[float]] = {}
        for j, threshold in self.splits(step, MAX_TREES):
            if abs(threshold) < 1e30:  # a huge one only sets the missing values apart
                found.setdefault(j, []).append(threshold)
        return {j: float(np.median(thresholds)) for j, thresholds in found.items()}

    def hashes_categories(self, model: Any) -> bool:
        """Whether the model knows some categories only by the hashes of their text."""
        return False

    def splits(self, model: Any, trees: int) -> Iterable[tuple[int, float]]:
        """The column and the threshold of a tree model's splits, in at least its first so many trees."""
        return ()

    def saw_nan(self, model: Any) -> bool:
        """Whether a fitted step shows that it had missing values in training."""
        return False

    split_kind: Literal["values", "cuts"] = "cuts"  # as `Landmarks.kind`

    def splits_float32(self, model: Any) -> bool:
        """Whether a tree model rounds its rows to float32."""
        return True

    def landmarks(self, step: Any) -> Iterable[Landmarks]:
        if splits := list(self.splits(step, MAX_LANDMARK_TREES)):
            columns, thresholds = np.array(splits).T
            yield Landmarks(self.split_kind, columns.astype(np.intp), thresholds, self.splits_float32(step))

    # Running it

    never_compiled: str | None = None  # the reason, if the engine should not even try
    may_mix_rows = False  # whether a row's answer could depend on the other rows of its batch

    def predicts_argmax(self, model: Any) -> bool:
        """Whether `predict` is by definition the first most probable class, which saves a call."""
        return False

    def predict(self, model: Any, rows: Any, method: str | None, with_labels: bool) -> tuple[Any, Any]:
        """What `method` returns, and the predicted labels. Either may be None if it was not asked for."""
        values = self.call(model, method, rows) if method else None
        return values, self.call(model, "predict", rows) if with_labels else None

    def call(self, model: Any, method: str, rows: Any) -> Any:
        return getattr(model, method)(rows)

    def serving_settings(self, part: Any) -> dict[str, int]:
        """The attributes that must change for this object to run on one thread and print nothing."""
        saved = getattr(part, "__dict__", {})
        settings = {"n_jobs": 1} if saved.get("n_jobs") not in (None, 1) else {}
        return settings | ({"verbose": 0} if saved.get("verbose") else {})

    def apply_settings(self, part: Any, settings: Mapping[str, int]) -> None:
        vars(part).update(settings)

    def shared_with_copies(self, part: Any) -> list[Any]:
        """The objects inside this one that a deep copy of it must share rather than copy."""
        return []


def several_targets(count: int) -> BuildError:
    return unusable(f"predicts {count} targets, and an ensemble has one. Train a model for each target.")


def is_said_to_classify(readings: Readings) -> bool:
    """Whether `classes` or `expect` makes a classifier of a model that only gives numbers."""
    ways = [
        Reading(False, "gives plain numbers"),
        Reading(True, "is a classifier of 0, 1, …", "`classes`", needs_expect=True),
    ]
    return bool(readings.given("classes")) or readings.choose("classifies", ways, BY_DEFAULT)


def chosen_rounds(readings: Readings, default: str) -> str:
    """The member key `rounds`, for a booster that holds more rounds than its best one."""
    ways = [Reading("best", "stops at its best round"), Reading("all", "uses all its rounds")]
    ways.sort(key=lambda way: way.value != default)
    return readings.choose("rounds", ways, because="its library does so with this file")


def refuse_rounds_without_best(readings: Readings) -> None:
    if readings.given("rounds") == "best":
        raise unusable(
            "has `rounds: best`, and its file records no best round. Remove it, or save the model that was "
            "stopped early.",
            "bad_member_key",
        )


def booster_settings(wrapper: Any, wanted: dict[str, int]) -> dict[str, int]:
    """`serving_settings` for a library that uses every core unless its fitted wrapper is told otherwise."""
    saved = getattr(wrapper, "__dict__", {})
    fitted = saved.get("_Booster") is not None
    return wanted if fitted and any(saved.get(key) != value for key, value in wanted.items()) else {}


def types_key(names: Sequence[str], kind: str) -> str:
    """The member key that gives these columns one type, as a message quotes it."""
    entries = (f"{name if name.isidentifier() else quoted(name)}: {kind}" for name in names)
    return f"`types: {{{', '.join(entries)}}}`"
