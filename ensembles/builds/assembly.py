"""The second half of a build: learns the combiner from the members' outputs, scores it and describes it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ensembles.builds.alignment import in_order_of
from ensembles.builds.fitting import Fitting
from ensembles.builds.scores import (
    Scores,
    member_predictions,
    predictions_of,
    recall_by_class,
    scores,
)
from ensembles.combiners.combine import Combination, combine
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import FitData, sample_rows
from ensembles.data.held_out import HeldOut, row_hashes
from ensembles.data.reference import Histogram, Reference, histograms
from ensembles.data.schema import Input, Schema
from ensembles.data.table import Table
from ensembles.decisions.options import NO_STEPS
from ensembles.definition.model import EnsembleOptions
from ensembles.ensemble import Ensemble
from ensembles.errors import BuildError
from ensembles.explain.by_feature import background_rows
from ensembles.members.outputs import Outputs
from ensembles.result import Result


@dataclass(frozen=True)
class Built:
    """An ensemble, with what the guards need to compare it with the live version."""

    ensemble: Ensemble
    fit_data: FitData
    options: CombinerOptions
    result: Result | None  # on `data`


def member_scores(fit_data: FitData) -> list[Scores]:
    """Each member's scores for the guards, which are on the members' own scale."""
    return _scores_by_member(
        replace(fit_data, steps=NO_STEPS, raw_labels=None) if fit_data.steps.output else fit_data
    )


def _scores_by_member(fit_data: FitData) -> list[Scores]:
    if fit_data.labels is None:
        return []
    return [scores(predictions, fit_data) for predictions in member_predictions(fit_data)]


def check_combiner(options: CombinerOptions, fit_data: FitData) -> None:
    """Raise BuildError unless this combiner can be made from these members and this data."""
    try:
        options.check_names(fit_data.roster.names)
    except ValueError as error:
        raise BuildError(f"In `combiner`, {error}", code="bad_definition") from None
    options.check(fit_data)


def assemble(
    fit_data: FitData,
    options: CombinerOptions,
    ensemble_options: EnsembleOptions,
    scored: list[Scores],
    live: Schema | None,
) -> Built:
    """`scored` has the members' scores. The inputs keep the order of `live`, the live version's schema."""
    check_combiner(options, fit_data)
    fitting = Fitting(options, fit_data)
    combiner, decisions = fitting.combiner.with_shown_weights(fit_data), fitting.decisions
    combination = (
        combine(fit_data.roster, combiner, fit_data.threshold, fit_data.as_served.outputs, decisions)
        if fit_data.has_data
        else None
    )
    schema = in_order_of(live, fit_data.schema) if live else fit_data.schema
    table = fit_data.outputs.table.to(schema)
    ensemble_scores = recalls = held_out = None
    if combination and fit_data.labels is not None:
        result = fitting.out_of_fold if fitting.flatters else combination.result
        ensemble_scores, recalls = scores(predictions_of(result), fit_data), recall_by_class(result, fit_data)
        held_out = held_out_of(table, fitting)
    chosen = sample_rows(len(table), background_rows(len(schema)))
    ensemble = Ensemble(
        fit_data.roster,
        schema,
        combiner,
        fit_data.threshold,
        refuses_unknown=ensemble_options.unknown == "error",
        baselines=combiner.baselines(fit_data.as_served),
        background=table[chosen].compacted(),
        reference=_reference(table, combination.result, fitting, ensemble_scores) if combination else None,
        held_out=held_out,
        decisions=decisions,
    )
    if fit_data.steps.output:
        scored = _scores_by_member(fit_data)
    description = _description(ensemble, options, ensemble_options, combination, scored)
    description |= {"scores": ensemble_scores, "recall_by_class": recalls, "data_rows": len(fit_data)}
    description |= fit_data.steps.written_steps()
    description |= ensemble_options.describe_outcomes(schema, ensemble.classes)
    if fit_data.trained:
        description["out_of_fold"] = list(fit_data.trained)
    if achieved := fitting.achieved():
        description["achieved"] = achieved
    return Built(
        replace(ensemble, description=description),
        fit_data,
        options,
        combination.result if combination else None,
    )


def held_out_of(table: Table, fitting: Fitting) -> HeldOut:
    """`table` has the rows that `fitting` learns from."""
    held_out = HeldOut(row_hashes(table), trained=fitting.fit_data.trained)
    if not fitting.flatters:
        return held_out
    return replace(
        held_out, answers=fitting.out_of_fold.predictions, probabilities=fitting.out_of_fold.probabilities
    )


def _reference(table: Table, served: Result, fitting: Fitting, ensemble_scores: Scores | None) -> Reference:
    fit_data, rmse, shares = fitting.fit_data, None, None
    if served.is_regression:
        answers = Histogram.of_numbers(served.predictions)
        rmse = ensemble_scores["rmse"] if ensemble_scores else None
    else:
        answers = Histogram.of_codes(served.predictions, fit_data.roster.width)
        if fit_data.labels is not None:
            shares = np.bincount(fit_data.labels, minlength=fit_data.roster.width) / len(table)
    out_of_fold = None
    if fit_data.trained:
        unseen = fitting.combine(fit_data.outputs).result.predictions
        out_of_fold = answers.in_same_bins(unseen).with_sizes_of(unseen)
    return Reference(len(table), histograms(table), answers, shares, rmse, out_of_fold)


def _description(
    ensemble: Ensemble,
    options: CombinerOptions,
    ensemble_options: EnsembleOptions,
    combination: Combination | None,
    scored: list[Scores],
) -> dict[str, Any]:
    weighing = combination.weighing if combination else None
    shares = (
        np.atleast_2d((combination or ensemble.combine(Outputs(ensemble.example))).result.weights)
        .mean(axis=0)
        .tolist()
    )
    members = {}
    for m, (name, member) in enumerate(zip(ensemble.names, ensemble.members, strict=True)):
        members[name] = {"digest": member.digest, "type": member.type, "compiled": member.compiled}
        members[name] |= {"why": member.why} if not member.compiled else {}
        members[name] |= {"cost": round(member.cost, 1), "weight": shares[m]}
        members[name] |= {"scores": scored[m]} if scored else {}
        if member.readings:
            members[name]["readings"] = [{"reading": each.words, "why": each.why} for each in member.readings]
    return {
        "task": "regression" if ensemble.is_regression else "classification",
        "classes": list(ensemble.classes) if ensemble.classes else None,
        "inputs": [_input(column) for column in ensemble.schema.inputs],
        "example": ensemble.schema.example,
        "combiner": options.written() | {"learned": ensemble.combiner.describe(ensemble.names, weighing)},
        "threshold": ensemble_options.threshold,
        "unknown": ensemble_options.unknown,
        "members": members,
    }


def _input(column: Input) -> dict[str, Any]:
    categories = {"categories": list(column.categories)} if column.categories else {}
    gapless = {"refuses_missing": True} if column.gapless else {}
    return {"name": column.name, "type": column.kind, **categories, **gapless}
