"""Writes a version as files of plain arrays and a manifest that names them, and opens it again.

Each member is one file, found by its key, so a member that did not change is neither rebuilt nor stored
again, and the versions that a process has open share it. One more file holds the rest of the ensemble.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ensembles import stored
from ensembles.builds.assembly import Built
from ensembles.builds.builder import Builder, Progress, silent
from ensembles.builds.guards import Change, models_of
from ensembles.builds.manifest import Manifest
from ensembles.builds.opened import Opened
from ensembles.definition.model import Definition, parse_definition
from ensembles.ensemble import Ensemble
from ensembles.errors import VotaryError
from ensembles.members.member import Loading, Member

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
) -> Manifest:
    """Build a definition whose files are digests, and add the version's own files to `loading.files`."""
    assert loading.files
    stored_parts: dict[str, str] = live["parts"] if live else {}
    builder = Builder(
        loading,
        allow,
        progress,
        reuse=lambda key: (key in stored_parts and _part(stored_parts[key], loading)) or None,
    )
    changed_share = None
    if live:
        current, before = map_manifest(live, loading), parse_definition(live["definition"])
        known = _kept_members(before, definition) if before.data == definition.data else []
        built = builder.build(definition, current.schema, known)
        progress("Comparing with the live version")
        change = Change(current, before, definition, built.fit_data, built.options.learns, loading)
        change.check({*allow, *definition.allow})
        changed_share = _changed_share(current, built, loading)
    else:
        built = builder.build(definition)
    progress("Writing the version")
    ensemble, write = built.ensemble, loading.files.write
    parts = {
        key: stored_parts.get(key) or write(partial(stored.write, part))
        for key, part in builder.parts.items()
    }
    rest = replace(ensemble, roster=replace(ensemble.roster, members=()), description={})
    own = write(partial(stored.write, rest))
    return {
        "format": stored.FORMAT,
        "definition": definition.to_json(),
        "ensemble": own,
        "parts": parts,
        "members": [member.key for member in ensemble.members],
        "files": sorted({own, *parts.values(), *definition.files()}),
        "description": ensemble.description,
        "scores": ensemble.description["scores"],
        "changed_share": changed_share,
    }


def map_manifest(manifest: Manifest, loading: Loading) -> Ensemble:
    """The version, mapped but not warmed, so none of its members' code has run."""
    stored.require_format(manifest["format"])
    members: dict[str, Member] = {}
    for digest in manifest["parts"].values():
        part = _part(digest, loading)
        members |= {
            member.key: member for member in (part.roster.members if isinstance(part, Opened) else [part])
        }
    rest: Ensemble = stored.read(loading.path(manifest["ensemble"]))
    roster = replace(rest.roster, members=tuple(members[key] for key in manifest["members"]))
    return replace(rest, roster=roster, description=manifest["description"])


def _kept_members(before: Definition, after: Definition) -> list[str]:
    """The names, in `after`, of the members whose models `before` has too."""
    old, names = set(models_of(before, list(before.members))), list(after.members)
    return [name for name, model in zip(names, models_of(after, names), strict=True) if model in old]


def _part(digest: str, loading: Loading) -> Any:
    place = loading.path(digest), loading
    return _mapped.get(place) or _mapped.setdefault(place, stored.read(place[0]))


def _changed_share(live: Ensemble, built: Built, loading: Loading) -> float | None:
    """The share of `data` rows whose answer differs from the live version's."""
    if built.result is None:
        return None
    try:
        live.warm(loading)
        before = live.combine(built.fit_data.outputs).result
    except VotaryError:  # it cannot read the new data, or is being replaced because it cannot run
        return None
    if before.is_regression and built.result.is_regression:
        return float(1 - np.isclose(before.predictions, built.result.predictions, rtol=1e-9, atol=0).mean())
    return float((before.labels() != built.result.labels()).mean())
