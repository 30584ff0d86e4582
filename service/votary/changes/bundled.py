"""Turns the bundles in a requested definition into the definitions that they stand for.

Only a bundle's manifest is read here. The rest is read, and audited, in the build's own process.
"""

from ensembles.bundle_file import is_bundle
from ensembles.definition.bundled import bundled_definition, with_bundled_members
from ensembles.definition.model import Definition, parse_definition
from ensembles.errors import DefinitionError, listed
from ensembles.files import is_digest
from votary.changes.edits import normal, same
from votary.json_types import Json
from votary.store.files import StoredFiles


def expanded(wanted: Json, live: Json, files: StoredFiles) -> Json:
    """`wanted` is a definition, or `{"bundle": DIGEST}`. `live` has no bundle left to expand."""
    if "bundle" in wanted:
        if others := wanted.keys() - {"bundle"}:
            raise DefinitionError(
                f"A bundle is applied as it was built. Send `bundle` without {listed(sorted(others))}."
            )
        return normal(_definition_of(str(wanted["bundle"]), files).to_json())
    wanted = normal(wanted)
    known = set(parse_definition(live).references()) if live else set()

    def read(file: str) -> Definition | None:
        if file in known or not is_digest(file):
            return None
        files.fetch([file])
        return _definition_of(file, files) if is_bundle(files.local.path(file)) else None

    # A swap keeps the keys of the member that it replaces, and a member from a bundle brings its own.
    for name, member in wanted.get("members", {}).items():
        if "path" in member and read(member["path"]):
            old = live.get("members", {}).get(name, {})
            wanted["members"][name] = {key: v for key, v in member.items() if not same(v, old.get(key))}
    return normal(with_bundled_members(parse_definition(wanted), read).to_json())


def originals_of(definition: Json) -> Json:
    """A definition as the history compares it: a model is the same, whichever bundle it came in."""
    return normal(parse_definition(definition).without_bundles().to_json())


def _definition_of(digest: str, files: StoredFiles) -> Definition:
    files.fetch([digest])
    return bundled_definition(digest, files.local.path(digest), digest[:19])
