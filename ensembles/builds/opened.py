"""The stored form of `from:`: a fitted scikit-learn ensemble as members, and the combiner that it had."""

from dataclasses import dataclass
from typing import Any

from pydantic import InstanceOf

from ensembles.builds.sklearn_ensembles import learner_model
from ensembles.combiners.combiner import Combiner, CombinerOptions
from ensembles.combiners.fit_data import FitData
from ensembles.combiners.panel import Roster
from ensembles.combiners.stack import fitted_stack
from ensembles.combiners.vote import Vote
from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.members.member import Loading, Member
from ensembles.members.native import ModelSource
from ensembles.stored import stored


@stored("opened")
@dataclass(frozen=True, eq=False)
class Opened:
    roster: Roster
    schema: Schema
    type: str  # the ensemble's class in scikit-learn
    combines: Vote | Member  # a vote, or a stack's meta-learner
    passthrough: bool = False
    depends_on_data: bool = False


@stored("learner")
@dataclass(frozen=True)
class Learner:
    """The `ModelSource` of one learner: the source of the whole ensemble, and the learner's place in it."""

    whole: ModelSource
    index: int
    example: Table | None = None  # set only for a stack's meta-learner, whose preprocessing is rebuilt on it

    def open(self, loading: Loading) -> Any:
        return learner_model(self.whole.open(loading), self.index, self.example)


class OpenedOptions(CombinerOptions):
    """Stands for the fitted ensemble's own combiner, when the definition names none."""

    opened: InstanceOf[Opened]

    @property
    def learns(self) -> bool:
        return False

    def written(self) -> dict[str, Any]:
        combines, passthrough = self.opened.combines, self.opened.passthrough
        own = {"kind": "vote", "voting": combines.voting} if isinstance(combines, Vote) else {"kind": "stack"}
        return own | ({"passthrough": True} if passthrough else {}) | {"from": self.opened.type}

    def check(self, fit_data: FitData) -> None:
        """There is nothing to check: the combiner was fitted together with these learners."""

    def learn(self, fit_data: FitData) -> Combiner:
        combines = self.opened.combines
        if isinstance(combines, Vote):
            return combines
        return fitted_stack(combines, fit_data, on_labels=False, passthrough=self.opened.passthrough)
