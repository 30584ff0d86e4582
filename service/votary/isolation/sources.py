"""Keeps the source of users' own modules, so that an edit on disk changes no version that is being served.

A member's process may be replaced at any time, and would otherwise import whatever the files then hold.
"""

import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType

Sources = dict[str, tuple[str, bytes]]  # by module, its file and what that held

_NOT_OWN = {"__main__", "ensembles", "votary", *sys.stdlib_module_names}
_INSTALLED = {"site-packages", "dist-packages"}


def own_sources() -> Sources:
    """Of the modules that this process has imported, those that are not of an installed library."""
    sources = {}
    for name, module in sys.modules.copy().items():
        loader = vars(module).get("__loader__") if hasattr(module, "__dict__") else None
        if not isinstance(loader, SourceFileLoader) or loader.name != name:  # or it is an alias
            continue
        if name.partition(".")[0] not in _NOT_OWN and _INSTALLED.isdisjoint(Path(loader.path).parts):
            with suppress(OSError):
                sources[name] = loader.path, Path(loader.path).read_bytes()
    return sources


def are_edited(sources: Sources) -> bool:
    try:
        return any(Path(file).read_bytes() != source for file, source in sources.values())
    except OSError:
        return True


def import_from(sources: Sources) -> None:
    """From here on, this process imports these modules from their kept source."""
    sys.meta_path.insert(0, _Finder(sources))


@dataclass
class _Finder(MetaPathFinder):
    sources: Sources

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        file, source = self.sources[name]
        return spec_from_file_location(name, file, loader=_Loader(name, file, source))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, source: bytes) -> None:
        super().__init__(name, file)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._source, self.path)
