"""The outputs that an Open Inference request may ask for, derived from `columns_of`.

Each flat column is an output of its own, and a field with one for each class or member is also a matrix.
Values are found by name, so in a split the columns stay control's whatever an arm's classes and members are.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ensembles.result import Reasons, Result, label_text
from ensembles.result_columns import (
    PREDICTION,
    PROBABILITIES,
    REASONS,
    SET,
    WEIGHTS,
    FlatColumn,
    MatrixColumn,
    ResultColumn,
    columns_of,
)
from votary.protocols.tensors import datatype_of
from votary.registry import Version
from votary.scoring.arms import ScoredRows
from votary.scoring.json_text import encode_json

# MLServer's names, which are those of scikit-learn's methods.
_RENAMED = {PREDICTION.name: "predict", PROBABILITIES.name: "predict_proba"}
_DATATYPES = {"f": "FP64", "i": "INT64", "b": "BOOL"}  # by NumPy's kind; all else is text


class OutputTensor(NamedTuple):
    datatype: str
    shape: tuple[int, ...]  # of one row
    values: Callable[[ScoredRows, slice], list[Any]]  # those of some rows, row after row
    columns: str | None = None  # a matrix's classes or members, as a JSON list


_offered: WeakKeyDictionary[Version, dict[str, OutputTensor]] = WeakKeyDictionary()


def output_tensors(version: Version) -> dict[str, OutputTensor]:
    """Every output of a version, by name."""
    if (outputs := _offered.get(version.as_built)) is None:
        outputs = _offered[version.as_built] = _describe(version.ensemble.empty_result())
    return outputs


def reason_tensors(version: Version, most: int) -> dict[str, OutputTensor]:
    """The further outputs of a request that asks for `most` reasons."""
    result = version.ensemble.empty_result()
    result.reasons = Reasons.none(most, version.ensemble.schema.names)
    return {flat.name: _tensor(REASONS, [flat]) for flat in REASONS.flat(result)}


def _describe(result: Result) -> dict[str, OutputTensor]:
    whole: dict[str, OutputTensor] = {}
    parts: dict[str, OutputTensor] = {}
    for column in columns_of(result):
        flats = column.flat(result)
        singles = {_RENAMED.get(flat.name, flat.name): _tensor(column, [flat]) for flat in flats}
        if isinstance(column, MatrixColumn):
            keys = encode_json(column.keys(result)).decode()
            whole[_RENAMED.get(column.name, column.name)] = _tensor(column, flats, keys)
            parts |= singles
        else:
            whole |= singles
            if len(flats) > 1:
                whole[column.name] = _tensor(column, flats, encode_json(list(singles)).decode())
    whole["version"] = OutputTensor("INT64", (1,), _versions)
    whole["revision"] = OutputTensor("INT64", (1,), _revisions)
    whole["arm"] = OutputTensor("BYTES", (1,), _arms)
    whole["output-0"] = whole["predict"]._replace(shape=())  # as KServe's own servers answer
    return whole | parts


def _tensor(column: ResultColumn, flats: Sequence[FlatColumn], columns: str | None = None) -> OutputTensor:
    if column is SET:  # A tensor cannot hold lists of different lengths, so each is one JSON text.
        return OutputTensor("BYTES", (1,), _sets)
    classes = flats[0].classes or ()
    datatype = datatype_of(classes) if classes else _DATATYPES.get(flats[0].values.dtype.kind, "BYTES")
    substitutes: dict[Any, Any] = {}
    if column is WEIGHTS:  # a member that did not run has no vote, but a row's weights still sum to 1
        substitutes = {None: 0.0}
    elif datatype == "BYTES":
        substitutes = {label: label_text(label) for label in classes if not isinstance(label, str)}
    values = partial(_values, column, [flat.name for flat in flats], substitutes)
    return OutputTensor(datatype, (len(flats),), values, columns)


def _values(
    column: ResultColumn, names: list[str], substitutes: dict[Any, Any], scored: ScoredRows, rows: slice
) -> list[Any]:
    if len(names) > 1 and isinstance(column, MatrixColumn) and not scored.batches[0].arm:
        # Outside a split the result's own matrix has these columns, and reading it whole is quicker.
        values = scored.matrix_values(column)[rows.start * len(names) : rows.stop * len(names)]
    else:
        known, count = scored.flat_values(column), rows.stop - rows.start
        columns = [known[name][rows] if name in known else [None] * count for name in names]
        values = columns[0] if len(columns) == 1 else list(chain.from_iterable(zip(*columns, strict=True)))
    return list(map(substitutes.get, values, values)) if substitutes else values


def _sets(scored: ScoredRows, rows: slice) -> list[Any]:
    sets = _values(SET, [SET.name], {}, scored, rows)
    return [None if labels is None else encode_json(labels).decode() for labels in sets]


def _versions(scored: ScoredRows, rows: slice) -> list[Any]:
    return [batch.version.number for batch in scored.batch_of_each_row()[rows]]


def _revisions(scored: ScoredRows, rows: slice) -> list[Any]:
    """A version that does not adapt stays as it was built, which is revision 0."""
    return [batch.version.revision or 0 for batch in scored.batch_of_each_row()[rows]]


def _arms(scored: ScoredRows, rows: slice) -> list[Any]:
    return [batch.arm for batch in scored.batch_of_each_row()[rows]]
