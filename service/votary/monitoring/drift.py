"""Whether recent rows still look like `data`.

A column has moved when a change is both large and real. Large is a population stability index (PSI) of 0.2
or more, or a change in one share that matters though it barely moves the index: that of an answer, of
unknown categories, or of numbers of another size. Real is a test that chance cannot explain, given how few
rows there are on either side: with a small `data`, size alone would raise an alarm on unshifted rows.
"""

import numpy as np

from ensembles.data.reference import SIZE_FACTOR, Histogram, Reference
from ensembles.data.schema import Label, Schema
from ensembles.data.table import Floats
from ensembles.errors import listed, quoted
from ensembles.result import label_text
from votary.monitoring.cascades import measure_disagreement
from votary.monitoring.sample import commonest_names, joined, window
from votary.monitoring.significance import chance_of_rise, distributions_differ
from votary.monitoring.snapshot import Snapshot
from votary.registry import Version
from votary.replies import Bin, ColumnDrift, Drift

LARGE_PSI = 0.2
LARGE_UNKNOWN = 0.01  # a rise in the share of unknown categories; one rare name barely moves the index
LARGE_OTHER_SIZE = 0.25  # a rise in the share of numbers that are far smaller, or larger, than is typical
LARGE_ODDS = 1.5  # the factor by which the odds of an answer change, as from 19% to 26% or from 1% to 1.5%
FALSE_ALARM = 1e-4  # the chance of a false alarm from one kind of test: on all the inputs, or on the answers
MIN_ROWS = 30
MAX_BINS = 20  # rarer categories are pooled
FLOOR = 1e-4  # stands in for a share of 0 under a logarithm
# The label and the meaning of the bin after the categories, by whether the members list those.
LAST_BINS = {
    "listed": ("(unknown)", "An unknown category is in"),
    "unlisted": ("(rare or new)", "A category that `data` has seldom or never is in"),
    "answer": ("(abstained)", "There is no answer for"),
}


def measure_drift(snapshot: Snapshot, version: Version, *, for_admin: bool = False) -> Drift:
    """Only the admin is told the names of new categories, since they come from other callers' rows."""
    ensemble, reference = version.ensemble, version.ensemble.reference
    summary = "Drift is measured against `data`. Add that to the definition."
    drift = Drift(ensemble=version.name, version=version.number, status="no_data", summary=summary)
    if reference is None:
        return drift
    blocks = window(snapshot.blocks.get((version.name, version.number), ()))
    hashes = [code for block in blocks for code in block.hashes]
    drift.rows, drift.data_rows = len(hashes), reference.rows
    are_unique = _rows_are_unique(reference, ensemble.schema)
    distinct_rows = len(set(hashes)) if are_unique else len(hashes)
    if distinct_rows < MIN_ROWS:
        drift.status = "waiting"
        drift.summary = (
            f"Drift needs {MIN_ROWS} different rows, and this version has answered {distinct_rows}."
        )
        return drift

    *counts, answers = joined(blocks).counts
    distinct_share, alpha = distinct_rows / len(hashes), FALSE_ALARM / (len(counts) + 1)
    categories = {column.name: column.categories for column in ensemble.schema.inputs}
    drift.inputs = [
        _compare(name, histogram, histogram.categories or categories[name], recent, distinct_share, alpha)
        for (name, histogram), recent in zip(reference.inputs.items(), counts, strict=True)
    ]
    if for_admin:
        _name_new_categories(drift.inputs, commonest_names(blocks))
    # The answers matter most, so their allowance does not shrink as the inputs grow in number.
    drift.answers, *others = (
        _compare(None, histogram, ensemble.classes or (), answers, distinct_share, FALSE_ALARM)
        for histogram in filter(None, [reference.answers, reference.out_of_fold_answers])
    )
    if others and not others[0].moved:
        drift.answers.moved, drift.answers.why = False, None
    drift.cascade = measure_disagreement(snapshot, version, are_unique=are_unique)
    drift.moved = [
        c.name for c in sorted(drift.inputs, key=lambda c: -c.psi) if c.moved and c.name is not None
    ]
    lapsed = drift.cascade.why if drift.cascade else None
    drift.status = "moved" if drift.moved or drift.answers.moved or lapsed else "steady"
    sentences = filter(None, [_summary(drift.moved, drift.answers.why), lapsed])
    drift.summary = " ".join(sentences) or "Recent rows look like `data`."
    return drift


def _name_new_categories(columns: list[ColumnDrift], names: dict[str, dict[str, int]]) -> None:
    for column in columns:
        column.new_categories = names.get(column.name or "", {})
        if column.why and column.new_categories:
            column.why += f" New here: {listed(list(column.new_categories))}."


def _rows_are_unique(reference: Reference, schema: Schema) -> bool:
    """Whether two equal rows are more likely a repeat, such as a probe or a retry, than a coincidence."""
    if any(column.kind == "text" for column in schema.inputs):
        return True
    counts = [np.append(histogram.counts, histogram.missing) for histogram in reference.inputs.values()]
    return bool(np.prod([np.square(each / each.sum()).sum() for each in counts]) < 0.01)


def _summary(moved: list[str], answers: str | None) -> str | None:
    if not moved:
        return answers and f"The answers have moved, though no single input has. {answers}"
    subject = "One input has" if len(moved) == 1 else f"{len(moved)} inputs have"
    return f"{subject} moved{', and so have the answers' if answers else ''}: {listed(moved)}."


def _compare(
    name: str | None,
    histogram: Histogram,
    categories: tuple[Label, ...],
    recent: list[int],
    distinct_share: float,
    alpha: float,
) -> ColumnDrift:
    """Compares one column. The recent counts are scaled by `distinct_share`: a repeat is no evidence."""
    both = np.array([[*histogram.counts, histogram.missing, *histogram.sizes], recent], dtype=np.float64)
    both[1] *= distinct_share
    counts, sizes = np.hsplit(both, [len(histogram.counts) + 1])
    ordered = len(histogram.edges) > 0
    last_label, last_meaning = LAST_BINS[
        "answer" if name is None else "listed" if histogram.categories is None else "unlisted"
    ]
    if ordered:
        labels = [f"range {i + 1} of {len(histogram.counts)}" for i in range(len(histogram.counts))]
        labels.append("(missing)")
        why = _other_size(sizes, alpha)
    else:
        labels = [*map(label_text, categories), last_label, "(missing)"]
        why = _other_answers(counts[:, :-1], labels, alpha) if name is None else None
        counts, labels = _pool_rare(counts, labels)
    rows = counts.sum(axis=1)
    shares = counts / rows[:, None]
    floored = np.maximum(shares, FLOOR)
    psi = float((floored[1] - floored[0]) @ np.log(floored[1] / floored[0]))

    if name is not None and not ordered and _has_risen(counts[:, -2], rows, LARGE_UNKNOWN, alpha):
        why = _changed(last_meaning, shares[:, -2])
    elif psi >= LARGE_PSI and distributions_differ(counts, alpha):
        why = " ".join(filter(None, [_explain(shares, labels, ordered), why])) if ordered or not why else why
    bins = [
        Bin(label=label, expected=expected, observed=observed)
        for label, (expected, observed) in zip(labels, shares.T.tolist(), strict=True)
        if expected or observed
    ]
    return ColumnDrift(name=name, psi=psi, moved=why is not None, why=why, ordered=ordered, bins=bins)


def _has_risen(hits: Floats, rows: Floats, large: float, alpha: float) -> bool:
    return bool(hits[1] / rows[1] - hits[0] / rows[0] >= large) and chance_of_rise(hits, rows) < alpha


def _other_size(sizes: Floats, alpha: float) -> str | None:
    """Whether many more of the numbers are far smaller or larger than is typical, as in another unit."""
    rows = sizes.sum(axis=1)
    for hits, word in ((sizes[:, 0], "smaller"), (sizes[:, -1], "larger")):
        if rows.all() and _has_risen(hits, rows, LARGE_OTHER_SIZE, alpha):
            before, now = hits / rows
            return (
                f"{now:.1%} of the numbers other than 0 are over {SIZE_FACTOR} times {word} than is typical, "
                f"against {before:.1%} in `data`. Check their unit."
            )
    return None


def _other_answers(counts: Floats, labels: list[str], alpha: float) -> str | None:
    """Whether the odds of any one answer have changed by a large factor. The last bin is the abstentions."""
    rows = counts.sum(axis=1)
    shares = counts / rows[:, None]
    # The two sides of each odds ratio stay apart, since either may be 0.
    rise, fall = shares[1] * (1 - shares[0]), shares[0] * (1 - shares[1])
    given = counts.any(axis=0)
    # Of two answers one falls as the other rises, so testing both ways for one of them covers both.
    tests = 2 * (1 if given.sum() == 2 else int(given.sum()))
    large = given & (np.maximum(rise, fall) >= LARGE_ODDS * np.minimum(rise, fall))
    # The rarest answer is named first, since it is usually the one that people act on.
    for k in sorted(large.nonzero()[0].tolist(), key=lambda k: shares[0, k]):
        if chance_of_rise(counts[:, k] if rise[k] > fall[k] else rows - counts[:, k], rows) < alpha / tests:
            abstained = k == counts.shape[1] - 1
            opening = LAST_BINS["answer"][1] if abstained else f"The answer is {quoted(labels[k])} for"
            return _changed(opening, shares[:, k])
    return None


def _pool_rare(counts: Floats, labels: list[str]) -> tuple[Floats, list[str]]:
    """Pools rare categories, which would differ by chance. The unknown and missing bins stay apart."""
    if len(labels) <= MAX_BINS + 2:
        return counts, labels
    # Categories are ranked by their count in `data` and in the recent rows together, to favour neither.
    ranked = np.argsort(-counts[:, :-2].sum(axis=0), kind="stable")
    common, rare = ranked[: MAX_BINS - 1], ranked[MAX_BINS - 1 :]
    pooled = np.column_stack([counts[:, common], counts[:, rare].sum(axis=1), counts[:, -2:]])
    return pooled, [*(labels[i] for i in common), "(others)", *labels[-2:]]


def _explain(shares: Floats, labels: list[str], ordered: bool) -> str:
    gaps = shares[1] - shares[0]
    widest = int(np.abs(gaps).argmax())
    if widest == len(labels) - 1 or abs(gaps[-1]) > 0.9 * abs(gaps[widest]):
        return _changed("The value is missing in", shares[:, -1])
    if not ordered:
        return _changed(f"{quoted(labels[widest])} is in", shares[:, widest])
    below = gaps[:-1].cumsum()
    lower, higher = below.max(), -below.min()
    if min(lower, higher) > max(lower, higher) / 2:
        return "Values are spread differently than in `data`."
    return f"Values are {'higher' if higher > lower else 'lower'} than in `data`."


def _changed(opening: str, shares: Floats) -> str:
    return f"{opening} {shares[1]:.1%} of recent rows, against {shares[0]:.1%} in `data`."
