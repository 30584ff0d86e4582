"""Learns a pooled cascade that disagrees with the full soft vote on at most a given share of rows.

The method is Learn-then-Test with fixed-sequence testing. The design rows give a sequence of cascades, from
the one that stops fewest rows early to the one that stops most. The other rows test them in that order with a
binomial test, and the first to fail ends the search. Because the order is fixed, the chance of any false pass
is that of a single test, however long the sequence.
"""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from ensembles.combiners.fit_data import SEED, FitData
from ensembles.data.table import Floats, Indices
from ensembles.metrics import percentile_ranks

ALPHA = 0.05  # the chance that a learned cascade breaks its limit
MIN_DESIGN_ROWS = 100
MAX_DESIGN_ROWS = 4000
MAX_ORDERS = 24
# The price of one disagreement, in units of one row's full vote. Each price gives one cascade.
PRICES = np.geomspace(1e6, 1e-2, 160)
# The prior intercept and slope for the log-odds of a disagreement, against the rank of a row's confidence.
PRIOR = np.array([0.0, -10.0])

Flags = NDArray[np.bool_]


def rows_needed(limit: float) -> int:
    """The fewest rows with which the binomial test can pass, which it then does only with no disagreement."""
    return math.ceil(math.log(ALPHA) / math.log1p(-limit))


def certified_stages(fit_data: FitData, limit: float) -> tuple[Indices, tuple[float, ...]]:
    from scipy.special import bdtr

    costs = np.array([max(member.cost, 1e-9) for member in fit_data.roster.members])
    costs /= costs.sum()
    rows = np.random.default_rng(SEED).permutation(len(fit_data))
    spare = min(len(rows) // 3, len(rows) - rows_needed(limit), MAX_DESIGN_ROWS)
    if spare >= MIN_DESIGN_ROWS:
        design, rows = rows[:spare], rows[spare:]
        plans = [_design(fit_data, design, order, costs, limit) for order in _orders(costs)]
        _, order, sequence = min(plans, key=lambda plan: plan[0])
    else:
        # No row can be spared, so the design sees only the confidences, never which rows disagree.
        order = costs.argsort(kind="stable")
        confidences, _ = _replay(fit_data, rows, order)
        risks = [_expit(PRIOR[0] + PRIOR[1] * _ranks(stage)) for stage in confidences]
        sequence = _thresholds(confidences, risks, costs[order])
    confidences, differs = _replay(fit_data, rows, order)
    best, least = np.full(len(order) - 1, np.inf), 1.0
    for thresholds in sequence:
        exits = _exits(confidences, thresholds)
        if bdtr(np.count_nonzero(differs[exits, np.arange(len(rows))]), len(rows), limit) > ALPHA:
            break
        if (cost := costs[order].cumsum()[exits].mean()) < least:
            best, least = thresholds, cost
    return order, tuple(best.tolist())


def _orders(costs: Floats) -> list[Indices]:
    """The orders to try: all for a few members, else cheapest first with one member moved to the front."""
    cheapest = costs.argsort(kind="stable")
    if math.factorial(min(len(costs), 10)) <= MAX_ORDERS:
        return [np.array(order) for order in itertools.permutations(cheapest)]
    tried = max(1, 4 * MAX_ORDERS // len(costs))
    return [np.array([m, *cheapest[cheapest != m]]) for m in cheapest[:tried]]


def _replay(fit_data: FitData, rows: Indices, order: Indices) -> tuple[Floats, Flags]:
    """As stages by rows: the confidence (the last stage needs none), and whether stopping there disagrees."""
    means = fit_data.panel.values[:, rows][order].cumsum(axis=0) / np.arange(1, len(order) + 1)[:, None, None]
    answers = fit_data.answers_to(means.reshape(-1, means.shape[2])).reshape(means.shape[:2])
    return means[:-1].max(axis=2), answers != answers[-1]


def _exits(confidences: Floats, thresholds: Floats) -> Indices:
    sure = np.vstack([confidences >= thresholds[:, None], np.ones(confidences.shape[1], dtype=bool)])
    exits: Indices = sure.argmax(axis=0)
    return exits


def _design(
    fit_data: FitData, rows: Indices, order: Indices, costs: Floats, limit: float
) -> tuple[float, Indices, Floats]:
    """The expected cost of a row under this order, the order, and its sequence of thresholds."""
    confidences, differs = _replay(fit_data, rows, order)
    risks = [_risk(stage, wrong) for stage, wrong in zip(confidences, differs, strict=False)]
    sequence = _thresholds(confidences, risks, costs[order])
    by_stage = np.vstack([*risks, np.zeros(len(rows))])
    promised = 1.0
    for thresholds in sequence:
        exits = _exits(confidences, thresholds)
        if by_stage[exits, np.arange(len(rows))].mean() > 0.7 * limit:  # The test needs a margin.
            break
        promised = min(promised, costs[order].cumsum()[exits].mean())
    return promised, order, sequence


def _thresholds(confidences: Floats, risks: list[Floats], costs: Floats) -> Floats:
    """Prices by stages, by backward induction: each stage takes the threshold that saves the most cost."""
    rows = confidences.shape[1]
    thresholds = np.empty((len(PRICES), len(confidences)))
    ahead = np.zeros((len(PRICES), rows))  # what each row still costs once the next stage has run
    for stage in reversed(range(len(confidences))):
        stopping, going = PRICES[:, None] * risks[stage], ahead + costs[stage + 1]
        surest = np.argsort(-confidences[stage], kind="stable")
        levels = confidences[stage][surest]
        ends = np.append(np.diff(levels) < 0, True).nonzero()[0]  # equal confidences stop together
        savings = (going - stopping)[:, surest].cumsum(axis=1)[:, ends]
        thresholds[:, stage] = np.where(savings.max(axis=1) > 0, levels[ends][savings.argmax(axis=1)], np.inf)
        ahead = np.where(confidences[stage] >= thresholds[:, stage, None], stopping, going)
    return thresholds


def _risk(confidences: Floats, differs: Flags) -> Floats:
    """Each row's chance of a disagreement: a penalised logistic regression, so that none is exactly 0."""
    features = np.column_stack([np.ones(len(confidences)), _ranks(confidences)])
    penalty = np.diag([0.1, 0.02])  # a ridge penalty toward PRIOR
    curve = PRIOR.copy()
    for _ in range(25):  # Newton's method, with capped steps
        risks = _expit(features @ curve)
        slope = features.T @ (risks - differs) + penalty @ (curve - PRIOR)
        step = np.linalg.solve(features.T * (risks * (1 - risks)) @ features + penalty, slope)
        curve -= step / max(1.0, np.abs(step).max() / 3)
    return _expit(features @ curve)


def _ranks(values: Floats) -> Floats:
    """Ranks from 0 to 1. Unlike probabilities, they mean the same however a member is calibrated."""
    return percentile_ranks(values, values)


def _expit(odds: Floats) -> Floats:
    chances: Floats = 1 / (1 + np.exp(-odds.clip(-40, 40)))
    return chances
