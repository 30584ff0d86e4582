"""Tabulates what CatBoost derives from categories, for `CountedTrees`: one-hot flags, and counters' ranks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ensembles.engine.flow import Flow, FlowColumn, Unsupported
from ensembles.engine.groups import Array, starts_of
from ensembles.engine.importers import catboost_file as file
from ensembles.engine.importers.catboost_file import Combination, Counter, OneHot, SavedModel
from ensembles.engine.kernels.counters import RANKS
from ensembles.engine.steps.counters import CountedTrees, keys_of
from ensembles.engine.steps.float32_cuts import at_most_float32
from ensembles.engine.steps.hashing import hashes_of
from ensembles.engine.steps.oblivious import ObliviousTrees
from ensembles.engine.steps.trees import Trees

MAX_BORDERS = 255  # of a counter, so that its rank is a byte. It is CatBoost's own limit.


class _Table(NamedTuple):
    combination: Combination
    features: list[int]  # as `Tables.columns` numbers them
    keys: Array
    ranks: Array
    unseen: Array


class Tables:
    """The tables of one model. Its derived features are each one-hot hash, and then each counter."""

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self._tables: list[_Table] = []
        flags = 0
        for one_hot in saved.one_hots:
            self._tables += _one_hot_tables(one_hot, flags)
            flags += len(one_hot.hashes)
        sharing: dict[Combination, list[int]] = defaultdict(list)
        for index, counter in enumerate(saved.counters):
            sharing[counter.statistics.combination].append(index)
        for indices in sharing.values():
            for some in (indices[at : at + RANKS] for at in range(0, len(indices), RANKS)):
                self._tables.append(_table([saved.counters[i] for i in some], [flags + i for i in some]))
        # For each feature, its column among the ranks, and its number of borders.
        self.columns = np.argsort([feature for table in self._tables for feature in table.features])
        self.borders = np.array([1] * flags + [len(counter.borders) for counter in saved.counters], np.int64)

    def before(self, trees: ObliviousTrees | Trees, flow: Flow) -> CountedTrees:
        """The step that runs these trees on the rows of `flow` and their ranks."""
        saved, tables = self._saved, self._tables
        combinations = [table.combination for table in tables]
        matches = list(dict.fromkeys(match for each in combinations for match in each.matches))
        borders = list(dict.fromkeys(border for each in combinations for border in each.borders))
        category = {index: term for term, index in enumerate(saved.categories)}
        match = {each: len(category) + term for term, each in enumerate(matches)}
        border = {each: len(category) + len(match) + term for term, each in enumerate(borders)}
        terms = [
            [category[c] for c in each.categories]
            + [border[b] for b in each.borders]
            + [match[m] for m in each.matches]
            for each in combinations
        ]
        numbers = [saved.numbers[index] for index, _ in borders]
        cuts = at_most_float32(np.array([limit for _, limit in borders], np.float32))
        known = [_known_hashes(flow.columns[j]) for j in saved.categories.values()]
        return CountedTrees(
            width=len(flow.columns),
            categories=np.array(list(saved.categories.values()), np.int32),
            origins=tuple(flow.columns[j].origin for j in saved.categories.values()),
            first_known=_starts(known),
            known=np.concatenate(known),
            matches=np.array([(category[c], value) for c, value in matches], np.int32).reshape(-1, 2),
            cuts=np.column_stack([[n.column for n in numbers], cuts, [n.missing_right for n in numbers]]),
            first_terms=_starts(terms),
            terms=np.array([term for each in terms for term in each], np.int32),
            first_keys=_starts(table.keys for table in tables),
            keys=np.concatenate([np.empty(0, np.uint64), *(table.keys for table in tables)]),
            ranks=np.concatenate([np.empty((0, RANKS), np.uint8), *(table.ranks for table in tables)]),
            unseen=np.array([table.unseen for table in tables], np.uint8).reshape(-1, RANKS),
            widths=np.array([len(table.features) for table in tables], np.int64),
            trees=trees,
        )


def _starts(groups: Iterable[Any]) -> Array:
    return starts_of(np.array([len(group) for group in groups], np.int64))


def _known_hashes(column: FlowColumn) -> Array:
    """The hashes of the categories that an earlier step lists, such as an imputer's fill value."""
    if not column.hashed or not all(isinstance(label, str | int) for label in column.categories):
        raise Unsupported(f'it takes "{column.origin}" as a category, and is not given its text')
    words = [label if isinstance(label, str) else str(int(label)) for label in column.categories]
    return hashes_of(words).view(np.int32)


def _one_hot_tables(one_hot: OneHot, first_feature: int) -> Iterator[_Table]:
    for at in range(0, len(one_hot.hashes), RANKS):
        keys = keys_of(one_hot.hashes[at : at + RANKS])
        order, features = keys.argsort(), [first_feature + at + i for i in range(len(keys))]
        ranks, unseen = np.eye(RANKS, dtype=np.uint8)[order], np.zeros(RANKS, np.uint8)
        yield _Table(Combination((one_hot.category,), (), ()), features, keys[order], ranks, unseen)


def _table(counters: list[Counter], features: list[int]) -> _Table:
    """The table of counters that share a combination. Their statistics need not have the same keys."""
    entries = {id(counter.statistics): counter.statistics for counter in counters}
    found = {name: statistics.entries() for name, statistics in entries.items()}
    keys, places = np.unique(np.concatenate([own for own, _ in found.values()]), return_inverse=True)
    rows = dict(zip(found, np.split(places, _starts(own for own, _ in found.values())[1:-1]), strict=True))
    ranks, unseen = np.zeros((len(keys), RANKS), np.uint8), np.zeros(RANKS, np.uint8)
    for j, counter in enumerate(counters):
        name, own = id(counter.statistics), _ranks(counter)
        ranks[:, j] = unseen[j] = own[-1]
        ranks[rows[name], j] = own[found[name][1]]
    # Most rare keys fall between the same borders as an unseen one, and need no entry.
    kept = ranks.view(np.uint32).ravel() != unseen.view(np.uint32)
    return _Table(counters[0].statistics.combination, features, keys[kept], ranks[kept], unseen)


def _ranks(counter: Counter) -> Array:
    """The counter's rank for each entry of its statistics, and last for an unseen key."""
    if len(counter.borders) > MAX_BORDERS:
        raise Unsupported(f"a counter has more than {MAX_BORDERS} borders")
    count, total = (np.append(each, 0).astype(np.float32) for each in _counts(counter))
    if counter.statistics.kind in (file.COUNTER, file.FEATURE_FREQ):
        total[:] = counter.statistics.denominator
    prior, prior_total, shift, scale = np.array(counter[2:6], np.float32)
    values = ((count + prior) / (total + prior_total) + shift) * scale
    return np.where(np.isnan(values), 0, np.searchsorted(counter.borders, values)).astype(np.uint8)


def _counts(counter: Counter) -> tuple[Array, Array]:
    """For each entry, what is counted and out of how many rows."""
    kind, blob = counter.statistics.kind, counter.statistics.blob
    if kind in (file.BINARIZED_TARGET_MEAN, file.FLOAT_TARGET_MEAN):
        return blob.view("<f4")[::2], blob.view("<i4")[1::2]
    if kind in (file.COUNTER, file.FEATURE_FREQ):
        return blob.view("<i4"), blob.view("<i4")
    if kind not in (file.BORDERS, file.BUCKETS):
        raise Unsupported("it has a counter of an unknown kind")
    by_class = np.ascontiguousarray(blob.view("<i4").reshape(-1, counter.statistics.classes).T)
    counted = by_class[counter.target] if kind == file.BUCKETS else by_class[counter.target + 1 :].sum(axis=0)
    return counted, by_class.sum(axis=0)
