"""Benchmarks without a server: from the user's data frame to the answer, on one core unless stated."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ensembles
from benchmarks.harness import Bench, Figure, time_ratio
from benchmarks.workload import median_seconds
from ensembles import threads
from ensembles.combiners.shapley import exact
from ensembles.data.from_frames import as_table
from ensembles.data.table import Table

# By workload, how many times faster than its peers Votary should be on 10,000 rows.
TARGETS = {"adult": 4, "housing": 4, "letter": 4, "pendigits": 4, "sms": 2}
BOOSTERS = {"adult": ["boost"], "housing": ["histogram", "lightgbm", "xgboost"], "letter": ["boost"]}
ENGINES = {"onedal": "oneDAL", "tl2cgen": "tl2cgen", "lleaves": "lleaves", "onnx": "ONNX Runtime"}
EXPLAINED_ROWS = 4


def whole(bench: Bench) -> Iterator[Figure]:
    """Whole ensembles, on 10,000 rows and on one."""
    for name, target in TARGETS.items():
        workload = bench.workload(name)
        peers, ours = (
            bench.measure("onnx", workload, "ort"),
            bench.measure("votary", workload, "ours", "whole"),
        )
        native, onnx = peers["native"], peers["onnx"]
        # All members in ONNX Runtime share one conversion of the frame.
        mixed = peers["feed"] + sum(min(native[m], onnx.get(m, np.inf)) for m in native)
        best = min(sum(native.values()), mixed)
        yield time_ratio(
            f"`{name}`, 10,000 rows", ours["batch"], "the faster peer for each member", best, target
        )
        if peers["row"]:
            yield time_ratio(f"`{name}`, one row", ours["row"], "ONNX Runtime", peers["row"], 2)


def boosters(bench: Bench) -> Iterator[Figure]:
    """One boosted-tree member, against the compilers for trees."""
    for name, members in BOOSTERS.items():
        workload = bench.workload(name)
        for member in members:
            found = {
                title: bench.measure(peer, workload, "boosters", peer, member)
                for peer, title in ENGINES.items()
            }
            best, title = min((taken, title) for title, taken in found.items() if taken)
            ours = bench.measure("votary", workload, "boosters", "votary", member)
            yield time_ratio(f"`{name}`'s `{member}` alone, 10,000 rows", ours, title, best, 3)


def members(bench: Bench) -> Iterator[Figure]:
    """Every member against its own library: the worst at each size."""
    found = [
        t | {"of": name}
        for name in TARGETS
        for t in bench.measure("votary", bench.workload(name), "ours", "members")
    ]
    for size in sorted({timing["rows"] for timing in found}):
        worst = min((t for t in found if t["rows"] == size), key=lambda t: t["native"] / t["votary"])
        work = f"the worst member at {size:,} row{'s' * (size > 1)} (`{worst['of']}`'s `{worst['member']}`)"
        yield time_ratio(work, worst["votary"], "its own library", worst["native"], 1)


def scaling(bench: Bench) -> Iterator[Figure]:
    """How the time changes with a second core, and with ten times the rows, trees, members or classes."""
    from sklearn.ensemble import RandomForestClassifier

    workload = bench.workload("adult")
    adult, rows = ensembles.build(workload.models), workload.rows(100_000)
    threads.set_budget(2)
    two = median_seconds(adult.predict, [rows], 2)
    threads.set_budget(1)
    one = median_seconds(adult.predict, [rows], 2)
    yield time_ratio("`adult`, 100,000 rows on two cores", two, "one core", one, 1.7)
    x = np.random.default_rng(0).normal(size=(14_000, 12))

    def forests(members: int = 2, trees: int = 10, classes: int = 3) -> float:
        y = (x[:4000, :4].sum(axis=1).argsort().argsort() * classes) // 4000
        models = (RandomForestClassifier(trees, random_state=m).fit(x[:4000], y) for m in range(members))
        return median_seconds(
            ensembles.build({str(m): model for m, model in enumerate(models)}).predict, [x[4000:]]
        )

    base = forests()
    growths = {
        "rows": one / median_seconds(adult.predict, [rows[:10_000]]),
        "trees": forests(trees=100) / base,
        "members": forests(members=20) / base,
        "classes": forests(classes=30) / base,
    }
    for what, growth in growths.items():
        yield Figure(
            f"ten times the {what}", f"{growth:.1f} times the time", target="about 10", met=growth < 12
        )


def cascades(bench: Bench) -> Iterator[Figure]:
    """A cascade learned for 1% disagreement, against Votary's own full vote."""
    for name in ("adult", "letter"):
        found = bench.measure("votary", bench.workload(name), "ours", "cascade")
        work = f"`{name}` as a cascade, 10,000 rows ({found['differs']:.2%} differ)"
        yield time_ratio(work, found["cascade"], "the full vote", found["vote"], 3)


def features(bench: Bench) -> Iterator[Figure]:
    """Shapley values by feature, against `shap` with the fewest evaluations that match Votary's error."""
    workload = bench.workload("adult")
    job = bench.measure("votary", workload, "ours", "features", EXPLAINED_ROWS)
    adult, columns = ensembles.build(workload.models), list(workload.unseen)
    # Both errors are measured against the exact Shapley values, which take every subset of the columns.
    table, plan, truth = as_table(adult.schema, job["rows"] + job["background"]), exact(len(columns)), []
    for row, chosen in zip(table.values, job["classes"], strict=False):
        mixed = (
            Table(adult.schema, np.where(plan.masks(), row, other), table.words)
            for other in table.values[EXPLAINED_ROWS:]
        )
        values = plan.values(np.column_stack([adult.predict_proba(rows)[:, chosen] for rows in mixed])).mean(
            axis=1
        )
        truth.append([values[adult.schema.names.index(column)] for column in columns])
    error = float(
        np.sqrt(np.mean((np.array([[row[c] for c in columns] for row in job["values"]]) - truth) ** 2))
    )
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "job.json")).write_text(json.dumps(job | {"exact": truth, "error": error}))
        theirs = bench.measure("shap", workload, "explainer", file)[-1]
    work = f"`adult`, one row explained by feature (error {error:.1e})"
    yield time_ratio(work, job["seconds"], f"`shap` (error {theirs['error']:.1e})", theirs["seconds"], 20)
