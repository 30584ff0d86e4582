"""Ensembles with steps after the combiner, and fits on outputs that are known in advance."""

from functools import cache

import numpy as np
import pytest

import ensembles
from ensembles.builds.fitting import Fitting
from ensembles.decisions.options import DecisionOptions
from ensembles.definition.model import parse_combiner
from tests.ensembles.samples import table, trio

TWO, THREE, NUMBERS = ("no", "yes"), ("high", "low", "mid"), ()
POOL = 20_000


def built(classes=TWO, combiner=None, rows=1000, **steps):
    X, y = table(rows, 1, classes)
    return ensembles.build(trio(classes), combiner, X=X, y=y, **steps)


def refusal(*arguments, **keys):
    with pytest.raises(ensembles.VotaryError) as raised:
        built(*arguments, **keys)
    return raised.value


def mean_of(classes, rows):
    """What the members' own libraries give, averaged."""
    method = "predict_proba" if classes else "predict"
    return np.mean([getattr(model, method)(rows) for model in trio(classes).values()], axis=0)


def codes(labels, classes):
    return np.searchsorted(classes, labels)


@cache
def pool(classes):
    """The members' outputs for many rows, which stand for the population."""
    return built(classes, rows=POOL).built.fit_data


def resampled(classes, rows, count, combiner="vote", **steps):
    """For each of `count` samples to learn from, the answers for the whole pool."""
    everything, random = pool(classes), np.random.default_rng(0)
    for _ in range(count):
        fit_data = everything[random.choice(POOL, rows)].with_steps(DecisionOptions(**steps))
        yield Fitting(parse_combiner(combiner), fit_data).combine(everything.outputs).result
