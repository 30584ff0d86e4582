"""Tables as files and request bodies: CSV, Parquet and Arrow. One reader serves every use."""

from ensembles.tables.labels import encode_labels
from ensembles.tables.reading import read_frame, read_labelled, read_parts, read_table, read_with_columns
from ensembles.tables.sheet import Format, Sheet, open_sheet
from ensembles.tables.writing import MEDIA_TYPES, Writer, result_table, to_bytes

__all__ = [
    "MEDIA_TYPES",
    "Format",
    "Sheet",
    "Writer",
    "encode_labels",
    "open_sheet",
    "read_frame",
    "read_labelled",
    "read_parts",
    "read_table",
    "read_with_columns",
    "result_table",
    "to_bytes",
]
