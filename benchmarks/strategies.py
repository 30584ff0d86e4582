"""Every strategy on every workload: learned from fit.csv and scored on test.csv."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import Bench
from benchmarks.in_process import TARGETS
from benchmarks.workload import Workload
from ensembles.builds.builder import Builder
from ensembles.combiners.combine import combine
from ensembles.compare.comparison import compare
from ensembles.compare.strategies import options_of, strategies
from ensembles.data.from_frames import as_table
from ensembles.definition.yaml_file import read_definition
from ensembles.members import Loading
from ensembles.members.outputs import Outputs


def by_hand(workload: Workload) -> Any:
    """The same blend in scikit-learn."""
    frozen = [(name, FrozenEstimator(model)) for name, model in workload.models.items()]
    if workload.classified:
        return StackingClassifier(frozen, LogisticRegression(max_iter=1000), cv="prefit").fit(
            *workload.labelled("fit")
        )
    return StackingRegressor(frozen, cv="prefit").fit(*workload.labelled("fit"))


def column(workload: Workload) -> dict[str, str]:
    rows, truth = workload.labelled("test")
    with tempfile.TemporaryDirectory() as scratch:
        definition = read_definition(workload.write_definition(Path(scratch, "it.yaml")))
    fit_data, current = Builder(Loading()).prepare(definition)
    outputs = Outputs(as_table(fit_data.schema, rows))

    def score(answers: Any) -> float:
        return (
            100 * np.mean(answers == truth) if workload.classified else np.mean((answers - truth) ** 2) ** 0.5
        )

    def of(options: Any) -> float:
        return score(combine(fit_data.roster, options.learn(fit_data), None, outputs).result.labels())

    advice = compare(fit_data, current, None, lambda step: None)["recommendation"]
    alone = [score(model.predict(rows)) for model in workload.models.values()]
    found = {"best member": (max if workload.classified else min)(alone)}
    found |= {
        "soft vote" if name == "mean" else name: of(options)
        for name, options in strategies(workload.classified).items()
    }
    found |= {"stack by hand in scikit-learn": score(by_hand(workload).predict(rows))}
    shown = "{:.2f}" if workload.classified else "{:,.0f}"
    cells = {name: shown.format(value) for name, value in found.items()}
    return cells | {"recommended": f"{shown.format(of(options_of(advice['combiner'])))} ({advice['name']})"}


def table(bench: Bench) -> Iterator[str]:
    columns = {name: column(bench.workload(name)) for name in TARGETS}
    names = sorted(
        dict.fromkeys(name for cells in columns.values() for name in cells), key=lambda n: n == "recommended"
    )
    yield "| | " + " | ".join(f"`{name}`" for name in columns) + " |"
    yield "|---" + "|--:" * len(columns) + "|"
    for name in names:
        yield f"| {name} | " + " | ".join(cells.get(name, "") for cells in columns.values()) + " |"
