"""Arithmetic on arrays whose items lie in consecutive groups, such as the nodes of several trees."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def starts_of(counts: Array) -> Array:
    """The offset of each of several consecutive groups with these sizes, followed by their total."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def group_positions(counts: Array) -> tuple[Array, Array]:
    """For items in consecutive groups of these sizes: each item's group, and its index in that group."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - starts_of(counts)[owner]


def stable_order(keys: Array) -> Array:
    """A stable argsort in the smallest integer type, since NumPy radix-sorts keys of up to 16 bits."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
