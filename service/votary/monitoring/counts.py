"""Counts the inputs, votes and answers of scored batches. Many batches share each NumPy call."""

from collections.abc import Iterable, Sequence

import numpy as np

from ensembles.result import Result, label_text
from votary.monitoring.joined_rows import JoinedRows
from votary.monitoring.snapshot import Snapshot, accumulate, histogram
from votary.registry import Version

BATCH_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096, 16384)


def count_batches(
    snapshot: Snapshot, version: Version, live: Version, rows: JoinedRows, results: Sequence[Result]
) -> np.ndarray:
    """Returns the predictions of all the results.

    Classes are spelled as the `live` version does, where another writes 1 as 1.0 or as true.
    """
    name, ensemble, table = version.name, version.ensemble, rows.table

    def count(metric: str, labels: Iterable[str], amounts: Iterable[float]) -> None:
        for label, amount in zip(labels, amounts, strict=True):
            snapshot.count((metric, name, label), float(amount))

    sizes = [len(result.predictions) for result in results]
    snapshot.count(("rows", name), len(table))
    accumulate(snapshot.histograms, ("batch_rows", name), histogram(BATCH_ROWS, sizes))

    schema = table.schema
    if (missing := np.isnan(table.values)).any():
        count("missing_values", schema.names, missing.sum(axis=0))
    unknown = map(rows.count_unknown, schema.categorical)
    count("unknown_categories", (schema.names[j] for j in schema.categorical), unknown)

    predictions = np.concatenate([result.predictions for result in results])
    votes = np.concatenate([ensemble.votes_as_answers(result) for result in results])
    ran = _ran(results, votes.shape)
    count("member_rows", ensemble.names, ran.sum(axis=0))
    if not ensemble.classes:
        gaps = np.abs(votes - predictions[:, None], where=ran, out=np.zeros(votes.shape))
        count("member_deviation", ensemble.names, np.nan_to_num(gaps, posinf=0).sum(axis=0))
    else:
        abstained, *answered = np.bincount(predictions + 1, minlength=len(ensemble.classes) + 1)
        snapshot.count(("abstentions", name), float(abstained))
        spellings = {label: label for label in live.ensemble.classes or ()}
        count("predictions", (label_text(spellings.get(own, own)) for own in ensemble.classes), answered)
        differs = ran & (votes != predictions[:, None]) & (predictions >= 0)[:, None]
        count("member_disagreements", ensemble.names, differs.sum(axis=0))
    if exits := [result.exits for result in results if result.exits is not None]:
        stages = ensemble.combiner.stage_names(ensemble.names)
        count("cascade_exits", stages, np.bincount(np.concatenate(exits), minlength=len(stages)))
    return predictions


def _ran(results: Sequence[Result], shape: tuple[int, ...]) -> np.ndarray:
    """Rows by members. A batch gives flags for each of its rows, or one set for all of them."""
    flags = [result.ran for result in results]
    if len({own.tobytes() if own.ndim == 1 else None for own in flags}) == 1 and flags[0].ndim == 1:
        return np.broadcast_to(flags[0], shape)
    rows = (len(result.predictions) for result in results)
    return np.concatenate(
        [own if own.ndim == 2 else own[None].repeat(n, axis=0) for own, n in zip(flags, rows, strict=True)]
    )
