"""Some of a native member's answers at build, which it must still give after its libraries have changed.

They are compared only after such a change. A member's own code may depend on the date or on another service,
and that is no reason to refuse it at the next restart.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ensembles.data.table import Floats, Table
from ensembles.errors import BuildError
from ensembles.files import digest_of
from ensembles.members.formats.failures import OTHER_VERSION
from ensembles.members.formats.origins import installed
from ensembles.members.introspection import cause, parts
from ensembles.members.libraries import adapter_of
from ensembles.members.member import Output
from ensembles.stored import stored

_UNDER_EVERY_MODEL = ("numpy", "pandas", "scikit-learn", "scipy")
_NOT_RECORDED = {"__main__", "ensembles", "sklearn", *_UNDER_EVERY_MODEL, *sys.stdlib_module_names}


def code_versions(steps: list[Any]) -> dict[str, str]:
    """The version of each package that these steps run. A module without one has its file's digest."""
    versions = {name: str(installed(name)) for name in _UNDER_EVERY_MODEL}
    modules: set[str] = set()
    for part in parts(steps):
        modules.update([str(getattr(part, "__module__", "")), *adapter_of(part).packages])
    for module in sorted(modules):
        package = module.partition(".")[0]
        if package in _NOT_RECORDED:
            continue
        if isinstance(version := getattr(sys.modules.get(package), "__version__", None), str):
            versions[package] = version
        elif (file := getattr(sys.modules.get(module), "__file__", None)) and Path(file).is_file():
            versions[module] = digest_of(Path(file))[:19]
    return versions


@stored("member.kept_answers")
@dataclass(frozen=True, eq=False)
class KeptAnswers:
    versions: dict[str, str]  # the `code_versions` of the build
    rows: Table
    values: Floats
    votes: NDArray[np.intp] | None

    @classmethod
    def of(cls, steps: list[Any], rows: Table, answer: Callable[[Table], Output]) -> Self:
        rows = rows.compacted()
        return cls(code_versions(steps), rows, *answer(rows))

    def check(self, steps: list[Any], answer: Callable[[Table], Output]) -> None:
        """Raise BuildError if the member's code has changed, and its answers with it."""
        current = code_versions(steps)
        changes = [
            f"{name} has changed from {version} to {current[name]}"
            for name, version in self.versions.items()
            if current.get(name, version) != version
        ]
        if changes and (difference := self._difference(answer)):
            raise BuildError(
                f"Its {type(steps[-1]).__name__} {difference} since {', and '.join(changes)}. Install what "
                "it was built with, or apply the definition to build it again.",
                code=OTHER_VERSION,
            )

    def _difference(self, answer: Callable[[Table], Output]) -> str | None:
        try:
            values, votes = answer(self.rows)
        except MemoryError:
            raise
        except Exception as error:  # each library has errors of its own
            return f"fails ({cause(error)})"
        rounding = 1e-6 * np.abs(self.values).max(initial=0)
        is_same = values.shape == self.values.shape and np.allclose(values, self.values, 1e-5, rounding)
        if votes is not None and self.votes is not None:
            is_same = is_same and np.array_equal(votes, self.votes)
        return None if is_same else "answers differently"
