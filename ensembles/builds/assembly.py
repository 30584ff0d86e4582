"""The second half of a build: from members and data to an ensemble, learned, scored and described."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ensembles.builds.alignment import in_order_of
from ensembles.builds.scores import Guesses, Scores, member_guesses, out_of_fold, scores
from ensembles.combiners.combine import Combination, combine
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import SEED, FitData
from ensembles.data.reference import Histogram, Reference, histograms
from ensembles.data.schema import Input, Schema
from ensembles.data.table import Table
from ensembles.definition.model import EnsembleOptions
from ensembles.ensemble import Ensemble
from ensembles.errors import BuildError
from ensembles.explain.by_feature import background_rows
from ensembles.members.outputs import Outputs
from ensembles.result import Result


@dataclass(frozen=True)
class Built:
    ensemble: Ensemble
    fit_data: FitData
    options: CombinerOptions
    result: Result | None  # on `data`


def member_scores(fit_data: FitData) -> list[Scores]:
    """Each member's scores, if there are labels."""
    return (
        [] if fit_data.labels is None else [scores(guesses, fit_data) for guesses in member_guesses(fit_data)]
    )


def check(options: CombinerOptions, fit_data: FitData) -> None:
    try:
        options.check_names(fit_data.roster.names)
    except ValueError as error:
        raise BuildError(f"In `combiner`, {error}", code="bad_definition") from None
    options.check(fit_data)


def assemble(
    fit_data: FitData,
    options: CombinerOptions,
    choices: EnsembleOptions,
    scored: list[Scores],
    live: Schema | None,
) -> Built:
    """`live` is the schema that today's callers know."""
    check(options, fit_data)
    combiner = options.learn(fit_data).finished(fit_data)
    found = (
        combine(fit_data.roster, combiner, fit_data.threshold, fit_data.outputs)
        if fit_data.has_data
        else None
    )
    overall = None
    if found and fit_data.labels is not None:
        fair = out_of_fold(options, fit_data) if options.learns and options.reads_labels else found.result
        overall = scores(Guesses.of(fair), fit_data)
    schema = in_order_of(live, fit_data.schema) if live else fit_data.schema
    table = fit_data.outputs.table.to(schema)
    chosen = np.random.default_rng(SEED).permutation(len(table))[: background_rows(len(schema))]
    ensemble = Ensemble(
        fit_data.roster,
        schema,
        combiner,
        fit_data.threshold,
        refuses_unknown=choices.unknown == "error",
        baselines=combiner.baselines(fit_data),
        background=Table.concat([table[np.sort(chosen)], table[:0]]),  # which drops the other rows' words
        reference=_reference(table, found.result, fit_data, overall) if found else None,
    )
    description = _description(ensemble, options, choices, found, scored)
    description |= {"scores": overall, "data_rows": len(fit_data)}
    return Built(
        replace(ensemble, description=description), fit_data, options, found.result if found else None
    )


def _reference(table: Table, result: Result, fit_data: FitData, overall: Scores | None) -> Reference:
    if result.is_regression:
        rmse = overall["rmse"] if overall else None
        return Reference(len(table), histograms(table), Histogram.of_numbers(result.predictions), None, rmse)
    width = fit_data.roster.width
    shares = None if fit_data.labels is None else np.bincount(fit_data.labels, minlength=width) / len(table)
    return Reference(
        len(table), histograms(table), Histogram.of_codes(result.predictions, width), shares, None
    )


def _description(
    ensemble: Ensemble,
    options: CombinerOptions,
    choices: EnsembleOptions,
    found: Combination | None,
    scored: list[Scores],
) -> dict[str, Any]:
    weighing = found.weighing if found else None
    shares = (
        np.atleast_2d((found or ensemble.combine(Outputs(ensemble.example))).result.weights)
        .mean(axis=0)
        .tolist()
    )
    members = {}
    for m, (name, member) in enumerate(zip(ensemble.names, ensemble.members, strict=True)):
        members[name] = {"digest": member.digest, "type": member.type, "compiled": member.compiled}
        members[name] |= {"why": member.why} if not member.compiled else {}
        members[name] |= {"cost": round(member.cost, 1), "weight": shares[m]}
        members[name] |= {"scores": scored[m]} if scored else {}
    return {
        "task": "regression" if ensemble.is_regression else "classification",
        "classes": list(ensemble.classes) if ensemble.classes else None,
        "inputs": [_input(column) for column in ensemble.schema.inputs],
        "example": ensemble.schema.example,
        "combiner": options.written() | {"learned": ensemble.combiner.describe(ensemble.names, weighing)},
        "threshold": choices.threshold,
        "unknown": choices.unknown,
        "members": members,
    }


def _input(column: Input) -> dict[str, Any]:
    categories = {"categories": list(column.categories)} if column.categories else {}
    return {"name": column.name, "type": column.kind, **categories}
