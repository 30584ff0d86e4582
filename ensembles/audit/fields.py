"""Checks each field of a stored value against its dataclass's annotation, and lists the value's parts."""

import dataclasses
import functools
from collections.abc import Callable, Container, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Protocol, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from ensembles.flaws import Flaw, require
from ensembles.members.member import Member

MAX_DEPTH = 128  # of objects and lists within each other
ITEM_BYTES = 4  # about the least that a field or an item of a list takes in a header

# JSON has one kind of number, so an integer may stand for a float.
_SCALARS: dict[Any, set[type]] = {
    str: {str},
    bool: {bool},
    int: {int},
    float: {float, int},
    NoneType: {NoneType},
}
_JSON = str | bool | int | float | None
_NUMBERS = [np.dtype(code) for code in ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]]


class Inventory:
    """The stored objects in a value, each after those inside it. Raises `Flaw` for a field of the wrong type.

    The members in `passed` are left out, together with all that they hold.
    """

    def __init__(self, value: Any, hint: Any, passed: Container[Member]) -> None:
        self.parts: list[Any] = []
        self.size = 0  # about the fewest bytes in which the value can be stored
        self._passed = passed
        self._seen: set[int] = set()
        self._visit(value, _type(hint), "a file", 0)

    def _visit(self, value: Any, allowed: "_Type", place: str, depth: int) -> None:
        self.size += ITEM_BYTES
        # An ensemble that has not been written yet may hold NumPy's scalars and subclasses of `str`.
        value = value.item() if isinstance(value, np.generic) else value
        kind: type = str if isinstance(value, str) else type(value)
        if kind in allowed.scalars or (kind is str and value in allowed.words):
            if kind is str and not value.isascii():
                require(not _has_surrogates(value), f"{place} holds text that is not valid Unicode")
            elif kind is int and not allowed.scalars >= {int, str}:
                require(abs(value) < 2**63, f"{place} holds a number that is too large")
            return
        require(depth < MAX_DEPTH, f"it is nested more than {MAX_DEPTH} deep")
        if kind in (tuple, list) and allowed.items and (hints := allowed.items(len(value))) is not None:
            for item, hint in zip(value, hints, strict=True):
                self._visit(item, hint, place, depth + 1)
        elif kind is dict and allowed.entries:
            keys, values = allowed.entries()
            for key, item in value.items():
                self._visit(key, keys, place, depth + 1)
                self._visit(item, values, place, depth + 1)
        elif kind is np.ndarray and value.dtype in allowed.dtypes:
            self.size += value.nbytes
            if value.dtype == bool:
                require(value.view(np.uint8).max(initial=0) <= 1, f"{place} holds flags other than 0 and 1")
        elif dataclasses.is_dataclass(kind) and any(_is_a(kind, cls) for cls in allowed.classes):
            self._visit_fields(value, depth)
        else:
            raise Flaw(f"{place} holds a value of the wrong type")

    def _visit_fields(self, part: Any, depth: int) -> None:
        kind: type = type(part)
        if id(part) in self._seen or (isinstance(part, Member) and part in self._passed):
            return
        self._seen.add(id(part))
        for name, place, allowed in _fields(kind):
            self._visit(getattr(part, name), allowed, place, depth + 1)
        self.parts.append(part)


class _Type(NamedTuple):
    """What an annotation allows, by the form of the value. A union has at most one list and one dict."""

    scalars: frozenset[type]
    words: frozenset[str]
    dtypes: list[np.dtype[Any]]
    classes: list[type]
    items: Callable[[int], Sequence["_Type"] | None] | None  # the types of so many items, if it takes so many
    entries: Callable[[], tuple["_Type", "_Type"]] | None


@functools.cache
def _fields(cls: Any) -> list[tuple[str, str, _Type]]:
    hints = get_type_hints(cls)
    names = [field.name for field in dataclasses.fields(cls) if field.init]
    return [(name, f"`{cls.__name__}.{name}`", _type(hints[name])) for name in names]


@functools.cache
def _type(hint: Any) -> _Type:
    """`Any` stands for plain JSON."""
    if hint is Any:
        hint = _JSON | tuple[Any, ...] | dict[str, Any]
    scalars: set[type] = set()
    words: set[str] = set()
    dtypes, classes, items, entries = [], [], None, None
    for option in get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]:
        origin, arguments = get_origin(option), get_args(option)
        if option in _SCALARS:
            scalars |= _SCALARS[option]
        elif origin is Literal:
            words.update(arguments)
        elif origin is np.ndarray or origin is NDArray:  # NumPy 2.5 keeps the alias, where others expand it
            (scalar,) = arguments if origin is NDArray else get_args(arguments[1])
            family = np.generic if scalar is Any else get_origin(scalar) or scalar
            dtypes += [dtype for dtype in _NUMBERS if np.issubdtype(dtype, family)]
        elif origin in (tuple, list, Sequence):
            items = functools.partial(_item_types, arguments, origin is not tuple or arguments[-1] is ...)
        elif origin is dict:
            entries = functools.partial(_entry_types, *arguments)
        else:
            classes.append(option)
    return _Type(frozenset(scalars), frozenset(words), dtypes, classes, items, entries)


def _item_types(hints: tuple[Any, ...], any_length: bool, count: int) -> list[_Type] | None:
    if any_length:
        return [_type(hints[0])] * count
    return [_type(hint) for hint in hints] if count == len(hints) else None


def _entry_types(keys: Any, values: Any) -> tuple[_Type, _Type]:
    return _type(keys), _type(values)


@functools.cache
def _is_a(kind: type, cls: type) -> bool:
    """A protocol is met by the stored classes that have its methods."""
    if Protocol in cls.__bases__:
        return all(hasattr(kind, name) for name in vars(cls) if not name.startswith("_"))
    return issubclass(kind, cls)


def _has_surrogates(text: str) -> bool:
    return text.encode(errors="ignore").decode() != text
