"""The library's errors, and helpers for their messages. A message names the cause and the fix."""

import difflib
import json
from collections.abc import Iterable
from itertools import islice
from typing import Any, Self


class VotaryError(Exception):
    """An error that the user can fix. `code` is stable; the message is for people."""

    code = "error"

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        row: int | None = None,
        column: str | None = None,
        member: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.row = row
        self.column = column
        self.member = member

    def to_json(self) -> dict[str, Any]:
        place = {"row": self.row, "column": self.column, "member": self.member}
        return {"error": str(self), "code": self.code} | {k: v for k, v in place.items() if v is not None}

    def shifted(self, rows: int) -> Self:
        """This error, with its row renumbered from a slice that starts at row `rows` to the whole table."""
        if self.row is not None:
            self.row += rows
        return self


class DefinitionError(VotaryError):
    """A definition that cannot be read, or contradicts itself."""

    code = "bad_definition"


class BuildError(VotaryError):
    """A definition whose files, members or data do not make an ensemble."""

    code = "build_failed"


class GuardError(BuildError):
    """A change that builds but looks like a mistake. Its code is the guard's name."""


class LeakWarning(UserWarning):
    """A member may have been trained on the rows of `data`."""


class InputError(VotaryError, ValueError):
    """Rows that cannot be scored.

    `message` leaves out the row, column and member, since callers fill in or renumber them. `str` adds them.
    """

    code = "bad_input"

    def __str__(self) -> str:
        place = [] if self.row is None else [f"row {self.row}"]
        place += [] if self.column is None else [f"column {quoted(self.column)}"]
        place += [] if self.member is None else [f"member {quoted(self.member)}"]
        where = ", ".join(place)
        return f"{where[0].upper()}{where[1:]}: {self.message}" if where else self.message


class MemberError(VotaryError):
    """A member that is not compiled failed, and no row is shown to be the cause.

    `message` continues a sentence whose subject is the member, since callers fill in its name.
    """

    code = "member_failed"

    def __str__(self) -> str:
        subject = "A member" if self.member is None else f"Member {quoted(self.member)}"
        return f"{subject} {self.message}"


class LimitError(VotaryError):
    """Input past a stated limit."""

    code = "too_large"


_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def quoted(value: object) -> str:
    """A user's value as a message shows it: short, and with control characters escaped."""
    if isinstance(value, list | tuple | dict):
        return "an object" if isinstance(value, dict) else "a list"
    text = _as_json(value).encode(errors="backslashreplace").decode()
    if len(text) <= 80:
        return text
    # A cut text keeps its closing quote, by which readers tell the user's words from the message's own.
    return f'{text[:76]}…"' if text.startswith('"') else f"{text[:77]}…"


def listed(values: Iterable[object], most: int = 12) -> str:
    shown = [quoted(value) for value in islice(values, most + 1)]
    return ", ".join(shown[:most] + ["…"] * (len(shown) > most))


def nearest(name: str, names: Iterable[object]) -> str | None:
    """The one of `names` that `name` may be a misspelling of."""
    folded = {str(other)[:200].casefold(): str(other) for other in islice(names, 2000)}
    close = difflib.get_close_matches(name[:200].casefold(), folded, n=1)
    return folded[close[0]] if close else None


def suggestion(name: str, names: Iterable[object]) -> str:
    """A closing sentence for a message about an unknown name."""
    names = list(names)
    close = nearest(name, names)
    return f"Did you mean {quoted(close)}?" if close else f"Use one of {listed(names)}."
