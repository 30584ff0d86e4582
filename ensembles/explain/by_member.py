"""Explains an answer by member: what each one said, and how much that contributed."""

import math
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from ensembles.combiners.combine import Combination, decide
from ensembles.combiners.combiner import Combiner
from ensembles.combiners.contributions import Contributions
from ensembles.data.table import Floats, Indices, Table
from ensembles.decisions.learned import Decisions
from ensembles.decisions.threshold import Threshold
from ensembles.explain.summary import PASSTHROUGH, Terms, summaries_of_classes, summaries_of_numbers
from ensembles.result import Result, dicts, label_text

Explanation = dict[str, Any]


def explain_by_member(
    found: Combination,
    combiner: Combiner,
    threshold: Threshold | None,
    decisions: Decisions | None,
    baselines: Floats,
    example: Table,
) -> tuple[Result, list[Explanation]]:
    """The result, and for each row the fields that an explanation adds to its prediction."""
    # Finding the pivotal members can run a tie-breaking member, which must not show in this result.
    result = replace(found.result, ran=found.result.ran.copy())
    table = found.panel.outputs.table
    game = Contributions(combiner, found.ballots, found.weighing.weights, table, baselines, example)
    explained = explained_classes(found)
    contributions, row_baselines = game.shapley(explained)
    by_member = contributions[: len(result.names)].T
    terms = Terms(
        [f'"{name}"' for name in result.names] + [PASSTHROUGH] * combiner.reads_inputs, contributions
    )
    if result.is_regression:
        explanations = _of_numbers(result, by_member)
        votes = [[member["vote"] for member in each["members"].values()] for each in explanations]
        for explanation, own in zip(explanations, votes, strict=True):
            explanation["spread"] = math.dist(own, [sum(own) / len(own)] * len(own)) / math.sqrt(len(own))
        summaries = summaries_of_numbers(found, decisions, terms, votes)
    else:
        explanations = _of_classes(found, result, by_member, _pivotal(found, game, threshold, decisions))
        agreeing = ((result.votes == explained[:, None]) & result.ran).sum(axis=1).tolist()
        tallies = [(count, len(each["members"])) for count, each in zip(agreeing, explanations, strict=True)]
        for explanation, (count, voters) in zip(explanations, tallies, strict=True):
            explanation["agreement"] = count / voters
        uncalibrated = _uncalibrated(found, combiner, threshold, decisions)
        summaries = summaries_of_classes(found, threshold, decisions, explained, terms, tallies, uncalibrated)
    for explanation, summary, baseline in zip(explanations, summaries, row_baselines.tolist(), strict=True):
        explanation["summary"], explanation["baseline"] = summary, baseline
    if decisions and (decisions.rescaling or decisions.calibration):
        adjustments = (found.adjusted - found.blend)[np.arange(len(explained)), explained]
        for explanation, adjustment in zip(explanations, adjustments.tolist(), strict=True):
            explanation["adjustment"] = adjustment
    if combiner.reads_inputs:
        for explanation, contribution in zip(explanations, contributions[-1].tolist(), strict=True):
            explanation["passthrough"] = {"contribution": contribution}
    if details := combiner.details(found.panel):
        for explanation, (fields, remark) in zip(explanations, details, strict=True):
            explanation.update(fields)
            explanation["summary"] = f"{explanation['summary'].removesuffix('.')}; {remark}."
    return result, explanations


def explained_classes(found: Combination) -> Indices:
    """The blend's column to explain for each row: the answer's, or the most probable for an abstention."""
    result = found.result
    if result.is_regression:
        return np.zeros(len(result), dtype=np.intp)
    return np.where(result.predictions < 0, found.adjusted.argmax(axis=1), result.predictions)


def _uncalibrated(
    found: Combination, combiner: Combiner, threshold: Threshold | None, decisions: Decisions | None
) -> Indices | None:
    """If there is a calibration, the class that each row would have without it."""
    if not (decisions and decisions.calibration):
        return None
    rest, leaders = Decisions(costs=decisions.costs), found.blend.argmax(axis=1)
    return decide(combiner, threshold, rest, found.blend, leaders, found.panel, None)[1]


def _pivotal(
    found: Combination, game: Contributions, threshold: Threshold | None, decisions: Decisions | None
) -> list[bool]:
    """For each row and then each member, whether the answer would be another without that member."""
    blends, leaders = game.without_each(found.blend)
    members, rows, width = blends.shape
    at = np.arange(members * rows) % max(rows, 1)
    _, labels = decide(
        game.combiner, threshold, decisions, blends.reshape(-1, width), leaders.ravel(), found.panel, at
    )
    differs = labels.reshape(members, rows) != found.result.predictions
    pivotal: list[bool] = (differs.T & (found.weighing.weights > 0)).ravel().tolist()
    return pivotal


def _of_classes(
    found: Combination, result: Result, contributions: Floats, pivotal: list[bool]
) -> list[Explanation]:
    classes = result.classes or ()
    keys = [label_text(label) for label in classes]
    by_row_and_member = zip(
        result.votes.ravel().tolist(),
        dicts(keys, found.panel.values.transpose(1, 0, 2).ravel().tolist()),
        cycle([member.gives == "probabilities" for member in found.panel.roster.members]),
        cycle(result.weights.ravel().tolist()),
        contributions.ravel().tolist(),
        pivotal,
    )
    members = result.by_member(
        {
            "vote": classes[vote],
            "probabilities": shares if given else None,
            "weight": weight,
            "contribution": gain,
            "pivotal": decisive,
        }
        for vote, shares, given, weight, gain, decisive in by_row_and_member
    )
    return [{"members": voters} for voters in islice(members, len(result))]


def _of_numbers(result: Result, contributions: Floats) -> list[Explanation]:
    by_row_and_member = zip(
        result.votes.ravel().tolist(), cycle(result.weights.ravel().tolist()), contributions.ravel().tolist()
    )
    members = result.by_member(
        {"vote": vote, "weight": weight, "contribution": gain} for vote, weight, gain in by_row_and_member
    )
    return [{"members": voters} for voters in islice(members, len(result))]
