"""Makes XGBoost's answer for a row's category independent of the other rows in its batch.

`astype("category")` lists only the values of the rows at hand. XGBoost fails if there are none, and some
versions garble a name beyond ASCII in a way that depends on the names before it.
"""

from functools import cache
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ensembles.errors import quoted
from ensembles.members.libraries.xgboost_categories import beyond_ascii, kept_names
from ensembles.members.messages import import_optional


def with_trained_categories(booster: Any, rows: Any) -> Any:
    """The same cells, in `category` columns that XGBoost reads alike whichever rows they come with."""
    given = rows
    for j, dtype in enumerate(given.dtypes if hasattr(given, "iloc") else ()):
        # A linear booster takes no `category` column, and fails when it is asked for its lists.
        trained = _trained_lists(booster).get(j) if dtype.name == "category" else None
        if trained and (names := trained.instead_of(dtype.categories)) is not None:
            rows = given.copy(deep=False) if rows is given else rows
            rows.isetitem(j, given.iloc[:, j].cat.set_categories(names))
    return rows


class _TrainedList:
    """What a booster has kept of one column's categories."""

    def __init__(self, array: Any) -> None:
        self.places: dict[str, int] = {}  # of the names that are whole, if any name is garbled
        self.cut: list[tuple[str, int]] = []  # the start and the length of each name after those
        if (kept := beyond_ascii(array)) is None or not _garbles():
            self.first = array[:1].to_pandas()
            return
        # The offsets count characters and the bytes stop at the last offset, so only the end is lost.
        self.text = text = kept.decode(errors="ignore")
        for start, stop in pairwise(np.frombuffer(array.buffers()[1], np.int32).tolist()):
            if stop <= len(text):
                self.places[text[start:stop]] = len(self.places)
            else:
                self.cut.append((text[start:stop], stop - start))
        # A cut name that no row has is filled up with a rare character of its own.
        filled = (start.ljust(size, chr(0x20000 + i)) for i, (start, size) in enumerate(self.cut))
        self.names = [*self.places, *filled]
        self.first = self.names[:1]

    def instead_of(self, categories: Any) -> Any:
        """The categories to pass in place of a batch's own, or None to keep those."""
        if categories.empty:
            return self.first
        if not self.cut:
            return None
        own = list(map(str, categories))
        if list(map(len, own)) == list(map(len, self.names)) and "".join(own).startswith(self.text):
            return None  # They are those of training.
        found, unseen = {}, []
        for name in own:
            fits = self._places_of(name)
            if len(fits) == 1 and fits[0] not in found:
                found[fits[0]] = name
            elif not fits and name.isascii():
                unseen.append(name)  # In front, it is not garbled and garbles no other.
            else:
                raise ValueError(f"XGBoost has not kept enough of its categories to find {quoted(name)}")
        return unseen + [
            found.get(i, name) for i, name in enumerate(self.names[: max(found, default=-1) + 1])
        ]

    def _places_of(self, name: str) -> list[int]:
        """The codes that a name may have had in training."""
        if name in self.places:
            return [self.places[name]]
        cut = enumerate(self.cut, len(self.places))
        return [i for i, (start, size) in cut if len(name) == size and name.startswith(start)]


@cache
def _garbles() -> bool:
    """Whether the installed XGBoost keeps only as many bytes of a name as it has characters."""
    import pandas as pd

    rows = pd.DataFrame({"name": pd.Categorical(["é"])})
    ((_, array),) = kept_names(import_optional("xgboost").DMatrix(rows, enable_categorical=True))
    return beyond_ascii(array) != "é".encode()


_TRAINED: WeakKeyDictionary[Any, dict[int, _TrainedList]] = WeakKeyDictionary()  # by booster, then by column


def _trained_lists(booster: Any) -> dict[int, _TrainedList]:
    if booster not in _TRAINED:
        _TRAINED[booster] = {j: _TrainedList(a) for j, (_, a) in enumerate(kept_names(booster)) if a}
    return _TRAINED[booster]
