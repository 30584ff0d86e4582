"""Whether recent rows still look like `data`.

A column has moved when the change is both large and real. Large is a population stability index of 0.2 or
more. Real is a G-test that chance cannot explain, given how few rows there are on either side: with a small
`data`, the index alone would raise an alarm on unshifted rows.
"""

from statistics import NormalDist

import numpy as np

from ensembles.data.reference import Histogram, Reference
from ensembles.data.schema import Label, Schema
from ensembles.data.table import Floats
from ensembles.errors import listed, quoted
from ensembles.result import label_text
from votary.monitoring.sample import joined, window
from votary.monitoring.snapshot import Snapshot
from votary.registry import Version
from votary.replies import Bin, ColumnDrift, Drift

LARGE_PSI = 0.2
LARGE_UNKNOWN = 0.01  # a rise in the share of unknown categories; one rare name barely moves the index
FALSE_ALARM = 1e-4  # the chance of a false alarm in one check of all columns
MIN_ROWS = 30
MAX_BINS = 20  # rarer categories are pooled
FLOOR = 1e-4  # stands in for a share of 0 under a logarithm
# The label and the meaning of the bin after the categories, by whether the members list those.
LAST_BINS = {
    "listed": ("(unknown)", "An unknown category is in"),
    "unlisted": ("(rare or new)", "A category that `data` has seldom or never is in"),
    "answer": ("(abstained)", "There is no answer for"),
}


def measure_drift(snapshot: Snapshot, version: Version) -> Drift:
    ensemble, reference = version.ensemble, version.ensemble.reference
    summary = "Drift is measured against `data`. Add that to the definition."
    drift = Drift(ensemble=version.name, version=version.number, status="no_data", summary=summary)
    if reference is None:
        return drift
    blocks = window(snapshot.blocks.get((version.name, version.number), ()))
    hashes = [code for block in blocks for code in block.hashes]
    drift.rows, drift.data_rows = len(hashes), reference.rows
    distinct_rows = len(set(hashes)) if _rows_are_unique(reference, ensemble.schema) else len(hashes)
    if distinct_rows < MIN_ROWS:
        drift.status = "waiting"
        drift.summary = (
            f"Drift needs {MIN_ROWS} different rows, and this version has answered {distinct_rows}."
        )
        return drift

    *counts, answers = joined(blocks).counts
    alpha = FALSE_ALARM / (len(counts) + 1)
    categories = {column.name: column.categories for column in ensemble.schema.inputs}
    drift.inputs = [
        _compare(name, histogram, histogram.categories or categories[name], recent, distinct_rows, alpha)
        for (name, histogram), recent in zip(reference.inputs.items(), counts, strict=True)
    ]
    drift.answers = _compare(None, reference.answers, ensemble.classes or (), answers, distinct_rows, alpha)
    drift.moved = [
        c.name for c in sorted(drift.inputs, key=lambda c: -c.psi) if c.moved and c.name is not None
    ]
    drift.status = "moved" if drift.moved or drift.answers.moved else "steady"
    drift.summary = _summary(drift.moved, drift.answers.moved)
    return drift


def _rows_are_unique(reference: Reference, schema: Schema) -> bool:
    """Whether two equal rows are more likely a repeat, such as a probe or a retry, than a coincidence."""
    if any(column.kind == "text" for column in schema.inputs):
        return True
    counts = [np.append(histogram.counts, histogram.missing) for histogram in reference.inputs.values()]
    return bool(np.prod([np.square(each / each.sum()).sum() for each in counts]) < 0.01)


def _summary(moved: list[str], answers: bool) -> str:
    if not moved:
        return (
            "The answers have moved, though no single input has."
            if answers
            else "Recent rows look like `data`."
        )
    subject = "One input has" if len(moved) == 1 else f"{len(moved)} inputs have"
    return f"{subject} moved{', and so have the answers' if answers else ''}: {listed(moved)}."


def _compare(
    name: str | None,
    histogram: Histogram,
    categories: tuple[Label, ...],
    recent: list[int],
    distinct_rows: int,
    alpha: float,
) -> ColumnDrift:
    """Compares one column. The recent counts are scaled to `distinct_rows`, since a repeat is no evidence."""
    counts = np.array([[*histogram.counts, histogram.missing], recent], dtype=np.float64)
    counts[1] *= distinct_rows / counts[1].sum()
    ordered = len(histogram.edges) > 0
    last_label, last_meaning = LAST_BINS[
        "answer" if name is None else "listed" if histogram.categories is None else "unlisted"
    ]
    if ordered:
        labels = [f"range {i + 1} of {len(histogram.counts)}" for i in range(len(histogram.counts))] + [
            "(missing)"
        ]
    else:
        counts, labels = _pool_rare(counts, [*map(label_text, categories), last_label, "(missing)"])
    shares = counts / counts.sum(axis=1, keepdims=True)
    floored = np.maximum(shares, FLOOR)
    psi = float((floored[1] - floored[0]) @ np.log(floored[1] / floored[0]))

    why = None
    unknown = np.column_stack([counts[:, -2], counts.sum(axis=1) - counts[:, -2]])
    if not ordered and shares[1, -2] - shares[0, -2] >= LARGE_UNKNOWN and _beyond_chance(unknown, alpha):
        why = _changed(last_meaning, shares[:, -2])
    elif psi >= LARGE_PSI and _beyond_chance(counts, alpha):
        why = _explain(shares, labels, ordered)
    bins = [
        Bin(label=label, expected=expected, observed=observed)
        for label, (expected, observed) in zip(labels, shares.T.tolist(), strict=True)
        if expected or observed
    ]
    return ColumnDrift(name=name, psi=psi, moved=why is not None, why=why, ordered=ordered, bins=bins)


def _pool_rare(counts: Floats, labels: list[str]) -> tuple[Floats, list[str]]:
    """Pools rare categories, which would differ by chance. The unknown and missing bins stay apart."""
    if len(labels) <= MAX_BINS + 2:
        return counts, labels
    # Categories are ranked by their count in `data` and in the recent rows together, to favour neither.
    ranked = np.argsort(-counts[:, :-2].sum(axis=0), kind="stable")
    common, rare = ranked[: MAX_BINS - 1], ranked[MAX_BINS - 1 :]
    pooled = np.column_stack([counts[:, common], counts[:, rare].sum(axis=1), counts[:, -2:]])
    return pooled, [*(labels[i] for i in common), "(others)", *labels[-2:]]


def _beyond_chance(counts: Floats, alpha: float) -> bool:
    """A G-test of whether two rows of counts come from one distribution."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    seen = counts > 0
    g = 2 * counts[seen] @ np.log(counts[seen] / expected[seen])
    freedom = max(1, int(seen.any(axis=0).sum()) - 1)
    # The Wilson-Hilferty approximation to the chi-squared quantile saves a worker from importing SciPy.
    variance = 2 / (9 * freedom)
    return bool(g > freedom * (1 - variance - NormalDist().inv_cdf(alpha) * variance**0.5) ** 3)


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
