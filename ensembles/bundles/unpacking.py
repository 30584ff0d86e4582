"""Reads a bundle that nobody vouches for. None of its members runs here.

A member's key is a promise that equal keys give equal outputs: versions share outputs and processes by it. So
the keys in a bundle are not believed. Each member gets a new one, from the digest of the file that holds it.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ensembles import stored
from ensembles.audit import audit_ensemble, read_audited
from ensembles.builds.opened import Opened
from ensembles.builds.prebuilt import Position, native_files, tables_of
from ensembles.bundle_file import BundleFile
from ensembles.combiners.stack import Stack
from ensembles.definition.bundled import definition_in
from ensembles.definition.model import Definition
from ensembles.ensemble import Ensemble, Nested
from ensembles.files import Files
from ensembles.members.folds import Folded
from ensembles.members.member import Member
from ensembles.members.spec import MemberSpec
from ensembles.stored_parts import replace_parts

T = TypeVar("T")


class _Manifest(BaseModel):
    """The keys of a version's manifest that are read. A build works out the others again."""

    model_config = ConfigDict(strict=True)

    format: int
    ensemble: str
    parts: dict[str, str]
    members: list[str]
    description: dict[str, Any]


@dataclass(frozen=True)
class Unpacked:
    """What a bundle holds, audited."""

    definition: Definition  # with the digests of the originals
    ensemble: Ensemble
    opened: Opened | None  # the model of `from`
    # By what `written` gives for them, and then by position. Members that are written alike may still differ,
    # as when they came from two bundles whose `data` led to different readings of one file.
    members: dict[str, dict[Position, Member]]


def written(spec: MemberSpec | Definition) -> str:
    """A text that is equal for two members, or two definitions, that say the same."""
    keys = spec.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
    keys.pop("allow", None)
    if "members" in keys and keys.get("combiner") == {"kind": "vote"}:
        del keys["combiner"]
    return repr(keys)


def unpack(bundle: BundleFile, files: Files) -> Unpacked:
    """`files` is a scratch folder. It gets each of the bundle's files, once that has passed its digest."""
    definition = definition_in(bundle)
    try:
        manifest = _Manifest.model_validate(bundle.manifest)
    except ValidationError:
        raise bundle.refusal("its manifest is malformed") from None
    stored.require_format(manifest.format)
    bundle.require({manifest.ensemble, *manifest.parts.values()} <= bundle.digests, "a part is missing")
    for digest in bundle.digests:
        with files.location(digest).open("wb") as out:
            bundle.copy(digest, out)

    parts = {
        digest: read_audited(files.path(digest), Opened if definition.from_ else Member)
        for digest in dict.fromkeys(manifest.parts.values())
    }
    rest: Ensemble = read_audited(files.path(manifest.ensemble), Ensemble)
    claimed = {member.key: member for member in _members_of(parts)}
    bundle.require(claimed.keys() >= set(manifest.members), "a member is missing")
    _require_as_defined(bundle, definition, rest, [claimed[key] for key in manifest.members], parts)

    def assembled(rest: Ensemble, by_key: dict[str, Member]) -> Ensemble:
        roster = replace(rest.roster, members=tuple(by_key[key] for key in manifest.members))
        return replace(rest, roster=roster, description=manifest.description)

    audit_ensemble(assembled(rest, claimed))
    needed = native_files((rest, *parts.values())) | tables_of(definition)
    bundle.require(needed <= bundle.digests, "it lacks a table, or the file of a native member")

    renamed = {digest: _with_own_keys(part, digest) for digest, part in parts.items()}
    by_claim = {old.key: new for old, new in zip(_members_of(parts), _members_of(renamed), strict=True)}
    ensemble = assembled(_with_own_keys(rest, manifest.ensemble), by_claim)
    members: dict[str, dict[Position, Member]] = {}
    for position, spec, member in _positions(definition, ensemble):
        built_from = spec if isinstance(spec, Definition) else spec.without_oof()
        members.setdefault(written(built_from), {})[position] = member
    return Unpacked(definition, ensemble, next(iter(renamed.values())) if definition.from_ else None, members)


def _positions(
    definition: Definition, ensemble: Ensemble, within: Position = ()
) -> Iterator[tuple[Position, MemberSpec | Definition, Member]]:
    """The members that a definition names, at any depth."""
    for name, member in zip(ensemble.names, ensemble.members, strict=True):
        if spec := definition.members.get(name):
            yield (*within, name), spec, member
            if isinstance(spec, Definition) and isinstance(member, Nested):
                yield from _positions(spec, member.ensemble, (*within, name))


def _members_of(parts: dict[str, Any]) -> Iterator[Member]:
    for part in parts.values():
        yield from part.roster.members if isinstance(part, Opened) else [part]


def _require_as_defined(
    bundle: BundleFile, definition: Definition, rest: Ensemble, members: list[Member], parts: dict[str, Any]
) -> None:
    """Later changes find each part by its place in the definition."""
    if definition.from_:
        rosters = [(opened.roster.names, opened.roster.members) for opened in parts.values()]
        fits = rosters == [(rest.names, tuple(members))]
    else:
        specs = definition.members.values()
        fits = rest.names == tuple(definition.members) and len(members) == len(specs)
        fits = fits and all(
            isinstance(member, Nested) or isinstance(spec, MemberSpec)
            for spec, member in zip(specs, members, strict=True)
        )
    if definition.combiner and definition.combiner.fitted_model:
        fits = fits and isinstance(rest.combiner, Stack)
    bundle.require(fits and not rest.members, "its parts are not those of its definition")


def _with_own_keys(value: T, digest: str) -> T:
    """A member from a bundle cannot be read again, so other `data` does not change it either."""
    places = count()

    def renamed(member: Member) -> Member:
        key = hashlib.sha256(f"bundled {digest} {next(places)}".encode()).hexdigest()
        if isinstance(member, Nested):
            member = replace(member, ensemble=replace_parts(member.ensemble, Member, renamed))
        if isinstance(member, Folded):
            member = replace(member, models=tuple(map(renamed, member.models)))
        return replace(member, key=key, depends_on_data=False)

    found: Any = replace_parts(value, Member, renamed)
    if isinstance(found, Opened):
        found = replace(found, depends_on_data=False)
    result: T = found
    return result
