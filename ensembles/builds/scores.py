"""How well answers match labels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.combiners.combine import combine
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import FitData, placements
from ensembles.data.table import Floats
from ensembles.result import Result

Scores = dict[str, float | None]


class Guesses(NamedTuple):
    """One model's answers on `data`."""

    answers: NDArray[Any]  # classes (-1 for none), or numbers
    values: Floats | None  # rows by classes: what ranks the rows
    calibrated: bool = True  # whether `values` are probabilities

    @classmethod
    def of(cls, result: Result) -> "Guesses":
        return cls(result.predictions, result.probabilities)


def member_guesses(fit_data: FitData) -> list[Guesses]:
    votes, classified = fit_data.panel.votes(), not fit_data.roster.is_regression
    return [
        Guesses(
            votes[:, m], fit_data.panel.values[m] if classified else None, member.gives == "probabilities"
        )
        for m, member in enumerate(fit_data.roster.members)
    ]


def out_of_fold(options: CombinerOptions, fit_data: FitData) -> Result:
    """Each row's answer from a combiner that was learned without it."""
    folds = fit_data.folds()
    results = [
        combine(
            fit_data.roster, options.learn(fit_data[seen]), fit_data.threshold, fit_data.outputs[unseen]
        ).result
        for seen, unseen in folds
    ]
    return Result.concat(results)[np.concatenate([unseen for _, unseen in folds]).argsort()]


def scores(guesses: Guesses, fit_data: FitData) -> Scores:
    """A score that these rows cannot give, such as AUC from one class, is None."""
    answers, truth = guesses.answers, fit_data.truth
    if guesses.values is None:
        squared, variance = float(np.square(answers - truth).mean()), float(truth.var())
        r2 = 1 - squared / variance if variance else None
        return _finite({"rmse": squared**0.5, "mae": float(np.abs(answers - truth).mean()), "r2": r2})
    found: Scores = {
        "accuracy": float((answers == truth).mean()),
        "auc": auc(guesses.values, truth),
        "log_loss": float(log_losses(guesses.values, truth).mean()) if guesses.calibrated else None,
    }
    if fit_data.roster.width == 2:
        positive = fit_data.threshold[0] if fit_data.threshold else 1
        said, real = answers == positive, truth == positive
        found["precision"] = float(real[said].mean()) if said.any() else None
        found["recall"] = float(said[real].mean()) if real.any() else None
        found["positive_rate"] = float(said.mean())
    if (answers < 0).any():
        found["abstained"] = float((answers < 0).mean())
    return _finite(found)


def _finite(found: Scores) -> Scores:
    return {
        name: score if score is not None and np.isfinite(score) else None for name, score in found.items()
    }


def log_losses(probabilities: Floats, truth: NDArray[Any]) -> Floats:
    losses: Floats = -np.log(probabilities[np.arange(len(truth)), truth].clip(np.finfo(float).eps, 1))
    return losses


def auc(values: Floats, truth: NDArray[Any]) -> float | None:
    parts = auc_parts(values, truth)
    return None if parts is None else parts[0]


def auc_parts(values: Floats, truth: NDArray[Any]) -> tuple[float, Floats] | None:
    """The mean over the classes of the AUC of each against the rest; and each row's influence on it."""
    present = np.unique(truth)
    if len(present) < 2:
        return None
    areas, influence = [], np.zeros(len(truth))
    for k in present[1:] if values.shape[1] == 2 else present:
        own = truth == k
        ours, theirs = values[own, k], values[~own, k]
        above, below = placements(ours, theirs), 1 - placements(theirs, ours)
        areas.append(above.mean())
        influence[own] += (above - areas[-1]) / own.mean()
        influence[~own] += (below - areas[-1]) / (~own).mean()
    return float(np.mean(areas)), influence / len(areas)
