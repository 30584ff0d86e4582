"""joblib and pickle files. Loading one runs code, so the operator can forbid them."""

import importlib
import io
import pickle
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from ensembles.errors import quoted
from ensembles.members.formats import saved_code
from ensembles.members.formats.failures import noting_origins
from ensembles.members.formats.saved import Saved
from ensembles.members.introspection import cause
from ensembles.members.libraries import PUBLIC_PACKAGES
from ensembles.members.member import Loading
from ensembles.members.messages import import_optional, missing_package, unusable

# Protocols 2 and up, protocols 0 and 1, then joblib's compressors: zlib, gzip, bz2, xz, lzma and lz4.
SIGNATURE = (
    rb"\x80[\x02-\x05]|c[\w.]+\n\w+\n|\(dp\d|\}q\x00"
    rb"|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x5d\x00|\x04\x22\x4d\x18"
)

_main_lock = threading.RLock()


def read(content: bytes, loading: Loading) -> Saved:
    import joblib

    if not loading.pickle:
        raise unusable(
            "is a pickle, which `--no-pickle` forbids. Save the model with skops, "
            "or in its library's own format.",
            "pickle_forbidden",
        )
    content = decompressed(io.BytesIO(content)).read()
    is_whole = content.endswith(pickle.STOP)
    with (
        visible_in_main(loading.imports) as definitions,
        noting_origins(content, is_whole=is_whole) as others,
    ):
        try:
            if saved_code.holds_code(content):
                model = saved_code.load(content, definitions)
            else:
                model = joblib.load(io.BytesIO(content))
        except (AttributeError, ModuleNotFoundError) as error:
            _raise_if_code_is_missing(error)
            raise
    return Saved(model, tuple(others))


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """The file as joblib would read it, if one of its compressors wrote it, and otherwise as it is."""
    from joblib.compressor import _COMPRESSORS

    start = file.read(8)
    file.seek(0)
    for name, compressor in _COMPRESSORS.items():
        if start.startswith(compressor.prefix):
            if name == "lz4":
                import_optional("lz4")
            opened: IO[bytes] = compressor.decompressor_file(file)
            return opened
    return file


def _raise_if_code_is_missing(error: Exception) -> None:
    """Raise a clear error if the pickle names code that is not installed or not imported."""
    if isinstance(error, ModuleNotFoundError):
        module = str(error.name).partition(".")[0]
        # scikit-learn's compiled losses were pickled as `_loss`, without their package, until 1.9.
        if (module in sys.modules and module != error.name) or module == "_loss":
            return  # the module has moved within its package, so the cause is another version
        if module in PUBLIC_PACKAGES:
            raise missing_package(module) from None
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


def _import(name: str) -> ModuleType:
    """Import what `--import` names: a .py file, or a module that is installed or in the working folder."""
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
def visible_in_main(imports: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Put these modules' definitions into `__main__`, where a training script's pickle looks for them."""
    modules = [_import(name) for name in imports]
    main = vars(sys.modules["__main__"])
    with _main_lock:
        added = {k: v for module in modules for k, v in vars(module).items() if not k.startswith("__")}
        hidden = {name: main[name] for name in added if name in main}
        main.update(added)
        try:
            yield added
        finally:
            for name in added:
                del main[name]
            main.update(hidden)
