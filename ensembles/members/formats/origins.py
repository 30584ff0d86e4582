"""Which version of which library saved a file, and what kinds of model it holds.

The boosters forget the version as they load a model, so theirs is read from the file's bytes. That also works
for a file that fails to load, and runs none of its code.
"""

import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any

SCIKIT_LEARN, XGBOOST, LIGHTGBM, CATBOOST = "scikit-learn", "XGBoost", "LightGBM", "CatBoost"
VECTOR_LEAVES = "trees with vector leaves"
FLOAT32_SCALER = "StandardScaler on float32"

Release = tuple[int, ...]


def release(version: str) -> Release:
    """A version's major and minor number. A LightGBM file tells only the first."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def installed(library: str) -> str | None:
    """The version that is running, or else the one that an import would give."""
    module = sys.modules.get("sklearn" if library == SCIKIT_LEARN else library.lower())
    if version := getattr(module, "__version__", None):
        return str(version)
    for distribution in (library, f"{library}-cpu"):
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(distribution)
    return None


@dataclass(frozen=True)
class Origin:
    """`kinds` are the file's classes, objectives and features, as proven.py names them."""

    library: str
    version: str
    kinds: frozenset[str] = frozenset()

    def is_release_of(self, version: str) -> bool:
        """Whether the two differ at most in their patch number."""
        own = release(self.version)
        return own == release(version)[: len(own)]

    @property
    def is_other(self) -> bool:
        """Whether another minor version is installed."""
        current = installed(self.library)
        return current is not None and not self.is_release_of(current)


def scikit_learn_in(content: bytes) -> list[Origin]:
    """The version that an uncompressed pickle, or a skops file's schema, names first."""
    written = re.search(rb"(?s)_sklearn_version.{2,250}?(\d+\.\d+[\w.]*\d)", content)
    return [Origin(SCIKIT_LEARN, written[1].decode())] if written else []


def boosters_in(content: bytes) -> list[Origin]:
    """The origins of the boosters in uncompressed bytes, of any format."""
    if content.startswith((b"c", b"(")):  # Pickle's protocol 0 escapes these two characters.
        content = content.replace(rb"\u0000", b"\0").replace(rb"\u000a", b"\n")
    formats = re.findall(rb"tree(?:\r?\n|\\+n)version=v(\d+)", content)
    # CatBoost's wheels before 1.2.1 record no version.
    releases = re.findall(rb"Summary: CatBoost [Rr]elease (\d+(?:\.\d+)+)", content)
    return [
        *_xgboost_in(content),
        *(Origin(LIGHTGBM, each.decode(), frozenset(["models"])) for each in sorted(set(formats))),
        *(Origin(CATBOOST, each.decode(), frozenset(["models"])) for each in sorted(set(releases))),
    ]


# Each pattern matches both of XGBoost's formats: JSON, and UBJSON, whose lengths are 8 bytes long.
_XGBOOST_VERSION = rb'(?s)version(?:":\s*\[\s*(\d+),\s*(\d+),\s*(\d+)\s*\]|\[#L\0{7}\x03i(.)i(.)i(.))'
_XGBOOST_OBJECTIVE = rb'(?s)name(?:":\s*"|SL\0{7}.)([a-z]+:[a-z_-]+)'
_XGBOOST_FEATURES = {
    "dart": rb"weight_drop",
    "gblinear": rb'name(?:":\s*"|SL\0{7}\x08)gblinear',
    "categorical splits": rb'categories_nodes(?:":\s*\[\s*\d|\[\$l#L\0{0,7}[^\0])',
    VECTOR_LEAVES: rb'(?s)size_leaf_vector(?:":\s*"|SL\0{7}.)(?:[2-9]|1\d)',
}


def _xgboost_in(content: bytes) -> list[Origin]:
    if b"learner_model_param" not in content:
        return []
    versions = {
        ".".join(str(int(number)) for number in found[:3])
        if found[0]
        else ".".join(map(str, b"".join(found)))
        for found in re.findall(_XGBOOST_VERSION, content)
    }
    kinds = {objective.decode() for objective in re.findall(_XGBOOST_OBJECTIVE, content)}
    kinds |= {kind for kind, pattern in _XGBOOST_FEATURES.items() if re.search(pattern, content)}
    return [Origin(XGBOOST, version, frozenset(kinds or ["models"])) for version in sorted(versions)]


def estimator_kind(name: str, attributes: Mapping[str, Any]) -> str:
    """A scikit-learn class's name, with any setting under which its answers changed between versions."""
    if name in ("LogisticRegression", "LogisticRegressionCV"):
        count, scheme = len(attributes.get("classes_", ())), attributes.get("multi_class")
        solver = attributes.get("solver")
        if count > 2 and (scheme == "ovr" or solver == "liblinear"):
            return f"one-vs-rest {name}"
        if count > 2 and solver == "newton-cholesky":  # one-vs-rest until 1.6, without saying so
            return f"{name} by newton-cholesky"
        if count == 2 and scheme == "multinomial":
            return f"multinomial {name} with two classes"
    if name == "OneHotEncoder" and attributes.get("handle_unknown") == "warn":
        return "OneHotEncoder that warns"
    return name


class Restored:
    """The scikit-learn estimators that a load restores, wherever in the file they are."""

    def __init__(self) -> None:
        self._kinds: dict[
            str | None, set[str]
        ] = {}  # by version, which only scikit-learn's own classes record

    def note(self, estimator: object, state: Mapping[str, Any]) -> None:
        # A subclass inherits its answers from the first of scikit-learn's models among its bases.
        names = (kind.__name__ for kind in type(estimator).__mro__ if kind.__module__.startswith("sklearn."))
        name = next((name for name in names if not name.endswith("Mixin")), "Base")
        kinds = self._kinds.setdefault(state.get("_sklearn_version"), set())
        if not name.startswith(("_", "Base")):  # a private class is proven with the estimator that holds it
            kinds.add(estimator_kind(name, state))

    def origins(self) -> list[Origin]:
        inherited = self._kinds.get(None, set())
        return [
            Origin(SCIKIT_LEARN, str(version), frozenset(kinds | inherited))
            for version, kinds in self._kinds.items()
            if version
        ]


_restoring = threading.RLock()


@contextmanager
def noting_estimators() -> Iterator[Restored]:
    """Note each estimator that this thread restores. scikit-learn drops its version as it does so."""
    from sklearn.base import BaseEstimator

    restored, thread = Restored(), threading.get_ident()
    with _restoring:
        restore = BaseEstimator.__setstate__

        def noting(estimator: Any, state: Any) -> None:
            if threading.get_ident() == thread and isinstance(state, dict):
                restored.note(estimator, state)
            restore(estimator, state)

        BaseEstimator.__setstate__ = noting
        try:
            yield restored
        finally:
            BaseEstimator.__setstate__ = restore
