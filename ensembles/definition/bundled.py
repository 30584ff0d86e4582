"""A bundle where a definition or a member is expected.

A bundle stands for the definition that it was built from, with each file written `BUNDLE#DIGEST`. That is an
ordinary definition, so edits, merges and the history need to know nothing of bundles. A build takes from the
bundle whatever still has such files, and so needs no original.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ensembles.bundle_file import BundleFile, in_bundle, open_bundle, original_of
from ensembles.definition.model import Data, Definition, parse_definition
from ensembles.errors import DefinitionError, listed, quoted
from ensembles.files import digest_of, is_digest
from ensembles.members.spec import MemberSpec


def definition_in(bundle: BundleFile) -> Definition:
    """The definition that a bundle was built from, with the digests of the originals."""
    try:
        definition = parse_definition(bundle.manifest.get("definition"))
    except DefinitionError as error:
        raise DefinitionError(
            f"The definition in {bundle.shown} cannot be read: {error} If a later Votary made the bundle, "
            "upgrade this one.",
            code="bad_bundle",
        ) from None
    bundle.require(all(map(is_digest, definition.references())), "it names a file by other than its digest")
    return definition.without_allow()


def bundled_definition(reference: str, path: Path, shown: str) -> Definition:
    """The definition that stands for the bundle at `path`, which a definition would name by `reference`."""
    with open_bundle(path, shown) as bundle:
        return definition_in(bundle).map_references(partial(in_bundle, reference))


def with_bundled_members(
    definition: Definition, read: Callable[[str], Definition | None], outer_data: Data | None = None
) -> Definition:
    """Replace each member whose `path` is a bundle. `read` gives its definition, or None for a model."""
    members, data = dict(definition.members), definition.data or outer_data
    for name, member in members.items():
        if isinstance(member, Definition):
            members[name] = with_bundled_members(member, read, data)
        elif member.path and (found := read(member.path)):
            members[name] = _with_oof(_only_member(name, member, found), member.oof, data, found.data)
    return definition.model_copy(update={"members": members}) if members else definition


def _with_oof(
    member: MemberSpec | Definition, oof: str | None, data: Data | None, bundled: Data | None
) -> MemberSpec | Definition:
    """A bundle's own `oof` goes row for row with its own `data`, and so with no other."""
    if isinstance(member, Definition):
        if oof:
            raise DefinitionError("A bundle of a nested ensemble takes no `oof`. Give its members theirs.")
        return member
    if oof:
        return member.model_copy(update={"oof": oof})
    if member.oof and data and bundled:
        file = original_of(data.path)
        with suppress(OSError):  # The build reports a `data` that cannot be read.
            if (file if is_digest(file) else digest_of(Path(file))) == original_of(bundled.path):
                return member
    return member.without_oof()


def _only_member(name: str, spec: MemberSpec, bundled: Definition) -> MemberSpec | Definition:
    subject = f"Member {quoted(name)} is a bundle"
    if keys := spec.model_fields_set - {"path", "oof"}:
        raise DefinitionError(
            f"{subject}, which is already built and takes no member keys. Give {listed(sorted(keys))} in the "
            "definition that the bundle is built from."
        )
    if len(bundled.members) != 1:
        raise DefinitionError(
            f"{subject} of a whole ensemble. Apply that with `votary apply`, or build a bundle of one member."
        )
    # The member is taken alone, so it would lose whatever the bundle does to its answers.
    own = bundled.to_json().keys() - {"members", "data", "unknown", "classes", "combiner"}
    if own or (bundled.combiner and bundled.combiner.written() != {"kind": "vote"}):
        raise DefinitionError(
            f"{subject} whose `{min(own, default='combiner')}` would be lost. Build it without that key."
        )
    return next(iter(bundled.members.values()))
