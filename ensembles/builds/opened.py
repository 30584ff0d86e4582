"""A fitted scikit-learn ensemble taken apart, as `from:` asks: its learners and how it combines them."""

from dataclasses import dataclass
from typing import Any

from pydantic import InstanceOf

from ensembles.combiners.combiner import Combiner, CombinerOptions
from ensembles.combiners.fit_data import FitData
from ensembles.combiners.panel import Roster
from ensembles.combiners.stack import fitted_stack
from ensembles.combiners.vote import Vote
from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.members.member import Loading, Member
from ensembles.members.native import Source
from ensembles.stored import stored


@stored("opened")
@dataclass(frozen=True, eq=False)
class Opened:
    roster: Roster
    schema: Schema
    type: str
    combines: Vote | Member  # a vote, or a stack's meta-learner
    passthrough: bool = False


@stored("learner")
@dataclass(frozen=True)
class Learner:
    """Where a learner that runs natively is found again."""

    whole: Source
    index: int
    example: Table | None = None  # for the meta-learner

    def open(self, loading: Loading) -> Any:
        from ensembles.builds.opening import reopen

        return reopen(self.whole.open(loading), self.index, self.example)


class OpenedOptions(CombinerOptions):
    """The combiner that the file has."""

    opened: InstanceOf[Opened]

    @property
    def learns(self) -> bool:
        return False

    def written(self) -> dict[str, Any]:
        combines, passthrough = self.opened.combines, self.opened.passthrough
        own = {"kind": "vote", "voting": combines.voting} if isinstance(combines, Vote) else {"kind": "stack"}
        return own | ({"passthrough": True} if passthrough else {}) | {"from": self.opened.type}

    def check(self, fit_data: FitData) -> None:
        """The file's own combiner suits its own learners."""

    def learn(self, fit_data: FitData) -> Combiner:
        combines = self.opened.combines
        if isinstance(combines, Vote):
            return combines
        return fitted_stack(combines, fit_data, on_labels=False, passthrough=self.opened.passthrough)
