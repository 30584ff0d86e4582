"""CSV, Parquet and Arrow as bodies and as replies."""

from functools import lru_cache
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.errors import listed, quoted
from ensembles.tables import MEDIA_TYPES, read_table, result_table, to_bytes
from votary.errors import MediaTypeError
from votary.scoring.arms import Answers
from votary.scoring.batches import RequestRows
from votary.scoring.request import JSON, Exchange, Part, Reply

USUAL_TYPES = list(MEDIA_TYPES)[:3]
# What curl, fetch and the like call a body when they are not told.
UNNAMED = ("", "text/plain", "application/x-www-form-urlencoded", "application/octet-stream")


@lru_cache(maxsize=64)
def given_type(content_type: bytes | None) -> str | None:
    """The body's media type, or None for JSON."""
    media_type = (content_type or b"").decode("latin-1").partition(";")[0].strip().lower()
    return None if media_type in UNNAMED or media_type.endswith("json") else media_type


@lru_cache(maxsize=64)
def wanted_type(accept: bytes | None) -> str | None:
    """The type of table that the client likes best, or None for JSON, which any other wish gets too."""
    best, wanted = 0.0, None
    for choice in (accept or b"").decode("latin-1").lower().replace(" ", "").split(","):
        media_type, quality = choice.partition(";")[0], choice.partition(";q=")[2]
        liking = float(quality) if quality.replace(".", "", 1).isdecimal() else 1
        if liking > best and (media_type in MEDIA_TYPES or media_type == JSON):
            best, wanted = liking, None if media_type == JSON else media_type
    return wanted


def read(exchange: Exchange, media_type: str, schema: Schema) -> list[Part]:
    if media_type not in MEDIA_TYPES:
        raise MediaTypeError(f"A body cannot be {quoted(media_type)}. Use {listed([JSON, *USUAL_TYPES])}.")
    table, kept = read_table(
        exchange.body,
        schema,
        MEDIA_TYPES[media_type],
        keep=list({name for name in (exchange.id_column, exchange.unit_column) if name}),
        max_rows=exchange.settings.max_rows,
        max_bytes=exchange.settings.max_body,
    )
    return exchange.by_table(table, lambda name: kept[name].to_pylist())


def piece(answers: Answers, rows: RequestRows, votes: bool) -> Any:
    tables = []
    for batch in answers.batches:
        served = {"version": batch.version.number} | ({"arm": batch.arm} if batch.arm else {})
        tables.append(result_table(batch.result, votes=votes, after=served))
    table = pa.concat_tables(tables, promote_options="permissive")
    if answers.order:
        table = table.take(answers.order)
    if rows.sent_ids is not None:
        numbered = set(map(type, rows.sent_ids)) == {int}
        table = table.add_column(
            0, "id", pa.array(rows.sent_ids) if numbered else pa.array(rows.ids, pa.string())
        )
    if warnings := _warnings(rows.table):
        table = table.append_column("warnings", pa.array(map(warnings.get, range(len(table))), pa.string()))
    return table


def reply(exchange: Exchange, media_type: str, pieces: list[Any]) -> Reply:
    if len({table.schema.types[0] for table in pieces}) > 1 and exchange.id_column:
        pieces = [table.set_column(0, "id", table["id"].cast(pa.string())) for table in pieces]
    body = to_bytes(pieces, MEDIA_TYPES[media_type])
    return Reply([body], media_type, headers={"votary-id": quote(str(exchange.id))})


def _warnings(table: Table) -> dict[int, str]:
    found: dict[int, str] = {}
    for j in table.schema.categorical:
        for row in np.flatnonzero(table.unknown(j)).tolist():
            cell, column = table.cell(j, float(table.values[row, j])), table.schema.names[j]
            found[row] = f"{found.get(row, '')} Unknown category {quoted(cell)} in {quoted(column)}.".lstrip()
    return found
