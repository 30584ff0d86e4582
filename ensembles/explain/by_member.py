"""Why an ensemble answered as it did: what each member said, and how much that counted."""

import math
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from ensembles.combiners.combine import Combination
from ensembles.combiners.contributions import Contributions
from ensembles.data.table import Floats, Indices
from ensembles.ensemble import Ensemble
from ensembles.explain.by_feature import feature_values
from ensembles.members.outputs import Outputs
from ensembles.result import Result, dicts, label_text


def explain(ensemble: Ensemble, outputs: Outputs, features: bool) -> tuple[Result, list[dict[str, Any]]]:
    found = ensemble.combine(outputs)
    result = replace(
        found.result, ran=found.result.ran.copy()
    )  # a tie that might have been asks a member too
    game = Contributions(
        ensemble.combiner,
        found.ballots,
        found.weighing.weights,
        outputs.table,
        ensemble.baselines,
        ensemble.example,
    )
    if result.is_regression:
        explained = np.zeros(len(result), dtype=np.intp)
    else:
        explained = np.where(result.predictions < 0, found.blend.argmax(axis=1), result.predictions)
    contributions, baselines = game.shapley(explained)
    by_member = contributions[: len(result.names)].T
    if result.is_regression:
        reasons = _of_numbers(result, by_member)
    else:
        reasons = _of_classes(ensemble, found, result, explained, by_member, _pivotal(ensemble, found, game))
    for reason, baseline in zip(reasons, baselines.tolist(), strict=True):
        reason["baseline"] = baseline
    if ensemble.combiner.reads_inputs:
        for reason, contribution in zip(reasons, contributions[-1].tolist(), strict=True):
            reason["passthrough"] = {"contribution": contribution}
    if paths := ensemble.combiner.paths(found.panel, found.weighing):
        for reason, path in zip(reasons, paths, strict=True):
            reason["path"] = path
            reason["summary"] = f'{reason["summary"][:-1]}; the cascade stopped at "{path[-1]["member"]}".'
    if features:
        for reason, (values, baseline) in zip(
            reasons, feature_values(ensemble, outputs.table, explained), strict=True
        ):
            reason["features"], reason["features_baseline"] = values, baseline
    return result, reasons


def _pivotal(ensemble: Ensemble, found: Combination, game: Contributions) -> list[bool]:
    blends, leaders = game.without_each(found.blend)
    members, rows, width = blends.shape
    at = np.arange(members * rows) % max(rows, 1)
    labels = ensemble.combiner.decide(
        blends.reshape(-1, width), leaders.ravel(), ensemble.threshold, found.panel, at
    )
    differs = labels.reshape(members, rows) != found.result.predictions
    pivotal: list[bool] = (differs.T & (found.weighing.weights > 0)).ravel().tolist()
    return pivotal


def _of_classes(
    ensemble: Ensemble,
    found: Combination,
    result: Result,
    explained: Indices,
    contributions: Floats,
    pivotal: list[bool],
) -> list[dict[str, Any]]:
    classes, names = result.classes or (), result.names
    keys = [label_text(label) for label in classes]
    cast = zip(
        result.votes.ravel().tolist(),
        dicts(keys, found.panel.values.transpose(1, 0, 2).ravel().tolist()),
        cycle([member.gives == "probabilities" for member in ensemble.members]),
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
        for vote, shares, given, weight, gain, decisive in cast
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
    reasons = []
    for prediction, chosen, blend, agreeing, strongest, voters in rows:
        opening = "The answer is" if prediction >= 0 else "There is no answer, since at best it is"
        support = ", from one member alone"
        if len(voters) > 1:
            most = names[strongest]
            support = f': {agreeing} of {len(voters)} members voted for it, and "{most}" contributed most'
        summary = f'{opening} "{keys[chosen]}" with {round(100 * blend[chosen])}%{support}.'
        reasons.append({"members": voters, "agreement": agreeing / len(voters), "summary": summary})
    return reasons


def _of_numbers(result: Result, contributions: Floats) -> list[dict[str, Any]]:
    cast = zip(
        result.votes.ravel().tolist(), cycle(result.weights.ravel().tolist()), contributions.ravel().tolist()
    )
    members = result.by_member(
        {"vote": vote, "weight": weight, "contribution": gain} for vote, weight, gain in cast
    )
    strongest = np.where(result.ran, np.abs(contributions), -1).argmax(axis=1).tolist()
    reasons = []
    for prediction, m, voters in zip(result.predictions.tolist(), strongest, members, strict=False):
        votes = [voter["vote"] for voter in voters.values()]
        spread = math.dist(votes, [sum(votes) / len(votes)] * len(votes)) / math.sqrt(len(votes))
        summary = (
            f"The answer is {_short(prediction)}: the votes run from {_short(min(votes))} to "
            f'{_short(max(votes))}, and "{result.names[m]}" moved it most.'
        )
        reasons.append({"members": voters, "spread": spread, "summary": summary})
    return reasons


def _short(number: float) -> str:
    return f"{number:,.0f}" if 1e4 <= abs(number) < 1e15 else f"{number:.4g}"
