"""Explains an answer by member: what each one said, and how much that contributed."""

import math
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from ensembles.combiners.combine import Combination
from ensembles.combiners.combiner import Combiner
from ensembles.combiners.contributions import Contributions
from ensembles.data.table import Floats, Indices, Table
from ensembles.decisions.threshold import Threshold
from ensembles.result import Result, dicts, label_text

Explanation = dict[str, Any]


def explain_by_member(
    found: Combination, combiner: Combiner, threshold: Threshold | None, baselines: Floats, example: Table
) -> tuple[Result, list[Explanation]]:
    """The result, and for each row the fields that an explanation adds to its prediction."""
    # Finding the pivotal members can run a tie-breaking member, which must not show in this result.
    result = replace(found.result, ran=found.result.ran.copy())
    table = found.panel.outputs.table
    game = Contributions(combiner, found.ballots, found.weighing.weights, table, baselines, example)
    explained = explained_classes(found)
    contributions, row_baselines = game.shapley(explained)
    by_member = contributions[: len(result.names)].T
    if result.is_regression:
        explanations = _of_numbers(result, by_member)
    else:
        explanations = _of_classes(found, result, explained, by_member, _pivotal(found, game, threshold))
    for explanation, baseline in zip(explanations, row_baselines.tolist(), strict=True):
        explanation["baseline"] = baseline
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
    return np.where(result.predictions < 0, found.blend.argmax(axis=1), result.predictions)


def _pivotal(found: Combination, game: Contributions, threshold: Threshold | None) -> list[bool]:
    """For each row and then each member, whether the answer would be another without that member."""
    blends, leaders = game.without_each(found.blend)
    members, rows, width = blends.shape
    at = np.arange(members * rows) % max(rows, 1)
    labels = game.combiner.decide(blends.reshape(-1, width), leaders.ravel(), threshold, found.panel, at)
    differs = labels.reshape(members, rows) != found.result.predictions
    pivotal: list[bool] = (differs.T & (found.weighing.weights > 0)).ravel().tolist()
    return pivotal


def _of_classes(
    found: Combination,
    result: Result,
    explained: Indices,
    contributions: Floats,
    pivotal: list[bool],
) -> list[Explanation]:
    classes, names = result.classes or (), result.names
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
    rows = zip(
        result.predictions.tolist(),
        explained.tolist(),
        found.blend.tolist(),
        ((result.votes == explained[:, None]) & result.ran).sum(axis=1).tolist(),
        np.where(result.ran, contributions, -np.inf).argmax(axis=1).tolist(),
        members,
        strict=False,
    )
    explanations = []
    for prediction, chosen, blend, agreeing, strongest, voters in rows:
        opening = "The answer is" if prediction >= 0 else "There is no answer, since at best it is"
        support = ", from one member alone"
        if len(voters) > 1:
            most = names[strongest]
            support = f': {agreeing} of {len(voters)} members voted for it, and "{most}" contributed most'
        summary = f'{opening} "{keys[chosen]}" with {round(100 * blend[chosen])}%{support}.'
        explanations.append({"members": voters, "agreement": agreeing / len(voters), "summary": summary})
    return explanations


def _of_numbers(result: Result, contributions: Floats) -> list[Explanation]:
    by_row_and_member = zip(
        result.votes.ravel().tolist(), cycle(result.weights.ravel().tolist()), contributions.ravel().tolist()
    )
    members = result.by_member(
        {"vote": vote, "weight": weight, "contribution": gain} for vote, weight, gain in by_row_and_member
    )
    strongest = np.where(result.ran, np.abs(contributions), -1).argmax(axis=1).tolist()
    explanations = []
    for prediction, m, voters in zip(result.predictions.tolist(), strongest, members, strict=False):
        votes = [voter["vote"] for voter in voters.values()]
        spread = math.dist(votes, [sum(votes) / len(votes)] * len(votes)) / math.sqrt(len(votes))
        summary = (
            f"The answer is {_short(prediction)}: the votes run from {_short(min(votes))} to "
            f'{_short(max(votes))}, and "{result.names[m]}" moved it most.'
        )
        explanations.append({"members": voters, "spread": spread, "summary": summary})
    return explanations


def _short(number: float) -> str:
    return f"{number:,.0f}" if 1e4 <= abs(number) < 1e15 else f"{number:.4g}"
