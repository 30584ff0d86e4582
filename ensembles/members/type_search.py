"""Searches for column types on which custom code runs, where it fails on the likeliest ones."""

import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ensembles.errors import InputError
from ensembles.members.inputs.column_types import Candidates, ColumnType
from ensembles.members.inputs.dtypes import TEXT, Dtype
from ensembles.members.inputs.tracing import Later

MAX_ATTEMPTS = 250

# How the libraries say that they were fitted on other columns.
_OTHER_COLUMNS = re.compile(r"feature[ _]names|columns are missing|has \d+ features|number of features")

Types = dict[int, ColumnType]  # by the position of the input


@dataclass(frozen=True)
class TypeSearch:
    candidates: dict[int, Candidates]
    later: dict[int, Later]
    fault: Callable[[Types], Exception | None]  # runs the code
    has_rows: bool  # without real rows, each made-up example is a candidate of its own

    def types_that_run(self) -> Types:
        """The first types, changed in as few columns as it takes. If nothing helps, they are unchanged.

        A change is followed up if the code then fails in another place, as it does at the next wrong column.
        """
        first = {j: each.first for j, each in self.candidates.items()}
        fault = self.fault(first)
        if fault is None or _is_about_columns(fault):
            return first
        waiting, attempts = {_place(fault): first}, 0
        seen = set(waiting)
        while waiting:
            # The change that got furthest into the code is the likeliest to be right.
            for types in self._changes(waiting.pop(max(waiting))):
                if (attempts := attempts + 1) > MAX_ATTEMPTS:
                    return first
                if (fault := self.fault(types)) is None or _is_about_columns(fault):
                    return self._fewest_changes(types, first) if fault is None else types
                if (place := _place(fault)) not in seen and not isinstance(fault, InputError):
                    seen.add(place)
                    waiting[place] = types
        return first

    def _changes(self, types: Types) -> Iterator[Types]:
        """Changes of many columns at once, as a loop over columns needs, and then of single columns."""
        others = {j: (*each.rivals, *each.fallbacks) for j, each in self.candidates.items()}
        categorical = {j: _plain_category(others[j]) for j in types if self.later[j].dtype}
        yield types | {j: each for j, each in categorical.items() if each}
        alike: dict[tuple[str, object], Types] = {}
        for j, candidates in others.items():
            for each in candidates:
                kind = each.word if each.dtype.categories else each.dtype.name
                is_shaped = each.dtype.pandas is None or each.word == "text"
                example = each.example if is_shaped and not self.has_rows else None
                alike.setdefault((f"{kind} {types[j].word}", example), {}).setdefault(j, each)
        for changes in alike.values():
            yield from (types | {j: each} for j, each in changes.items() if each != types[j])
            if len(changes) > 1:
                yield types | changes
        # Columns of digits and of booleans may all have been text, with one error for either.
        texts = ((j, each) for j in types for each in others[j] if each.dtype == Dtype(TEXT))
        yield types | {j: each for j, each in texts if types[j].word in ("bool", "int")}

    def _fewest_changes(self, types: Types, first: Types) -> Types:
        for j in types:
            if types[j] != first[j] and self.fault(types | {j: first[j]}) is None:
                types = types | {j: first[j]}
        return types


def _plain_category(types: Sequence[ColumnType]) -> ColumnType | None:
    return next((each for each in reversed(types) if each.dtype.categories is not None), None)


def missing_column(fault: Exception) -> str | None:
    """The column that custom code asked a frame for in vain, if that is why it failed."""
    if isinstance(fault, AttributeError) and str(fault).startswith("'DataFrame' object"):
        return str(fault).rpartition(" ")[2].strip("'")
    is_frames = any("pandas" in frame.filename for frame in traceback.extract_tb(fault.__traceback__))
    if isinstance(fault, KeyError) and is_frames and fault.args and isinstance(fault.args[0], str):
        return fault.args[0]
    return None


def _is_about_columns(fault: Exception) -> bool:
    """Whether a step was handed the wrong columns, which no type can mend."""
    return bool(missing_column(fault) or _OTHER_COLUMNS.search(str(fault)))


def _place(fault: Exception) -> tuple[tuple[int, ...], str]:
    """Where in the code a failure was raised, so that a later place sorts after an earlier one."""
    places, frame = [], fault.__traceback__
    while frame:
        places.append(frame.tb_lasti)
        frame = frame.tb_next
    return tuple(places), type(fault).__name__
