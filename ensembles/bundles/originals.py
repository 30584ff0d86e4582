"""What an ensemble that was built here was made from, which saving it needs beside its stored form."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ensembles.builds.opened import Opened
from ensembles.builds.out_of_fold import FoldColumn
from ensembles.builds.table_files import Labelled
from ensembles.bundle_file import open_bundle
from ensembles.data.schema import Label, fold_name
from ensembles.data.table import Table
from ensembles.errors import BuildError, quoted
from ensembles.files import Files
from ensembles.members.introspection import cause
from ensembles.members.member import Loading, Member


class Original(Protocol):
    @property
    def digest(self) -> str:
        """What a bundle calls it, if it does not travel."""

    def add_to(self, files: Files) -> str:
        """Write it as a file, and return the digest."""


@dataclass(frozen=True)
class Originals:
    definition: dict[str, Any]  # as JSON. Its files, and those of the native members, are keys of `files`.
    files: Mapping[str, Original]
    parts: Mapping[str, Member | Opened]
    loading: Loading


@dataclass(frozen=True)
class OnDisk:
    path: Path
    digest: str  # at the time of the build

    def add_to(self, files: Files) -> str:
        if not self.path.exists() or files.add(self.path) != self.digest:
            raise _changed(self.path)
        return self.digest


@dataclass(frozen=True)
class InBundle:
    path: Path
    digest: str

    def add_to(self, files: Files) -> str:
        with open_bundle(self.path, self.path.name) as bundle:
            if self.digest not in bundle.digests:
                raise _changed(self.path)
            return files.write(partial(bundle.copy, self.digest))


def _changed(path: Path) -> BuildError:
    return BuildError(
        f"{path} has changed or gone since the ensemble was built, and the bundle needs it. Build the "
        "ensemble again.",
        code="missing_file",
    )


@dataclass(frozen=True)
class InMemory:
    name: str
    key: str
    model: Any  # None for a member that never travels as a file

    @property
    def digest(self) -> str:
        return f"sha256:{hashlib.sha256(self.key.encode()).hexdigest()}"

    def add_to(self, files: Files) -> str:
        """Unlike pickle, cloudpickle includes the functions and classes that a notebook defined."""
        import cloudpickle

        try:
            content = cloudpickle.dumps(self.model)
        except Exception as error:  # a model's own `__reduce__` may raise anything
            raise BuildError(
                f"Member {quoted(self.name)} is not compiled, so it travels as a pickle, but it cannot be "
                f"pickled ({cause(error)}). Have it open connections and locks when it first needs them.",
                code="bad_model_file",
                member=self.name,
            ) from None
        return files.write(lambda out: out.write(content))


@dataclass(frozen=True)
class Rows:
    """`X` and `y`, which become a Parquet file."""

    rows: Any  # a Table, or a pandas frame, whose dtypes and other columns a later member may need
    labels: Any  # encoded, or None
    classes: tuple[Label, ...] | None
    target: str | None
    fold: FoldColumn | None = None
    digest: str = ""  # `data` either travels, or is not named at all

    @classmethod
    def of(
        cls, X: Any, y: Any, labelled: Labelled, classes: tuple[Label, ...] | None, fold: FoldColumn | None
    ) -> "Rows":
        table, labels = labelled
        frame = in_pandas(X)
        rows: Any = frame.copy() if hasattr(frame, "iloc") and frame.ndim == 2 else table
        taken = {fold_name(str(name)) for name in (table.schema.names if rows is table else rows.columns)}
        name = getattr(y, "name", None)
        target = name.strip() if isinstance(name, str) and name.strip() else "target"
        while fold_name(target) in taken:
            target += "_label"
        while fold and fold_name(fold.name) in {*taken, fold_name(target)}:
            fold = fold._replace(name=f"{fold.name}_number")
        return cls(rows, labels, classes, None if labels is None else target, fold)

    def add_to(self, files: Files) -> str:
        import pyarrow as pa
        import pyarrow.parquet as pq

        frame = self.rows.to_frame() if isinstance(self.rows, Table) else self.rows
        frame = frame.rename(columns=str)
        if self.target:
            cells = np.array(self.classes, dtype=object)[self.labels] if self.classes else self.labels
            frame[self.target] = cells
        if self.fold:
            frame[self.fold.name] = self.fold.folds
        for name in frame.columns:
            try:
                pa.array(frame[name], from_pandas=True)
            except (pa.ArrowException, TypeError, OverflowError):  # such as numbers and text in one column
                frame[name] = frame[name].astype(object).map(str, na_action="ignore")
        return files.write(partial(pq.write_table, pa.Table.from_pandas(frame, preserve_index=False)))


def in_pandas(rows: Any) -> Any:
    """A Polars frame or an Arrow table as a pandas frame, and other rows as they are."""
    if not hasattr(rows, "to_pandas") or not hasattr(rows, "columns"):
        return rows
    frame = rows.to_pandas()
    for j, dtype in enumerate(frame.dtypes):
        # These number their values as they appear, which must not pass for the order that training had.
        if dtype.name == "category" and not dtype.ordered:
            frame.isetitem(j, frame.iloc[:, j].to_numpy())
    return frame
