"""The one path from members' outputs to a Result: weigh the members, blend their ballots, then decide."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.combiners.combiner import Combiner, Weighing
from ensembles.combiners.panel import Panel, Roster
from ensembles.data.table import Floats
from ensembles.decisions.threshold import Threshold
from ensembles.members.outputs import Outputs
from ensembles.result import Result


class Combination(NamedTuple):
    """A Result, with the intermediate values that explanations and descriptions are made from."""

    result: Result
    panel: Panel
    weighing: Weighing
    ballots: Floats  # members by rows by classes
    blend: Floats  # rows by classes; for regression, one column


def combine(roster: Roster, combiner: Combiner, threshold: Threshold | None, outputs: Outputs) -> Combination:
    panel = Panel(roster, outputs)
    weighing = combiner.weigh(panel)
    ballots = combiner.ballots(panel)
    blend, leaders = combiner.blend(ballots, weighing.weights, outputs.table)
    predictions: NDArray[Any]
    if roster.is_regression:
        predictions, probabilities = blend[:, 0], None
    else:
        leaders = leaders if weighing.leaders is None else weighing.leaders
        predictions, probabilities = combiner.decide(blend, leaders, threshold, panel, None), blend
    votes, shares, ran = panel.votes(), weighing.shares, panel.ran
    if shares.ndim != ran.ndim:  # A Result holds both by member, or both by row and member.
        shares, ran = np.broadcast_to(shares, votes.shape).copy(), np.broadcast_to(ran, votes.shape).copy()
    result = Result(
        roster.classes, roster.names, predictions, probabilities, votes, shares, ran, weighing.exits
    )
    return Combination(result, panel, weighing, ballots, blend)
