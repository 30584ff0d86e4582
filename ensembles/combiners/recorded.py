"""Fit data from outputs that were recorded earlier. It has no inputs, and no member that could run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.combiners.fit_data import FitData
from ensembles.combiners.panel import Roster
from ensembles.data.schema import Schema
from ensembles.data.table import Floats, Table
from ensembles.decisions.threshold import Threshold
from ensembles.members.member import Loading, Member, Output
from ensembles.members.outputs import Outputs

NO_INPUTS = Schema(())


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordedMember(Member):
    """What a combiner asks about a member, without the model. So it is small, and can be pickled."""

    def run(self, table: Table, shared: dict[Any, Any]) -> Output:
        raise NotImplementedError("Its outputs are known for every row.")

    def warm(self, loading: Loading) -> None:
        """There is nothing to load."""


def recorded_fit_data(
    roster: Roster,
    threshold: Threshold | None,
    values: Sequence[Floats] | Floats,
    votes: NDArray[Any],
    labels: NDArray[Any],
) -> FitData:
    """`values` and `votes` are as a Panel gives them, and so already in the order of the roster's classes."""
    members = tuple(
        RecordedMember(
            key=each.key,
            digest=each.digest,
            type=each.type,
            schema=NO_INPUTS,
            classes=roster.classes,
            gives=each.gives,
            why=each.why,
            cost=each.cost,
        )
        for each in roster.members
    )
    known = {
        member.key: Output(values[m], None if roster.is_regression else np.ascontiguousarray(votes[:, m]))
        for m, member in enumerate(members)
    }
    outputs = Outputs(Table(NO_INPUTS, np.empty((len(labels), 0))), known)
    return FitData(Roster(roster.names, members, roster.classes), NO_INPUTS, threshold, outputs, labels)
