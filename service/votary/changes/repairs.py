"""Restores a version's files that are damaged or missing, and that the file store cannot supply again.

A user's own file is copied again from the models folder, if it is there. A file that a build wrote is built
again, or taken from its bundle again. A version never changes, so a file counts as restored only if it has
the same digest as before.
"""

import logging
from contextlib import suppress
from pathlib import Path

from ensembles.builds.manifest import Manifest
from ensembles.definition.model import GUARDS, Definition
from ensembles.errors import BuildError, DefinitionError
from ensembles.files import digest_of
from votary.changes.build_pool import BuildPool, Progress
from votary.changes.edits import files_of
from votary.changes.folder_files import DefinitionSnapshot, find_definitions
from votary.errors import reporting_full_disk
from votary.store import Store
from votary.store.files import built_files

log = logging.getLogger(__name__)


class Repairs:
    def __init__(self, store: Store, build_pool: BuildPool, folder: Path) -> None:
        self._store, self._build_pool, self._folder = store, build_pool, folder
        self._tried: dict[str, object] = {}  # by ensemble, the revision and the files that were lost

    def repair_unloaded(self) -> None:
        """Restore the files of the ensembles that this worker fails to load. The registry keeps trying."""
        for name, status in self._store.presence.statuses().items():
            if not status.problem:
                self._tried.pop(name, None)
                continue
            manifests = self._manifests_in_use(name)
            lost = self._store.files.lost({digest for each in manifests for digest in each["files"]})
            # An attempt may cost a build, so it is repeated only after a change or an upload.
            if lost and self._tried.get(name) != (status.revision, lost):
                with self._store.presence.lease(f"repair:{name}", self._build_pool.check_open):
                    for manifest in manifests:
                        self.restore(name, manifest, lambda _: None)
                self._tried[name] = status.revision, self._store.files.lost(lost)

    def restore(self, name: str, manifest: Manifest, progress: Progress) -> Manifest | None:
        """Restore what it can, and return a manifest of this definition whose built files are intact.

        That is `manifest` itself or, if building again gave other bytes, a stand-in to compare a change with.
        None means that the definition cannot be built.
        """
        files = self._store.files
        lost = files.lost(manifest["files"])
        if not lost:
            return manifest
        self._copy_from_folder(name, lost)
        given = set(
            files_of(manifest["definition"])
        )  # a build writes the others, or takes them from a bundle
        rebuilt = self._build_again(manifest, progress) if lost - given else None
        if restored := set(filter(files.local.is_intact, lost)):
            self._store.publish(restored)
            log.warning(
                "Restored damaged or missing files", extra={"ensemble": name, "files": sorted(restored)}
            )
        if not (lost - restored) & built_files(manifest):
            return manifest
        return _stand_in(manifest, rebuilt, lost - restored) if rebuilt else None

    def _manifests_in_use(self, name: str) -> list[Manifest]:
        state = self._store.state(name)
        running = self._store.running(state)
        numbers = running.arms.values() if running else [state.live]
        return [self._store.manifest(name, number) for number in numbers if number]

    def _copy_from_folder(self, name: str, lost: set[str]) -> None:
        paths = find_definitions(self._folder).get(name)
        definition = DefinitionSnapshot.read(paths).definition if paths else None
        for path in map(Path, definition.files() if isinstance(definition, Definition) else ()):
            with suppress(OSError), reporting_full_disk():
                if digest_of(path) in lost:
                    self._store.files.local.add(path)

    def _build_again(self, manifest: Manifest, progress: Progress) -> Manifest | None:
        """A build writes its files to the store, which repairs the damaged ones of the same digest."""
        try:
            # The version has passed the guards, or was allowed past them.
            return self._build_pool.build(
                manifest["definition"], None, GUARDS, lambda step: progress(f"Repairing: {step}")
            )
        except (BuildError, DefinitionError):
            return None


def _stand_in(manifest: Manifest, rebuilt: Manifest, lost: set[str]) -> Manifest:
    """No guard has checked the rebuilt parts, so they get keys under which no build will reuse them."""
    intact = {key: digest for key, digest in manifest["parts"].items() if digest not in lost}
    stand_in = rebuilt.copy()
    stand_in["parts"] = {f"stand-in-{key}": digest for key, digest in rebuilt["parts"].items()} | intact
    return stand_in
