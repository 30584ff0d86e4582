"""Members' outputs for a `data` that they were trained on: from their fold models, or from their `oof`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.builds.leaks.evidence import in_classes_of, on_scale_of
from ensembles.builds.leaks.fold_checks import fold_mismatch, oof_fault, unnamed_fold
from ensembles.builds.prebuilt import Position
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.panel import Roster
from ensembles.combiners.vote import VoteOptions
from ensembles.data.schema import fold_name, spelled
from ensembles.data.table import Floats, Indices, Table
from ensembles.definition.model import Definition
from ensembles.ensemble import Nested
from ensembles.errors import BuildError, InputError, listed, quoted
from ensembles.files import natural_key
from ensembles.members.folds import Folded
from ensembles.members.member import Member, Output
from ensembles.members.messages import naming_member
from ensembles.members.oof import bad_oof, read_oof
from ensembles.members.outputs import Outputs
from ensembles.members.spec import MemberSpec


class FoldColumn(NamedTuple):
    name: str
    values: list[str]  # the distinct ones, in sorted order
    folds: Indices  # each row's index in `values`

    @classmethod
    def of(cls, name: str, cells: Any) -> "FoldColumn":
        """Numbers are sorted by size, and text in the natural order that the models' files have."""
        import pandas as pd

        codes, distinct = pd.factorize(pd.Series(list(cells), dtype=object).map(spelled, na_action="ignore"))
        texts = [text.strip() for text in distinct]
        if (missing := np.array([*(not text for text in texts), True])[codes]).any():
            message = "the fold is missing. Fill it in, or remove the row."
            raise InputError(message, code="bad_folds", row=int(missing.argmax()), column=name)
        try:
            texts = [spelled(float(text)) for text in texts]
            values = sorted(set(texts), key=float)
        except ValueError:
            values = sorted(set(texts), key=natural_key)
        places = {value: place for place, value in enumerate(values)}
        return cls(name, values, np.array([places[text] for text in texts], dtype=np.intp)[codes])


@dataclass(frozen=True)
class Training:
    """What a definition says of how its members were trained on the rows of `data`."""

    column: FoldColumn | None = None
    oof: Mapping[Position, Callable[[], Any]] = field(default_factory=dict)  # each gives a frame or an array
    # Without `column`: those of `data` that could be it. It is called only for a member with `folds`.
    candidates: Callable[[], list[FoldColumn]] = list
    is_checked: bool = False  # as that of a bundle was, when it was built


NOT_TRAINED = Training()


@dataclass
class OutOfFold:
    """Finds the out-of-fold outputs for `sample`, the rows that a build uses of the `rows` in `data`."""

    training: Training
    rows: int
    sample: Indices
    combiner: CombinerOptions | None
    checks: bool  # whether to look for a `fault`
    fault: tuple[str, dict[str, str]] | None = None  # the first, as a guard's finding

    def outputs(
        self, roster: Roster, served: Outputs, labels: NDArray[Any] | None, within: Position = ()
    ) -> tuple[Outputs, tuple[str, ...]]:
        """The members' outputs, and the names of those for which they are not the `served` ones."""
        known: dict[str, Output] = {}
        trained = []
        for name, member in zip(roster.names, roster.members, strict=True):
            own = in_classes_of(member, roster, labels)
            output = self._of(member, (*within, name), served, own)
            trained += [name] * (output is not None)
            output = output or served.of(member)
            # Outputs are kept by the member's key, so one model cannot have two.
            if not np.array_equal(known.setdefault(member.key, output).values, output.values):
                raise BuildError(
                    f"Member {quoted(name)} is the same model as another, with other out-of-fold answers. "
                    "Give both the same `oof`, or remove one.",
                    code="bad_oof",
                    member=(*within, name)[0],
                )
        return (Outputs(served.table, known) if trained else served), tuple(trained)

    def _of(
        self, member: Member, position: Position, served: Outputs, labels: NDArray[Any] | None
    ) -> Output | None:
        column, name = self.training.column, ".".join(position)
        folds = column.folds[self.sample] if column else None
        output, fault, checks = None, None, self.checks and not (self.training.is_checked or self.fault)
        if position in self.training.oof:
            frame = self.training.oof[position]()
            with naming_member(name):
                values, votes = read_oof(frame, member, self.rows)
                if member.gives == "scores" and not isinstance(self.combiner, VoteOptions | None):
                    raise bad_oof(
                        "holds labels, and this combiner would be served the model's decision scores. Give "
                        "the member `folds`, or wrap it in CalibratedClassifierCV."
                    )
            output = Output(values[self.sample], None if votes is None else votes[self.sample])
            if checks:
                fault = oof_fault(member, output, served.of(member), labels, self.rows)
        elif isinstance(member, Nested):
            return self._nested(member, position, served.table.to(member.schema), labels)
        elif column is None or folds is None:
            if checks and isinstance(member, Folded) and labels is not None:
                whole = (each for each in self.training.candidates() if len(each.folds) == self.rows)
                columns = {each.name: each.folds[self.sample] for each in whole}
                fault = unnamed_fold(member, served.table.to(member.schema), labels, columns, self.rows)
        elif isinstance(member, Folded):
            _require_count(name, member, column)
            table = served.table.to(member.schema)
            output = member.out_of_fold(table, folds)
            if checks:
                fault = fold_mismatch(member, table, labels, folds, column.values, self.rows)
        else:
            raise _needs_folds(name)
        if fault:
            self.fault = f"Member {quoted(name)} ({member.type}) {fault}", {"member": position[0]}
        return output

    def _nested(
        self, member: Nested, position: Position, table: Table, labels: NDArray[Any] | None
    ) -> Output | None:
        """Its own build has the answers for the rows that its own combiner learned from."""
        inner, held = member.ensemble, member.ensemble.held_out
        found = held.find(table) if held and held.trained else np.full(len(table), -1)
        values: Floats | None
        if (found >= 0).all():
            answers, values = np.zeros(len(table), np.intp), np.zeros((len(table), inner.roster.width))
        elif self.training.column or any(at[: len(position)] == position for at in self.training.oof):
            outputs = self.outputs(inner.roster, Outputs(table), on_scale_of(inner, labels), position)[0]
            result = inner.combine(outputs).result
            answers, values = result.predictions, result.probabilities
        else:
            return None
        if held and held.trained:
            answers, values = held.out_of_fold(found, answers, values)
        if member.is_regression:
            return Output(answers[:, None].astype(float))
        assert values is not None
        return Output(values, answers)


def check_keys(definition: Definition, *, has_data: bool) -> None:
    """Refuse the keys that cannot go together, before any model is loaded."""
    data = definition.data
    if (spec := definition.from_) and (spec.folds or spec.oof or (data and data.fold)):
        raise BuildError(
            "`from` opens one fitted ensemble, and takes no `folds`, `oof` or `data.fold`. List the models "
            "under `members`, or give `data` that it has not seen.",
            code="bad_definition",
        )
    if data and data.fold and data.target and fold_name(data.fold) == fold_name(data.target):
        raise BuildError(
            "`data` has the same column as `fold` and as `target`. Name the one that holds each row's fold.",
            code="bad_definition",
        )
    for name, member in definition.members.items():
        if isinstance(member, MemberSpec) and member.oof and not has_data:
            raise BuildError(
                f"Member {quoted(name)} has `oof`, which goes row for row with `data`. Add "
                "`data: {path: FILE, target: COLUMN}` with the training table, or leave `oof` out.",
                code="needs_data",
                member=name,
            )


def _needs_folds(name: str) -> BuildError:
    return BuildError(
        f"Member {quoted(name)} has neither `folds` nor `oof`, and `data` has a `fold`, so it is the "
        "training table. Give the member its fold models or its out-of-fold answers, since it would be "
        "scored on rows that it was trained on.",
        code="needs_folds",
        member=name,
    )


def _require_count(name: str, member: Folded, column: FoldColumn) -> None:
    if len(column.values) != len(member.models):
        raise BuildError(
            f"Member {quoted(name)} has {len(member.models)} fold models, and the column "
            f"{quoted(column.name)} of `data` has {len(column.values):,} folds ({listed(column.values, 6)}). "
            "Give one model for each fold, and the column that they were trained by. Remove rows that "
            "are in no fold. A member that was trained on other folds can have `oof`.",
            code="bad_folds",
            member=name,
            column=column.name,
        )
