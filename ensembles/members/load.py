"""Builds a Member from a definition's entry, or from a fitted model in memory.

The model is first run in its own library, under the readings that the evidence supports. It is then compiled
as far as the engine gives the same answers.
"""

import hashlib
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from ensembles.data.schema import Label
from ensembles.members.as_read import as_read
from ensembles.members.compiled import CompiledMember
from ensembles.members.deciding import Decided, decide
from ensembles.members.evidence import Evidence
from ensembles.members.formats import clear_file_cache
from ensembles.members.inputs.infer import ColumnHints
from ensembles.members.kept_answers import KeptAnswers, code_versions
from ensembles.members.libraries import adapter_of
from ensembles.members.library_types import hashed_inputs
from ensembles.members.make_native import Tested, native_cost, smoke_test
from ensembles.members.member import REVISION, Loading, Member
from ensembles.members.messages import naming_member
from ensembles.members.native import METHODS, ModelSource, NativeMember
from ensembles.members.other_versions import STACK, blaming, other_versions_of, require_same_answers
from ensembles.members.readings import Readings
from ensembles.members.recipe import MemberRecipe, given_keys, member_key, read_dtype, read_recipe
from ensembles.members.source import FileSource, MemberFiles, fitted_steps
from ensembles.members.spec import MemberSpec
from ensembles.members.thread_limits import quiet_single_thread, with_serving_settings

NO_EVIDENCE = Evidence()


def load_member(
    name: str,
    spec: MemberSpec,
    loading: Loading,
    evidence: Evidence = NO_EVIDENCE,
    allow: Collection[str] = (),
) -> Member:
    """The member that a definition describes. `allow` are the guards that may trip."""
    with naming_member(name), quiet_single_thread():
        tested = open_member(spec, loading, evidence, allow, takes_expect=name != STACK)
        member = compile_member(tested)
        if evidence.expect and evidence.expect.compare(member, tested.member.steps[-1]).error:
            return as_native(tested, why="compiled, it differs from `expect`")
        return member


def open_member(
    spec: MemberSpec,
    loading: Loading,
    evidence: Evidence,
    allow: Collection[str],
    *,
    takes_expect: bool = True,
) -> Tested:
    """The member that a definition describes, in its own library."""
    files, key = MemberFiles(loading), member_key(spec, loading)
    try:
        origins = other_versions_of(spec, files)
        with blaming(origins):
            decided = decided_alone(
                lambda readings: read_recipe(spec, key, files, evidence, readings),
                given_keys(spec, files),
                evidence,
            )
    finally:
        clear_file_cache()
    if not decided.is_confirmed:
        tested = decided.made
        require_same_answers(origins, tested.member, tested.answered, allow, takes_expect=takes_expect)
    return decided.made


def member_of(
    name: str,
    model: Any,
    *,
    rows: Any = None,
    labels: Any = None,
    classes: Sequence[Label] | None = None,
    method: str | None = None,
    source: ModelSource | None = None,
    keys: Mapping[str, Any] = {},
    key: str | None = None,
    digest: str = "",
) -> Member:
    """A member from a fitted model, which is left unchanged.

    `source` reopens a native one that is part of a larger model, which has already settled how it is fed.
    `keys` are member keys that settle a reading.
    """
    with naming_member(name), quiet_single_thread():
        *before, last = with_serving_settings(fitted_steps(model), in_place=False)
        key = key or uuid.uuid4().hex

        def recipe_of(readings: Readings) -> MemberRecipe:
            read = last if source else as_read(last, before, bool(before), readings)
            dtype = "float64" if source else read_dtype([*before, read], readings)
            hints = ColumnHints(rows=rows, dtype=dtype, readings=readings, labels=labels)
            return MemberRecipe([*before, read], hints, key, digest, source, classes, method)

        keys = {**keys, "classes": list(classes)} if classes else keys
        return compile_member(decided_alone(recipe_of, keys, Evidence(rows, labels)).made)


def decided_alone(
    recipe_of: Callable[[Readings], MemberRecipe], keys: Mapping[str, Any], evidence: Evidence
) -> Decided[Tested]:
    return as_decided(decide(lambda readings: smoke_test(recipe_of(readings)), keys, evidence))


def as_decided(decided: Decided[Tested]) -> Decided[Tested]:
    """The same, with the readings noted in the member and covered by its key."""
    recipe, member = decided.made.recipe, decided.made.member
    recipe = replace(recipe, key=_key_as_read(recipe, member))
    member = member.with_steps(
        member.steps, key=recipe.key, readings=decided.chosen, depends_on_data=decided.depends_on_data
    )
    return replace(decided, made=decided.made._replace(recipe=recipe, member=member))


def _key_as_read(recipe: MemberRecipe, member: NativeMember) -> str:
    """A key that also covers how the file was read, since other `data` or code may read it otherwise."""
    dummies = recipe.source.dummies if isinstance(recipe.source, FileSource) else None
    read = [
        recipe.key,
        REVISION,
        code_versions(recipe.steps),
        recipe.hints.readings.values(),
        member.schema.key,
        member.feed,
        member.classes,
        dummies,
    ]
    return hashlib.sha256(repr(read).encode()).hexdigest()


@quiet_single_thread()
def compile_member(tested: Tested) -> Member:
    """A compiled member if the whole model compiles, and otherwise a native one."""
    from ensembles.engine.compiler import compile_model

    recipe, member, real, tried = tested
    if len(recipe.steps) == 1 and (why := adapter_of(recipe.steps[0]).never_compiled):
        return as_native(tested, why=why)
    # The compiler cannot make up values for a column of unknown kind, so it gets the rows that worked here.
    unknown = any(column.kind == "any" for column in member.schema.inputs)
    rows = tried if real is None and unknown else real
    method, rounded, hashed = METHODS[member.gives], member.feed.float32_inputs, hashed_inputs(member)
    nan_in_dicts = member.feed.missing == "nan"
    compiled = compile_model(
        recipe.steps, member.schema, method, member.feed, rows, rounded, hashed, nan_in_dicts=nan_in_dicts
    )
    if compiled.program:
        common = {field.name: getattr(member, field.name) for field in fields(Member)}
        common |= {"why": None, "cost": compiled.program.cost, "revision": REVISION}
        return CompiledMember(**common, program=compiled.program, output=recipe.output)
    native = recipe.steps[compiled.cut :] if compiled.front else recipe.steps[: compiled.cut or None]
    cost = native_cost(native) + (part.cost if (part := compiled.front or compiled.back) else 0)
    return as_native(
        tested, why=compiled.why, cost=cost, front=compiled.front, back=compiled.back, cut=compiled.cut
    )


def as_native(tested: Tested, **changes: Any) -> NativeMember:
    """The native member as it is stored."""
    member = tested.member.with_steps(steps := tested.recipe.steps, revision=REVISION, **changes)
    kept = KeptAnswers.of(steps, tested.answered, lambda rows: member.answer(rows, {}))
    return member.with_steps(steps, kept=kept)
