"""Explains an answer by member: what each one said, and how much that contributed."""

import math
from functools import lru_cache
from itertools import compress
from operator import truediv

import numpy as np
from numpy.typing import NDArray

from ensembles.combiners.combine import Combination, decide
from ensembles.combiners.combiner import Combiner
from ensembles.combiners.contributions import Contributions
from ensembles.data.json_columns import Fields, JsonColumn, Nullable, Objects, Values
from ensembles.data.table import Floats, Indices, Table
from ensembles.decisions.learned import Decisions
from ensembles.decisions.threshold import Threshold
from ensembles.explain.summary import PASSTHROUGH, Terms, summaries_of_classes, summaries_of_numbers
from ensembles.result import Result, label_texts
from ensembles.result_columns import by_member

Explanation = dict[str, JsonColumn]  # the fields that are added to each row's prediction


def explain_by_member(
    found: Combination,
    combiner: Combiner,
    threshold: Threshold | None,
    decisions: Decisions | None,
    baselines: Floats,
    example: Table,
) -> tuple[Result, Explanation]:
    # Finding the pivotal members can run a tie-breaking member, which must not show in this result.
    result = found.result[:]
    result.ran = result.ran.copy()
    table = found.panel.outputs.table
    game = Contributions(combiner, found.ballots, found.weighing.weights, table, baselines, example)
    explained = result.leaders()
    contributions, row_baselines = game.shapley(explained)
    terms = Terms(_titles(result.names, combiner.reads_inputs), contributions)
    member: Explanation = {"vote": Values(result.votes, result.classes)}
    if not result.is_regression:
        member["probabilities"] = _probabilities(found)
    member["weight"] = Values(result.weights.reshape(-1, len(result.names)))
    member["contribution"] = Values(contributions[: len(result.names)].T)
    explanation: Explanation = {"members": by_member(result, Fields(member))}
    if result.is_regression:
        votes = _votes_cast(result)
        spreads = [math.dist(own, [sum(own) / len(own)] * len(own)) / math.sqrt(len(own)) for own in votes]
        explanation["spread"] = Values(spreads)
        summaries = list(summaries_of_numbers(found, decisions, terms, votes))
    else:
        member["pivotal"] = Values(_pivotal(found, game, threshold, decisions))
        agreeing = ((result.votes == explained[:, None]) & result.ran).sum(axis=1).tolist()
        voters = (
            result.ran.sum(axis=1).tolist()
            if result.ran.ndim == 2
            else [sum(result.ran.tolist())] * len(result)
        )
        explanation["agreement"] = Values(list(map(truediv, agreeing, voters)))
        uncalibrated = _uncalibrated(found, combiner, threshold, decisions)
        summaries = summaries_of_classes(
            found, threshold, decisions, explained, terms, (agreeing, voters), uncalibrated
        )
    if details := combiner.details(found.panel):
        remarks = zip(summaries, details, strict=True)
        summaries = [f"{summary.removesuffix('.')}; {remark}." for summary, (_, remark) in remarks]
    explanation["summary"], explanation["baseline"] = Values(summaries), Values(row_baselines)
    if decisions and (decisions.rescaling or decisions.calibration):
        explanation["adjustment"] = Values((found.adjusted - found.blend)[np.arange(len(result)), explained])
    if combiner.reads_inputs:
        explanation["passthrough"] = Fields({"contribution": Values(contributions[-1])})
    if details:
        explanation |= {name: Values([each.fields[name] for each in details]) for name in details[0].fields}
    return result, explanation


@lru_cache(maxsize=64)
def _titles(names: tuple[str, ...], reads_inputs: bool) -> list[str]:
    return [f'"{name}"' for name in names] + [PASSTHROUGH] * reads_inputs


def _probabilities(found: Combination) -> JsonColumn:
    """Each member's probabilities, or null for one that gives none."""
    keys = label_texts(*found.result.classes or ())
    shares = Objects(keys, Values(found.panel.values.transpose(1, 0, 2)))
    given = [member.gives == "probabilities" for member in found.panel.roster.members]
    return shares if all(given) else Nullable(shares, np.array([given]))


def _votes_cast(result: Result) -> list[list[float]]:
    """For each row, the numbers of the members that ran for it."""
    votes: list[list[float]] = result.votes.tolist()
    if result.ran.ndim == 1 and all(result.ran.tolist()):
        return votes
    return list(map(list, map(compress, votes, np.broadcast_to(result.ran, result.votes.shape).tolist())))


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
) -> NDArray[np.bool_]:
    """Rows by members: whether the answer would be another without that member."""
    blends, leaders = game.without_each(found.blend)
    members, rows, width = blends.shape
    at = np.arange(rows)[None].repeat(members, axis=0).ravel()
    _, labels = decide(
        game.combiner, threshold, decisions, blends.reshape(-1, width), leaders.ravel(), found.panel, at
    )
    differs = labels.reshape(members, rows) != found.result.predictions
    pivotal: NDArray[np.bool_] = differs.T & (found.weighing.weights > 0)
    return pivotal
