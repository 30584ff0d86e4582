"""What `votary compare` recommends, against the default vote, on resamples of each workload's unseen rows."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Bench
from benchmarks.train_workloads import RECIPES
from benchmarks.workload import Workload
from ensembles.builds.builder import Builder
from ensembles.builds.scores import predictions_of
from ensembles.combiners.combine import combine
from ensembles.combiners.fit_data import FitData
from ensembles.compare.candidates import wanted_metric
from ensembles.compare.recommendation import recommend
from ensembles.definition.model import parse_combiner
from ensembles.definition.yaml_file import read_definition
from ensembles.members import Loading

DATA_ROWS = (300, 1000) * 4  # one resample of each size, or of half the rows if there are too few


def unseen_rows(workload: Workload) -> FitData:
    """The members' outputs for all rows that they were not trained on. No resample runs a member again."""
    with tempfile.TemporaryDirectory() as scratch:
        rows = pd.concat(pd.read_csv(workload.folder / f"{part}.csv") for part in ("fit", "test"))
        rows.to_csv(path := Path(scratch, "rows.csv"), index=False)
        data = {"path": str(path), "target": workload.about["target"]}
        definition = workload.write_definition(Path(scratch, "it.yaml"), data=False)
        definition.write_text(json.dumps(json.loads(definition.read_text()) | {"data": data}))
        return Builder(Loading()).prepare(read_definition(definition))[0]


def errors(rows: FitData, size: int, seed: int) -> list[float]:
    """The default vote's error and the recommendation's, on the rows outside a `data` of this size."""
    order = np.random.default_rng(seed).permutation(len(rows))
    fit_data, test = (rows[np.sort(part)] for part in np.split(order, [min(size, len(rows) // 2)]))
    metric, found = wanted_metric(None, rows), []
    for line in ("vote", recommend(fit_data).combiner):
        result = combine(rows.roster, parse_combiner(line).learn(fit_data), None, test.outputs).result
        score = metric.score(predictions_of(result), test.truth)
        found.append(score if rows.roster.is_regression else 100 * (1 - score))
    return found


def table(bench: Bench) -> Iterator[str]:
    yield "| | default vote | recommended | change in the error |"
    yield "|---|--:|--:|--:|"
    changes = []
    for name in RECIPES:
        rows = unseen_rows(bench.workload(name))
        default, chosen = np.array([errors(rows, size, seed) for seed, size in enumerate(DATA_ROWS)]).T
        changes.append(100 * (chosen - default) / default.mean())
        shown = ",.0f" if rows.roster.is_regression else ".2f"
        yield f"| `{name}` | {default.mean():{shown}} | {chosen.mean():{shown}} | {_mean(changes[-1])} |"
    yield f"| all | | | {_mean(np.mean(changes, axis=0))} |"


def _mean(percents: np.ndarray) -> str:
    """The mean, with its standard error."""
    return f"{percents.mean():+.1f}% ± {percents.std(ddof=1) / len(percents) ** 0.5:.1f}"
