"""What KServe's first protocol and MLflow's have in common: `instances` or `inputs` in, `predictions` out."""

from functools import partial
from typing import Any

from ensembles.data.schema import Schema
from ensembles.errors import InputError
from votary.scoring.arms import Answers
from votary.scoring.batches import RequestRows
from votary.scoring.large_json import ARRAYS, Array, LongList
from votary.scoring.request import Exchange, Part, Reply, bad_request, enclosed, encode


class Instances(Exchange):
    votes = False  # whether each prediction is Votary's whole object, or the bare answer

    @classmethod
    def refusal(cls, status: int, body: dict[str, Any]) -> Reply:
        return super().refusal(400 if status == 422 else status, body)

    def read_options(self, options: Any) -> None:
        if isinstance(options, dict):
            self.read_fields(options)
            self.votes = options.get("votes") is True

    def by_instances(self, schema: Schema, instances: Any) -> list[Part]:
        """Parts for a list of rows, an object of columns, or an object that is one row."""
        if isinstance(instances, dict):
            if not _are_columns(instances):
                return self.by_instances(schema, [instances])
            self.expect(max(map(len, instances.values())))
            return self.by_columns(schema, list(instances), [_cells(*item) for item in instances.items()])
        if not isinstance(instances, ARRAYS):
            raise bad_request("The instances must be a list of rows, or an object of columns.")
        plain = len(schema.inputs) > 1 and not schema.positional
        return self.by_rows(schema, instances, None if plain else partial(_in_order, schema))

    def write(self, answers: Answers, start: int, rows: RequestRows) -> Any:
        whole = self.votes or self.query.votes or self.explain
        predictions = answers.predictions(bool(whole))[start : start + len(rows.positions)]
        found = predictions if whole else [row["prediction"] for row in predictions]
        return found if self.small else encode(found)

    def reply(self, pieces: list[Any], warnings: list[str]) -> Reply:
        key = "explanations" if self.explain else "predictions"
        return Reply(enclosed({}, key, pieces, {"warnings": warnings} if warnings else {}))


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


def _in_order(schema: Schema, rows: list[Any]) -> list[Any]:
    """As these servers allow: a lone value for a row, and any names if members were fitted on an array."""
    unnamed = schema.positional
    return [
        list(row.values())
        if isinstance(row, dict)
        and unnamed
        and len(row) == len(schema)
        and row.keys().isdisjoint(schema.names)
        else row
        if isinstance(row, dict | list) or len(schema) > 1
        else [row]
        for row in rows
    ]
