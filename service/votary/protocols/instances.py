"""What the KServe v1 and MLflow protocols share: `instances` or `inputs` in, `predictions` out."""

from functools import partial
from typing import Any

from ensembles.data.schema import Schema
from ensembles.errors import InputError
from ensembles.result_columns import PREDICTION
from votary.registry import Version
from votary.scoring.arms import ScoredRows
from votary.scoring.batches import RequestRows
from votary.scoring.codec import Codec, Fragments, LazyRows, bad_request, json_reply, json_stream
from votary.scoring.json_text import encode_json
from votary.scoring.large_json import ARRAYS, ROWS, Array, LongList
from votary.scoring.request import Reply
from votary.scoring.spool import Spool


class InstancesCodec(Codec):
    invalid_status = 400
    reasons_in_body = True
    key = "predictions"  # of the list in the reply
    votes = False  # whether each prediction is Votary's whole object, rather than the bare answer

    def read_options(self, version: Version, options: Any) -> None:
        if isinstance(options, dict):
            self.read_id_fields(options)
            self.votes = options.get("votes") is True
            self.read_reasons(version, options)
        elif not self.small:
            self.read_reasons(version)

    def decode_instances(self, schema: Schema, instances: Any) -> list[LazyRows]:
        """Decode a list of rows, an object of columns, or an object that is one row."""
        if isinstance(instances, dict):
            if not _are_columns(instances):
                return self.decode_instances(schema, [instances])
            self.check_row_count(max(map(len, instances.values())))
            columns = [_cells(name, column) for name, column in instances.items()]
            return self.decode_columns(schema, list(instances), columns)
        if not isinstance(instances, ROWS):
            raise bad_request("The instances must be a list of rows, or an object of columns.")
        plain = len(schema.inputs) > 1 and not schema.positional
        return self.decode_rows(schema, instances, None if plain else partial(_normalized, schema))

    def encode_rows(self, rows: RequestRows, scored: ScoredRows, start: int) -> Any:
        votes = bool(self.votes or self.request.query.votes or self.explain)
        if self.small:
            objects = scored.json_rows(votes)[start : start + len(rows.positions)]
            return objects if votes else [row["prediction"] for row in objects]
        if votes or self.reasons:
            return scored.json_array(votes)
        return encode_json(scored.flat_values(PREDICTION)[PREDICTION.name])

    def encode_reply(self, version: Version, fragments: list[Any], warnings: list[str]) -> Reply:
        return json_reply(_head(version), self.key, fragments, warnings)

    def stream_reply(
        self, version: Version, fragments: Fragments, warnings: list[str], spool: Spool
    ) -> Reply:
        return json_stream(_head(version), self.key, fragments, warnings)


def _head(version: Version) -> dict[str, Any]:
    """These protocols' replies name no version, unless it adapts: its answers then change over time."""
    return {} if version.revision is None else dict(version.named)


def _are_columns(given: dict[str, Any]) -> bool:
    return bool(given) and all(isinstance(column, ARRAYS) for column in given.values())


def _cells(name: str, column: Array) -> list[Any]:
    if not isinstance(column, LongList):
        return column
    cells: list[Any] = []
    for number in range(len(column.starts)):
        piece = column.piece(number)
        if not {list, dict}.isdisjoint(map(type, piece)):
            raise InputError(
                "a cell must hold one value, not a list or an object.", code="bad_value", column=name
            )
        cells += piece
    return cells


def _normalized(schema: Schema, rows: list[Any]) -> list[Any]:
    """Rows in two further forms that these servers accept, as lists.

    A row of one input may be a bare value. For members fitted on an array, an object may have any names.
    """
    normalized = []
    for row in rows:
        if isinstance(row, dict):
            if schema.positional and len(row) == len(schema) and row.keys().isdisjoint(schema.names):
                row = list(row.values())
        elif not isinstance(row, list) and len(schema) == 1:
            row = [row]
        normalized.append(row)
    return normalized
