"""joblib and pickle files. Loading one runs code, so the operator can forbid them."""

import importlib
import io
import re
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

from ensembles.errors import quoted
from ensembles.members.formats.saved import LIBRARIES, Saved, missing_library, unusable
from ensembles.members.introspection import cause
from ensembles.members.member import Loading

_lock = threading.RLock()


def read(content: bytes, loading: Loading) -> Saved:
    import joblib

    if not loading.pickle:
        raise unusable(
            "is a pickle, which `--no-pickle` forbids. Save the model with skops, "
            "or in its library's own format.",
            "pickle_forbidden",
        )
    with as_main(loading.imports), other_versions(content) as versions:
        try:
            model = joblib.load(io.BytesIO(content))
        except (AttributeError, ModuleNotFoundError) as error:
            _explain(error)
            raise
    return Saved(model, next(iter(versions), None))


def _explain(error: Exception) -> None:
    if isinstance(error, ModuleNotFoundError):
        module = str(error.name).partition(".")[0]
        if module in sys.modules and module != error.name:
            return  # it has moved within its library: a matter of versions
        if module in LIBRARIES:
            raise missing_library(module) from None
        raise unusable(
            f"needs the module {quoted(error.name)}, which cannot be imported. Install it or, if it is "
            f"your own, give `--import path/to/{module}.py`.",
            "missing_module",
        ) from None
    if "__main__" in str(error) or getattr(error, "obj", None) is sys.modules["__main__"]:
        name = getattr(error, "name", None) or str(error).split("'")[2]
        raise unusable(
            f"names {quoted(name)}, which was defined in the training script or notebook (`__main__`). "
            "Put its definition in a module, and give `--import MODULE`.",
            "missing_module",
        ) from None


def _imported(name: str) -> ModuleType:
    """A module that the operator named: by its name, also in the working folder, or by its file."""
    path = Path(name)
    folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
    if module in sys.modules:
        return sys.modules[module]
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
    try:
        importlib.invalidate_caches()
        with redirect_stdout(sys.stderr):  # standard output may be carrying predictions
            return importlib.import_module(module)
    except (Exception, SystemExit) as error:
        raise unusable(
            f"cannot be loaded, because `--import {name}` failed ({cause(error)}).", "missing_module"
        ) from None


@contextmanager
def as_main(imports: Sequence[str]) -> Iterator[None]:
    """Lend `__main__` the modules' names, which is where a training script's pickle looks for them."""
    modules = [_imported(name) for name in imports]
    main = vars(sys.modules["__main__"])
    with _lock:
        lent = {k: v for module in modules for k, v in vars(module).items() if not k.startswith("__")}
        hidden = {name: main[name] for name in lent if name in main}
        main.update(lent)
        try:
            yield
        finally:
            for name in lent:
                del main[name]
            main.update(hidden)


@contextmanager
def other_versions(content: bytes) -> Iterator[list[str]]:
    """Collects the scikit-learn versions that saved what is loaded inside, and blames them for a failure."""
    import sklearn

    versions: list[str] = []
    with _lock, warnings.catch_warnings(record=True, action="always") as caught:
        try:
            yield versions
        except (AttributeError, ImportError, KeyError, TypeError, ValueError) as error:
            # Loading may have failed before any estimator could warn.
            written = re.search(rb"(?s)_sklearn_version.{2,10}?(\d+\.\d+[\w.]*\d)", content)
            found = _warned(caught) or ([written[1].decode()] if written else [])
            if found and found[0] != sklearn.__version__ and not _cut_short(error):
                raise unusable(version_problem(found[0], cause(error)), "other_version") from None
            raise
        versions += _warned(caught)


def _cut_short(error: Exception) -> bool:
    return str(error).startswith("EOF")


def _warned(caught: list[warnings.WarningMessage]) -> list[str]:
    return [v for warning in caught if (v := getattr(warning.message, "original_sklearn_version", None))]


def version_problem(version: str, why: str) -> str:
    import sklearn

    return (
        f"was saved by scikit-learn {version}, and the installed {sklearn.__version__} cannot run it "
        f"faithfully ({why}). Run `pip install scikit-learn=={version}`, or train it again."
    )
