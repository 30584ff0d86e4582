"""Bounds checks for the indices in a saved tree. The libraries' own loops follow them unchecked."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ensembles.members.messages import unusable


def check_nodes(left: ArrayLike, right: ArrayLike, feature: ArrayLike, inner: Any, width: int) -> None:
    """Each array has an entry for every node. `inner` marks the nodes that are not leaves."""
    children = np.concatenate([np.asarray(left)[inner], np.asarray(right)[inner]]).astype(np.int64)
    # If no node is a child twice, and the root never is, a walk from the root cannot enter a cycle.
    require_sound(len(inner) > 0 and within(children - 1, len(inner) - 1))
    require_sound(np.bincount(children).max(initial=0) <= 1 and within(np.asarray(feature)[inner], width))


def within(indices: ArrayLike, size: int) -> bool:
    array = np.asarray(indices)
    return bool(((array >= 0) & (array < size)).all())


def require_sound(condition: object) -> None:
    if not condition:
        raise unusable(
            "holds a tree that points outside its own nodes or columns, so it is damaged or forged. "
            "Save the model again."
        )
