"""What an ensemble needs of a member, however it was saved and whether or not it is compiled."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Label, Schema
from ensembles.data.table import Floats, Table
from ensembles.errors import BuildError
from ensembles.files import Files, digest_of, is_digest
from ensembles.members.readings import Chosen

Gives = Literal["probabilities", "scores", "labels", "numbers"]

# Raise this with any fix to how a file is read, and say in builds/outdated.py which members it affects.
REVISION = 3


class Output(NamedTuple):
    """A member's answer for some rows.

    `values` is a C-ordered float64 matrix. By `Member.gives` it holds: a probability for each class; the
    decision function (one column for two classes); no columns; or one column with the predicted number.
    `votes` is the index in `Member.classes` of each row's label. None means the first largest probability,
    and is all that a regressor gives.
    """

    values: Floats
    votes: NDArray[np.intp] | None = None


@dataclass(frozen=True)
class Loading:
    """The options for loading files: where they are, and what code the operator lets them run."""

    files: Files | None = None
    pickle: bool = True
    imports: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()
    _digests: dict[str, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    def path(self, reference: str) -> Path:
        """With `files`, only digests are honoured, so that a definition cannot name a path on the server."""
        return self.files.path(reference) if self.files else Path(reference)

    def digest(self, reference: str) -> str:
        """A path is hashed only once, so each build of local files needs a `Loading` of its own."""
        if not is_digest(reference) and reference not in self._digests:
            try:
                self._digests[reference] = digest_of(self.path(reference))
            except OSError as error:
                message = f"The file {reference} cannot be read: {error.strerror}."
                raise BuildError(message, code="missing_file") from None
        return self._digests.get(reference, reference)

    def shown(self, reference: str) -> str:
        """A file as a message names it."""
        return reference[:19] if is_digest(reference) else Path(reference).name


@dataclass(frozen=True, kw_only=True, eq=False)
class Member(ABC):
    """One model of an ensemble. It has no name, so that versions and arms can share it under any name.

    Subclasses are `@stored`.
    """

    key: str  # a hash of the file, the member's keys and how they were read: equal keys, equal outputs
    digest: str  # of its file
    type: str  # the model, as its library calls it
    schema: Schema
    classes: tuple[Label, ...] | None  # None for a regressor
    gives: Gives
    why: str | None  # why it is not compiled, or None if it is
    cost: float  # nanoseconds a row in a large batch, estimated rather than timed so that builds repeat
    readings: tuple[Chosen, ...] = ()  # what its build decided where the keys were silent
    revision: int = 0  # the `REVISION` of the code that read it
    depends_on_data: bool = False  # whether other `data` could make a build read it differently

    @property
    def compiled(self) -> bool:
        """Whether Votary's kernels run all of it. Otherwise it is native, and `why` gives the reason."""
        return self.why is None

    @property
    def is_regression(self) -> bool:
        return self.classes is None

    @abstractmethod
    def run(self, table: Table, shared: dict[Any, Any]) -> Output:
        """Answer for rows in this member's schema, or raise InputError with the row and column.

        `shared` is the same dict for all members that see these rows, to keep their common preprocessing.
        """

    @abstractmethod
    def warm(self, loading: Loading) -> None:
        """Do whatever the first request would otherwise wait for. May be called more than once."""
