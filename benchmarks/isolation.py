"""What a child process costs a member that is not compiled: one ensemble, scored with and without it."""

import statistics
from collections.abc import Iterator
from contextlib import closing
from time import perf_counter

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor

import ensembles
from benchmarks.harness import Bench, Figure, time_ratio
from ensembles.data.from_frames import as_table
from ensembles.data.table import Table
from ensembles.ensemble import Ensemble
from ensembles.members.member import Loading
from ensembles.members.outputs import Outputs
from votary.isolation.members import Isolation
from votary.settings import Settings

COLUMNS = 20
CALLS = 2000


def isolation(_: Bench) -> Iterator[Figure]:
    """The time of one call to a small member that is not compiled, in a child process and in the caller's."""
    rows = np.random.default_rng(0).normal(size=(1000, COLUMNS))
    model = GaussianProcessRegressor(optimizer=None).fit(rows[:20], rows[:20, 0])
    direct = ensembles.build({"only": model})
    with closing(Isolation(Loading(), Settings(), None)) as processes:
        isolated, pool = processes.isolate("only", 1, direct)
        assert pool, "The member has become a compiled one. Choose another."
        for count in (1, 1000):
            table = as_table(direct.schema, rows[:count])
            assert np.array_equal(isolated.answer(table).predictions, direct.answer(table).predictions)
            times = [(_seconds(isolated, table), _seconds(direct, table)) for _ in range(CALLS)]
            there, here = map(statistics.median, zip(*times, strict=True))
            work = f"a member that is not compiled, {count:,} row{'s' * (count > 1)}, in a child process"
            yield time_ratio(work, there, "in the same process", here, None)


def _seconds(ensemble: Ensemble, table: Table) -> float:
    began = perf_counter()
    ensemble.answer(table, Outputs(table))
    return perf_counter() - began
