"""Why an ensemble answered as it did: what each member said, and how much that counted."""

from dataclasses import replace
from typing import Any

import numpy as np

from ensembles.combiners.game import Game
from ensembles.combiners.panel import Indices
from ensembles.ensemble import Answer, Ensemble
from ensembles.features import feature_values
from ensembles.outputs import Outputs
from ensembles.result import Result, label_text
from ensembles.table import Floats


def explain(ensemble: Ensemble, outputs: Outputs, features: bool) -> tuple[Result, list[dict[str, Any]]]:
    found = ensemble.answer(outputs)
    result = replace(
        found.result, ran=found.result.ran.copy()
    )  # a tie that might have been asks a member too
    game = Game(
        ensemble.combiner,
        found.ballots,
        found.weighing.weights,
        outputs.table,
        ensemble.baselines,
        ensemble.example,
    )
    if result.classes is None:
        explained = np.zeros(len(result), dtype=np.intp)
    else:
        explained = np.where(result.predictions < 0, found.blend.argmax(axis=1), result.predictions)
    contributions, baselines = game.shapley(explained)
    by_member = contributions[: len(result.names)].T
    if result.classes is None:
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


def _pivotal(ensemble: Ensemble, found: Answer, game: Game) -> list[list[bool]]:
    blends, leaders = game.without_each(found.blend)
    members, rows, width = blends.shape
    at = np.arange(members * rows) % max(rows, 1)
    labels = ensemble.combiner.decide(
        blends.reshape(-1, width), leaders.ravel(), ensemble.threshold, found.panel, at
    )
    differs = labels.reshape(members, rows) != found.result.predictions
    pivotal: list[list[bool]] = (differs.T & (found.weighing.weights > 0)).tolist()
    return pivotal


def _of_classes(
    ensemble: Ensemble,
    found: Answer,
    result: Result,
    explained: Indices,
    contributions: Floats,
    pivotal: list[list[bool]],
) -> list[dict[str, Any]]:
    classes, names = result.classes or (), result.names
    keys = [label_text(label) for label in classes]
    gives = [member.gives == "probabilities" for member in ensemble.members]
    values = found.panel.values.transpose(1, 0, 2).tolist()
    votes, gains, blends = result.votes.tolist(), contributions.tolist(), found.blend.tolist()
    reasons = []
    rows = zip(_voters(result), explained.tolist(), result.predictions.tolist(), strict=True)
    for i, (voters, chosen, prediction) in enumerate(rows):
        vote, value, gain, decisive = votes[i], values[i], gains[i], pivotal[i]
        members = {
            names[m]: {
                "vote": classes[vote[m]],
                "probabilities": dict(zip(keys, value[m], strict=True)) if gives[m] else None,
                "weight": weight,
                "contribution": gain[m],
                "pivotal": decisive[m],
            }
            for m, weight in voters.items()
        }
        agreeing = [vote[m] for m in voters].count(chosen)
        lead = f'"{keys[chosen]}" with {blends[i][chosen]:.0%}'
        opening = (
            f"The answer is {lead}" if prediction >= 0 else f"There is no answer, since at best it is {lead}"
        )
        if len(voters) == 1:
            support = "from one member alone"
        else:
            strongest = names[max(voters, key=gain.__getitem__)]
            support = f'{agreeing} of {len(voters)} members voted for it, and "{strongest}" contributed most'
        summary = f"{opening}{',' if len(voters) == 1 else ':'} {support}."
        reasons.append({"members": members, "agreement": agreeing / len(voters), "summary": summary})
    return reasons


def _of_numbers(result: Result, contributions: Floats) -> list[dict[str, Any]]:
    names, reasons = result.names, []
    rows = zip(
        _voters(result),
        result.votes.tolist(),
        contributions.tolist(),
        result.predictions.tolist(),
        strict=True,
    )
    for voters, vote, gain, prediction in rows:
        members = {
            names[m]: {"vote": vote[m], "weight": w, "contribution": gain[m]} for m, w in voters.items()
        }
        cast = [vote[m] for m in voters]
        mean = sum(cast) / len(cast)
        spread = (sum([(number - mean) * (number - mean) for number in cast]) / len(cast)) ** 0.5
        strongest = names[max(voters, key=lambda m: abs(gain[m]))]
        summary = (
            f"The answer is {_short(prediction)}: the votes run from {_short(min(cast))} to "
            f"{_short(max(cast))}, "
            f'and "{strongest}" moved it most.'
        )
        reasons.append({"members": members, "spread": spread, "summary": summary})
    return reasons


def _voters(result: Result) -> list[dict[int, float]]:
    """For each row, the members that ran and their weights."""
    weights, ran = np.atleast_2d(result.weights).tolist(), np.atleast_2d(result.ran).tolist()
    rows = [{m: w for m, w in enumerate(row) if did[m]} for row, did in zip(weights, ran, strict=True)]
    return rows * len(result) if result.ran.ndim == 1 else rows


def _short(number: float) -> str:
    return f"{number:,.0f}" if 1e4 <= abs(number) < 1e15 else f"{number:.4g}"
