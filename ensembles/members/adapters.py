"""What a notebook did to its frame before the model saw it, as steps in front of the model.

Each takes a frame with `feature_names_in_`, and gives the columns `names`: as a matrix if it is `bare`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.data.schema import Label, spelled
from ensembles.errors import listed, quoted, suggestion
from ensembles.members.formats.saved import unusable
from ensembles.members.introspection import chained, is_vectoriser, library, names_of, steps_of, width_of
from ensembles.stored import stored


@stored("member.dummies")
@dataclass(frozen=True, eq=False)
class Dummies:
    """`pandas.get_dummies`, with the columns that it made in training."""

    feature_names_in_: Sequence[str]
    names: Sequence[str]
    categories: dict[str, tuple[Label, ...]]
    made: dict[str, tuple[str, tuple[Label, ...]]]  # the column and the values that set it; none: missing
    bare: bool

    def transform(self, frame: Any) -> Any:
        def dummy(column: str, values: tuple[Label, ...]) -> Any:
            return (frame[column].isin(values) if values else frame[column].isna()).astype(np.uint8)

        columns = {name: dummy(*self.made[name]) if name in self.made else frame[name] for name in self.names}
        return _handed_on(columns, self.bare)


@dataclass(frozen=True, eq=False)
class Applied:
    """A transformer that was fitted on some of the columns. The others pass it by."""

    feature_names_in_: Sequence[str]
    names: Sequence[str]
    step: Any
    takes: Sequence[str]
    gives: Sequence[str]
    bare: bool

    def transform(self, frame: Any) -> Any:
        given = frame[list(self.takes)]
        given = self.step.transform(given if names_of(steps_of(self.step)[0]) else given.to_numpy())
        matrix = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        made = dict(zip(self.gives, matrix.T, strict=True))
        return _handed_on({n: made[n] if n in made else frame[n].array for n in self.names}, self.bare)


@dataclass(frozen=True, eq=False)
class Encoded:
    """A LabelEncoder for each column, as one transformer."""

    feature_names_in_: list[str]
    categories_: list[Any]

    def transform(self, frame: Any) -> Any:
        import pandas as pd

        pairs = zip(self.feature_names_in_, self.categories_, strict=True)
        codes = np.column_stack([pd.Index(known).get_indexer(frame[name]) for name, known in pairs])
        if (codes < 0).any():
            raise ValueError("a LabelEncoder does not know this value")
        return codes.astype(np.float64)


def _handed_on(columns: dict[str, Any], bare: bool) -> Any:
    import pandas as pd

    frame = pd.DataFrame(columns)
    return frame.to_numpy() if bare else frame


def put_before(transformers: list[Any], steps: list[Any], columns: Sequence[str] | None) -> list[Any]:
    """The steps with these in front. `columns` names the first bare array that cannot be named otherwise."""
    for transformer in reversed(transformers):
        wanted, width = names_of(steps[0]), width_of(steps[0])
        if isinstance(transformer, dict):
            transformer = _encoded(transformer, wanted or columns)
        first = steps_of(transformer)[0]
        takes = names_of(first)
        gives = _gives(transformer, takes)
        whole = gives is None or (gives == wanted if wanted and takes else len(gives) == width)
        if whole and not (wanted and takes and gives):
            if wanted and gives:  # fitted on the same columns, as a bare array
                steps = [Applied(wanted, wanted, transformer, wanted, wanted, False), *steps]
            else:
                steps = [*steps_of(transformer), *steps]
        else:
            steps = [_applied(transformer, takes, gives or [], steps[0], wanted or columns), *steps]
    return steps


def _encoded(encoders: dict[str, Any], wanted: Sequence[str] | None) -> Encoded:
    """Such a dict often has the target's encoder too."""
    used = [name for name in encoders if {name, name.replace(" ", "_")} & set(wanted or ())]
    if not used:
        raise unusable(
            f"has encoders for {listed(encoders)} in `before`, and the model names none of these columns. "
            "List the model's own, in order, under `columns`.",
            "bad_member_key",
        )
    return Encoded(used, [encoders[name].classes_ for name in used])


def _gives(transformer: Any, takes: list[str] | None) -> list[str] | None:
    """The columns that it makes, or None if it can only be meant for the whole row."""
    first = steps_of(transformer)[0]
    if is_vectoriser(first) or type(first).__name__ == "DictVectorizer":
        return None
    try:
        return [str(name) for name in transformer.get_feature_names_out()]
    except (AttributeError, ValueError):
        return takes


def _applied(step: Any, takes: list[str] | None, gives: list[str], then: Any, wanted: Any) -> Applied:
    kind = type(steps_of(step)[-1]).__name__
    if not takes:
        raise unusable(
            f"has a {kind} in `before` that gives {len(gives)} columns where {width_of(then)} are taken, and "
            "was fitted on a bare array, so its columns are unknown. Fit it on the frame's columns.",
            "bad_member_key",
        )
    if not wanted:
        raise unusable(
            f"takes a bare array of {width_of(then)} columns, and the {kind} in `before` gives {len(gives)}. "
            "Name all the model's columns, in order, under `columns`.",
            "bad_member_key",
        )
    names = respelled(wanted, gives) if library(then) == "lightgbm" else list(wanted)
    if set(gives).isdisjoint(names):
        raise unusable(
            f"has a {kind} in `before` that gives {listed(gives, 4)}, none of which the model takes. "
            "Check that the two files belong together.",
            "bad_member_key",
        )
    passed = [name for name in names if name in takes or name not in gives]
    return Applied(list(dict.fromkeys(passed + takes)), names, step, takes, gives, names_of(then) is None)


def respelled(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """Undoes LightGBM's renaming of spaces, where the first spelling is known."""
    spellings = {name.replace(" ", "_"): name for name in known}
    return [spellings.get(name, name) for name in names]


def dummies_for(columns: Sequence[str], steps: list[Any], wanted: Sequence[str] | None, rows: Any) -> Dummies:
    """Reads each category off the names that `get_dummies` made. `rows` tell what those leave open."""
    if not wanted:
        raise unusable(
            "was trained on a bare array, so its dummies are unknown. List the columns that came out of "
            "`get_dummies`, in order, under `columns`.",
            "bad_member_key",
        )
    renames = library(steps[0]) == "lightgbm"
    prefixes = {(c.replace(" ", "_") if renames else c) + "_": c for c in sorted(columns, key=len)[::-1]}
    suffixes: dict[str, dict[str, str]] = {column: {} for column in columns}
    inputs = []
    for name in wanted:
        own = rows is not None and name in rows.columns
        prefix = None if own else next((p for p in prefixes if name.startswith(p)), None)
        inputs.append(prefixes[prefix] if prefix else name)
        if prefix:
            suffixes[prefixes[prefix]][name] = name.removeprefix(prefix)
    categories = {}
    made: dict[str, tuple[str, tuple[Label, ...]]] = {}
    for column, found in suffixes.items():
        if not found:
            stems = dict.fromkeys(name.partition("_")[0] for name in wanted if "_" in name)
            fix = suggestion(column, stems) if stems else "Remove it."
            raise unusable(
                f"has no dummies of {quoted(column)}, which `dummies` lists. {fix}", "bad_member_key"
            )
        seen = rows[column].dropna().unique().tolist() if rows is not None and column in rows.columns else []
        values = _values(found, seen, renames)
        made |= {name: (column, values[name]) for name in found}
        known = tuple(value for each in values.values() for value in each)
        categories[column] = _dropped(known, seen) + known
    return Dummies(list(dict.fromkeys(inputs)), list(wanted), categories, made, names_of(steps[0]) is None)


def _values(suffixes: dict[str, str], seen: list[Any], renames: bool) -> dict[str, tuple[Label, ...]]:
    present = {name: suffix for name, suffix in suffixes.items() if suffix != "nan"}
    numbers = {name: _literal(suffix) for name, suffix in present.items()}
    values: dict[str, tuple[Label, ...]] = dict.fromkeys(suffixes, ())
    for name, suffix in present.items():
        if None not in numbers.values():
            values[name] = (numbers[name] or 0,)
        elif renames:
            spellings = [text for text in map(spelled, seen) if text.replace(" ", "_") == suffix]
            values[name] = tuple(dict.fromkeys(spellings or [suffix.replace("_", " "), suffix]))
        else:
            values[name] = (suffix,)
    return values


def _literal(text: str) -> float | None:
    """The number that pandas would have spelled like this. "007" is none."""
    for parse in (int, float, {"True": True, "False": False}.__getitem__):
        try:
            if str(value := parse(text)) == text:
                return value
        except (KeyError, ValueError):
            continue
    return None


def _dropped(known: tuple[Label, ...], seen: list[Any]) -> tuple[Label, ...]:
    """The category that `drop_first` left without a column: the one that sorts before all the others."""
    textual = all(isinstance(value, str) for value in known)
    alike = [value for value in seen if isinstance(value, str) == textual]
    return (min(alike),) if alike and known and min(alike) < min(known) else ()


def joined(front: Dummies | None, steps: list[Any]) -> Any:
    return chained([front, *steps] if front else steps)
