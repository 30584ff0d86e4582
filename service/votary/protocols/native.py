"""Votary's own predict and explain: JSON or a table in, JSON or a table out."""

from typing import Any

from ensembles.data.schema import Schema
from ensembles.errors import quoted, suggestion
from votary.protocols import tabular
from votary.scoring.arms import Answers
from votary.scoring.batches import RequestRows
from votary.scoring.large_json import ARRAYS, parse
from votary.scoring.request import Exchange, Part, Query, Reply, bad_request, enclosed, encode

FIELDS = {"rows", "id", "unit", "id_column", "unit_column"}


class Predict(Exchange):
    route = "predict"

    def is_json(self) -> bool:
        self._given = tabular.given_type(self.headers.get(b"content-type"))
        self._wanted = None if self.explain else tabular.wanted_type(self.headers.get(b"accept"))
        return not (self._given or self._wanted)

    def read(self, schema: Schema) -> list[Part]:
        if self._given:
            return tabular.read(self, self._given, schema)
        body = parse(self.body)
        if type(body) is not dict or not isinstance(rows := body.get("rows"), ARRAYS):
            raise bad_request('The body must be an object with a list of rows: {"rows": [{…}, …]}.')
        if len(body) > 1:
            for field in body.keys() - FIELDS:
                fix = (
                    "Put it in the query."
                    if field in Query.model_fields
                    else suggestion(field, sorted(FIELDS))
                )
                raise bad_request(f"The body has no field {quoted(field)}. {fix}")
            self.read_fields(body)
        return self.by_rows(schema, rows)

    def write(self, answers: Answers, start: int, rows: RequestRows) -> Any:
        votes = self.query.votes is not False
        if self._wanted:
            return tabular.piece(answers, rows, votes)
        predictions = answers.predictions(votes)[start : start + len(rows.positions)]
        if rows.sent_ids:
            predictions = [{"id": name} | row for name, row in zip(rows.sent_ids, predictions, strict=True)]
        return predictions if self.small else encode(predictions)

    def reply(self, pieces: list[Any], warnings: list[str]) -> Reply:
        if self._wanted:
            return tabular.reply(self, self._wanted, pieces)
        head = {"id": self.id, "ensemble": self.name, "version": self.way[0].number}
        return Reply(enclosed(head, "predictions", pieces, {"warnings": warnings} if warnings else {}))


class Explain(Predict):
    route = "explain"
    explain = True
