"""Writes a version as files of plain arrays and a manifest that names them, and opens it again.

Each member is one file, found by its key, so a member that did not change is neither rebuilt nor stored
again, and the versions that a process has open share it. One more file holds the rest of the ensemble.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ensembles import stored
from ensembles.builds.before_after import before_after
from ensembles.builds.builder import Builder, Progress, most_rows, silent
from ensembles.builds.guards import Change, models_of
from ensembles.builds.manifest import STARTING_LIVE, Manifest
from ensembles.builds.opened import Opened
from ensembles.builds.outdated import Outdated, outdated_in
from ensembles.builds.prebuilt import NOTHING_PREBUILT, Prebuilt, native_files, oof_files, tables_of
from ensembles.builds.retyped import retyped_columns
from ensembles.combiners.fit_data import sample_rows
from ensembles.data.held_out import row_hashes
from ensembles.data.schema import fold_name
from ensembles.definition.model import Definition, parse_definition
from ensembles.ensemble import Ensemble, Nested
from ensembles.errors import BuildError, VotaryError, quoted
from ensembles.files import Files
from ensembles.members.formats.failures import OTHER_VERSION
from ensembles.members.member import REVISION, Loading, Member
from ensembles.members.recipe import member_key
from ensembles.members.spec import MemberSpec

_mapped: WeakValueDictionary[tuple[Path, Loading], Any] = WeakValueDictionary()


def open_manifest(manifest: Manifest, loading: Loading) -> Ensemble:
    """The version, mapped and ready to answer."""
    ensemble = map_manifest(manifest, loading)
    ensemble.warm(loading)
    return ensemble


def build_manifest(
    definition: Definition,
    loading: Loading,
    *,
    live: Manifest | None = None,
    allow: Collection[str] = (),
    progress: Progress = silent,
    renew: bool = False,
    run_live: bool = True,
    prebuilt: Prebuilt = NOTHING_PREBUILT,
) -> Manifest:
    """Build a definition whose files are digests, and add the version's own files to `loading.files`.

    With `renew`, the outdated members of `live` are built again. Without it they are kept, so that a change
    to one member neither alters another nor fails over it. Without `run_live`, only the members of `live`
    that stay are run, so its answers are not compared.
    """
    assert loading.files
    outdated = {each.key for each in outdated_members(live, loading)} if live and renew else set()
    stored_parts = _reusable_parts(live, definition, loading) if live else {}
    reused: dict[str, str] = {}
    retyped: set[str] = set()
    if live:
        data = parse_definition(live["definition"]).without_bundles().data
        retyped = retyped_columns(data, definition.data, lambda file: loading.path(prebuilt.file(file)))

    def is_stale(member: Member) -> bool:
        # A nested ensemble reads its own `data`.
        names = () if isinstance(member, Nested) else member.schema.names
        return member.key in outdated or not retyped.isdisjoint(map(fold_name, names))

    def reuse(key: str) -> Member | Opened | None:
        if key not in stored_parts:
            return None
        part: Member | Opened = _part(stored_parts[key], loading)
        if any(map(is_stale, _members(part))) or _has_changed(part, loading):
            return None
        reused[key] = stored_parts[key]
        return part

    builder, after = Builder(loading, allow, progress, reuse, prebuilt), definition.without_bundles()
    changed_share = comparison = reread = None
    if live:
        current, before = map_manifest(live, loading), parse_definition(live["definition"]).without_bundles()
        known = _kept_members(before, after) if before.data == after.data else []
        _require_new_oof(builder, current, before, definition)
        built = builder.build(definition, current.schema, known)
        compares = built.result is not None or bool(after.combiner and after.combiner.fitted_model)
        run_live = run_live and compares and _starts(current, loading, progress)
        progress("Comparing with the live version")
        change = Change(current, before, after, built, loading, run_live)
        change.check({*allow, *definition.allow, *(() if run_live else ["leaked_data"])})
        reread = change.reread
        changed_share, comparison = before_after(current if run_live else None, before, built, after, loading)
    else:
        built = builder.build(definition)
    progress("Writing the version")
    manifest = write_manifest(built.ensemble, definition, builder.parts, loading.files, reused)
    # A bundle's tables are stored as files of their own. An original that the store has anyway is kept too.
    others = {*map(prebuilt.file, tables_of(definition)), *(live["files"] if live else ())} & {*after.files()}
    manifest["files"], manifest["changed_share"] = sorted({*manifest["files"], *others}), changed_share
    if comparison:
        manifest["comparison"] = comparison
    if reread:
        manifest["reread"] = reread
    return manifest


def write_manifest(
    ensemble: Ensemble,
    definition: Definition,
    made: Mapping[str, Member | Opened],
    files: Files,
    reused: Mapping[str, str] = {},
) -> Manifest:
    """Store an ensemble with the parts that it is `made` of, by key. The `reused` ones have their files."""
    write = files.write
    parts = {key: reused.get(key) or write(partial(stored.write, part)) for key, part in made.items()}
    rest = replace(ensemble, roster=replace(ensemble.roster, members=()), description={})
    own, natives = write(partial(stored.write, rest)), native_files((rest, *made.values()))
    return {
        "format": stored.FORMAT,
        "revision": min(member.revision for member in ensemble.members),
        "definition": definition.to_json(),
        "ensemble": own,
        "parts": parts,
        "members": [member.key for member in ensemble.members],
        "files": sorted({own, *parts.values(), *definition.files(), *natives}),
        "description": ensemble.description,
        "scores": ensemble.description["scores"],
        "changed_share": None,
    }


def map_manifest(manifest: Manifest, loading: Loading) -> Ensemble:
    """The version, mapped but not warmed, so none of its members' code has run."""
    stored.require_format(manifest["format"])
    members: dict[str, Member] = {}
    for digest in manifest["parts"].values():
        part = _part(digest, loading)
        members |= {member.key: member for member in _members(part)}
    rest: Ensemble = stored.read(loading.path(manifest["ensemble"]))
    roster = replace(rest.roster, members=tuple(members[key] for key in manifest["members"]))
    return replace(rest, roster=roster, description=manifest["description"])


def outdated_members(manifest: Manifest, loading: Loading) -> list[Outdated]:
    """The members of a version that earlier code may have read wrongly. None of their code is run."""
    if manifest.get("revision", 0) >= REVISION:
        return []
    definition = parse_definition(manifest["definition"]).without_bundles()
    return list(outdated_in(map_manifest(manifest, loading), definition, loading))


def _reusable_parts(live: Manifest, definition: Definition, loading: Loading) -> dict[str, str]:
    """The files of a version's parts, by the keys under which a build of `definition` looks for them.

    Revision 0 left `data` out of those keys, and also a `before` or `dtype` that was written as its default.
    """
    parts, before = dict(live["parts"]), parse_definition(live["definition"])
    if live.get("revision", 0):
        return parts
    if before.from_ and (key := f"from-{live['members'][0].removesuffix('-0')}") in parts:
        found = [(key, "from-", before.from_)]
    else:
        specs = zip(live["members"], before.members.values(), strict=False)
        found = [(key, "", spec) for key, spec in specs if key in parts and isinstance(spec, MemberSpec)]
    for key, _, _ in found:
        parts.pop(key, None)
    for key, prefix, spec in found:
        if not spec.dummies or before.data == definition.data:
            parts[prefix + member_key(spec, loading)] = live["parts"][key]
    return parts


def _require_new_oof(builder: Builder, live: Ensemble, before: Definition, definition: Definition) -> None:
    """An `oof` goes row for row with `data`, so it can stay only if the new `data` has the same rows."""
    after, old = definition.without_bundles(), set(oof_files(before).values())
    stale = [at for at, file in oof_files(after).items() if file in old]
    if not (stale and before.data and after.data) or before.data.path == after.data.path:
        return
    with suppress(VotaryError):
        (table, _), _ = builder.tables.data(definition, live.schema, live.roster)
        rows = row_hashes(table[sample_rows(len(table), most_rows(live.roster))])
        if live.held_out and np.array_equal(rows, live.held_out.rows):
            return
    raise BuildError(
        f"Member {quoted('.'.join(stale[0]))} has the `oof` of the `data` that is replaced. Give it a new "
        "one, row for row with the new `data`. To change several members at once, apply a definition.",
        code="bad_oof",
        member=stale[0][0],
    )


def _members(part: Member | Opened) -> Sequence[Member]:
    return part.roster.members if isinstance(part, Opened) else [part]


def _has_changed(part: Member | Opened, loading: Loading) -> bool:
    """Whether an upgrade has made a native member answer otherwise than at its build."""
    combines = [part.combines] if isinstance(part, Opened) and isinstance(part.combines, Member) else []
    try:
        for member in (*_members(part), *combines):
            if not member.compiled:
                member.warm(loading)
    except BuildError as error:
        if error.code != OTHER_VERSION:
            raise
        return True
    return False


def _kept_members(before: Definition, after: Definition) -> list[str]:
    """The names, in `after`, of the members whose models `before` has too, with the same `oof` if any."""
    old, names = set(models_of(before, list(before.members))), list(after.members)
    changed = {position[0] for position, _ in oof_files(before).items() ^ oof_files(after).items()}
    pairs = zip(names, models_of(after, names), strict=True)
    return [name for name, model in pairs if model in old and name not in changed]


def _part(digest: str, loading: Loading) -> Any:
    place = loading.path(digest), loading
    return _mapped.get(place) or _mapped.setdefault(place, stored.read(place[0]))


def _starts(live: Ensemble, loading: Loading, progress: Progress) -> bool:
    """Whether the live version's native members run. They may be being replaced because they do not."""
    if live.compiled:
        return True
    progress(STARTING_LIVE)
    try:
        for member in live.members + live.combiner.models:
            if not member.compiled:
                member.warm(loading)
    except VotaryError:
        return False
    return True
