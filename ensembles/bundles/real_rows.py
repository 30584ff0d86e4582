"""Takes the real rows out of a stored value, for a bundle without `data`.

Rows that were only kept as samples are replaced with made-up ones. `kept_rows` refuses those that cannot be.
"""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ensembles.builds.opened import Learner
from ensembles.data.from_rows import from_rows
from ensembles.engine.program import Front, Program
from ensembles.ensemble import Ensemble, Nested
from ensembles.errors import BuildError, InputError
from ensembles.members.compiled import CompiledMember
from ensembles.members.folds import Folded
from ensembles.members.kept_answers import KeptAnswers
from ensembles.members.member import Member
from ensembles.members.native import NativeMember
from ensembles.members.smoke_checks import answered_rows, made_up_rows
from ensembles.members.thread_limits import quiet_single_thread
from ensembles.stored_parts import replace_parts

T = TypeVar("T")
Steps = TypeVar("Steps", Program, Front)


def without_real_rows(value: T) -> T:
    """`value` is an Ensemble, a Member or an Opened, and its native members are open."""
    found: Any = value
    if isinstance(value, Ensemble):
        found = replace(value, background=value.example, held_out=None)
    with quiet_single_thread():
        changed: T = replace_parts(found, Member, _member)
    return changed


def _member(member: Member) -> Member:
    if isinstance(member, Nested):
        return replace(member, ensemble=without_real_rows(member.ensemble))
    if isinstance(member, Folded):
        return replace(member, models=tuple(map(_member, member.models)))
    if isinstance(member, CompiledMember):
        return replace(member, program=_with_made_up_example(member.program, member))
    assert isinstance(member, NativeMember)
    answered = answered_rows(member, None)
    if isinstance(answered, Exception):
        raise _needs_real_row(member)
    rows, back = answered[0], member.back
    example = rows[:1].compacted()
    if back and back.example is not None:
        x = member.feed(example)
        for step in member.steps[: member.cut]:
            x = step.transform(x)
        back = replace(back, example=np.asarray(back.handover.from_native(x)))
    return replace(
        member,
        source=replace_parts(member.source, Learner, _learner),
        example=example,
        front=member.front and _with_made_up_example(member.front, member),
        back=back,
        kept=KeptAnswers.of(member.steps, rows, lambda table: member.answer(table, {})),
    )


def _learner(learner: Learner) -> Learner:
    if learner.example is None:
        return learner
    schema = learner.example.schema
    return replace(learner, example=from_rows(schema, [schema.example]))


def _with_made_up_example(steps: Steps, member: Member) -> Steps:
    rows = made_up_rows(member.schema)
    for i in range(len(rows)):
        try:
            steps.run(row := rows[i : i + 1].compacted(), {})
        except InputError:
            continue
        return replace(steps, example=row)
    raise _needs_real_row(member)


def _needs_real_row(member: Member) -> BuildError:
    return BuildError(
        f"The {member.type} answers no made-up row, so it needs a real one to warm up on. Keep `data` in the "
        "bundle.",
        code="real_rows",
    )
