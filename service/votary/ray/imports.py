"""Names the modules of `--import` so that Ray's processes, which run in other folders, find them."""

from collections.abc import Iterable
from pathlib import Path


def absolute_imports(imports: Iterable[str]) -> tuple[str, ...]:
    """A file, or a module in the working folder, becomes its full path. An installed one keeps its name."""
    files = ((name, Path(name if name.endswith(".py") else f"{name}.py")) for name in imports)
    return tuple(str(file.absolute()) if file.is_file() else name for name, file in files)
