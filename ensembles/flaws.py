"""How a stored kind says that it is unsound. `ensembles.audit` turns a `Flaw` into a bundle's refusal."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Flaw(Exception):
    """Something that no build writes. The message is a clause, such as "a split has no feature"."""


def require(condition: object, flaw: str) -> None:
    if not condition:
        raise Flaw(flaw)


def require_shape(array: NDArray[Any], shape: tuple[int | None, ...], what: str) -> None:
    """None stands for any length. `what` is a plural, such as "a network's weights"."""
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    require(fits, f"{what} have the wrong shape, {array.shape}")


def require_within(values: Any, low: float, high: float, what: str) -> None:
    """Every value must be at least `low` and below `high`, which NaN is not."""
    array = np.asarray(values)
    require(not array.size or (array.min() >= low and array.max() < high), f"{what} are out of range")


def require_offsets(offsets: NDArray[Any], total: int, what: str) -> None:
    """`offsets` must cut `total` items into consecutive groups."""
    require_shape(offsets, (None,), what)
    ends = len(offsets) and offsets[0] == 0 and offsets[-1] == total
    require(ends and (offsets[1:] >= offsets[:-1]).all(), f"{what} are out of order")


def require_float_type(dtype: object) -> None:
    require(dtype in ("float32", "float64"), "a step computes in a type other than float32 and float64")
