"""What the requester of a change asks for, beside the change itself."""

from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, field

from ensembles.errors import quoted
from votary.changes.build_pool import Progress
from votary.errors import PreconditionError
from votary.json_types import Json
from votary.store import State
from votary.store.catalog import Catalog


def ignore(_: object) -> None:
    pass


@dataclass(frozen=True)
class ChangeOptions:
    """The options of one change, and the callbacks of whoever requested it."""

    route: str  # for the history: one of those that `HistoryEntry` lists
    allow: Collection[str] = ()  # the guards that may trip
    dry_run: bool = False
    no_worse: str | None = None  # refuse the change unless this metric is shown to be no worse
    note: str = ""  # for the history
    if_match: Container[int] | None = None  # refuse the change unless one of these versions is live
    file_names: Mapping[str, str] = field(default_factory=dict)  # by digest, for messages and the history
    canary: Json | None = None  # an experiment's keys, if the new version is to start as a canary
    progress: Progress = ignore
    on_commit: Callable[[Catalog], None] = ignore  # called within the transaction, to write more


def check_match(state: State, options: ChangeOptions) -> None:
    """Refuse a change whose If-Match does not name the live version."""
    if options.if_match is not None and (state.live or 0) not in options.if_match:
        actual = f"version {state.live} is" if state.live else "no version is"
        raise PreconditionError(
            f"If-Match does not hold: {actual} live for {quoted(state.name)}. "
            "Look at what changed, then try again."
        )
