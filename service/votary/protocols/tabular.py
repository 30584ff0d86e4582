"""CSV, Parquet and Arrow as request bodies and as replies, for the codecs that offer them."""

import io
from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from itertools import chain
from urllib.parse import quote
from weakref import WeakKeyDictionary

import pyarrow as pa
import pyarrow.compute as pc

from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.errors import listed, quoted
from ensembles.result import Reasons
from ensembles.tables import MEDIA_TYPES, Writer, read_parts, result_table, to_bytes
from votary.errors import MediaTypeError
from votary.registry import RunningExperiment, Version
from votary.scoring.arms import ScoredRows, running_split
from votary.scoring.batches import RequestRows
from votary.scoring.codec import Codec, Fragments, LazyRows
from votary.scoring.request import JSON, Chunks, Reply

WRITE_CELLS = 2**18  # to write at a time; each call of the writer has a fixed cost for every column
USUAL_TYPES = list(MEDIA_TYPES)[:3]
# The Content-Type that curl, fetch and the like send by default. Such a body is read as JSON.
DEFAULT_TYPES = ("", "text/plain", "application/x-www-form-urlencoded", "application/octet-stream")


@lru_cache(maxsize=64)
def given_type(content_type: bytes | None) -> str | None:
    """The body's media type, or None for JSON."""
    media_type = (content_type or b"").decode("latin-1").partition(";")[0].strip().lower()
    return None if media_type in DEFAULT_TYPES or media_type.endswith("json") else media_type


@lru_cache(maxsize=64)
def wanted_type(accept: bytes | None) -> str | None:
    """The table type that an Accept header prefers, or None for JSON, which is also the default."""
    best, wanted = 0.0, None
    for choice in (accept or b"").decode("latin-1").lower().replace(" ", "").split(","):
        media_type, quality = choice.partition(";")[0], choice.partition(";q=")[2]
        preference = float(quality) if quality.replace(".", "", 1).isdecimal() else 1
        if preference > best and (media_type in MEDIA_TYPES or media_type == JSON):
            best, wanted = preference, None if media_type == JSON else media_type
    return wanted


def decode(codec: Codec, media_type: str, schema: Schema) -> list[LazyRows]:
    if media_type not in MEDIA_TYPES:
        raise MediaTypeError(f"A body cannot be {quoted(media_type)}. Use {listed([JSON, *USUAL_TYPES])}.")
    parts, kept = read_parts(
        codec.request.body,
        schema,
        MEDIA_TYPES[media_type],
        keep=list({name for name in (codec.id_column, codec.unit_column) if name}),
        by_position=not codec.id_column,
        max_rows=codec.settings.max_rows,
        max_bytes=codec.settings.max_body,
    )
    return codec.slice_tables(parts, lambda rows, name: kept[name][rows].to_pylist())


def encode_rows(rows: RequestRows, scored: ScoredRows, votes: bool) -> pa.Table:
    """The reply's table for `rows`. They are all of `scored`, since only JSON requests are micro-batched."""
    tables = []
    if split := running_split(scored.serving):
        tables.append(
            _split_header(scored.serving.live, split, votes, scored.result_of(scored.batches[0]).reasons)
        )
    for batch in scored.batches:
        served = batch.version.named | ({"arm": batch.arm} if batch.arm else {})
        tables.append(result_table(scored.result_of(batch), votes=votes, after=served))
    table = pa.concat_tables(tables, promote_options="permissive")
    if scored.order:
        table = table.take(scored.order)
    if rows.sent_ids is not None:
        numbered = set(map(type, rows.sent_ids)) == {int}
        table = table.add_column(
            0, "id", pa.array(rows.sent_ids) if numbered else pa.array(rows.ids, pa.string())
        )
    if rows.warnings:
        sentences = (each.dictionary_decode() for each in rows.warnings)
        table = table.append_column("warnings", reduce(_side_by_side, sentences))
    return table


def encode_reply(codec: Codec, media_type: str, tables: list[pa.Table], warnings: list[str]) -> Reply:
    body = to_bytes(list(_joined(codec, tables, warnings)), MEDIA_TYPES[media_type])
    return Reply([body], media_type, headers=_headers(codec))


def stream_reply(codec: Codec, media_type: str, tables: Fragments, warnings: list[str]) -> Reply:
    def stream() -> Chunks:
        return _written(_joined(codec, tables(), warnings), media_type)

    return Reply((), media_type, headers=_headers(codec), stream=stream)


def _headers(codec: Codec) -> dict[str, str]:
    return {"votary-id": quote(str(codec.id))}


def _joined(codec: Codec, tables: Iterable[pa.Table], warnings: list[str]) -> Iterator[pa.Table]:
    """The slices' tables, several at a time, and each with the columns of the whole reply."""
    held, cells = [], 0
    for table in tables:
        if codec.has_text_ids:  # this slice may have only integers
            table = table.set_column(0, "id", table["id"].cast(pa.string()))
        if warnings and table.schema.field(-1).name != "warnings":
            table = table.append_column("warnings", pa.nulls(len(table), pa.string()))
        held.append(table)
        if (cells := cells + len(table) * table.num_columns) >= WRITE_CELLS:
            yield pa.concat_tables(held)
            held, cells = [], 0
    if held:
        yield pa.concat_tables(held)


def _written(tables: Iterable[pa.Table], media_type: str) -> Chunks:
    """One file of tables that have the same columns. There must be at least one."""
    first, sink = next(rest := iter(tables)), io.BytesIO()
    with Writer(sink, MEDIA_TYPES[media_type], first.schema) as writer:
        for table in chain([first], rest):
            writer.write(writer.prepare(table))
            yield sink.getvalue()
            sink.truncate(sink.seek(0))  # the writer counts its position for itself
    yield sink.getvalue()


_split_headers: WeakKeyDictionary[RunningExperiment, dict[bool, pa.Table]] = WeakKeyDictionary()


def _split_header(
    control: Version, split: RunningExperiment, votes: bool, reasons: Reasons | None
) -> pa.Table:
    """An empty table with every arm's columns, so that a reply has the same ones whichever arms answer."""
    headers = {} if reasons else _split_headers.setdefault(split, {})  # a cache for each count could be large
    if votes not in headers:
        empty = control.ensemble.empty_result(arm.ensemble for arm in split.arms.values())
        empty.reasons = reasons and reasons[:0]
        named = {key: 0 for arm in split.arms.values() for key in arm.named}
        headers[votes] = result_table(empty, votes=votes, after=named | {"arm": ""})
    return headers[votes]


def warnings_by_column(table: Table) -> list[pa.DictionaryArray]:
    """For each column that has unknown categories, each row's warning or null. Each is worded only once."""
    found = []
    for j in table.schema.categorical:
        if (unknown := table.unknown(j)).any():
            codes = pa.array(table.values[:, j], mask=~unknown).dictionary_encode()
            column, cells = quoted(table.schema.names[j]), codes.dictionary.to_pylist()
            sentences = [f"Unknown category {quoted(table.cell(j, code))} in {column}." for code in cells]
            found.append(pa.DictionaryArray.from_arrays(codes.indices, pa.array(sentences, pa.string())))
    return found


def _side_by_side(first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.coalesce(pc.binary_join_element_wise(first, second, " "), first, second)
