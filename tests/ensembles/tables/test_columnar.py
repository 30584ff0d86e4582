import contextlib
import decimal
import gzip
import io
import random
import struct

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from ensembles.data.from_frames import as_table
from ensembles.data.schema import Input, Schema
from ensembles.errors import InputError, LimitError
from ensembles.tables import read_table
from tests.ensembles.tables.test_csv import ROWS, SCHEMA

TABLE = pa.Table.from_pylist(ROWS)


def written(write):
    write(out := io.BytesIO())
    return out.getvalue()


def arrow(table, new=pa.ipc.new_stream, compression=None):
    with new(
        out := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        writer.write_table(table)
    return out.getvalue()


def as_parquet(table, **options):
    return written(lambda out: parquet.write_table(table, out, **options))


SAVED = {
    "pandas parquet": lambda: written(
        pd.DataFrame(ROWS).astype({"zip": "category", "age": "Int8"}).to_parquet
    ),
    "pandas feather": lambda: written(pd.DataFrame(ROWS).to_feather),
    "polars parquet": lambda: written(pl.DataFrame(ROWS).write_parquet),
    "polars file": lambda: written(pl.DataFrame(ROWS).write_ipc),
    "polars stream": lambda: written(pl.DataFrame(ROWS).cast({"zip": pl.Categorical}).write_ipc_stream),
    "compressed stream": lambda: arrow(TABLE, compression="zstd"),
    "row groups": lambda: as_parquet(TABLE, row_group_size=1),
    "delta encoding": lambda: as_parquet(
        TABLE, use_dictionary=False, column_encoding={"zip": "DELTA_BYTE_ARRAY"}
    ),
    "gzipped parquet": lambda: gzip.compress(as_parquet(TABLE)),
    "decimals": lambda: as_parquet(
        TABLE.set_column(0, "fee", [[decimal.Decimal(str(r["fee"])) for r in ROWS]])
    ),
    "data pages v2": lambda: as_parquet(TABLE, data_page_version="2.0", write_page_index=True),
    "nested extras in a stream": lambda: arrow(TABLE.append_column("tags", [[["a"], [], None]])),
    "a time zone": lambda: arrow(TABLE.append_column("at", pa.nulls(3, pa.timestamp("s", "Asia/Tokyo")))),
    "nested extras": lambda: as_parquet(TABLE.append_column("tags", [[["a"], [], None]])),
}


@pytest.mark.parametrize("how", SAVED)
def test_reads_what_the_libraries_write(tmp_path, how):
    (tmp_path / "table").write_bytes(content := SAVED[how]())
    assert read_table(tmp_path / "table", SCHEMA)[0].to_rows() == ROWS
    assert read_table(content, SCHEMA, max_rows=3, max_bytes=100_000)[0].to_rows() == ROWS


@pytest.mark.parametrize("times", [1, 40])
@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame,
        pl.DataFrame,
        pa.Table.from_pylist,
        lambda rows: pl.DataFrame(rows).cast({"zip": pl.Categorical}),
    ],
)
def test_frames_in_python_read_alike(frame, times):
    assert as_table(SCHEMA, frame(ROWS * times)).to_rows() == ROWS * times


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
@pytest.mark.parametrize("max_bytes", [None, 1_000_000])
def test_the_intervals_of_pandas_are_read(write, max_bytes):
    frame = pd.DataFrame({"x": [1.0, 2.0], "band": pd.interval_range(0, 2), "tags": [["a"], []]})
    _, kept = read_table(
        written(getattr(frame, write)), Schema((Input("x"),)), keep=["band"], max_bytes=max_bytes
    )
    assert kept["band"].to_pandas().tolist() == frame["band"].tolist()


def test_a_body_that_is_not_what_it_was_said_to_be_is_refused():
    with pytest.raises(InputError, match="not in the Parquet format"):
        read_table(b"fee,zip,age\n", SCHEMA, "parquet")


LONG = pa.table({"text": ["x" * 8_000_000]})
REPEATED = pa.table({"text": pa.DictionaryArray.from_arrays([0] * 10_000, ["x" * 10_000])})
FIXED = pa.array([b"x" * 10_000], pa.binary(10_000))
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}


def repeating(values, count=10_000):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int16()), count), values)


def views():
    """Views that all point at one long text."""
    _, view, text = pa.array(["x" * 10_000], pa.string_view()).buffers()
    return pa.Array.from_buffers(pa.string_view(), 1000, [None, pa.py_buffer(view.to_pybytes() * 1000), text])


def understated():
    """A Parquet file whose footer says that its pages are small."""
    content = as_parquet(LONG, compression="zstd")
    zigzag = 2 * parquet.read_metadata(io.BytesIO(content)).row_group(0).total_byte_size
    varint = bytes([zigzag & 127 | 128, zigzag >> 7 & 127 | 128, zigzag >> 14 & 127 | 128, zigzag >> 21])
    content = content.replace(varint, b"\x82\x80\x80\x00")
    assert parquet.read_metadata(io.BytesIO(content)).row_group(0).total_byte_size == 1
    return content


def shared_name():
    """An Arrow stream whose fields are all the first one, which has a long name."""
    names = ["x" * 20_000, *map(str, range(499))]
    content = bytearray(arrow(pa.schema([(name, pa.null()) for name in names]).empty_table()))
    vector = content.index(struct.pack("<I", len(names)), 8) + 4
    (first,) = struct.unpack_from("<I", content, vector)
    struct.pack_into("<500I", content, vector, *range(first, first - 2000, -4))
    assert pa.ipc.open_stream(content).schema.names == names[:1] * 500
    return content


def long_paths():
    """A Parquet file with no rows, in which many columns are under one long name."""
    schema = pa.schema({"x" * 20_000: pa.struct({str(j): pa.int8() for j in range(99)})})
    return written(lambda out: parquet.ParquetWriter(out, schema, store_schema=False).close())


def text_table(column):
    return pa.table({"text": column})


SMALL_BUT_LARGE = {
    "fixed length": lambda: as_parquet(text_table(repeating(FIXED)), compression="zstd", store_schema=False),
    "fixed length nulls": lambda: as_parquet(text_table(pa.nulls(1000, FIXED.type))),
    "fixed length in a stream": lambda: arrow(text_table(repeating(FIXED))),
    "understated": understated,
    "long paths": long_paths,
    "shared name": shared_name,
    "views": lambda: arrow(text_table(views())),
    "views in a dictionary": lambda: arrow(text_table(repeating(views(), 1))),
    "views in an extension": lambda: arrow(
        text_table(pa.ExtensionArray.from_storage(pa.json_(pa.string_view()), views()))
    ),
    "one long view among short ones": lambda: arrow(
        text_table(repeating(pa.array(["x" * 10_000, *[""] * 999], pa.string_view())))
    ),
    "parquet": lambda: as_parquet(LONG, compression="zstd"),
    "stream": lambda: arrow(LONG, compression="zstd"),
    "file": lambda: arrow(LONG, pa.ipc.new_file, "lz4"),
    "dictionary": lambda: arrow(pa.table({"text": LONG["text"].dictionary_encode()}), compression="zstd"),
    "repeated in parquet": lambda: as_parquet(REPEATED, store_schema=False),
    "repeated in a stream": lambda: arrow(REPEATED),
    "nulls": lambda: arrow(pa.table({"text": pa.nulls(10_000_000)})),
}


@pytest.mark.parametrize("how", SMALL_BUT_LARGE)
def test_a_small_body_that_unpacks_past_the_limit_is_refused_before_it_is_unpacked(how):
    content, before = SMALL_BUT_LARGE[how](), pa.default_memory_pool().total_bytes_allocated()
    assert len(content) < 100_000
    with pytest.raises(LimitError):
        read_table(content, Schema((Input("text", "text"),)), max_bytes=1_000_000)
    assert pa.default_memory_pool().total_bytes_allocated() - before < 1_000_000


def test_long_prefixes_are_unpacked_no_further_than_the_limit():
    content = as_parquet(text_table(["x" * 10_000] * 2000), **DELTA)
    before = pa.default_memory_pool().total_bytes_allocated()
    with pytest.raises(LimitError):
        read_table(content, Schema((Input("text", "text"),)), max_bytes=1_000_000)
    assert pa.default_memory_pool().total_bytes_allocated() - before < 10_000_000  # of 20 MB in all


def test_a_large_dictionary_is_not_checked_without_end():
    batch = pa.record_batch({"text": repeating(pa.array(["x" * 900_000, ""])[::-1], 1)})
    content = arrow(pa.Table.from_batches([batch] * 100))
    with pytest.raises(LimitError):
        read_table(content, Schema((Input("text", "text"),)), max_bytes=1_000_000)


@pytest.mark.parametrize(
    "column",
    [
        pa.ListArray.from_arrays([0, 10_000], REPEATED["text"].chunk(0)),
        pa.RunEndEncodedArray.from_arrays([1], ["x" * 10_000]),
    ],
    ids=["list", "run ends"],
)
def test_a_nested_column_of_a_body_is_never_expanded(column):
    content = arrow(pa.table({"x": [1.0], "extra": column}))
    table, kept = read_table(content, Schema((Input("x"),)), keep=["extra"], max_bytes=1_000_000)
    assert (table.to_rows(), kept["extra"].to_pylist()) == ([{"x": 1}], [{}])
    with pytest.raises(InputError, match="not a list or an object"):
        read_table(content, Schema((Input("extra", "text"),)), max_bytes=1_000_000)


@pytest.mark.parametrize(
    "how", ["row groups", "data pages v2", "pandas feather", "compressed stream", "polars stream"]
)
def test_a_damaged_body_is_an_input_error_or_still_a_table(how):
    rng, content = random.Random(0), SAVED[how]()
    with pytest.raises(InputError, match="damaged or cut short"):
        read_table(content[: len(content) // 2], SCHEMA, max_bytes=1_000_000)
    for _ in range(150):
        damaged = bytearray(content)
        damaged[rng.randrange(len(content))] = rng.randrange(256)
        with contextlib.suppress(InputError, LimitError):
            assert read_table(damaged, SCHEMA, max_bytes=1_000_000)[0].schema == SCHEMA
