"""Says why a file does not load: another version, a missing system library, or damage."""

import pickle
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ensembles.errors import BuildError
from ensembles.members.formats.origins import (
    LIGHTGBM,
    Origin,
    boosters_in,
    installed,
    noting_estimators,
    scikit_learn_in,
)
from ensembles.members.formats.proven import crashing
from ensembles.members.introspection import cause
from ensembles.members.messages import unusable

OTHER_VERSION = "other_version"

# How the dynamic loaders of Linux and of macOS name a library that they cannot find.
_SYSTEM_LIBRARY = (
    r"(lib[\w+.-]+): cannot open shared object file|Library not loaded: \S*?(lib[\w+.-]+\.dylib)"
)
_OPENMP_PACKAGES = {"libgomp": "apt-get install libgomp1", "libomp": "brew install libomp"}


def both_versions(origins: Sequence[Origin]) -> str:
    """As in "was saved by XGBoost 3.5.0, and 3.2.0 is installed"."""
    each = (
        f"{origin.library} {origin.version}, and {installed(origin.library)} is installed"
        for origin in origins
    )
    return f"was saved by {'; and by '.join(each)}"


def install_advice(origins: Iterable[Origin]) -> str:
    pins = (f"'{o.library.lower()}=={o.version}{'.*' * (o.library == LIGHTGBM)}'" for o in origins)
    return f"Run `pip install {' '.join(pins)}`, or train the model again under what is installed"


def cannot_run(origins: Sequence[Origin], symptom: str) -> BuildError:
    return unusable(
        f"{both_versions(origins)}, which cannot run it faithfully ({symptom}). {install_advice(origins)}.",
        OTHER_VERSION,
    )


@contextmanager
def noting_origins(content: bytes, *, is_whole: bool = True) -> Iterator[list[Origin]]:
    """Load a model inside this block. The list then holds its origins in other versions.

    `content` is its uncompressed bytes. If the load fails, such a version is blamed, unless the file is cut.
    """
    others = [origin for origin in boosters_in(content) if origin.is_other]
    for origin in others:
        if kinds := crashing(origin, str(installed(origin.library))):
            raise cannot_run([origin], f"it crashes on {' and '.join(kinds)}")
    with noting_estimators() as restored:
        try:
            yield others
        except (BuildError, MemoryError):
            raise
        except Exception as error:
            # Loading may have failed before any estimator was restored.
            others += [each for each in restored.origins() or scikit_learn_in(content) if each.is_other]
            if others and is_whole and not _has_another_cause(error):
                # A booster that refuses its own part of a pickle says so by an error of its own.
                own = [each for each in others if type(error).__name__.startswith(each.library)]
                raise cannot_run(own or others, _symptom(error)) from None
            raise
    others += [origin for origin in restored.origins() if origin.is_other]


def unreadable(description: str, error: Exception) -> BuildError:
    """The error for a file that fails to load, when no training library's version explains that."""
    if library := _missing_system_library(error):
        command = _OPENMP_PACKAGES.get(library.partition(".")[0])
        fix = f"Install OpenMP: `{command}`." if command else "Install the system package that has it."
        return unusable(f"needs the system library {library}, which is missing. {fix}", "missing_extra")
    if re.search("Unsupported model IR version|opset .* is under development|support for domain", str(error)):
        return unusable(
            f"is newer than the installed ONNX Runtime {installed('onnxruntime')} can read. "
            "Run `pip install --upgrade onnxruntime`, or export it with a lower opset and IR version.",
            OTHER_VERSION,
        )
    # A pickle that names what has moved, or passes it other arguments, is whole.
    if isinstance(error, ImportError | AttributeError | TypeError) or "BitGenerator" in str(error):
        return unusable(
            f"begins like {description} but cannot be read ({cause(error)}). Most likely it was saved under "
            "another version of Python, NumPy, pandas or another package that it uses: install those that "
            "saved it, or train it again.",
            OTHER_VERSION,
        )
    return unusable(
        f"begins like {description} but cannot be read ({cause(error)}). "
        "If it was cut short or damaged, copy or save it again."
    )


def _has_another_cause(error: Exception) -> bool:
    """Whether a failure is due to damage, to the system, or to a package under the training library."""
    package = str(error.name).partition(".")[0] if isinstance(error, ModuleNotFoundError) else None
    is_damage = isinstance(error, EOFError | pickle.UnpicklingError)
    return is_damage or package in ("numpy", "pandas", "scipy") or bool(_missing_system_library(error))


def _symptom(error: Exception) -> str:
    """A module that has moved is not named, or the reader would look for a file of that name."""
    return "its code has moved" if isinstance(error, ModuleNotFoundError) else cause(error)


def _missing_system_library(error: Exception) -> str | None:
    found = re.search(_SYSTEM_LIBRARY, str(error))
    return found and (found[1] or found[2])
