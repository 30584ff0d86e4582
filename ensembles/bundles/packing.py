"""Writes the bundle of a stored version."""

from pathlib import Path
from typing import IO

from ensembles import stored
from ensembles.builds.manifest import Manifest
from ensembles.builds.prebuilt import native_files, tables_of
from ensembles.bundle_file import write_bundle
from ensembles.definition.model import parse_definition
from ensembles.errors import BuildError
from ensembles.files import Files


def files_to_open(manifest: Manifest, files: Files) -> set[str]:
    """The files that a version needs to answer: its own, and the originals of its native members."""
    built = {manifest["ensemble"], *manifest["parts"].values()}
    return built | native_files(tuple(stored.read(_found(digest, files)) for digest in built))


def pack(manifest: Manifest, files: Files, out: IO[bytes]) -> None:
    """`files` has the version's files. The originals of its compiled members are left out."""
    definition = parse_definition(manifest["definition"]).without_bundles().without_allow()
    held = files_to_open(manifest, files) | tables_of(definition)
    own = {**manifest, "definition": definition.to_json(), "files": sorted(held), "changed_share": None}
    write_bundle(out, own, {digest: _found(digest, files) for digest in held})


def _found(digest: str, files: Files) -> Path:
    if not (path := files.path(digest)).exists():
        raise BuildError(
            f"The stored file {digest} is missing. Upload it again, or restore it from a backup.",
            code="unknown_file",
        )
    return path
