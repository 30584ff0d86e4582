import contextlib
import decimal
import gzip
import io
import random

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


def test_a_body_that_is_not_what_it_was_said_to_be_is_refused():
    with pytest.raises(InputError, match="not in the Parquet format"):
        read_table(b"fee,zip,age\n", SCHEMA, "parquet")


LONG = pa.table({"text": ["x" * 8_000_000]})
REPEATED = pa.table({"text": pa.DictionaryArray.from_arrays([0] * 10_000, ["x" * 10_000])})
SMALL_BUT_LARGE = {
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


@pytest.mark.parametrize("how", ["row groups", "pandas feather", "compressed stream", "polars stream"])
def test_a_damaged_body_is_an_input_error_or_still_a_table(how):
    rng, content = random.Random(0), SAVED[how]()
    with pytest.raises(InputError, match="damaged or cut short"):
        read_table(content[: len(content) // 2], SCHEMA, max_bytes=1_000_000)
    for _ in range(150):
        damaged = bytearray(content)
        damaged[rng.randrange(len(content))] = rng.randrange(256)
        with contextlib.suppress(InputError, LimitError):
            assert read_table(damaged, SCHEMA, max_bytes=1_000_000)[0].schema == SCHEMA
