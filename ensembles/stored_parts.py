"""Finds or replaces the objects of one class anywhere in a stored value, whatever holds them."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

T = TypeVar("T")
Part = TypeVar("Part")


def find_parts(value: object, kind: type[Part] | tuple[type[Part], ...]) -> Iterator[Part]:
    """The outermost objects of this class. Those inside them are left out."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, tuple) or is_dataclass(value):
        for item in value if isinstance(value, tuple) else _fields(value).values():
            if not isinstance(item, str | int | float):
                yield from find_parts(item, kind)


def replace_parts(value: T, kind: type | tuple[type, ...], change: Callable[[Any], Any]) -> T:
    """`value`, with what `find_parts` gives changed. Whatever holds none of those stays the same object."""
    found: Any = value
    if isinstance(value, kind):
        found = change(value)
    elif isinstance(value, tuple):
        items = tuple(replace_parts(item, kind, change) for item in value)
        if any(new is not old for new, old in zip(items, value, strict=True)):
            found = items
    elif is_dataclass(value):
        old = _fields(value)
        new = {name: replace_parts(item, kind, change) for name, item in old.items()}
        if any(new[name] is not old[name] for name in old):
            found = replace(found, **new)
    result: T = found
    return result


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value) if field.init}
