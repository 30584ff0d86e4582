"""Votary's own predict and explain: JSON or a table in, JSON or a table out."""

from typing import Any

from ensembles.errors import VotaryError, quoted, suggestion
from votary.protocols import tabular
from votary.registry import Version
from votary.scoring.arms import ScoredRows, with_ids
from votary.scoring.batches import RequestRows
from votary.scoring.codec import Codec, Fragments, LazyRows, bad_request, json_reply, json_stream
from votary.scoring.large_json import ROWS, parse_with_rows
from votary.scoring.request import Query, Reply, ScoringRequest
from votary.scoring.spool import Spool
from votary.settings import Settings

FIELDS = {"rows", "id", "unit", "id_column", "unit_column"}


class PredictCodec(Codec):
    route = "predict"

    def __init__(self, request: ScoringRequest, settings: Settings) -> None:
        # Each is the media type of a table, or None for JSON.
        self._body_type = tabular.given_type(request.headers.get(b"content-type"))
        self._reply_type = None if self.explain else tabular.wanted_type(request.headers.get(b"accept"))
        super().__init__(request, settings, not (self._body_type or self._reply_type))

    def decode(self, version: Version) -> list[LazyRows]:
        schema = version.ensemble.schema
        if not self.small:
            self.read_reasons(version)
        if self._body_type:
            return tabular.decode(self, self._body_type, schema)
        body = parse_with_rows(self.request.body, schema, ("rows",))
        if type(body) is not dict or not isinstance(rows := body.get("rows"), ROWS):
            raise bad_request('The body must be an object with a list of rows: {"rows": [{…}, …]}.')
        if len(body) > 1:
            if unknown := body.keys() - FIELDS:
                raise _unknown_field(min(unknown))
            self.read_id_fields(body)
        return self.decode_rows(schema, rows)

    def read_inputs(self, rows: RequestRows) -> None:
        if self._reply_type:
            rows.warnings = tabular.warnings_by_column(rows.table)

    def encode_rows(self, rows: RequestRows, scored: ScoredRows, start: int) -> Any:
        votes = self.request.query.votes is not False
        if self._reply_type:
            return tabular.encode_rows(rows, scored, votes)
        count = len(rows.positions)
        if not self.small or (count > 1 and scored.is_long(count)):
            return scored.json_array(votes, rows.sent_ids)
        predictions = scored.json_rows(votes)[start : start + count]
        return with_ids(predictions, rows.sent_ids) if rows.sent_ids else predictions

    def encode_reply(self, version: Version, fragments: list[Any], warnings: list[str]) -> Reply:
        if self._reply_type:
            return tabular.encode_reply(self, self._reply_type, fragments, warnings)
        return json_reply(self._head(version), "predictions", fragments, warnings)

    def stream_reply(
        self, version: Version, fragments: Fragments, warnings: list[str], spool: Spool
    ) -> Reply:
        if self._reply_type:
            return tabular.stream_reply(self, self._reply_type, fragments, warnings)
        return json_stream(self._head(version), "predictions", fragments, warnings)

    def _head(self, version: Version) -> dict[str, Any]:
        return {"id": self.id, "ensemble": self.request.name, **version.named}


class ExplainCodec(PredictCodec):
    route = "explain"
    explain = True


def _unknown_field(field: str) -> VotaryError:
    fix = "Put it in the query." if field in Query.model_fields else suggestion(field, sorted(FIELDS))
    return bad_request(f"The body has no field {quoted(field)}. {fix}")
