"""Kernels that make synthetic rows, and turn the answers for them into Shapley values.

`joiners` is that of `Walks`. `moved` is rows by steps, and flags the steps at which the answer may change.
`steps` lists, walk after walk, the numbers within their walk of those whose answers have to be computed.
"""

from typing import Any

import numpy as np

from ensembles.engine.kernels.jit import In1, In2, In3, Out1, Out2, Out3, inner, kernel
from ensembles.engine.kernels.spans import count_bits


@kernel
def add_terms(
    starts: In1[np.int64],
    columns: In1[np.int32],
    values: In1[np.float64],
    owners: In1[np.intp],
    weights: In2[np.float64],
    out: Out3[np.float64],
) -> None:
    """Add a `Csr`'s weighted entries to `out`, rows by inputs by outputs, each under its column's owner."""
    for i in range(len(out)):
        for at in range(starts[i], starts[i + 1]):
            for k in range(weights.shape[1]):
                out[i, owners[columns[at]], k] += values[at] * weights[columns[at], k]


@kernel
def walk_terms(
    terms: In3[np.float64], background: In3[np.float64], joiners: In2[np.intp], changes: Out3[np.float64]
) -> None:
    """The changes of a linear function, whose terms for the rows and the background are from `add_terms`."""
    walks, length = joiners.shape
    for i in range(len(terms)):
        for w in range(walks):
            start = np.uint64(w % len(background))
            for t in range(1, length - 1):
                player, step = np.uint64(joiners[w, t]), np.uint64(w * length + t)
                for k in range(terms.shape[2]):
                    changes[k, i, step] += terms[i, player, k] - background[start, player, k]


@kernel
def flag_differences(
    rows: In2[np.int64],
    background: In2[np.int64],
    read: In1[np.bool_],
    joiners: In2[np.intp],
    moved: Out2[np.bool_],
) -> None:
    """Flag the steps that change an input that is `read`. Cells are compared by their bits, as NaN needs."""
    walks, length = joiners.shape
    for i in range(len(rows)):
        for w in range(walks):
            start = w % len(background)
            for t in range(1, length - 1):
                j = joiners[w, t]
                moved[i, w * length + t] |= read[j] & (rows[i, j] != background[start, j])


@kernel
def list_steps(
    moved: In2[np.bool_], joiners: In2[np.intp], steps: Out1[np.intp], spans: Out2[np.intp]
) -> int:
    """Fill `steps`, and return their number. A walk's last change is left out, since it gives the row itself.

    `spans` gets, for each row and walk, where its steps end in `steps`, and the input of its last change or
    -1.
    """
    walks, length = joiners.shape
    count = 0
    for i in range(len(moved)):
        for w in range(walks):
            first, before = w * length, count
            for t in range(1, length - 1):
                steps[np.uint64(count)] = t
                count += moved[i, np.uint64(first + t)]
            spans[i * walks + w, 1] = joiners[w, steps[count - 1]] if count > before else -1
            count -= count > before
            spans[i * walks + w, 0] = count
    return count


@kernel
def accumulate(
    changes: In3[np.float64],
    background: In2[np.float64],
    steps: In1[np.intp],
    spans: In2[np.intp],
    out: Out2[np.float64],
) -> None:
    """A margin at each of `steps`. `changes` is outputs by walks by steps, for all rows in turn."""
    for k in range(out.shape[1]):
        first = 0
        for w in range(len(spans)):
            total = background[w % len(background), k]
            for at in range(np.uint64(first), np.uint64(spans[w, 0])):
                total += changes[k, w, np.uint64(steps[at])]
                out[at, k] = total
            first = spans[w, 0]


@kernel
def walked_rows(
    rows: In2[np.float64],
    background: In2[np.float64],
    joiners: In2[np.intp],
    steps: In1[np.intp],
    spans: In2[np.intp],
    first: int,
    out: Out2[np.float64],
) -> None:
    """The synthetic rows at `steps[first : first + len(out)]`."""
    walks, start, row = len(joiners), 0, np.empty(rows.shape[1])
    for w in range(len(spans)):
        stop, joined = min(spans[w, 0], first + len(out)), 0
        if stop > max(start, first):
            _copy(background, w % len(background), row)
        for at in range(max(start, first), stop):
            while joined < steps[at]:
                joined += 1
                j = np.uint64(joiners[w % walks, joined])
                row[j] = rows[w // walks, j]
            for k in range(len(row)):
                out[np.uint64(at - first), k] = row[k]
        start = spans[w, 0]


@inner
def _copy(matrix: Any, i: int, row: Any) -> None:
    for j in range(len(row)):
        row[j] = matrix[i, j]


@kernel
def pick_classes(
    answers: In2[np.float64], classes: In1[np.intp], spans: In2[np.intp], first: int, worths: Out1[np.float64]
) -> None:
    """Keep in `worths` the explained class of the answers, which are at the steps from `first` on."""
    walks, start = len(spans) // len(classes), first
    for i in range(len(classes)):
        stop = min(spans[(i + 1) * walks - 1, 0], first + len(answers))
        for at in range(start, stop):
            worths[np.uint64(at)] = answers[np.uint64(at - first), np.uint64(classes[i])]
        start = max(start, stop)


@kernel
def add_gains(
    worths: In1[np.float64],
    firsts: In2[np.float64],
    lasts: In3[np.float64],
    classes: In1[np.intp],
    joiners: In2[np.intp],
    steps: In1[np.intp],
    spans: In2[np.intp],
    out: Out2[np.float64],
) -> None:
    """Add each change in the answer to the input that joined.

    The answers are `firsts` for the background rows, `worths` at `steps`, and `lasts` for the rows
    themselves. `lasts` is rows by stripes by classes, and background row b is in stripe b modulo their
    number.
    """
    walks, start = len(joiners), 0
    for i in range(len(out)):
        k = np.uint64(classes[i])
        for w in range(walks):
            before, stop, last = firsts[w % len(firsts), k], spans[i * walks + w, 0], spans[i * walks + w, 1]
            for at in range(np.uint64(start), np.uint64(stop)):
                out[i, np.uint64(joiners[w, np.uint64(steps[at])])] += worths[at] - before
                before = worths[at]
            if last >= 0:
                out[i, last] += lasts[i, w % len(firsts) % lasts.shape[1], k] - before
            start = stop


@kernel
def coalition_rows(
    row: In1[np.float64],
    background: In2[np.float64],
    players: In1[np.intp],
    differing: In1[np.int64],
    out: Out2[np.float64],
) -> None:
    """For each background row, a synthetic row for each subset of the players in which it differs from `row`.

    `differing` has a bit for each such player. The subsets come in ascending order.
    """
    at = 0
    for b in range(len(background)):
        first = at
        _copy(background, b, out[at])
        at += 1
        for p in range(len(players)):
            if differing[b] >> p & 1:
                for source in range(first, at):
                    _copy(out, source, out[at])
                    out[at, players[p]] = row[players[p]]
                    at += 1


@kernel
def sum_dividends(dividends: Out3[np.float64], differing: In1[np.int64], out: Out2[np.float64]) -> None:
    """A margin for each of `coalition_rows`: the sum of the dividends of its coalition's subsets.

    `dividends` is outputs by coalitions by background rows, and is summed in place, a player at a time.
    """
    outputs, coalitions, starts = dividends.shape
    for k in range(outputs):
        bit = 1
        while bit < coalitions:
            for half in range(coalitions // 2):
                without = np.uint64(half + (half & -bit))
                source, target = dividends[k, without], dividends[k, without + np.uint64(bit)]
                for b in range(starts):
                    target[b] += source[b]
            bit *= 2
        at = 0
        for b in range(starts):
            subset = 0
            for _ in range(1 << count_bits(differing[b])):
                out[np.uint64(at), k] = dividends[k, np.uint64(subset), b]
                at, subset = at + 1, (subset - differing[b]) & differing[b]


@kernel
def add_exact_gains(
    worths: In1[np.float64],
    players: In1[np.intp],
    differing: In1[np.int64],
    chances: In2[np.float64],
    out: Out1[np.float64],
) -> None:
    """Add the Shapley values against each background row, from the answers for `coalition_rows`.

    They are linear in the answers, so each coalition's are first summed over the background.
    """
    totals, first = np.zeros(1 << len(players)), 0
    places = np.zeros(len(totals), np.uint32)  # for each coalition, its row among this background row's
    for b in range(len(differing)):
        rows = 1
        for p in range(len(players)):
            step, joined = rows * (differing[b] >> p & 1), places[1 << p :]
            for coalition in range(1 << p):
                joined[coalition] = places[coalition] + step
            rows += step
        own, alone = worths[first:], worths[first]
        for coalition in range(len(totals)):
            totals[coalition] += own[places[coalition]] - alone
        first += rows
    for p in range(len(players)):
        bit, total = 1 << p, 0.0
        for half in range(len(totals) // 2):
            without = half + (half & -bit)
            size, gain = count_bits(without), totals[np.uint64(without + bit)] - totals[np.uint64(without)]
            total += chances[np.uint64(len(players) - 1 - size), np.uint64(size + 1)] * gain
        out[players[p]] += total


@kernel
def add_up_to(wholes: In1[np.float64], values: Out2[np.float64]) -> None:
    """Share out what each row's values lack of its whole, in proportion to their sizes, so that 0 stays 0.

    That is the rounding of a library that sums in float32, and what `Stripes` leave of the baseline.
    """
    for i in range(len(values)):
        total = size = 0.0
        for value in values[i]:
            total, size = total + value, size + abs(value)
        share = (wholes[i] - total) / size if size else 0.0
        for j in range(values.shape[1]):
            values[i, j] += share * abs(values[i, j])
