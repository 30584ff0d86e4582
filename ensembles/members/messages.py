"""How a file or a model that cannot become a member is reported.

The code that finds a problem rarely knows the member's or the file's name. So it raises the rest of the
sentence ("is empty. Save the model again."), and a caller that knows the name puts the subject in front.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from ensembles.errors import BuildError, quoted

# By import name, the packages that pip knows under another.
_DISTRIBUTIONS = {"sklearn": "scikit-learn", "imblearn": "imbalanced-learn"}


def unusable(problem: str, code: str = "bad_model_file") -> BuildError:
    """`problem` continues a sentence whose subject is the file or the member."""
    return BuildError(problem, code=code)


@contextmanager
def naming_member(name: str) -> Iterator[None]:
    """Make this member the subject of any problem that is raised inside."""
    try:
        yield
    except BuildError as error:
        message = f"Member {quoted(name)} {error.message}"
        raise type(error)(message, code=error.code, row=error.row, member=name) from None


def allow_advice(guard: str) -> str:
    """The closing sentence of a guard's message."""
    return f"If this is meant, allow `{guard}` (in the definition's `allow:`, or with ?allow= or --allow)."


def missing_package(package: str) -> BuildError:
    name = _DISTRIBUTIONS.get(package, package)
    wanted = "onnxruntime onnx" if name.startswith("onnx") else name
    return unusable(f"needs {name}, which is not installed. Run `pip install {wanted}`.", "missing_extra")


def import_optional(module: str) -> ModuleType:
    """Import a module that is not among Votary's own dependencies, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise missing_package(module.partition(".")[0]) from None
