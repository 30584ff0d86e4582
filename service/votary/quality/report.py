"""Makes the reply about an ensemble's quality from its history."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ensembles import threads
from ensembles.builds.scores import positive_class
from ensembles.data.schema import Label, locate
from ensembles.errors import InputError, VotaryError, listed, quoted
from ensembles.metrics import Metric, described_costs, metrics_for
from ensembles.result import label_text
from votary.json_types import Json
from votary.quality.falls import fallen, promises_of, scores_on_data
from votary.quality.groupings import by_period, by_segment, by_version, numbered
from votary.quality.measures import Measured, Measures
from votary.records.outcomes.history import History
from votary.records.selection import most_unlike
from votary.registry import Version
from votary.replies import Quality

WORTH_THREADS = 100_000  # labelled rows
MAX_THREADS = 4
MAX_ENTRIES = 20_000  # of members in periods and segments, since each takes about a kilobyte of the reply
SEGMENT_CHANCE = 4.5  # standard deviations, since a thousand segments may be tested
LEAST_VARIANCE = 9  # of a segment's count of labelled rows


def make_quality(
    live: Version, history: History, every: float | None = None, by: str | None = None
) -> Quality:
    """`every` is the length of a period. Without `by` the segments are those of the first column, if any."""
    description = live.ensemble.description
    counts = ("waiting", "repeated", "queued", "defaulted", "untrusted")
    by = _segment_column(live, history, by)
    head: Json = {"ensemble": live.name, "version": live.number, "by": by, "sampled": history.share}
    head |= {name: getattr(history, name) for name in counts}
    head |= {"on_data": scores_on_data(description), "promised": promises_of(description)}
    if not history.versions:
        return Quality(rows=0, labelled=0, warnings=_warnings(history, None), **head)

    groupings = {"versions": by_version(history)}
    if every:
        groupings["periods"] = by_period(history, every)
    if by:
        groupings["segments"] = by_segment(history, by)
    groups, numbers = numbered(list(groupings.values()), sum(map(len, history.versions)))
    positive = positive_class(live.ensemble.threshold)
    metrics = _metrics(description, history.classes, positive)
    figures = _Figures(Measures(history, groups, metrics, positive), history.classes)
    unlike = history.unlike()
    warnings = _warnings(history, unlike)
    few_members = groups.count * len(figures.measures.member_names) <= MAX_ENTRIES
    if not few_members:
        warnings.append(
            "Periods and segments leave out the members, which are too many. Ask for fewer of either."
        )
    for (key, grouping), of_grouping in zip(groupings.items(), numbers, strict=True):
        named = [
            (name, g) for name, g in zip(grouping.names, of_grouping, strict=True) if figures.ensemble.rows[g]
        ]
        head[key] = [name | figures.group(g, members=few_members or key == "versions") for name, g in named]
    for entry, rows, g in zip(head["versions"], history.versions, numbers[0], strict=True):
        recorded = rows.version.description
        entry |= figures.described(g, entry, recorded) | {"promised": promises_of(recorded)}
        entry["on_data"] = scores_on_data(recorded)
        # The live version says how all are scored, but each had its own costs and class on `data`.
        unfair = set() if recorded.get("costs") == description.get("costs") else {"cost"}
        same_classes = rows.version.classes == history.classes
        if not same_classes or rows.version.positive != positive:
            unfair |= {"precision", "recall", "average_precision"}
        if len(rows.version.classes or ()) != len(history.classes or ()):
            unfair |= {"balanced_accuracy", "auc"}
        for each in (entry, *entry["members"].values()):
            each["on_data"] = each["on_data"] and {
                name: score for name, score in each["on_data"].items() if name not in unfair
            }
        # The whole pools the versions' coverage and error, so it has only the promises that they share.
        head["promised"] = {k: v for k, v in head["promised"].items() if entry["promised"].get(k, v) == v}
        # A score on biased labels may be far from the truth in either direction.
        if not unlike and same_classes:
            if not all(entry.get("labelled_by_class", {}).values()):
                # They are then means over other classes than on `data`.
                unfair |= {"balanced_accuracy", "auc"}
            comparable = {name: e for name, e in figures.ensemble.estimates.items() if name not in unfair}
            entry["fallen"] = fallen(comparable, g, recorded)
    head |= (overall := figures.group(0)) | figures.described(0, overall, description)
    if by and (lean := _leaning(by, head["segments"])):
        warnings.append(lean)
    return Quality(**head, unlike=unlike is not None, warnings=warnings + _falls(head["versions"]))


@dataclass(frozen=True)
class _Figures:
    measures: Measures
    classes: list[Label] | None

    @cached_property
    def _models(self) -> list[Measured]:
        def measure(name: str | None) -> Measured:
            return self.measures.ensemble() if name is None else self.measures.member(name)

        names = [None, *self.measures.member_names]
        if self.measures.labelled < WORTH_THREADS:
            return list(map(measure, names))
        # The library's own pool scores requests, which must not wait for this.
        with ThreadPoolExecutor(min(threads.budget(), MAX_THREADS), "Measuring quality") as pool:
            return list(pool.map(measure, names))

    @property
    def ensemble(self) -> Measured:
        return self._models[0]

    def group(self, g: int, *, members: bool = True) -> Json:
        named = zip(self.measures.member_names, self._models[1:], strict=True) if members else ()
        return _entry(self.ensemble, g) | {"members": {name: _entry(m, g) for name, m in named if m.rows[g]}}

    def described(self, g: int, entry: Json, description: Mapping[str, Any]) -> Json:
        """The fields that only a version and the whole have."""
        members = {
            name: member | {"on_data": description["members"].get(name, {}).get("scores")}
            for name, member in entry["members"].items()
        }
        found: Json = {"members": members}
        if self.classes:
            names = list(map(label_text, self.classes))
            found["labelled_by_class"] = dict(zip(names, self.measures.class_counts[g].tolist(), strict=True))
            if (covered := self._coverage_by_class) is not None and not np.isnan(covered[g]).all():
                found["coverage_by_class"] = dict(zip(names, map(_finite, covered[g].tolist()), strict=True))
        return found

    @cached_property
    def _coverage_by_class(self) -> Any:
        return self.measures.coverage_by_class()


def _entry(measured: Measured, g: int) -> Json:
    rows, labelled = int(measured.rows[g]), int(measured.labelled[g])
    scores, intervals = {}, {}
    for name, estimates in measured.estimates.items():
        scores[name] = _finite(estimates.scores[g])
        low, high = estimates.intervals[g].tolist()
        intervals[name] = (low, high) if math.isfinite(high - low) else None
    return {
        "rows": rows,
        "labelled": labelled,
        "labelled_share": labelled / rows,
        "scores": scores,
        "intervals": intervals,
    }


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _metrics(description: Mapping[str, Any], classes: list[Label] | None, positive: int) -> dict[str, Metric]:
    """The live version's. It has no cost for a class that only other versions have."""
    return metrics_for(
        classes, positive, described_costs(description) if classes == description["classes"] else None
    )


def _segment_column(live: Version, history: History, wanted: str | None) -> str | None:
    own = live.ensemble.description.get("segments", [])
    if wanted is None:
        return next(iter(own), None)
    known = list(
        dict.fromkeys([*own, *(column for each in history.versions for column in each.version.segments)])
    )
    try:
        return str(known[locate([wanted], known)[0]])
    except InputError:
        fix = f"Use one of {listed(known)}, or add" if known else "Add"
        raise VotaryError(
            f"{quoted(wanted)} has not been recorded. {fix} it to the definition's `segments`.",
            code="unknown_segment",
        ) from None


def _warnings(history: History, unlike: str | None) -> list[str]:
    warnings = []
    if unlike:
        warnings.append(
            f"The labelled rows are unlike the rest, so these scores may mislead: {unlike}. "
            "If some labels come sooner than others, set `label_delay`. "
            "If only one outcome is ever reported, add `default_label`."
        )
    if history.queued and any(each.has_label.any() for each in history.versions):
        warnings.append(
            f"{history.queued:,} rows that a label queue picked are left out. Those are the hard ones, so "
            "the scores of the others may be better than those of all traffic."
        )
    if history.other_task:
        warnings.append(
            f"{history.other_task:,} rows are left out, since their versions predict "
            f"{'a number' if history.classes else 'a class'} and the live one does not."
        )
    return warnings


def _leaning(column: str, segments: list[Json]) -> str | None:
    """A warning if the labels favour a segment. That need not show in the answers."""
    # The `other` rows may be those of an earlier version, when more or fewer rows got a label.
    segments = [each for each in segments if not each.get("other")]
    rows, labelled = (np.array([each[key] for each in segments]) for key in ("rows", "labelled"))
    if not labelled.any():
        return None
    share = labelled.sum() / rows.sum()
    expected = share * rows
    # The floor keeps small segments, whose counts are far from normal, from raising false alarms.
    variances = np.maximum(expected * (1 - share) * (1 - rows / rows.sum()), LEAST_VARIANCE)
    if (worst := most_unlike(labelled, expected, variances, SEGMENT_CHANCE)) is None:
        return None
    value = segments[worst]["value"]
    return (
        f"Of the rows whose {quoted(column)} is {'missing' if value is None else quoted(value)}, "
        f"{labelled[worst] / rows[worst]:.0%} have a label, against {share:.0%} of all. So the overall "
        "scores may mislead: read those of each segment."
    )


def _falls(versions: list[Json]) -> list[str]:
    return [
        f"Version {each['version']} does worse than on `data` or than promised, by more than chance, in "
        f"{', '.join(each['fallen'])}."
        for each in versions
        if each.get("fallen")
    ]
