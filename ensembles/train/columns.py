"""Sorts the columns of a training table into the target, numbers, categories, texts and those left out."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_bool_dtype, is_numeric_dtype

from ensembles.data.schema import fold_name, locate, spelled
from ensembles.errors import InputError, VotaryError, listed, quoted, suggestion
from ensembles.train.numbers import is_numbers_as_text, refuse_spoiled_numbers, refuse_units_row

Task = Literal["classification", "regression"]

MIN_ROWS = 40
MAX_CLASSES = 200
MAX_NUMBERED_CLASSES = 20
ID_NAME = re.compile(
    r"(^|[\W_])(?i:id|uuid|guid|row ?(number|no)|unnamed: \d+)$|[a-z]I[Dd]$|^(?i:key|index)$"
)


@dataclass
class ColumnsByKind:
    numbers: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TrainingTable:
    rows: Any  # a frame of the inputs alone
    labels: Any  # a series, named after the target
    columns: ColumnsByKind
    classified: bool

    @cached_property
    def classes(self) -> list[Any] | None:
        return np.unique(self.labels).tolist() if self.classified else None

    @cached_property
    def codes(self) -> Any:
        """Each row's index in the classes, or its number."""
        return np.unique(self.labels, return_inverse=True)[1] if self.classified else self.labels.to_numpy()

    @property
    def width(self) -> int:
        """The number of columns in a member's output."""
        return len(self.classes) if self.classes else 1


def training_table(frame: Any, target: str, task: Task | None, say: Callable[[str], None]) -> TrainingTable:
    """`say` is told of every row and column that is left out."""
    if twice := frame.columns[frame.columns.map(fold_name).duplicated()].tolist():
        raise VotaryError(
            f"The table has the column {listed(twice)} twice. Rename or remove one.", code="ambiguous_column"
        )
    try:
        target = frame.columns[locate([target], frame.columns.tolist())[0]]
    except InputError:
        fix = suggestion(target, frame.columns)
        raise VotaryError(
            f"The table has no one column {quoted(target)}. {fix}", code="missing_column"
        ) from None
    frame = pd.DataFrame({name: _in_numpy_dtype(cells) for name, cells in frame.items()})
    refuse_units_row(frame.drop(columns=target))
    # Rows without a label are checked too, since the members must be able to score the whole table.
    plain = {name: _plain(frame[name]) for name in frame.columns.drop(target)}
    for name, cells in plain.items():
        if not (ID_NAME.search(name.strip()) and _useless(name, cells)):
            refuse_spoiled_numbers(name, cells)
    frame = pd.DataFrame(plain | {target: frame[target]})
    if unlabelled := int(frame[target].isna().sum()):
        say(f"Left out {unlabelled:,} row{'s' * (unlabelled > 1)} without a label.")
        frame = frame[frame[target].notna()].reset_index(drop=True)
    if len(frame) < MIN_ROWS:
        raise VotaryError(
            f"The table has {len(frame)} labelled rows. Training, and holding some back, takes at least "
            f"{MIN_ROWS}.",
            code="too_few_rows",
        )
    labels, classified = _target(_plain(frame[target]), task, say)
    columns, inputs = ColumnsByKind(), {}
    for name in frame.columns.drop(target):
        cells = frame[name]
        if why := _useless(name, cells):
            say(f"Left out {quoted(name)}: {why}.")
        elif is_numeric_dtype(cells):
            columns.numbers.append(name)
            inputs[name] = cells.astype(np.float64)
        else:
            cells, prose = cells.map(spelled, na_action="ignore").astype(object), _is_prose(cells)
            (columns.texts if prose else columns.categories).append(name)
            inputs[name] = cells.where(cells.notna(), "" if prose else np.nan)
    if not inputs:
        raise VotaryError("The table has no column to learn from besides the target.", code="missing_column")
    return TrainingTable(pd.DataFrame(inputs), labels, columns, classified)


def _in_numpy_dtype(cells: Any) -> Any:
    """Converts pandas' categories and nullable types, so that the file's format changes nothing."""
    if isinstance(cells.dtype, np.dtype):
        return cells
    return cells.astype(object).where(cells.notna(), np.nan).infer_objects()


def _plain(cells: Any) -> Any:
    """Converts the numbers that arrive as objects: decimals, booleans with gaps, and numbers as text."""
    kind = infer_dtype(cells)
    if kind == "decimal" or (kind == "boolean" and cells.hasnans) or is_numbers_as_text(cells):
        return cells.astype(np.float64)
    return cells.infer_objects()


def _target(labels: Any, task: Task | None, say: Callable[[str], None]) -> tuple[Any, bool]:
    name, counts = quoted(labels.name), labels.value_counts()
    numeric = is_numeric_dtype(labels) and not is_bool_dtype(labels)
    whole = numeric and bool((labels % 1 == 0).all())
    if len(counts) < 2:
        raise VotaryError(f"Every row has the same {name}, so there is nothing to learn.", code="bad_target")
    if numeric and not np.isfinite(labels.astype(np.float64)).all():
        raise VotaryError(f"{name} holds infinity. Remove those rows.", code="bad_target")
    few = len(counts) <= min(MAX_NUMBERED_CLASSES, len(labels) // 5)
    if task == "regression" or (task is None and numeric and not (whole and few)):
        if not numeric:
            words = labels[pd.to_numeric(labels, errors="coerce").isna()].unique()
            raise VotaryError(
                f"A regression needs numbers, and {name} holds {listed(words, 3)}.", code="bad_target"
            )
        say(f"Predicting {name} as a number.")
        return labels.astype(np.float64), False
    if len(counts) > min(MAX_CLASSES, len(labels) // 2):
        words = [] if numeric else labels[pd.to_numeric(labels, errors="coerce").isna()].unique()
        fix = f"If it is a number, mend {listed(words, 3)}." if 0 < len(words) < len(counts) / 2 else ""
        raise VotaryError(
            f"{name} has {len(counts):,} different values in {len(labels):,} rows, too many for classes. "
            + (fix or "Check that it is the target."),
            code="bad_target",
        )
    say(
        f"Predicting {name} as one of {len(counts)} classes."
        + " Use --task regression for a number." * (numeric and len(counts) > 2 and not task)
    )
    if lone := [int(label) if whole else label for label in counts.index[counts == 1].tolist()]:
        say(f"Only one row has the class {listed(lone)}. It is trained on, so no score covers it.")
    if is_bool_dtype(labels) or whole:
        return labels.astype(np.int64 if whole else bool), True
    return labels.map(spelled).astype(object), True


def _is_prose(cells: Any) -> bool:
    present = cells.dropna().astype(str)
    return bool(
        present.nunique() > max(20, len(present) / 4)
        and present[:2000].str.count(r"\w\w+").mean() >= 3
        and present[:2000].str.contains(" ").mean() > 0.5
    )


def _useless(name: str, cells: Any) -> str | None:
    distinct, present = cells.nunique(), cells.count()
    if distinct == 0 or (distinct == 1 and present == len(cells)):
        return "it is the same in every row"
    named = ID_NAME.search(name.strip()) is not None
    if is_numeric_dtype(cells):
        whole = bool((cells.dropna().astype(np.float64) % 1 == 0).all())
        counts_up = not is_bool_dtype(cells) and bool((cells.diff().iloc[1:] == 1).all())
        return "it looks like an id" if counts_up or (named and whole and distinct > present / 2) else None
    if distinct > max(20, present / 2) and (named or not _is_prose(cells)):
        return (
            "it looks like an id" if named else "most rows have a value of their own, as with an id or a date"
        )
    return None
