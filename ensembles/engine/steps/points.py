"""Training rows and support vectors, laid out for the kernels that compare a row with them."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ensembles.engine.bounds import Bounds
from ensembles.engine.flow import Matrix
from ensembles.engine.kernels import simd
from ensembles.engine.kernels.neighbours import GROUP, LEAF
from ensembles.engine.kernels.tiles import panels
from ensembles.flaws import require_offsets, require_shape, require_within
from ensembles.stored import stored

Int64s: TypeAlias = NDArray[np.int64]
Float32s: TypeAlias = NDArray[np.float32]

# If a search by boxes would visit more than this share of the leaves, a brute-force search is faster.
MAX_VISITED = 0.3


@stored("engine.sparse_points")
@dataclass(frozen=True, eq=False)
class SparsePoints:
    """Sparse points as an inverted index (CSC), so that a row meets only points that share a column.

    Column j has `values[starts[j]:starts[j + 1]]`, in those `points`. `norms` are the points' squared
    lengths.
    """

    starts: Int64s
    points: NDArray[np.int32]
    values: Matrix
    norms: Matrix

    @classmethod
    def of(cls, matrix: Any) -> "SparsePoints":
        """From a SciPy matrix with a row for each point."""
        matrix.check_format()
        matrix = matrix.tocsc().astype(np.float64)
        norms = np.bincount(matrix.indices, matrix.data**2, minlength=matrix.shape[0]).astype(np.float64)
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data, norms)

    def __len__(self) -> int:
        return len(self.norms)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.norms), len(self.starts) - 1

    def audit(self) -> None:
        require_shape(self.norms, (None,), "the lengths of sparse points")
        require_shape(self.points, (None,), "the rows of sparse points")
        require_shape(self.values, self.points.shape, "the values of sparse points")
        require_offsets(self.starts, len(self.points), "the columns of sparse points")
        require_within(self.points, 0, len(self), "the rows of sparse points")


def audit_points(points: Matrix | SparsePoints, given: Bounds, step: str) -> None:
    """Dense points take dense rows, and sparse points sparse ones."""
    if isinstance(points, SparsePoints):
        points.audit()
    else:
        require_shape(points, (None, None), f"the points of {step}")
    given.require(step, "csr" if isinstance(points, SparsePoints) else "dense", width=points.shape[1])


def _leaf_order(points: Float32s) -> Int64s:
    """The order of the points in a k-d tree, split on the column of greatest variance.

    Splits fall on multiples of a group, and then of a leaf, so that only the last of each is partly filled.
    """
    order, spans = np.arange(len(points)), [(0, len(points))]
    while spans:
        start, stop = spans.pop()
        if (count := stop - start) > LEAF:
            unit, part = LEAF * GROUP if count > LEAF * GROUP else LEAF, order[start:stop]
            half = unit * (-(-count // unit) // 2)
            widest = points[part[:: 1 + count // 256]].var(axis=0).argmax()
            part[:] = part[np.argpartition(points[part, widest], half)]
            spans += (start, start + half), (start + half, stop)
    return order


def _bounds(low: Float32s, high: Float32s, size: int) -> tuple[Float32s, Float32s]:
    """The bounding box of each run of `size` boxes, as its low and high corners."""
    starts = np.arange(0, len(low), size)
    return np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)


def _visited(points: Float32s, low: Float32s, high: Float32s, k: int, manhattan: bool) -> float:
    """Estimate the share of the leaves that a search visits, using some of the points as queries."""

    def lengths(gaps: Float32s) -> Any:
        return np.abs(gaps).sum(axis=1) if manhattan else np.einsum("ij,ij->i", gaps, gaps)

    k = min(k, len(points) - 1)
    shares = [
        np.mean(lengths(np.clip(query, low, high) - query) <= np.partition(lengths(points - query), k)[k])
        for query in points[:: 1 + len(points) // 12]
    ]
    return float(np.mean(shares))


def lay_out(points: Matrix, k: int, manhattan: bool) -> tuple[bool, tuple[Any, ...]]:
    """Choose `search_boxes` (True) or `search_all` (False), and build that kernel's arguments."""
    centre = points.mean(axis=0)
    moved = points - centre
    # Scaled to [-1, 1], no square overflows float32.
    scale = 1 / max(float(np.abs(moved).max()), 1e-100)
    small = (moved * scale).astype(np.float32)
    order = _leaf_order(small)
    leaves = _bounds(small[order], small[order], LEAF)
    boxed = _visited(small, *leaves, k, manhattan) <= MAX_VISITED
    if boxed:
        levels = [
            np.stack(level, axis=2).reshape(len(level[0]), -1) for level in (leaves, _bounds(*leaves, GROUP))
        ]
        filters = [panels(small[order].T, LEAF), np.concatenate([panels(level.T, GROUP) for level in levels])]
    else:
        # Shuffled, because in sorted data each point could be nearer than the last and pass the filter.
        order = np.random.default_rng(0).permutation(len(points))
        norms = np.einsum("ij,ij->i", small, small, dtype=np.float64).astype(np.float32)
        filters = [panels(np.column_stack([small, norms])[order].T)]
    return boxed, (points[order], order, centre, scale, manhattan, *map(simd.aligned_copy, filters))
