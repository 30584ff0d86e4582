"""The member key `expect`: rows with the answers of the user's own code, which a build must reproduce."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label, Labels, Schema, fold_name
from ensembles.data.table import Floats, Table
from ensembles.errors import BuildError, VotaryError, listed, quoted
from ensembles.members.member import Member, Output
from ensembles.members.messages import unusable

PREDICTION = "prediction"
PROBABILITY = "probability_"

# The tolerances leave room for float32 arithmetic and for a float32 written as text, and for little else.
PROBABILITY_TOLERANCE = 1e-5
RELATIVE_TOLERANCE = 2e-6  # of a predicted number
SPREAD_TOLERANCE = 1e-5  # of the predicted numbers' standard deviation, for those that are near zero
# The relative tolerance stops growing once a number is this many standard deviations from zero. The rest of
# its size is an offset that all the answers share, which must not hide a difference between them.
MAX_SPREADS = 50


class Comparison(NamedTuple):
    distance: float  # zero for equal answers; it grows with the size and the number of differences
    error: BuildError | None  # None if the member reproduces `expect`
    is_thorough: bool = False  # whether more than labels was compared, or the member gives nothing more


class _Column(NamedTuple):
    """One column of answers, beside the member's. A row differs if its `excess` is over 1."""

    name: str
    wanted: Sequence[Any]
    found: Sequence[Any]
    excess: Floats
    is_labels: bool = False


@dataclass(frozen=True)
class Expect:
    frame: Any  # the whole file, as a pandas frame
    read: Callable[[Schema], Table]  # decodes the file's rows, as a request's would be

    def __post_init__(self) -> None:
        if len(self.inputs.columns) == len(self.frame.columns):
            raise _bad_file(
                f"has no answers, only the columns {listed(self.frame.columns)}. Add the column "
                f"`{PREDICTION}`, or `{PROBABILITY}<class>` for each class."
            )
        if not len(self.frame):
            raise _bad_file("has no rows. Add some, with the answers that your code gave for them.")

    @property
    def inputs(self) -> Any:
        return self.frame.loc[:, [not _holds_answers(name) for name in self.frame.columns]]

    def compare(self, member: Member, model: Any) -> Comparison:
        """`expect` may name the classes as the member does, or as `model`, its final estimator, does."""
        trained = np.asarray(getattr(model, "classes_", ())).tolist() if member.classes else []
        try:
            output = member.run(self.read(member.schema), {})
        except VotaryError as error:
            return Comparison(np.inf, _differs(f"cannot answer the rows of `expect`. {error}", error.row))
        try:
            columns = list(self._columns(member, output, trained))
        except BuildError as error:
            return Comparison(np.inf, error)
        excess = np.column_stack([column.excess for column in columns])
        distance, wrong = float(np.log1p(excess).mean()), (excess > 1).any(axis=1)
        if not wrong.any():
            only_labels = all(column.is_labels for column in columns)
            return Comparison(distance, None, not only_labels or member.gives != "probabilities")
        row = int(wrong.argmax())
        column = columns[int((excess[row] > 1).argmax())]
        problem = (
            f"does not give the answers in `expect`: {wrong.sum():,} of {len(excess):,} rows differ. "
            f"The first is row {row}, where {quoted(column.name)} is {quoted(column.wanted[row])} and the "
            f"member gives {quoted(column.found[row])}. {_advice(columns)}"
        )
        return Comparison(distance, _differs(problem, row))

    def _columns(self, member: Member, output: Output, trained: Sequence[Label]) -> Iterator[_Column]:
        answers = answer_columns(self.frame, member)
        if not answers:
            raise _bad_file(f"has no answers beside the member's inputs. Add the column `{PREDICTION}`.")
        namings = [Labels(member.classes or ()), Labels(trained)]
        by_class = [(name, cells) for name, cells in answers if fold_name(name) != PREDICTION]
        for name, cells in answers:
            if (empty := cells.isna().to_numpy()).any():
                raise _bad_file(
                    f"has no {quoted(name)} in row {empty.argmax()}. Fill it in, or remove the row."
                )
            if fold_name(name) == PREDICTION:
                yield _predictions(name, cells, member, output, namings)
        if by_class and member.gives != "probabilities":
            fix = "Give it `classes` if it is a classifier, or" if member.is_regression else "So"
            raise _differs(
                f"({member.type}) gives no probabilities, and `expect` has {quoted(by_class[0][0])}. "
                f"{fix} keep only the column `{PREDICTION}`."
            )
        labels = [name[len(PROBABILITY) :] for name, _ in by_class]
        if (places := places_of(labels, namings)) is None:
            raise _other_classes(member, labels)
        for (name, cells), place in zip(by_class, places, strict=True):
            yield _numbers(name, cells, output.values[:, place], is_probability=True)


def answer_columns(frame: Any, member: Member) -> list[tuple[str, Any]]:
    """The names and cells of the columns that hold answers, and are not the member's inputs."""
    inputs = set(map(fold_name, member.schema.names))
    return [
        (name, frame.iloc[:, j])
        for j, name in enumerate(frame.columns)
        if _holds_answers(name) and fold_name(name) not in inputs
    ]


def _holds_answers(name: str) -> bool:
    return fold_name(name) == PREDICTION or fold_name(name).startswith(fold_name(PROBABILITY))


def _predictions(name: str, cells: Any, member: Member, output: Output, namings: list[Labels]) -> _Column:
    if member.classes is None:
        return _numbers(name, cells, output.values[:, 0], is_probability=False)
    wanted = cells.tolist()
    if (places := places_of(wanted, namings)) is None:
        # For two classes, a bare booster's `predict` gives the probability of the second.
        binary = member.gives == "probabilities" and len(member.classes) == 2
        if binary and cells.dtype.kind == "f" and cells.between(0, 1).all():
            return _numbers(name, cells, output.values[:, 1], is_probability=True)
        raise _other_classes(member, wanted)
    votes = output.values.argmax(axis=1) if output.votes is None else output.votes
    wrong = votes != places
    if member.gives == "probabilities" and output.votes is None:
        # Rounding decides between classes that tie.
        rows = np.arange(len(votes))
        wrong &= output.values[rows, votes] - output.values[rows, places] > PROBABILITY_TOLERANCE
    return _Column(name, wanted, [member.classes[vote] for vote in votes], wrong * 1e4, is_labels=True)


def _numbers(name: str, cells: Any, found: Floats, *, is_probability: bool) -> _Column:
    try:
        wanted = cells.to_numpy(dtype=np.float64)
    except (TypeError, ValueError):
        fix = "Write numbers there." if is_probability else "If it is a classifier, give it `classes`."
        raise _differs(f"gives numbers, and `expect` has text in {quoted(name)}. {fix}") from None
    if not np.isfinite(wanted).all():
        raise _bad_file(f"has an infinite {quoted(name)}. Remove that row.")
    tolerance = PROBABILITY_TOLERANCE if is_probability else tolerance_of(wanted)
    return _Column(name, wanted.tolist(), found.tolist(), np.abs(found - wanted) / tolerance)


def tolerance_of(numbers: Floats) -> Floats:
    """How far another answer may be from each of these, and still count as the same."""
    sizes, spread = np.abs(numbers), numbers.std()
    allowed = RELATIVE_TOLERANCE * sizes
    if np.ptp(numbers) and (sizes > MAX_SPREADS * spread).any():
        with np.errstate(over="ignore"):
            single = numbers.astype(np.float32)
        is_float32 = (single == numbers).all() or (single.astype(str).astype(np.float64) == numbers).all()
        rounding = 2 * np.spacing(np.abs(single)) if is_float32 else 1e-12 * sizes
        allowed = np.minimum(allowed, np.maximum(RELATIVE_TOLERANCE * MAX_SPREADS * spread, rounding))
    tolerance: Floats = allowed + SPREAD_TOLERANCE * spread + 1e-12
    return tolerance


def places_of(labels: list[Any], namings: list[Labels]) -> NDArray[np.intp] | None:
    """Each label's position among the classes, in the first naming that has them all."""
    for naming in namings:
        places = {label: naming.find(label) for label in set(labels)}
        if None not in places.values():
            return np.array([places[label] for label in labels], dtype=np.intp)
    return None


def _advice(columns: list[_Column]) -> str:
    """The likeliest cause, judged by whether rounding the member's answers would give the expected ones."""
    for decimals in range(2, 7):
        if all(
            (column.excess <= 1).all()
            if column.is_labels
            else np.allclose(np.round(column.found, decimals), column.wanted, 0, 1e-9)
            for column in columns
        ):
            return "Write the answers without rounding them."
    return (
        "Check that the answers are this file's, and that the member's keys say all that your code does "
        "around the model (`before`, `dummies`, `columns`, `types`, `classes`, `output`)."
    )


def _other_classes(member: Member, labels: list[Any]) -> BuildError:
    return _differs(
        f"has the classes {listed(member.classes or ())}, and `expect` has "
        f"{listed(dict.fromkeys(labels), 6)}. If those name its classes, list them in order under `classes`."
    )


def _differs(problem: str, row: int | None = None) -> BuildError:
    return BuildError(problem, code="unexpected_answer", row=row)


def _bad_file(problem: str) -> BuildError:
    return unusable(f"has an `expect` that {problem}", "bad_member_key")
