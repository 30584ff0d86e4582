"""Finds a member's landmarks, and replays input values through its steps up to each of them.

The steps are only run, never read, so the user's own code may be among them. A landmark is used if its column
depends on one input alone, as it does behind an imputer, a scaler or a logarithm.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ensembles.data.table import Floats, Indices, Table
from ensembles.members.inputs.notebook_steps import Applied
from ensembles.members.inputs.precision import narrow_dtype_of
from ensembles.members.introspection import is_custom, names_of, parts, steps_of, width_of
from ensembles.members.libraries import adapter_of
from ensembles.members.libraries.adapter import Landmarks
from ensembles.members.native import NativeMember

MAX_PER_COLUMN = 16  # landmarks of one step
MAX_LANDMARKS = 8000  # of a wide model, whose columns then get fewer each
MAX_ITERATIONS = 12  # of the search for the input value behind a landmark

# The functions that lead from a member's converted rows to what one of its steps is handed.
Route = tuple[Callable[[Any], Any], ...]


class _Site(NamedTuple):
    """A step that keeps landmarks, or arrays of a narrow dtype."""

    step: Any
    route: Route
    landmarks: list[Landmarks]
    dtype: str | None


@dataclass(frozen=True)
class Traced:
    """The landmarks that lead back to one input. Each array has an entry for each landmark."""

    numbers: Floats
    sites: Indices
    columns: Indices  # of what the site's step is handed
    inputs: Indices
    groups: Indices  # numbered from 0, and equal for one step's landmarks of one kind in one column
    kinds: Any
    casts: Any
    counts: Indices
    values: Floats  # of the input, which the steps turn into `numbers`
    slopes: Floats  # of the column against the input, at that value

    def __getitem__(self, index: Any) -> "Traced":
        picked = Traced(*(each[index] for each in vars(self).values()))
        return replace(picked, groups=np.unique(picked.groups, return_inverse=True)[1])


class Replay:
    """`row` is one that `member` answers. `inputs` are the positions of the numbers to trace."""

    def __init__(self, member: NativeMember, row: Table, inputs: list[int]) -> None:
        self._row, self._sites = row, list(_sites(member.steps, ()))
        # For each input that a step was fitted on in a narrow dtype, though it is handed float64: that dtype.
        self.fitted: dict[int, str] = {}
        self.traced: Traced | None = None
        if found := self._sites and self._with_inputs(member, np.array(inputs)):
            self.traced = self._inverted(member, found)

    def features(self, member: NativeMember, traced: Traced, values: Floats) -> Floats:
        """For each landmark and each of its row of input values, what its step is handed, or NaN."""
        # Inputs are independent here, so one row of the table serves a landmark of each input.
        ranks = _ranks(traced.inputs)
        rows = ranks[:, None] * values.shape[1] + np.arange(values.shape[1])
        table = self._row.values.repeat(rows.max() + 1, axis=0)
        inputs = traced.inputs[:, None]
        table[rows, inputs] = np.where(np.isfinite(values), values, self._row.values[0, inputs])
        found = np.full(values.shape, np.nan)
        for site, given in self._handed(member, table, np.unique(traced.sites).tolist()):
            ours = traced.sites == site
            columns, places = np.unique(traced.columns[ours], return_inverse=True)
            found[ours] = _numbers(given, columns)[rows[ours], places[:, None]]
        return np.where(np.isfinite(values), found, np.nan)

    def _handed(self, member: NativeMember, values: Floats, sites: list[int]) -> Iterator[tuple[int, Any]]:
        table = Table(member.schema, values, self._row.words)
        return _handed(member, table, {site: self._sites[site].route for site in sites})

    def _with_inputs(self, member: NativeMember, inputs: Indices) -> Traced | None:
        """The landmarks with their inputs, and a first guess at their values.

        For each bit of the inputs' numbers, one row moves the inputs that have it set, and another row the
        rest. A column that depends on a single input then changes in just one of each such pair of rows.
        """
        start = self._row.values[0, inputs]
        moves = np.where(start == 0, 0.125, -start / 8)
        powers = 1 << np.arange(max(len(inputs) - 1, 1).bit_length())
        is_set = np.arange(len(inputs)) & powers[:, None] > 0
        table = self._row.values.repeat(1 + 2 * len(powers), axis=0)
        table[1:, inputs] += np.vstack([is_set, ~is_set]) * moves
        most = sum(len(np.unique(each.columns)) for site in self._sites for each in site.landmarks)
        most = int(np.clip(MAX_LANDMARKS // max(most, 1), 2, MAX_PER_COLUMN))
        found: list[tuple[Any, ...]] = []
        for site, given in self._handed(member, table, list(range(len(self._sites)))):
            matrix = _numbers(given, np.arange(given.shape[1]))
            changes = np.nan_to_num(matrix[1:] - matrix[0]).reshape(2, len(powers), -1)
            sources = powers @ (changes[0] != 0)
            is_single = ((changes[0] != 0) != (changes[1] != 0)).all(axis=0) & (sources < len(inputs))
            # A column that has been cast on the way shows nothing of its input.
            if (dtype := self._sites[site].dtype) and (matrix != matrix.astype(np.float32)).any():
                self.fitted = dict.fromkeys(inputs[sources[is_single]].tolist(), dtype) | self.fitted
            for each in self._sites[site].landmarks:
                columns, numbers = _commonest(each, np.flatnonzero(is_single), most)
                source = sources[columns]
                slopes = changes[:, 0, columns].sum(axis=0) / moves[source]
                guesses = start[source] + (numbers - matrix[0, columns]) / slopes
                group = (len(found) << 32) + columns
                about = (
                    each.kind,
                    each.casts,
                    np.broadcast_to(each.counts, len(sources))[columns].astype(np.intp),
                )
                found.append(
                    np.broadcast_arrays(
                        numbers, site, columns, inputs[source], group, *about, guesses, slopes
                    )
                )
        return (
            Traced(*map(np.concatenate, zip(*found, strict=True))) if any(len(f[0]) for f in found) else None
        )

    def _inverted(self, member: NativeMember, traced: Traced) -> Traced | None:
        """The landmarks whose input values the secant method finds. For linear steps the guess is right."""
        guesses, slopes = traced.values, traced.slopes
        values, gaps = self._row.values[0, traced.inputs], np.full(len(guesses), np.nan)
        for _ in range(MAX_ITERATIONS):
            found = self.features(member, traced, guesses[:, None])[:, 0] - traced.numbers
            secants = (found - gaps) / (guesses - values)
            # Rounding spoils the slope between two values that are very close.
            is_far = np.abs(guesses - values) > 1e-5 * np.abs(values)
            slopes = np.where(is_far & np.isfinite(secants) & (secants != 0), secants, slopes)
            is_better = np.isfinite(found) & ~(np.abs(found) >= np.abs(gaps))
            values, gaps = np.where(is_better, guesses, values), np.where(is_better, found, gaps)
            guesses = np.where(is_better, values - gaps / slopes, (values + guesses) / 2)
            errors = np.abs(gaps) / (np.abs(traced.numbers) + np.abs(values * slopes) + 1e-300)
            if ((gaps == 0) | (~is_better & (errors < 1e-6))).all():
                break
        # Zero is the same in every width. So are the 0 and 1 that a scaler makes of its centre and its ends.
        is_zero = np.abs(values) <= 1e-6 * np.abs(traced.numbers / slopes) + 1e-30
        is_anchor = np.abs(traced.numbers - traced.numbers.round()) < 1e-7 * (values != traced.numbers)
        usable = (errors < 1e-6) & ~is_zero & ~(is_anchor & (np.abs(traced.numbers) < 1000))
        # Where a step is flat, as beyond a cap, every value would replay the landmark.
        moves = np.abs(values)[:, None] * [-(2.0**-13), 2.0**-13]
        sides = self.features(member, traced, values[:, None] + moves) - (traced.numbers + gaps)[:, None]
        slopes = np.abs(sides / moves).min(axis=1)
        usable &= slopes > 0
        return replace(traced, values=values, slopes=slopes)[usable] if usable.any() else None


def steps_on_float32(member: NativeMember, row: Table) -> Iterator[Any]:
    """The steps with landmarks that are handed nothing but float32."""
    sites = list(_sites(member.steps, ()))
    for site, given in _handed(member, row, dict(enumerate(each.route for each in sites))):
        if all(dtype == "float32" for dtype in (given.dtypes if hasattr(given, "iloc") else [given.dtype])):
            yield sites[site].step


def _handed(member: NativeMember, table: Table, routes: dict[int, Route]) -> Iterator[tuple[int, Any]]:
    """What is at the end of each route. One is left out if a step on it fails."""
    known: dict[Route, Any] = {}

    def at(route: Route) -> Any:
        if route not in known:
            known[route] = None  # so that a step that fails is run only once
            if not route:
                known[route] = member.feed(table)
            elif (given := at(route[:-1])) is not None:
                known[route] = route[-1](given.copy())  # A step may work in place.
        return known[route]

    for site, route in routes.items():
        try:
            given = at(route)
        except MemoryError:
            raise
        except Exception:  # The user's code may refuse made-up values in any way.
            continue
        if getattr(given, "ndim", 0) == 2 and given.shape[0] == len(table):
            yield site, given


def _sites(steps: list[Any], route: Route) -> Iterator[_Site]:
    for step in steps:
        landmarks, dtype = list(adapter_of(step).landmarks(step)), narrow_dtype_of(step)
        if landmarks or dtype:
            yield _Site(step, route, landmarks, dtype)
        for inner, taken in _inner_steps(step):
            yield from _sites(inner, route if taken is None else (*route, partial(_picked, *taken)))
        route = (*route, partial(_transformed, step))


def _inner_steps(step: Any) -> Iterator[tuple[list[Any], tuple[Any, Any] | None]]:
    """The steps inside this one, and the names and positions of the columns that they take, if not all."""
    kind = type(step).__name__
    if kind == "ColumnTransformer":
        names = names_of(step)
        for name, branch, _ in step.transformers_:
            if places := list(step._transformer_to_input_indices[name]):
                yield steps_of(branch), (names and [names[j] for j in places], places)
    elif kind == "FeatureUnion":
        yield from ((steps_of(branch), None) for _, branch in step.transformer_list)
    elif isinstance(step, Applied):
        yield steps_of(step.step), (list(step.takes), None)
    elif (models := adapter_of(step).inner_models(step)) is not None:
        yield from ((steps_of(model), None) for model in models)
    elif is_custom(step) and hasattr(step, "predict"):
        # A wrapper usually hands its columns on. If it changes them, no value replays a landmark.
        held = (part for part in parts(step) if part is not step and hasattr(part, "predict"))
        if inner := steps_of(next(held, None)):
            yield inner, (names_of(inner[0]), list(range(width_of(inner[0]) or 0)))


def _transformed(step: Any, given: Any) -> Any:
    return step.transform(given)


def _picked(names: list[str] | None, places: list[int] | None, given: Any) -> Any:
    if not hasattr(given, "iloc"):
        return given[:, places]
    return given[names] if names and set(names) <= set(given.columns) else given.iloc[:, places]


def _numbers(given: Any, columns: Indices) -> Floats:
    """These columns of an array, a frame or a sparse matrix, with NaN for whatever is no number."""
    import pandas as pd

    if columns.max(initial=0) >= given.shape[1]:
        return np.full((given.shape[0], len(columns)), np.nan)
    picked = _picked(None, columns.tolist(), given.tocsr() if hasattr(given, "tocsr") else given)
    try:
        return np.asarray(picked.toarray() if hasattr(picked, "toarray") else picked, dtype=np.float64)
    except (TypeError, ValueError):
        cells = np.asarray(picked, dtype=object)
        is_number = np.frompyfunc(pd.api.types.is_float, 1, 1)(cells).astype(bool)
        return np.where(is_number, cells, np.nan).astype(np.float64)


def _commonest(landmarks: Landmarks, columns: Indices, most: int) -> tuple[Indices, Floats]:
    """Some distinct landmarks in each of these columns. A frequent cut tends to lie between near values."""
    usable = np.isin(landmarks.columns, columns) & (np.abs(landmarks.numbers) < 1e30)
    pairs, counts = np.unique((landmarks.columns + 1j * landmarks.numbers)[usable], return_counts=True)
    pairs = pairs[np.lexsort((np.random.default_rng(0).random(len(pairs)), -counts))]
    pairs = pairs[_ranks(pairs.real) < most]
    return pairs.real.astype(np.intp), pairs.imag


def _ranks(keys: Any) -> Indices:
    """For each key, the number of equal ones before it."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), dtype=np.intp)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks
