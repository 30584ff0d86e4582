"""Control's answers and an arm's for the same labelled rows of `data`, from which a start is estimated."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ensembles.bundle_file import open_bundle, split_reference
from ensembles.combiners.fit_data import sample_rows
from ensembles.data.table import Indices, Table
from ensembles.ensemble import Ensemble
from ensembles.errors import VotaryError
from ensembles.members.outputs import Outputs
from ensembles.result import Result
from votary.registry import Version
from votary.store import Store

MAX_ROWS = 10_000
NATIVE_ROWS = 2000  # Members that are not compiled may be slow, and a start waits for them.
MAX_BYTES = 2**28  # of the file, which is read whole


class Sample(NamedTuple):
    control: Result
    arm: Result  # in control's classes
    labels: NDArray[Any]


class _Rows(NamedTuple):
    whole: Table
    chosen: Indices
    outputs: Outputs  # of the chosen rows, so that a member that several arms have runs once
    labels: NDArray[Any]


class DataSamples:
    def __init__(self, store: Store, control: Version) -> None:
        self._store, self._control = store, control
        self._last: tuple[object, _Rows | None] = None, None  # most arms have the same `data`

    def of(self, arm: Version) -> Sample | None:
        """None if neither version has labelled `data` that both can answer.

        The arm's comes first, since a retrained arm may have learned from control's.
        """
        control = self._control.ensemble
        count = MAX_ROWS if control.compiled and arm.ensemble.compiled else NATIVE_ROWS
        tables = [version.manifest["definition"].get("data") or {} for version in (arm, self._control)]
        for path, target in dict.fromkeys((data.get("path"), data.get("target")) for data in tables):
            with suppress(VotaryError, OSError):
                if path and target and (rows := self._read(path, target, count)):
                    theirs = _answers(arm.ensemble, rows).with_classes(control.classes)
                    return Sample(_answers(control, rows), theirs, rows.labels)
        return None

    def _read(self, reference: str, target: str, count: int) -> _Rows | None:
        from ensembles.tables import read_labelled

        key, control = (reference, target, count), self._control.ensemble
        if self._last[0] != key:
            self._last = key, None
            with self._path(reference) as path:
                if path.stat().st_size > MAX_BYTES:
                    return None
                table, labels = read_labelled(path, control.schema, target, control.classes)
            assert labels is not None
            chosen = sample_rows(len(table), count)
            self._last = key, _Rows(table, chosen, Outputs(table[chosen]), labels[chosen])
        return self._last[1]

    @contextmanager
    def _path(self, reference: str) -> Iterator[Path]:
        bundle, digest = split_reference(reference)
        if bundle is None:
            yield self._store.files.readable.path(digest)
            return
        with self._store.presence.scratch() as folder:
            path = self._store.files.readable.path(bundle)
            with open_bundle(path, bundle) as opened, (folder / "data").open("wb") as out:
                opened.copy(digest, out)
            yield folder / "data"


def _answers(ensemble: Ensemble, rows: _Rows) -> Result:
    """A row that the version learned from gets its out-of-fold answer."""
    result, held = ensemble.answer(rows.outputs.table, rows.outputs), ensemble.held_out
    if held is None or held.answers is None:
        return result
    found = held.find(rows.whole.to(ensemble.schema))[rows.chosen]
    predictions, probabilities = held.out_of_fold(found, result.predictions, result.probabilities)
    return replace(result, predictions=predictions, probabilities=probabilities)
