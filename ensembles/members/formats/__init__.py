"""A file to the model in it. Stored files have no extension, so the format is told by content."""

import io
import re
import zipfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from ensembles.errors import BuildError, listed
from ensembles.members.formats import boosters, mlflow, onnx, pickles, skops
from ensembles.members.formats.saved import MAX_INFLATED, Saved, unusable
from ensembles.members.introspection import cause
from ensembles.members.member import Loading

FORMATS = "joblib, pickle, skops, XGBoost, LightGBM, CatBoost or ONNX file, or an MLflow model folder"


def load_saved(file: str, loading: Loading) -> Saved:
    """What a file holds. It may be shared with other callers, so leave its fitted parts unchanged."""
    path = loading.path(file)
    try:
        if path.is_dir():
            return mlflow.read(path, lambda content: _read(content, loading))
        status = path.stat()
        return _load(path, loading, (status.st_ino, status.st_ctime_ns, status.st_size))
    except FileNotFoundError:
        raise BuildError(f"The file {file} does not exist.", code="missing_file") from None
    except OSError as error:
        raise BuildError(f"The file {file} cannot be read: {error.strerror}.", code="bad_file") from None
    except BuildError as error:
        raise BuildError(f"The file {loading.shown(file)} {error.message}", code=error.code) from None


def forget() -> None:
    """Let go of the last file's model."""
    _load.cache_clear()


@lru_cache(maxsize=1)
def _load(path: Path, loading: Loading, stamp: object) -> Saved:
    """The last file is kept, since its parts are asked for one after the other."""
    return _read(path.read_bytes(), loading)


def _read(content: bytes, loading: Loading) -> Saved:
    for signature, name, read in _READERS:
        if re.match(signature, content):
            try:
                return read(content, loading)
            except (BuildError, MemoryError):
                raise
            except Exception as error:  # each library has errors of its own, and a pickle can raise any
                raise unusable(
                    f"begins like {name} but cannot be read ({cause(error)}). "
                    "If it was cut short or damaged, copy or save it again."
                ) from None
    for signature, problem in _NOT_MODELS:
        if re.match(signature, content):
            raise unusable(problem)
    raise unusable(f"is not a model that Votary knows. Give a {FORMATS}.")


def _read_zip(content: bytes, loading: Loading) -> Saved:
    archive = zipfile.ZipFile(io.BytesIO(content))
    names = archive.namelist()
    if sum(entry.file_size for entry in archive.infolist()) > min(MAX_INFLATED, 2000 * len(content)):
        raise unusable(f"unpacks to more than {MAX_INFLATED >> 30} GB, or 2,000 times its size.")
    if "schema.json" in names:
        return skops.read(content, loading)
    if found := [name for name in names if name.rpartition("/")[2] == "MLmodel"]:
        folder = zipfile.Path(archive, min(found, key=len).removesuffix("MLmodel"))
        return mlflow.read(folder, lambda inner: _read(inner, loading))
    if any(name.endswith(("data.pkl", "model.weights.h5")) for name in names):
        raise unusable("is a PyTorch or Keras model. Export it to ONNX.")
    raise unusable(f"holds no MLmodel file, only {listed(names, 5)}. Give a {FORMATS}.")


_READERS: tuple[tuple[bytes, str, Callable[[bytes, Loading], Saved]], ...] = (
    (rb"PK\x03\x04", "a zip archive", _read_zip),
    (rb"CBM1", "a CatBoost model", boosters.read_catboost),
    (rb"tree\r?\n", "a LightGBM model", boosters.read_lightgbm),
    (rb'(?s)\s*\{.{0,40}?(learner|Config)["{]', "an XGBoost model", boosters.read_xgboost),
    (rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model", onnx.read),
    # Protocols 2 and up, protocols 0 and 1, then joblib's compressors: zlib, gzip, bz2, xz, lzma and lz4.
    (
        rb"\x80[\x02-\x05]|c[\w.]+\n\w+\n|\(dp\d|\}q\x00"
        rb"|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x5d\x00|\x04\x22\x4d\x18",
        "a joblib or pickle file",
        pickles.read,
    ),
)

_NOT_MODELS = (
    (rb"\s*\Z", "is empty. Save the model again."),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model. Run `git lfs pull`."),
    (rb"(?i)\s*<(!doctype html|html)", "is a web page, not a model. Download the raw file again."),
    (rb"\x89HDF", "is an HDF5 file, probably from Keras. Export the model to ONNX."),
    (rb"(?s)\s*<.{0,300}<PMML", f"is PMML, which Votary does not read. Give a {FORMATS}."),
    (
        rb'booster\[0\]|\[\s*\{\s*"nodeid"|\{\s*"name":\s*"tree"',
        "is a dump of a booster's trees, which its library cannot load. Save it with `save_model`.",
    ),
    (rb"binf", "is in XGBoost's old binary format. Load it in XGBoost 2, and save it as .ubj or .json."),
    (rb'(?s)\{\s*"(ctr_data|features_info)"', "is CatBoost's JSON export. Save the model as .cbm."),
    (rb"(?s)(.{0,2000}\n)?flavors:", "is an MLmodel file. Give the folder that holds it."),
)
