"""The files that a change brought in, for the history."""

import unicodedata
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from ensembles.builds.manifest import Manifest
from ensembles.definition.model import Definition, parse_definition
from ensembles.members.spec import MemberSpec
from votary.replies import HistoryFile

MAX_FILES = 100
MAX_NAME, MAX_NOTE = 200, 1000  # characters

Use = tuple[str, str, str]  # a file's digest, its role and its type


def files_added(before: Manifest | None, after: Manifest, names: Mapping[str, str]) -> list[HistoryFile]:
    """The files that `after` uses where `before` had another or none. `names` are by digest."""
    old = {use[:2] for use in _uses(before)} if before else set()
    added = (use for use in _uses(after) if use[:2] not in old)
    return [
        HistoryFile(
            name=one_line(names.get(digest, ""))[:MAX_NAME] or None, type=kind, role=role, digest=digest
        )
        for digest, role, kind in islice(added, MAX_FILES)
    ]


def one_line(text: str) -> str:
    """Control characters become spaces, since they would act on the terminal that shows the history."""
    return "".join(" " if unicodedata.category(char) in ("Cc", "Cs") else char for char in text).strip()


def _uses(manifest: Manifest) -> Iterator[Use]:
    written = parse_definition(manifest["definition"])
    plain = written.without_bundles()
    for bundle in sorted({*written.files()} - {*plain.files()}):
        yield bundle, "bundle", "bundle"
    yield from _uses_in(plain, manifest["description"], "")


def _uses_in(definition: Definition, described: dict[str, Any], inside: str) -> Iterator[Use]:
    """`inside` names the nested member that the definition is, of whose parts no types are described."""
    if definition.data:
        yield definition.data.path, f"data{inside}", "table"
    if definition.combiner and definition.combiner.fitted_model:
        yield definition.combiner.fitted_model, f"combiner{inside}", "meta-learner"
    if definition.from_:
        kind = described.get("combiner", {}).get("from", "fitted ensemble")
        yield from _member_uses(definition.from_, f"from{inside}", kind)
    for name, member in definition.members.items():
        role = f"member {name}{inside}"
        if isinstance(member, Definition):
            yield from _uses_in(member, {}, f" of {role}")
        else:
            yield from _member_uses(
                member, role, described["members"][name]["type"] if described else "model"
            )


def _member_uses(spec: MemberSpec, role: str, kind: str) -> Iterator[Use]:
    for file in spec.model_files:
        yield file, role, kind
    for file in spec.before:
        yield file, f"before of {role}", "transformer"
    if isinstance(spec.classes, str):
        yield spec.classes, f"classes of {role}", "label encoder"
    if spec.expect:
        yield spec.expect, f"expect of {role}", "table"
    if spec.oof:
        yield spec.oof, f"oof of {role}", "table"
