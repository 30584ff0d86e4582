"""Reads the model in a file. Stored files have no extension, so the format is recognised by content.

This package holds the formats that can contain any library's model. A library's own are in its adapter.
"""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path

from ensembles.bundle_file import INDEX
from ensembles.errors import BuildError, listed
from ensembles.members.formats import mlflow, pickles, skops
from ensembles.members.formats.failures import noting_origins, unreadable
from ensembles.members.formats.saved import Saved
from ensembles.members.libraries import ADAPTERS
from ensembles.members.libraries.adapter import FileFormat
from ensembles.members.member import Loading
from ensembles.members.messages import unusable
from ensembles.members.thread_limits import quiet_single_thread

MAX_INFLATED = 8 << 30

_NAMES = ["joblib", "pickle", "skops", *(adapter.name for adapter in ADAPTERS if adapter.file_formats())]
FORMATS = f"{', '.join(_NAMES[:-1])} or {_NAMES[-1]} file, or an MLflow model folder"


def load_saved(file: str, loading: Loading) -> Saved:
    """What a file holds. It may be shared with other callers, so leave its fitted parts unchanged."""
    path = loading.path(file)
    try:
        with quiet_single_thread():
            if path.is_dir():
                return mlflow.read(path, partial(_read, loading=loading))
            status = path.stat()
            return _read_cached(path, loading, (status.st_ino, status.st_ctime_ns, status.st_size))
    except FileNotFoundError:
        problem, code = f"{file} does not exist.", "missing_file"
    except OSError as error:
        problem, code = f"{file} cannot be read: {error.strerror}.", "bad_file"
    except BuildError as error:
        problem, code = f"{loading.shown(file)} {error.message}", error.code
    raise unusable(f"cannot be loaded: the file {problem}", code)


def clear_file_cache() -> None:
    """Release the model of the file that was read last."""
    _read_cached.cache_clear()


@lru_cache(maxsize=1)
def _read_cached(path: Path, loading: Loading, stamp: object) -> Saved:
    """The last file is kept, since a member's `path`, `before` and `classes` may all name the same one."""
    return _read(path.read_bytes(), loading)


def _read(content: bytes, loading: Loading) -> Saved:
    for signature, description, read in _readers():
        if re.match(signature, content):
            try:
                return read(content, loading)
            except (BuildError, MemoryError):
                raise
            except Exception as error:  # each library has errors of its own, and a pickle can raise any
                raise unreadable(description, error) from None
    for signature, problem in _UNREADABLE_FILES:
        if re.match(signature, content):
            raise unusable(problem)
    raise unusable(f"is not a model that Votary knows. Give a {FORMATS}.")


def _readers() -> Iterator[tuple[bytes, str, Callable[[bytes, Loading], Saved]]]:
    """Each format's signature, description and reader."""
    yield rb"PK\x03\x04", "a zip archive", _read_zip
    for adapter in ADAPTERS:
        for own in adapter.file_formats():
            yield own.signature, own.description, partial(_read_own_format, own)
    yield pickles.SIGNATURE, "a joblib or pickle file", pickles.read


def _read_own_format(own: FileFormat, content: bytes, loading: Loading) -> Saved:
    with noting_origins(content) as others:
        model = own.read(content)
    return Saved(model, tuple(others))


def _read_zip(content: bytes, loading: Loading) -> Saved:
    archive = zipfile.ZipFile(io.BytesIO(content))
    names = archive.namelist()
    if sum(entry.file_size for entry in archive.infolist()) > min(MAX_INFLATED, 2000 * len(content)):
        raise unusable(f"unpacks to more than {MAX_INFLATED >> 30} GB, or 2,000 times its size.")
    if INDEX in names:
        raise unusable("is a bundle, which can stand only for a whole definition or for a member's `path`.")
    if "schema.json" in names:
        return skops.read(content, loading)
    if found := [name for name in names if name.rpartition("/")[2] == "MLmodel"]:
        folder = zipfile.Path(archive, min(found, key=len).removesuffix("MLmodel"))
        return mlflow.read(folder, partial(_read, loading=loading))
    if any(name.endswith(("data.pkl", "model.weights.h5")) for name in names):
        raise unusable("is a PyTorch or Keras model. Export it to ONNX.")
    raise unusable(f"holds no MLmodel file, only {listed(names, 5)}. Give a {FORMATS}.")


# Files that are often given by mistake: each one's signature, and the advice to give.
_UNREADABLE_FILES = (
    (rb"\s*\Z", "is empty. Save the model again."),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model. Run `git lfs pull`."),
    (rb"(?i)\s*<(!doctype html|html)", "is a web page, not a model. Download the raw file again."),
    (rb"\x89HDF", "is an HDF5 file, probably from Keras. Export the model to ONNX."),
    (rb"(?s)\s*<.{0,300}<PMML", f"is PMML, which Votary does not read. Give a {FORMATS}."),
    *(known for adapter in ADAPTERS for known in adapter.unreadable_files),
    (rb"(?s)(.{0,2000}\n)?flavors:", "is an MLmodel file. Give the folder that holds it."),
)
