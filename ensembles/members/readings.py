"""Readings: the ways in which one saved model may have been used, where its member keys do not say.

Code that meets several readings does not decide between them. It asks `Readings.choose`, and goes on with the
answer. `deciding` runs that code again under other answers, and takes the ones that the evidence supports.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ensembles.data.schema import fold_name
from ensembles.stored import stored

T = TypeVar("T")

# The `because` of a member key's default. `votary check` does not mention such a reading while it holds.
BY_DEFAULT = "it is the default"


@dataclass(frozen=True)
class Reading(Generic[T]):
    value: T  # plain JSON, since a native member stores it
    words: str  # continues a sentence whose subject is the member, as in "was fed a sparse matrix"
    key: str | None = None  # what a user writes to say so, if that is not `subject: value`
    needs_expect: bool = False  # set if running without an error is too little to show that it is right


@dataclass(frozen=True)
class Question:
    """`because` says what shows the first reading to be right. Without it, the question is open.

    If that evidence `is_doubtful`, then `data` can overrule it. `expect` always can.

    `on_rows` holds the file against the real rows, as a matrix of what the final model is handed. It gives
    the value that they show and the reason, or None, and counts for more than `because`.
    """

    subject: str
    readings: Sequence[Reading[Any]]
    because: str | None
    is_doubtful: bool = False
    on_rows: Callable[[Any], tuple[Any, str] | None] | None = None


@stored("member.reading")
@dataclass(frozen=True)
class Chosen:
    """A reading that a build took, and the evidence for it."""

    subject: str
    words: str
    why: str
    value: Any = None


@dataclass
class Readings:
    """The answers for one attempt at a member, and a record of what that attempt asked.

    A subject is a member key such as "sparse", or one entry of a key, such as "types.postcode".
    """

    keys: Mapping[str, Any] = field(default_factory=dict)  # the values that need no asking, by subject
    picks: Mapping[str, int] = field(default_factory=dict)  # positions of readings; the default is the first
    has_expect: bool = False
    asked: dict[str, Question] = field(default_factory=dict)
    noted: dict[str, Chosen] = field(default_factory=dict)
    used_data: bool = False  # whether the attempt looked for evidence in `data`, even if there is none

    def choose(
        self,
        subject: str,
        readings: Sequence[Reading[T]],
        because: str | None = None,
        *,
        doubtful: bool = False,
        on_rows: Callable[[Any], tuple[T, str] | None] | None = None,
    ) -> T:
        if subject in self.keys:
            given: T = self.keys[subject]
            return given
        self.asked[subject] = Question(subject, readings, because, doubtful, on_rows)
        return self.taken(subject).value  # type: ignore[no-any-return]

    def given(self, subject: str) -> Any:
        """The value of a member key, or None if the user left it out."""
        return self.keys.get(subject)

    def given_type(self, column: str) -> Any:
        """The column's entry in the member key `types`, or None. Names match as a request's do."""
        entries = self.given("types") or {}
        loose = (value for name, value in entries.items() if fold_name(name) == fold_name(column))
        return entries[column] if column in entries else next(loose, None)

    def note(self, subject: str, words: str, why: str) -> None:
        """Record a reading that the evidence shows outright."""
        self.noted[subject] = Chosen(subject, words, why)

    def position(self, subject: str) -> int:
        # The readings of a question can depend on other answers, so a pick may be out of range.
        return min(self.picks.get(subject, 0), len(self.asked[subject].readings) - 1)

    def taken(self, subject: str) -> Reading[Any]:
        return self.asked[subject].readings[self.position(subject)]

    def values(self) -> dict[str, Any]:
        """As `keys`, these give the same answers again."""
        return {**self.keys, **{subject: self.taken(subject).value for subject in self.asked}}
