"""The member key `oof`: a table of out-of-fold answers, in the columns of `expect`, as a member's Output."""

from typing import Any

import numpy as np

from ensembles.data.schema import Labels, fold_name
from ensembles.data.table import Floats
from ensembles.errors import BuildError, listed, quoted
from ensembles.members.expect import PREDICTION, PROBABILITY, answer_columns, places_of
from ensembles.members.member import Member, Output
from ensembles.members.messages import unusable

ROUNDING = 0.005  # of each probability, which may have been written with two decimals


def read_oof(frame: Any, member: Member, rows: int) -> Output:
    """`rows` is the length of `data`. An error is the rest of a sentence whose subject is the member."""
    frame = oof_frame(frame, member) if isinstance(frame, np.ndarray) else frame
    if len(frame) != rows:
        raise bad_oof(
            f"has {len(frame):,} rows, and `data` has {rows:,}. Give one answer for each row, in its order."
        )
    answers = answer_columns(frame, member) or _named_by_class(frame, member)
    for name, cells in answers:
        if (empty := cells.isna().to_numpy()).any():
            raise bad_oof(f"has no {quoted(name)} in row {empty.argmax()}. Fill it in.", int(empty.argmax()))
    predictions = next((cells for name, cells in answers if fold_name(name) == PREDICTION), None)
    by_class = {name[len(PROBABILITY) :]: cells for name, cells in answers if fold_name(name) != PREDICTION}
    if predictions is None and not (by_class and member.gives == "probabilities"):
        wanted = f"`{PROBABILITY}<class>` for each class" if member.gives == "probabilities" else None
        if wanted and len(member.classes or ()) == 2:
            wanted = f"`{PROBABILITY}<class>`, with that class's probability"
        raise bad_oof(f"has only the columns {listed(frame.columns)}. Add {wanted or f'`{PREDICTION}`'}.")
    if member.classes is None:
        return Output(_numbers(predictions)[:, None])

    # A member that names its classes with `classes` was trained on their positions.
    namings = [Labels(member.classes), Labels(range(len(member.classes)))]
    votes = None if predictions is None else places_of(predictions.tolist(), namings)
    is_binary = len(member.classes) == 2
    if votes is None and predictions is not None:
        if not (is_binary and member.gives == "probabilities" and predictions.dtype.kind == "f"):
            raise _other_classes(member, predictions.tolist())
        # For two classes, a bare booster's `predict` gives the probability of the second.
        by_class = by_class or {str(member.classes[1]): predictions}
    if member.gives == "probabilities":
        return Output(_probabilities(by_class, member, namings), votes)
    assert votes is not None
    signs = np.where(votes[:, None] == np.arange(len(member.classes)), 1.0, -1.0)
    return Output(
        np.ascontiguousarray(signs[:, :0] if member.gives == "labels" else signs[:, is_binary:]), votes
    )


def oof_frame(answers: Any, member: Member) -> Any:
    """A frame in the columns of `expect`, from one or from what `cross_val_predict` gives."""
    import pandas as pd

    if hasattr(answers, "columns"):
        return answers.rename(columns=str).reset_index(drop=True)
    values = np.asarray(answers)
    if values.ndim == 1 or values.shape[1:] == (1,):
        return pd.DataFrame({PREDICTION: values.ravel()})
    if values.ndim != 2 or values.shape[1] != len(member.classes or ()):
        raise bad_oof(f"has the shape {values.shape}. Give one answer for each row, or one for each class.")
    return pd.DataFrame(values, columns=[f"{PROBABILITY}{label}" for label in member.classes or ()])


def _named_by_class(frame: Any, member: Member) -> list[tuple[str, Any]]:
    """The columns of `DataFrame(probabilities, columns=model.classes_)`, if every class has one."""
    if member.gives != "probabilities" or not member.classes:
        return []
    find, inputs = Labels(member.classes).find, set(map(fold_name, member.schema.names))
    named = {j: name for j, name in enumerate(frame.columns) if fold_name(name) not in inputs}
    places = {j: place for j, name in named.items() if (place := find(name)) is not None}
    if sorted(places.values()) != list(range(len(member.classes))):
        return []
    return [(f"{PROBABILITY}{named[j]}", frame.iloc[:, j]) for j in places]


def _probabilities(by_class: dict[str, Any], member: Member, namings: list[Labels]) -> Floats:
    classes = member.classes or ()
    if (places := places_of(list(by_class), namings)) is None:
        raise _other_classes(member, list(by_class))
    values = np.full((len(next(iter(by_class.values()), ())), len(classes)), np.nan)
    for place, cells in zip(places, by_class.values(), strict=True):
        values[:, place] = _numbers(cells)
    if len(classes) == 2 and len(places) == 1:
        values[:, 1 - places[0]] = 1 - values[:, places[0]]
    elif lacking := [label for place, label in enumerate(classes) if place not in places]:
        names = listed([f"{PROBABILITY}{label}" for label in lacking])
        raise bad_oof(f"lacks {names}. The member gives probabilities, so write those of each class.")
    sums = values.sum(axis=1, keepdims=True)
    wrong = (np.abs(sums[:, 0] - 1) > min(ROUNDING * len(classes), 0.1) + 1e-9) | (values < -1e-6).any(axis=1)
    if wrong.any():
        raise bad_oof(
            f"has numbers in row {wrong.argmax()} that are not probabilities, between 0 and 1 with a sum of "
            "1. Check that every row of `data` was in a fold, and was answered once.",
            int(wrong.argmax()),
        )
    return np.where(np.abs(sums - 1) > 1e-5, values / sums, values).clip(0, 1)


def _numbers(cells: Any) -> Floats:
    try:
        numbers: Floats = cells.to_numpy(dtype=np.float64, copy=True)
    except (TypeError, ValueError):
        import pandas as pd

        row = int(pd.to_numeric(cells, errors="coerce").isna().argmax())
        raise bad_oof(f"has text in {quoted(cells.name)}, in row {row}. Write a number there.", row) from None
    if not (finite := np.isfinite(numbers)).all():
        row = int(finite.argmin())
        raise bad_oof(f"has an infinite {quoted(cells.name)} in row {row}. Write a finite number.", row)
    return numbers


def _other_classes(member: Member, labels: list[Any]) -> BuildError:
    return bad_oof(
        f"has the classes {listed(dict.fromkeys(labels), 6)}, and the member has "
        f"{listed(member.classes or ())}. If those name its classes, list them in order under `classes`."
    )


def bad_oof(problem: str, row: int | None = None) -> BuildError:
    error = unusable(f"has an `oof` that {problem}", "bad_oof")
    error.row = row
    return error
