"""Writes the bundle of an ensemble that was built here, and proves it by reading it back."""

import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ensembles.atomic_output import atomic_output
from ensembles.builds.assembly import Built
from ensembles.builds.builder import Builder
from ensembles.builds.manifest import Manifest
from ensembles.builds.prebuilt import native_files, oof_files, tables_of
from ensembles.builds.versions import write_manifest
from ensembles.bundles.kept_rows import refuse_kept_rows
from ensembles.bundles.originals import Originals
from ensembles.bundles.packing import pack
from ensembles.bundles.real_rows import without_real_rows
from ensembles.bundles.supply import supplying
from ensembles.definition.bundled import bundled_definition
from ensembles.definition.model import GUARDS, Definition, parse_definition
from ensembles.errors import BuildError
from ensembles.files import Files, is_digest
from ensembles.members.source import FileSource
from ensembles.result import Result
from ensembles.stored_parts import replace_parts


def save(built: Built, originals: Originals, path: Path, *, data: bool) -> None:
    """The file appears whole, or not at all."""
    with atomic_output(path) as out, TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        draft, files = Path(scratch, path.name), Files(Path(scratch, f"{path.name}-files"))
        with draft.open("w+b") as file:
            pack(_write_version(built, originals, files, data=data), files, file)
            file.seek(0)
            shutil.copyfileobj(file, out)
        _require_same_answers(built, originals, draft)


def _write_version(built: Built, originals: Originals, files: Files, *, data: bool) -> Manifest:
    ensemble, parts = built.ensemble, tuple(originals.parts.values())
    definition = parse_definition(originals.definition)
    if not data:
        definition = _without_tables(definition)
        rest = without_real_rows(replace(ensemble, roster=replace(ensemble.roster, members=())))
        ensemble, parts = replace(rest, roster=ensemble.roster), tuple(map(without_real_rows, parts))
    travelling = native_files((ensemble, parts)) | tables_of(definition)

    @cache
    def digest(reference: str) -> str:
        if reference in travelling:
            return originals.files[reference].add_to(files)
        return reference if is_digest(reference) else originals.files[reference].digest

    def with_digests(source: FileSource) -> FileSource:
        return replace(source, file=digest(source.file), before=tuple(map(digest, source.before)))

    ensemble, parts = replace_parts((ensemble, parts), FileSource, with_digests)
    if not data:
        refuse_kept_rows(ensemble, parts, replace(originals.loading, files=files))
    definition = definition.map_files(digest)
    if definition.combiner:  # its description may name a file too
        combiner = ensemble.description["combiner"] | definition.combiner.written()
        ensemble = replace(ensemble, description=ensemble.description | {"combiner": combiner})
    return write_manifest(ensemble, definition, dict(zip(originals.parts, parts, strict=True)), files)


def _without_tables(definition: Definition) -> Definition:
    keys = definition.to_json()
    keys.pop("data", None)
    for spec in (keys.get("from", {}), *keys.get("members", {}).values()):
        spec.pop("expect", None)
    for position in oof_files(definition):
        spec = keys
        for name in position:
            spec = spec["members"][name]
        del spec["oof"]
    return parse_definition(keys)


def _require_same_answers(built: Built, originals: Originals, path: Path) -> None:
    """This also audits the bundle, so its maker is the one who hears of a model that is past a limit."""
    with supplying(originals.loading) as supply:
        definition = bundled_definition(str(path), path, path.name)
        again = Builder(originals.loading, GUARDS, prebuilt=supply).build(definition)
    ensemble, rows = built.ensemble, built.ensemble.background
    pairs = [(ensemble.answer(rows), again.ensemble.answer(rows)), (built.result, again.result)]
    if not all(other is None or (one is not None and _alike(one, other)) for one, other in pairs):
        raise BuildError(
            "The saved ensemble answers differently from the one that was built. If a model was fitted again "
            "or changed since, build the ensemble again. Otherwise give each column of `X` one type.",
            code="unexpected_answer",
        )


def _alike(one: Result, other: Result) -> bool:
    """A native member's library may round differently from one call to the next."""
    first, second = (
        each.predictions if each.probabilities is None else each.probabilities for each in (one, other)
    )
    return first.shape == second.shape and np.allclose(first, second, 1e-6, 1e-6 * np.abs(first).mean())
