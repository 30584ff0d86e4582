"""The second half of a build: from members and data to an ensemble, learned, scored and described."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ensembles.builds.alignment import in_order_of
from ensembles.builds.scores import Guesses, Scores, member_guesses, out_of_fold, scores
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.lesson import SEED, Lesson
from ensembles.definition import Choices
from ensembles.ensemble import Answer, Ensemble, answer
from ensembles.errors import BuildError, InputError
from ensembles.features import background_rows
from ensembles.outputs import Outputs
from ensembles.reference import Reference, Spread, spreads
from ensembles.result import Result
from ensembles.schema import Input, Schema
from ensembles.table import Table


@dataclass(frozen=True)
class Built:
    ensemble: Ensemble
    lesson: Lesson
    options: CombinerOptions
    result: Result | None  # on `data`


def run_members(lesson: Lesson) -> list[Scores]:
    """Have every member answer `data`, or the example. Gives their scores, if there are labels."""
    try:
        lesson.panel  # noqa: B018
    except InputError as error:
        where = (
            "`data`" if lesson.data else "the example row, which is made from the members' own typical values"
        )
        fix = "" if lesson.data else " Add `data`, from which a better one is made."
        if error.code == "not_a_number":
            fix = " If the member was trained on encoded categories, list its encoder under `before`."
        fault = f"A member cannot answer {where}. {error}{fix}"
        raise BuildError(
            fault, code=error.code, row=error.row, column=error.column, member=error.member
        ) from None
    return [] if lesson.labels is None else [scores(guesses, lesson) for guesses in member_guesses(lesson)]


def check(options: CombinerOptions, lesson: Lesson) -> None:
    try:
        options.check_names(lesson.roster.names)
    except ValueError as error:
        raise BuildError(f"In `combiner`, {error}", code="bad_definition") from None
    options.check(lesson)


def assemble(
    lesson: Lesson,
    options: CombinerOptions,
    choices: Choices,
    member_scores: list[Scores],
    live: Schema | None,
) -> Built:
    """`live` is the schema that today's callers know."""
    check(options, lesson)
    combiner = options.learn(lesson).finished(lesson)
    found = answer(lesson.roster, combiner, lesson.threshold, lesson.outputs) if lesson.data else None
    overall = None
    if found and lesson.labels is not None:
        fair = out_of_fold(options, lesson) if options.learns and options.reads_labels else found.result
        overall = scores(Guesses.of(fair), lesson)
    schema = in_order_of(live, lesson.schema) if live else lesson.schema
    table = lesson.outputs.table.to(schema)
    chosen = np.random.default_rng(SEED).permutation(len(table))[: background_rows(len(schema))]
    ensemble = Ensemble(
        lesson.roster,
        schema,
        combiner,
        lesson.threshold,
        refuses_unknown=choices.unknown == "error",
        baselines=combiner.baselines(lesson),
        background=Table.concat([table[np.sort(chosen)], table[:0]]),  # which drops the other rows' words
        reference=_reference(table, found.result, lesson, overall) if found else None,
    )
    description = _description(ensemble, options, choices, found, member_scores)
    description |= {"scores": overall, "data_rows": len(lesson)}
    return Built(replace(ensemble, description=description), lesson, options, found.result if found else None)


def _reference(table: Table, result: Result, lesson: Lesson, overall: Scores | None) -> Reference:
    if result.classes is None:
        rmse = overall["rmse"] if overall else None
        return Reference(len(table), spreads(table), Spread.of_numbers(result.predictions), None, rmse)
    width = len(result.classes)
    shares = None if lesson.labels is None else np.bincount(lesson.labels, minlength=width) / len(table)
    return Reference(len(table), spreads(table), Spread.of_codes(result.predictions, width), shares, None)


def _description(
    ensemble: Ensemble, options: CombinerOptions, choices: Choices, found: Answer | None, scored: list[Scores]
) -> dict[str, Any]:
    weighing = found.weighing if found else None
    shares = (
        np.atleast_2d((found or ensemble.answer(Outputs(ensemble.example))).result.weights)
        .mean(axis=0)
        .tolist()
    )
    members = {}
    for m, (name, member) in enumerate(zip(ensemble.names, ensemble.members, strict=True)):
        members[name] = {"digest": member.digest, "type": member.type, "compiled": member.why is None}
        members[name] |= {"why": member.why} if member.why else {}
        members[name] |= {"cost": round(member.cost, 1), "weight": shares[m]}
        members[name] |= {"scores": scored[m]} if scored else {}
    return {
        "task": "regression" if ensemble.classes is None else "classification",
        "classes": None if ensemble.classes is None else list(ensemble.classes),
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
