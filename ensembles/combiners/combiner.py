"""The two base classes of every combiner.

`CombinerOptions` is a combiner as a definition writes it, and `learn` turns that into a `Combiner`, which is
stored. A `Combiner` weighs the members for each row, blends their ballots, and decides on an answer. The rest
of Votary asks these two classes about a combiner, and never tests for its kind.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ensembles.combiners.fit_data import FitData
from ensembles.combiners.kernels import weighted_mean
from ensembles.combiners.panel import Panel, Roster
from ensembles.data.schema import Schema
from ensembles.data.table import Floats, Indices, Table
from ensembles.decisions.threshold import Threshold, apply_threshold
from ensembles.errors import DefinitionError, quoted, suggestion
from ensembles.flaws import Flaw
from ensembles.members.member import Member
from ensembles.options import Options


class Weighing(NamedTuple):
    """How much each member counts."""

    weights: Floats  # one row of weights for all rows, or one for each row; they need not sum to 1
    shares: Floats  # the weights that replies show, which sum to 1: by member, or by row and member
    exits: Indices | None = None  # for a combiner with stages, the stage at which each row stopped
    leaders: Indices | None = None  # each row's class, if that is not the most probable one of the blend

    @classmethod
    def by_row(
        cls, weights: Floats, exits: Indices | None = None, leaders: Indices | None = None
    ) -> "Weighing":
        return cls(weights, weights / weights.sum(axis=1, keepdims=True), exits, leaders)


class Details(NamedTuple):
    """What a combiner adds to the explanation of one row."""

    fields: dict[str, Any]
    remark: str  # a clause for the end of the summary


class Combiner(ABC):
    """A subclass is a `@stored` dataclass. It needs only `weigh`, since the blend defaults to the mean."""

    @abstractmethod
    def weigh(self, panel: Panel) -> Weighing:
        """Run, through `panel`, the members that each row needs, and give their weights."""

    def audit(self, roster: Roster, schema: Schema) -> None:
        """Raise `Flaw` unless this is safe to run with these members and inputs, as a bundle must show."""
        raise Flaw(f"its combiner, {type(self).__name__}, has no `audit`")

    def ballots(self, panel: Panel) -> Floats:
        """What this combiner reads of each member, as members by rows by classes."""
        return panel.one_hot_votes() if self.counts_votes else panel.values

    def blend(self, ballots: Floats, weights: Floats, table: Table) -> tuple[Floats, Indices]:
        """For each row, a probability for each class (or the number), and the most probable class."""
        means = np.empty(ballots.shape[1:])
        leaders = np.empty(len(means), dtype=np.intp)
        weighted_mean(ballots, weights, self.counts_votes, means, leaders)
        return means, leaders

    def decide(
        self,
        values: Floats,
        leaders: Indices,
        threshold: Threshold | None,
        panel: Panel,
        rows: Indices | None,
    ) -> Indices:
        """Each row's class, or -1 to abstain. `values` and `leaders` are what `blend` gave.

        `rows` gives the panel's row for each row of `values`, unless the two have the same rows.
        """
        return apply_threshold(values, threshold) if threshold else leaders

    @property
    def counts_votes(self) -> bool:
        """Whether a ballot is the member's vote rather than its probabilities."""
        return False

    @property
    def additive(self) -> bool:
        """Whether the blend is the weighted mean, whose Shapley values have a closed form."""
        return True

    @property
    def abstains(self) -> bool:
        """Whether it may leave a row without an answer."""
        return False

    @property
    def adapts(self) -> bool:
        """Whether a server goes on refitting it to feedback. If so, it is an `Adaptive`."""
        return False

    @property
    def reads_inputs(self) -> bool:
        """Whether the blend reads the inputs as well as the ballots."""
        return False

    @property
    def models(self) -> tuple[Member, ...]:
        """The models inside the combiner, such as a stack's meta-learner. They run like members."""
        return ()

    def stage_names(self, names: Sequence[str]) -> list[str]:
        """The member at each of the stages that `Weighing.exits` counts. `names` are the members'."""
        return []

    def baselines(self, fit_data: FitData) -> Floats:
        """Members by classes: the ballot that stands in for each member when an explanation leaves it out."""
        roster = fit_data.roster
        if fit_data.has_data or roster.is_regression:
            means: Floats = self.ballots(fit_data.panel).mean(axis=1)
            return means
        uniform = np.zeros((len(roster), roster.width))
        for m, (member, place) in enumerate(zip(roster.members, roster.places, strict=True)):
            if self.counts_votes or member.gives != "scores":
                uniform[m, slice(None) if place is None else place] = 1 / len(member.classes or ())
        return uniform

    def with_shown_weights(self, fit_data: FitData) -> "Combiner":
        """This combiner, with any weights that replies only display. Cross-validation skips this step."""
        return self

    def describe(self, names: Sequence[str], weighing: Weighing | None) -> dict[str, Any]:
        """What was learned, for the ensemble's description. `weighing` is that of the rows of `data`."""
        return {}

    def details(self, panel: Panel) -> list[Details] | None:
        """For each row, what its explanation should say beyond the members' contributions."""
        return None


class CombinerOptions(Options, ABC):
    """A combiner as a definition writes it."""

    # Whether learning reads the labels. If it does, the ensemble is scored on out-of-fold answers.
    reads_labels: ClassVar[bool] = True

    @property
    @abstractmethod
    def learns(self) -> bool:
        """Whether it depends on `data`."""

    @property
    def adapts(self) -> bool:
        """Whether it has `adapt: true`."""
        return False

    @property
    def reads_inputs(self) -> bool:
        """Whether it needs the rows' inputs beside the members' outputs, so that no backtest can try it."""
        return False

    @property
    def fitted_model(self) -> str | None:
        """The file of a model that the user fitted on these members' outputs, if the options name one."""
        return None

    def written(self) -> dict[str, Any]:
        """The options as JSON, without the defaults that the definition left out."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def map_files(self, change: Callable[[str], str]) -> Self:
        """These options with each reference to a file changed, as from a path to a digest."""
        return self

    def with_member(self, name: str, weight: float | None, names: Sequence[str]) -> dict[str, Any]:
        """The options to write once a member is added or swapped. `names` are all members', after that."""
        if weight is not None:
            raise DefinitionError(
                "The combiner finds its own weights. Leave out `weight`, or change the combiner first."
            )
        return self.written()

    def without_member(self, name: str) -> dict[str, Any]:
        """The options to write once a member is removed."""
        return self.written()

    def as_for(self, stored: Combiner) -> "CombinerOptions":
        """Options that learn in the way that `stored` was learned from these, by whichever release."""
        return self

    def check_names(self, names: Sequence[str]) -> None:
        """Raise ValueError if the options do not fit the members with these names."""

    @abstractmethod
    def check(self, fit_data: FitData) -> None:
        """Raise BuildError unless it can be made from these members and this data."""

    @abstractmethod
    def learn(self, fit_data: FitData) -> Combiner:
        """The combiner. `fit_data` has passed `check`, or is a fold of one that has."""


def require_member(name: str, names: Sequence[str], option: str) -> None:
    if name not in names:
        raise ValueError(f"`{option}` names {quoted(name)}, which is not a member. {suggestion(name, names)}")
