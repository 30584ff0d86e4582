"""Each input's Shapley value for the whole ensemble. An absent input takes a background row's value."""

from collections.abc import Iterator

import numpy as np

from ensembles.combiners import shapley
from ensembles.data.table import Floats, Indices, Table
from ensembles.ensemble import Ensemble
from ensembles.errors import InputError
from ensembles.members.outputs import Outputs
from ensembles.threads import parallel_map

BACKGROUND_ROWS = 100
MAX_ROWS = 100  # what a server should explain by feature in one request
EXACT_ROWS = 1 << 15  # values are exact where that takes no more made-up rows than this
SAMPLED_ROWS = 1 << 13  # else about this many are made up
CELLS = 1 << 20


def background_rows(inputs: int) -> int:
    """Fewer for a very wide table, since each takes two passes over the inputs."""
    return max(1, min(BACKGROUND_ROWS, EXACT_ROWS // (2 * inputs)))


def feature_values(
    ensemble: Ensemble, table: Table, classes: Indices
) -> list[tuple[dict[str, float], float]]:
    """For each row and its class: the values by input, and the baseline to which they add."""
    table = table.to(ensemble.schema)

    def of_row(i: int) -> tuple[dict[str, float], float]:
        try:
            values, baseline = _values(
                ensemble, Table.concat([table[i : i + 1], ensemble.background]), classes[i]
            )
        except InputError as error:  # from a member that the row itself never reached
            error.row = i
            raise
        return dict(zip(ensemble.schema.names, values.tolist(), strict=True)), baseline

    return parallel_map(of_row, range(len(table)))


def _values(ensemble: Ensemble, rows: Table, chosen: int) -> tuple[Floats, float]:
    """`rows` holds the row to explain, then the background."""
    inputs, others = len(rows.schema), len(rows) - 1
    if others << min(inputs, 62) <= EXACT_ROWS:
        exact = shapley.exact(inputs)
        masks, against = exact.masks().repeat(others, axis=0), np.tile(np.arange(others), len(exact))
        worths = np.concatenate(list(_worths(ensemble, rows, masks, against, chosen))).reshape(-1, others)
        return exact.values(worths).mean(axis=1), float(worths[0].mean())
    # Fresh orders for each background row make the errors cancel, where shared ones would repeat them.
    pairs = max(1, SAMPLED_ROWS // (2 * inputs * others))
    sampled = shapley.sampled(inputs, pairs * others)
    masks = sampled.masks()
    against = np.arange(others).repeat(len(masks) // others)
    worths = np.concatenate(list(_worths(ensemble, rows, masks, against, chosen)))
    return sampled.values(worths[:, None])[:, 0], float(worths[:: inputs + 1].mean())


def _worths(
    ensemble: Ensemble, rows: Table, masks: shapley.Masks, against: Indices, chosen: int
) -> Iterator[Floats]:
    """The answer for made-up rows: the row's own cells where the mask is set, else a background row's."""
    step = max(2, CELLS // max(len(rows.schema), len(ensemble.roster) * ensemble.roster.width))
    for start in range(0, len(masks), step):
        part = slice(start, start + step)
        mixed = np.where(masks[part], rows.values[0], rows.values[1 + against[part]])
        # An input that the two rows share changes nothing when it joins, so such a row is scored once.
        fresh = np.append(True, (mixed[1:].view(np.int64) != mixed[:-1].view(np.int64)).any(axis=1))
        blend = ensemble.combine(Outputs(Table(rows.schema, mixed[fresh], rows.words))).blend
        yield blend[fresh.cumsum() - 1, chosen]
