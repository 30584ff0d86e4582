"""Scores the live version and a new one on the same rows of the new `data`, with paired differences.

A row flatters a version that learned from it. So a row that a combiner learned from gets its out-of-fold
answer, as does one of a training table, and the other rows that members show they were trained on are left
out. If those cannot be told from the rest, only the rows of the live version's own `data` are used, or else
there is no fair comparison.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.builds.assembly import Built, held_out_of
from ensembles.builds.builder import Builder, most_rows
from ensembles.builds.fitting import Fitting
from ensembles.builds.leaks.evidence import Leak, direct_evidence, on_scale_of
from ensembles.builds.scores import metrics_of, predictions_of, scores
from ensembles.combiners.fit_data import MIN_ROWS, FitData, sample_rows
from ensembles.data.held_out import HeldOut
from ensembles.data.schema import Labels
from ensembles.data.table import Indices, Table
from ensembles.decisions.learned import costs_of
from ensembles.definition.model import Data, Definition
from ensembles.ensemble import Ensemble, Nested
from ensembles.errors import InputError, VotaryError, quoted
from ensembles.members.member import Loading
from ensembles.members.outputs import Outputs
from ensembles.members.postprocess import INVERSES
from ensembles.metrics import Z95, Estimate, Metric, ModelPredictions, cost_metric
from ensembles.result import Result

Mask = NDArray[np.bool_]

Z_SUSPECT = 3.0  # standard errors, beyond which two groups of rows are taken to differ


class UnfairError(Exception):
    """No fair comparison is possible. The message says why, as a clause."""


@dataclass(frozen=True)
class _Side:
    """One version's answers for the new `data`, in the order of the new version's classes."""

    ensemble: Ensemble
    table: Table  # the rows, with this version's inputs
    labels: NDArray[Any] | None  # in the order of this version's own classes, or on its members' scale
    served: ModelPredictions
    known: Mask  # the rows that its own `data` had too
    is_judged_by_costs: bool  # whether the new version has `costs`

    @property
    def plain(self) -> ModelPredictions:
        """The answers before any threshold or abstention, and before costs that they are not judged by."""
        answers, values, _ = self.served
        if values is None:
            return self.served
        costs = self.ensemble.decisions and self.ensemble.decisions.costs
        is_shifted = self.ensemble.threshold or (costs and not self.is_judged_by_costs)
        stands = (answers >= 0) & (not is_shifted)
        return self.served._replace(answers=np.where(stands, answers, values.argmax(axis=1)))

    def leaks(self, rows: Indices, members: list[int]) -> list[Leak]:
        """A member that answered its own `data` out of fold can leak only into the other rows."""
        roster, others = self.ensemble.roster, rows[~self.known[rows]]
        trained = [m for m in members if roster.names[m] in self.trained]

        def among(some: Indices, members: list[int]) -> list[Leak]:
            labels = None if self.labels is None else self.labels[some]
            return direct_evidence(roster, self.table[some], labels, members)

        found = among(rows, [m for m in members if m not in trained])
        if trained and len(others) >= MIN_ROWS:
            found += [leak._replace(rows=None) for leak in among(others, trained)]
        return found

    @property
    def trained(self) -> tuple[str, ...]:
        return self.ensemble.held_out.trained if self.ensemble.held_out else ()


def before_after(
    live: Ensemble | None, before: Definition, built: Built, after: Definition, loading: Loading
) -> tuple[float | None, dict[str, Any]]:
    """The share of the rows whose answer changes, and the manifest's `comparison`.

    `live` is None if it cannot be run, and has been warmed otherwise.
    """
    changed_share = None
    try:
        if built.result is None or after.data is None:
            raise UnfairError("the new version has no `data`")
        if live is None:
            raise UnfairError("the live version cannot be run")
        outputs, result = _run_live(live, built.fit_data, after.data, loading)
        changed_share = _changed_share(result, built.result)
        if built.fit_data.labels is None:
            raise UnfairError("`data` has no `target`")
        old = _side(_with_held_out(live, before, loading), outputs.table, result, built.fit_data)
        new = _side(built.ensemble, built.fit_data.outputs.table, built.result, built.fit_data)
        return changed_share, _report(old, new, _fair_rows(old, new, built.fit_data), built.fit_data)
    except UnfairError as error:
        return changed_share, {"not_compared": str(error)}


def _run_live(live: Ensemble, fit_data: FitData, data: Data, loading: Loading) -> tuple[Outputs, Result]:
    outputs = fit_data.as_served.outputs
    try:
        try:
            outputs.table.to(live.schema)
        except InputError:  # The file may still have a column that only the live version takes.
            from ensembles.tables import read_labelled

            table = read_labelled(loading.path(data.path), live.schema, None, None)[0]
            outputs = Outputs(table[sample_rows(len(table), len(fit_data))])
        return outputs, live.combine(outputs).result
    except VotaryError as error:
        raise UnfairError(f"the live version cannot answer the new `data` ({str(error)[:300]})") from None


def _changed_share(before: Result, after: Result) -> float:
    if before.is_regression and after.is_regression:
        return float(1 - np.isclose(before.predictions, after.predictions, rtol=1e-9, atol=0).mean())
    return float((before.labels() != after.labels()).mean())


def _with_held_out(live: Ensemble, definition: Definition, loading: Loading) -> Ensemble:
    """A version that was stored without its out-of-fold answers gets them from its own `data`."""
    options = definition.combiner
    if live.held_out or not (options and options.learns and options.reads_labels):
        return live
    builder, unknown = Builder(loading), "the rows that the live combiner learned from are not known"
    if definition.data is None:
        raise UnfairError(unknown)
    try:
        labelled = builder.tables.data(definition, live.schema, live.roster)[0]
        fit_data = builder.fit_data(live.roster, live.schema, definition, labelled, None)
        held_out = held_out_of(fit_data.outputs.table, Fitting(options.as_for(live.combiner), fit_data))
    except VotaryError:
        raise UnfairError(unknown) from None
    return replace(live, held_out=held_out)


def _side(ensemble: Ensemble, table: Table, result: Result, fit_data: FitData) -> _Side:
    table, (answers, values, _) = table.to(ensemble.schema), predictions_of(result)
    held: HeldOut | None = ensemble.held_out
    found = held.find(table) if held else np.full(len(table), -1)
    known, labels = found >= 0, fit_data.targets
    if held:
        answers, values = held.out_of_fold(found, answers, values)
    if ensemble.classes != fit_data.roster.classes:
        own = [Labels(ensemble.classes or ()).find(label) for label in fit_data.roster.classes or ()]
        if values is None or len(set(own) - {None}) != len(own) or len(own) != values.shape[1]:
            raise UnfairError("the two versions have different classes")
        order = np.array(own)
        answers, values, labels = np.append(order.argsort(), -1)[answers], values[:, order], order[labels]
    served = ModelPredictions(answers, values)
    return _Side(ensemble, table, on_scale_of(ensemble, labels), served, known, bool(fit_data.steps.costs))


def _fair_rows(old: _Side, new: _Side, fit_data: FitData) -> Indices:
    fair = np.ones(len(fit_data), dtype=bool)
    why = f"`data` has under {MIN_ROWS} rows"
    if _may_have_trained_on(old, new):
        # Even the rows of its own `data` are unfair if the new version says that it was trained on them.
        fair &= old.known & _trained_in(new).isdisjoint(_unmarked(old))
        why = "`data` is a training table, and the live version may have been trained on its rows"
    for side, other, whose in ((new, old, "new"), (old, new, "live")):
        keys = {member.key for member in other.ensemble.members}
        shared = [member.key in keys for member in side.ensemble.members]
        # The members that changed come first, and one that both versions have is examined once.
        members = [m for m in np.argsort(shared, kind="stable").tolist() if side is new or not shared[m]]
        for name, seen in _nested_rows(side, other):
            fair &= ~seen
            why = f"the {whose} version's nested member {quoted(name)} learned from the rows of `data`"
        # Members are mostly trained together, so the rows that one stores may explain the others' leaks too.
        for attempt in range(3):
            rows = fair.nonzero()[0]
            if len(rows) < MIN_ROWS or not (leaks := side.leaks(rows, members)):
                break
            why = f"the {whose} version's member {quoted(leaks[0].member)} was trained on rows of `data`"
            stored = [leak.rows for leak in leaks if leak.rows is not None]
            if stored and not attempt:
                fair[rows[np.any(stored, axis=0)]] = False
            else:
                fair &= old.known & (attempt < 2)
    if _flatters_live(old, new, fair, fit_data):
        fair &= old.known
    if fair.sum() < MIN_ROWS:
        raise UnfairError(why)
    return fair.nonzero()[0]


def _may_have_trained_on(old: _Side, new: _Side) -> bool:
    """Whether the live members' training rows may be in the new `data`, beyond those that they have noted."""
    held, live = old.ensemble.held_out, old.ensemble
    if held and held.trained and len(held.rows) >= most_rows(live.roster):
        return bool(new.trained or old.known.any())  # It has noted only a sample.
    return bool(new.trained and (_unmarked(old) or _trained_in(new) & _trained_in(old)))


def _trained_in(side: _Side) -> set[str]:
    """The digests of the members that were trained on that version's `data`."""
    pairs = zip(side.ensemble.names, side.ensemble.members, strict=True)
    return {member.digest for name, member in pairs if name in side.trained}


def _unmarked(side: _Side) -> set[str]:
    """The digests of the other members."""
    return {member.digest for member in side.ensemble.members} - _trained_in(side)


def _nested_rows(side: _Side, other: _Side) -> Iterator[tuple[str, Mask]]:
    """The rows that nested combiners learned from. A member that both versions have flatters both alike."""
    shared = {member.digest for member in other.ensemble.members}
    for name, member in zip(side.ensemble.names, side.ensemble.members, strict=True):
        inside = [] if member.digest in shared or name in side.trained else [member]
        while inside:
            if isinstance(nested := inside.pop(), Nested):
                inside += nested.ensemble.members
                if (held := nested.ensemble.held_out) and held.answers is not None:
                    yield name, held.find(side.table.to(nested.schema)) >= 0


def _flatters_live(old: _Side, new: _Side, fair: Mask, fit_data: FitData) -> bool:
    """Whether the live version does better outside its own `data`, both alone and against the new one.

    That happens when a retrain splits all rows afresh, so that the new `data` has old training rows. Rows
    that are only easier would help both versions.
    """
    groups = [(fair & old.known).nonzero()[0], (fair & ~old.known).nonzero()[0]]
    if min(map(len, groups)) < 3 * MIN_ROWS:
        return False
    metric = metrics_of(fit_data)["mae" if fit_data.roster.is_regression else "brier"]
    (old_known, new_known), (old_rest, new_rest) = (
        [_estimate(metric, side.plain, fit_data, rows) for side in (old, new)] for rows in groups
    )
    if not (old_known and new_known and old_rest and new_rest):
        return False
    pairs = (old_known, old_rest), (old_known.minus(new_known), old_rest.minus(new_rest))
    return all(a.score - b.score > Z_SUSPECT * np.hypot(a.standard_error, b.standard_error) for a, b in pairs)


def _report(old: _Side, new: _Side, rows: Indices, fit_data: FitData) -> dict[str, Any]:
    def difference(metric: Metric, *both: ModelPredictions) -> dict[str, float] | None:
        was, now = (_estimate(metric, predictions, fit_data, rows) for predictions in both)
        counts = metric.reads == "answers" and not fit_data.roster.is_regression
        return _difference(was, now, counts=counts) if was and now else None

    metrics, some = metrics_of(fit_data), fit_data[rows]
    if fit_data.roster.is_regression:
        judged = "rmse"
        error = _on_log_scale(old, new, metrics["rmse"], fit_data, rows) or difference(
            metrics["rmse"], old.plain, new.plain
        )
    else:
        costs = costs_of(fit_data.steps, fit_data.roster.classes)
        judged = "error_rate" if costs is None else "cost"
        main = cost_metric([1] * fit_data.roster.width if costs is None else list(costs))
        error = difference(main, old.plain, new.plain)
    if error is None:
        raise UnfairError("an error on `data` is not a finite number")
    found = {name: difference(metric, old.served, new.served) for name, metric in metrics.items()}
    return {
        "rows": len(rows),
        "left_out": len(fit_data) - len(rows),
        "metric": judged,
        "error": error,
        "differences": {name: each for name, each in found.items() if each},
        "scores_before": scores(_taken(old.served, rows), some),
        "scores_after": scores(_taken(new.served, rows), some),
    }


def _on_log_scale(
    old: _Side, new: _Side, metric: Metric, fit_data: FitData, rows: Indices
) -> dict[str, float] | None:
    """The difference on the transformed target, if the new version has `output` and all answers allow it."""
    if not (output := fit_data.steps.output):
        return None
    with np.errstate(all="ignore"):
        both = [INVERSES[output](side.plain.answers[rows]) for side in (old, new)]
    if not np.isfinite(both).all():
        return None
    was, now = (metric.estimate(ModelPredictions(each, None), fit_data.truth[rows]) for each in both)
    return _difference(was, now, counts=False) if was and now else None


def _difference(before: Estimate, after: Estimate, *, counts: bool) -> dict[str, float] | None:
    """`counts` says that the metric counts right answers, of which only a few may differ."""
    gap = after.minus(before)
    rows = len(gap.influence)
    variance = gap.standard_error**2
    if counts:
        # One more row on which each version wins (Bonett and Price) keeps a few such rows from deciding.
        variance += 2 * (max(np.abs(gap.influence).max(), 1) / rows) ** 2
    # The second term widens the normal quantile to Student's.
    margin = float((Z95 + 2.7 / (rows - 1)) * variance**0.5)
    if not np.isfinite(margin):
        return None
    found = {"before": before.score, "after": after.score, "difference": gap.score}
    return found | {"low": gap.score - margin, "high": gap.score + margin}


def _estimate(
    metric: Metric, predictions: ModelPredictions, fit_data: FitData, rows: Indices
) -> Estimate | None:
    return metric.estimate(_taken(predictions, rows), fit_data.targets[rows])


def _taken(predictions: ModelPredictions, rows: Indices) -> ModelPredictions:
    answers, values, _ = predictions
    return ModelPredictions(answers[rows], None if values is None else values[rows])
