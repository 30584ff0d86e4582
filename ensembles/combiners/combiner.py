"""What a combiner does: it weighs the members for each row, then blends their ballots into one answer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ensembles.combiners.fit_data import FitData
from ensembles.combiners.kernels import tally
from ensembles.combiners.panel import Panel
from ensembles.data.table import Floats, Indices, Table
from ensembles.decisions.threshold import Threshold, apply_threshold
from ensembles.errors import quoted, suggestion
from ensembles.members.member import Member
from ensembles.options import Options


class Weighing(NamedTuple):
    weights: Floats  # one row for all, or one for each; in any scale
    shares: Floats  # as replies show them: by member, or by row and member
    exits: Indices | None = None
    leaders: Indices | None = None  # where the answer is not simply the class that leads the blend

    @classmethod
    def by_row(
        cls, weights: Floats, exits: Indices | None = None, leaders: Indices | None = None
    ) -> "Weighing":
        return cls(weights, weights / weights.sum(axis=1, keepdims=True), exits, leaders)


class Combiner(ABC):
    """Subclasses are `@stored`. Unless they say otherwise, the blend is the weighted mean."""

    @abstractmethod
    def weigh(self, panel: Panel) -> Weighing:
        """Ask the members that are needed, for the rows that need them."""

    def ballots(self, panel: Panel) -> Floats:
        """What is read of each member: members by rows by classes."""
        return panel.marks() if self.counts_votes else panel.values

    def blend(self, ballots: Floats, weights: Floats, table: Table) -> tuple[Floats, Indices]:
        """For each row, a probability for each class (or the number), and the class that leads."""
        means = np.empty(ballots.shape[1:])
        leaders = np.empty(len(means), dtype=np.intp)
        tally(ballots, weights, self.counts_votes, means, leaders)
        return means, leaders

    def decide(
        self,
        values: Floats,
        leaders: Indices,
        threshold: Threshold | None,
        panel: Panel,
        rows: Indices | None,
    ) -> Indices:
        """The class to answer, or -1. `rows` says where `values` are in the panel, if not row for row."""
        return apply_threshold(values, threshold) if threshold else leaders

    @property
    def counts_votes(self) -> bool:
        """Whether a ballot is the member's vote rather than its probabilities."""
        return False

    @property
    def additive(self) -> bool:
        """Whether the blend is the weighted mean."""
        return True

    @property
    def abstains(self) -> bool:
        """Whether it may leave a row without an answer."""
        return False

    @property
    def reads_inputs(self) -> bool:
        """Whether the blend reads the table as well as the ballots."""
        return False

    @property
    def models(self) -> tuple[Member, ...]:
        """The combiner's own."""
        return ()

    def baselines(self, fit_data: FitData) -> Floats:
        """Members by classes: the ballot that stands in for each member when it is absent."""
        roster = fit_data.roster
        if fit_data.has_data or roster.is_regression:
            means: Floats = self.ballots(fit_data.panel).mean(axis=1)
            return means
        uniform = np.zeros((len(roster), roster.width))
        for m, (member, place) in enumerate(zip(roster.members, roster.places, strict=True)):
            if self.counts_votes or member.gives != "scores":
                uniform[m, slice(None) if place is None else place] = 1 / len(member.classes or ())
        return uniform

    def finished(self, fit_data: FitData) -> "Combiner":
        """This combiner with whatever it needs only for show, which cross-validation can do without."""
        return self

    def describe(self, names: Sequence[str], weighing: Weighing | None) -> dict[str, Any]:
        """What a user would want to see of it beyond its options. `weighing` is on `data`."""
        return {}

    def paths(self, panel: Panel, weighing: Weighing) -> list[list[dict[str, Any]]] | None:
        """For each row, the stages that it went through."""
        return None


class CombinerOptions(Options, ABC):
    """A combiner as a definition writes it."""

    takes_file: ClassVar[str | None] = None  # the option that names a file, if one does
    reads_labels: ClassVar[bool] = True  # when it learns; its scores must then be taken out of fold

    @property
    @abstractmethod
    def learns(self) -> bool:
        """Whether it depends on `data`."""

    def written(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def check_names(self, names: Sequence[str]) -> None:
        """Raise ValueError unless the members that the options name are these."""

    @abstractmethod
    def check(self, fit_data: FitData) -> None:
        """Raise BuildError unless it can be made from these members and this data."""

    @abstractmethod
    def learn(self, fit_data: FitData) -> Combiner:
        """The combiner, from a lesson that passed `check` or from most of its rows."""


def require_member(name: str, names: Sequence[str], option: str) -> None:
    if name not in names:
        raise ValueError(f"`{option}` names {quoted(name)}, which is not a member. {suggestion(name, names)}")
