"""A short cut for `predict` and `predict_proba` in Python, if the answer is simply the only member's.

It leaves out the panel, the blend and the Result, which cost more than a small model does. It words no
refusal: where it has no answer, the usual path gives the answer or the error.
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.combiners.combiner import Combiner
from ensembles.combiners.kernels import find_votes
from ensembles.combiners.panel import Roster
from ensembles.combiners.vote import Vote
from ensembles.data.from_frames import FEW_ROWS, as_blocks, as_table
from ensembles.data.schema import Schema
from ensembles.engine.in_place import InPlace
from ensembles.engine.steps.trees import SLICE
from ensembles.engine.strided import Strided
from ensembles.errors import InputError
from ensembles.members.compiled import CompiledMember
from ensembles.members.inputs.as_given import AsGiven
from ensembles.members.member import Output
from ensembles.members.native import NativeMember
from ensembles.members.postprocess import as_output
from ensembles.slicing import Slicing

# A slice is scanned and then scored while it is still in the cache, and has enough rows to pay for its calls.
_SLICE_CELLS = 1 << 19


@dataclass(frozen=True, eq=False)
class OnlyMember(ABC):
    is_regression: bool
    decides: bool  # whether the ensemble's predictions are the member's too, and not only its probabilities
    slicing: Slicing  # the ensemble's

    @staticmethod
    def of(
        roster: Roster, schema: Schema, combiner: Combiner, slicing: Slicing, *, has_threshold: bool
    ) -> "OnlyMember | None":
        """None unless the combiner passes one member's probabilities or numbers on unchanged."""
        member = roster.members[0]
        if len(roster) > 1 or roster.places[0] is not None or member.schema.key != schema.key:
            return None
        # Multiplying by any other weight, and then dividing by it, could change the last bit.
        if type(combiner) is not Vote or combiner.voting != "soft" or combiner.weights[0] != 1:
            return None
        decides = roster.is_regression or (
            combiner.follows_member and not (has_threshold or combiner.abstains)
        )
        if type(member) is CompiledMember:
            return _Compiled(roster.is_regression, decides, slicing, member)
        if type(member) is NativeMember and not member.front:
            return _Native(roster.is_regression, decides, slicing, member)
        return None

    def answers(self, rows: Any, *, probabilities: bool) -> NDArray[Any] | None:
        """`Result.probabilities`, or else `Result.predictions`. None leaves the rows to the usual path."""
        return self._answers(rows, probabilities) if probabilities or self.decides else None

    @abstractmethod
    def _answers(self, rows: Any, probabilities: bool) -> NDArray[Any] | None: ...

    def _wanted(self, output: Output, probabilities: bool) -> NDArray[Any]:
        if probabilities:
            return output.values
        if self.is_regression:
            return output.values[:, 0]
        if output.votes is not None:
            return output.votes
        votes = np.empty((len(output.values), 1), np.intp)
        find_votes(output.values[None], np.zeros((1, len(votes)), np.intp), votes)
        return votes[:, 0]


@dataclass(frozen=True, eq=False)
class _Native(OnlyMember):
    """Gives the model the caller's own frame, if a Table would only be converted back to that."""

    member: NativeMember

    @cached_property
    def _as_given(self) -> AsGiven:
        return AsGiven(self.member.schema, self.member.feed)

    @cached_property
    def _without_votes(self) -> NativeMember:
        return self.member.without_votes()

    def _answers(self, rows: Any, probabilities: bool) -> NDArray[Any] | None:
        shape: tuple[int, ...] = getattr(rows, "shape", ())
        # The usual path spreads a larger batch over the cores.
        if shape and shape[0] <= self.slicing.unsliced_rows and (given := self._as_given(rows)) is not None:
            with suppress(Exception):  # A library may raise anything for a bad row.
                member = self._without_votes if probabilities else self.member
                return self._wanted(member.output_of(given), probabilities)
        return None


@dataclass(frozen=True, eq=False)
class _Compiled(OnlyMember):
    """Runs a few rows as a Table, and many on the columns of the caller's own frame or array."""

    member: CompiledMember

    @cached_property
    def _in_place(self) -> InPlace | None:
        return InPlace.of(self.member.program)

    def _answers(self, rows: Any, probabilities: bool) -> NDArray[Any] | None:
        member = self.member
        shape: tuple[int, ...] = getattr(rows, "shape", ())
        if len(shape) != 2 or hasattr(type(rows), "toarray"):
            return None
        try:
            if shape[0] <= FEW_ROWS:
                return self._wanted(member.run(as_table(member.schema, rows), {}), probabilities)
            cores = self.slicing.cores(shape[0])
            # The usual path also spreads the decoding of categories over the cores.
            program = None if cores > 1 and member.schema.coded else self._in_place
            if program and (blocks := as_blocks(member.schema, rows)):
                return self._in_slices(program, Strided.of(blocks), cores, probabilities)
        except InputError:
            pass
        return None

    def _in_slices(self, program: InPlace, x: Strided, cores: int, probabilities: bool) -> NDArray[Any]:
        member, (rows, width) = self.member, x.shape
        cached = min(max(_SLICE_CELLS // width // SLICE, 1) * SLICE, self.slicing.most_rows)
        # With many classes, joining the slices' answers would cost more than the cache saves.
        joins_much = probabilities and not program.copies and 2 * len(member.classes or ()) >= width
        if cores == 1 and (joins_much or rows <= cached):
            return self._of_slice(program, x, probabilities)
        slicing = replace(self.slicing, most_rows=cached, block_rows=SLICE)
        found = slicing.gather(rows, lambda part: {"all": self._of_slice(program, x[part], probabilities)})
        return found["all"]

    def _of_slice(self, program: InPlace, x: Strided, probabilities: bool) -> NDArray[Any]:
        return self._wanted(as_output(self.member.gives, self.member.output, *program.run(x)), probabilities)
