"""Turns a model's raw values and votes into a member's Output, for compiled and native members alike."""

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats
from ensembles.errors import InputError
from ensembles.members.member import Gives, Output

TRANSFORMS = {"exp": np.exp, "expm1": np.expm1}  # by the value of the member key `output`
INVERSES = {"exp": np.log, "expm1": np.log1p}


def as_output(gives: Gives, transform: str | None, values: Floats, votes: NDArray[np.intp] | None) -> Output:
    if gives == "labels":
        return Output(np.empty((len(values), 0)), values.argmax(axis=1) if votes is None else votes)
    if transform:
        with np.errstate(over="ignore"):
            values = TRANSFORMS[transform](values)
        require_finite(values)
    if gives == "scores" and votes is None:
        votes = values.argmax(axis=1) if values.shape[1] > 1 else (values[:, 0] > 0).astype(np.intp)
    return Output(values, votes)


def require_finite(values: Floats) -> None:
    if not (finite := np.isfinite(values)).all():
        raise InputError(
            "the model's answer is not a finite number. Check this row for missing or extreme values.",
            code="out_of_range",
            row=int(finite.all(axis=1).argmin()),
        )
