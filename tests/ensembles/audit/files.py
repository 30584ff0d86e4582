"""Writes values as stored files, and audits them as the reader of a bundle does."""

import tempfile
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

from ensembles import stored
from ensembles.audit import audit_ensemble, read_audited
from ensembles.builds.opened import Opened
from ensembles.builds.versions import map_manifest
from ensembles.ensemble import Ensemble
from ensembles.members import Member, NativeMember
from ensembles.members.source import FileSource

DIGEST = "sha256:" + "0" * 64


def written(value, path):
    with path.open("wb") as file:
        stored.write(value, file)
    return path


def read_whole(path):
    value = read_audited(path)
    if isinstance(value, Ensemble):
        audit_ensemble(value)
    return value


def audited(value):
    """The value as it comes back from a file. A native member that was built in memory is given a source."""
    if isinstance(value, NativeMember) and not value.source:
        value = replace(value, source=FileSource(DIGEST))
    with tempfile.TemporaryDirectory() as folder:
        return read_whole(written(value, Path(folder, "file")))


def audit_version(manifest, loading):
    for digest in manifest["parts"].values():
        read_audited(loading.path(digest), Member | Opened)
    read_audited(loading.path(manifest["ensemble"]), Ensemble)
    audit_ensemble(map_manifest(manifest, loading))


def children(value):
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    return dict(enumerate(value)) if isinstance(value, tuple | list) else value if type(value) is dict else {}


def places(value, path=(), owner=None):
    """Each value inside this one: the path to it, the class and field that hold it, and the value."""
    for key, child in children(value).items():
        holder = (type(value), key) if is_dataclass(value) else owner
        yield (*path, key), holder, child
        yield from places(child, (*path, key), holder)


def changed(value, path, change):
    """A copy with `change` applied at this path."""
    if not path:
        return change(value)
    key, *rest = path
    parts = children(value) | {key: changed(children(value)[key], rest, change)}
    if not is_dataclass(value):
        return parts if type(value) is dict else tuple(parts.values())
    return type(value)(**parts)
