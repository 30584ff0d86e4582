"""Every metric, and its text for Prometheus. Label values come from definitions and routes only."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from votary.monitoring.counts import BATCH_ROWS
from votary.monitoring.requests import SECONDS
from votary.monitoring.snapshot import Key, Snapshot
from votary.registry import Registry
from votary.replies import ActionKind, Drift

# name: (labels, help)
COUNTERS = {
    "requests": ("route ensemble status", "Requests that have ended."),
    "request_errors": ("route ensemble status", "Requests answered with a status of 400 or more."),
    "rows": ("ensemble", "Rows answered."),
    "predictions": ("ensemble class", "Rows answered with each class."),
    "abstentions": ("ensemble", "Rows on which the ensemble abstained."),
    "member_rows": ("ensemble member", "Rows that the member ran for."),
    "member_disagreements": ("ensemble member", "Rows on which the member voted for another class."),
    "member_deviation": ("ensemble member", "Summed distance between the member's number and the answer."),
    "member_failures": ("ensemble member code", "Calls on which a native member failed, crashed or hung."),
    "cascade_exits": ("ensemble member", "Rows that stopped at this member's stage."),
    "missing_values": ("ensemble column", "Answered rows with a missing value in this column."),
    "unknown_categories": ("ensemble column", "Answered rows with a category that no member knows."),
    "failed_builds": ("ensemble", "Changes that could not be built, dry runs aside."),
    "dropped_records": ("ensemble", "Rows that were answered but not recorded."),
    "experiment_actions": ("ensemble action", "What experiments did by themselves."),
    "unclean_stops": ("", "Workers with --record that were found to have ended before storing all records."),
}
GAUGES = {
    "live_version": ("ensemble", "The number of the live version."),
    "problem": ("ensemble", "1 while the ensemble is named in `problems`."),
    "store_up": ("", "1 while the worker that answered can read and write the store."),
    "disk_full": ("", "1 while the disk of the state folder, the files or the database is full."),
    "drift_rows": ("ensemble", "Rows in the recent sample."),
    "input_drift_psi": ("ensemble column", "Population stability index of recent rows against data."),
    "input_drift_moved": ("ensemble column", "1 while the column has moved by more than chance."),
    "answer_drift_psi": ("ensemble", "Population stability index of recent answers against those on data."),
    "answer_drift_moved": ("ensemble", "1 while the answers have moved by more than chance."),
    "cascade_disagreement": ("ensemble", "Share of recent rows on which the full vote answered otherwise."),
    "cascade_bound_lapsed": ("ensemble", "1 while that is over `max_disagreement` by more than chance."),
    "quality": ("ensemble metric", "The score on the latest labelled rows."),
    "quality_low": ("ensemble metric", "The lower end of its 95% interval."),
    "quality_high": ("ensemble metric", "The upper end of its 95% interval."),
    "quality_on_data": ("ensemble metric", "The same version's score on data."),
    "quality_fallen": (
        "ensemble metric",
        "1 while it is worse than on data, or than promised, beyond chance.",
    ),
    "quality_version": ("ensemble", "The version that answered those rows."),
    "quality_labelled": ("ensemble", "The number of those rows."),
    "quality_labelled_share": ("ensemble", "The share of the rows of their period that have a label."),
    "quality_unlike": ("ensemble", "1 while the labelled rows are unlike the rest."),
    "member_quality": ("ensemble member metric", "The member's accuracy or RMSE on those rows."),
    "experiment_share": ("ensemble experiment arm", "The share of the units that the arm serves."),
    "experiment_verdict": ("ensemble experiment arm verdict", "1 for the arm's verdict at the last look."),
}
# name: (labels, help, bucket bounds, n), where Prometheus is shown every nth bound
HISTOGRAMS = {
    "request_duration_seconds": ("route ensemble", "Time taken to answer.", SECONDS, 2),
    "batch_rows": ("ensemble", "Rows scored together.", BATCH_ROWS, 1),
}


def exposition(
    snapshot: Snapshot, registry: Registry, drifts: list[Drift], gauges: Mapping[Key, float]
) -> bytes:
    """`gauges` are those that the layers above this one measure."""
    # A counter that first appears at 1 has no increase, so those that alerts watch start at 0.
    zeros: dict[Key, float] = {
        (metric, name): 0.0 for name in registry.serving for metric in ("failed_builds", "dropped_records")
    }
    zeros["unclean_stops",] = 0
    zeros |= {
        ("experiment_actions", name, kind): 0 for name in registry.serving for kind in get_args(ActionKind)
    }
    values = zeros | snapshot.counts | dict(_gauges(registry, drifts)) | dict(gauges)
    collector: Any = _Collector(_by_metric(values), _by_metric(snapshot.histograms))
    return generate_latest(collector)


def _gauges(registry: Registry, drifts: list[Drift]) -> Iterator[tuple[Key, float]]:
    problems = registry.current_problems()
    yield ("store_up",), not problems.store
    yield ("disk_full",), problems.disk_full
    for name in {*registry.serving, *problems.ensembles}:
        yield ("problem", name), name in problems.ensembles
    for name, serving in registry.serving.items():
        yield ("live_version", name), serving.live.number
    for drift in drifts:
        if drift.status != "no_data":
            yield ("drift_rows", drift.ensemble), drift.rows
        for column in [*drift.inputs, drift.answers] if drift.answers else ():
            kind, *labels = ("answer",) if column.name is None else ("input", column.name)
            yield (f"{kind}_drift_psi", drift.ensemble, *labels), column.psi
            yield (f"{kind}_drift_moved", drift.ensemble, *labels), column.moved
        if drift.cascade and drift.cascade.disagreement is not None:
            yield ("cascade_disagreement", drift.ensemble), drift.cascade.disagreement
            yield ("cascade_bound_lapsed", drift.ensemble), drift.cascade.lapsed


Series = Mapping[str, list[tuple[list[str], Any]]]


def _by_metric(values: Mapping[Key, Any]) -> Series:
    grouped = defaultdict(list)
    for (metric, *labels), value in sorted(values.items()):
        grouped[metric].append((labels, value))
    return grouped


@dataclass
class _Collector:
    values: Series
    histograms: Series

    def collect(self) -> Iterator[Metric]:
        for kind, metrics in ((CounterMetricFamily, COUNTERS), (GaugeMetricFamily, GAUGES)):
            for name, (names, text) in metrics.items():
                family = kind(f"votary_{name}", text, labels=names.split())
                for labels, value in self.values[name]:
                    family.add_metric(labels, value)
                yield family
        for name, (names, text, bounds, step) in HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"votary_{name}", text, labels=names.split())
            for labels, (*counts, total) in self.histograms[name]:
                *below, everything = accumulate(counts)
                buckets = [(str(float(bound)), count) for bound, count in zip(bounds, below, strict=True)]
                histogram.add_metric(labels, [*buckets[::step], ("+Inf", everything)], total)
            yield histogram
