"""Parquet files."""

from pathlib import Path
from typing import BinaryIO

import pyarrow.compute as pc
import pyarrow.parquet as pq

from qdsl.data.raw_table import ReadContext
from qdsl.data.readers.python_values import build_typed_table
from qdsl.data.table import Table
from qdsl.errors import DataError
from qdsl.limits import Limits


def read_parquet(path: Path, context: ReadContext) -> tuple[Table, int]:
    """Return the columns of `path`, and how many leading ones are the pandas index of a matrix."""
    with path.open("rb") as stream:
        _check_size(stream, path, context.limits)
        frame = pq.ParquetFile(stream).read()
    index_columns = (frame.schema.pandas_metadata or {}).get("index_columns", []) if context.is_matrix else []
    index_names = [name for name in frame.column_names if name in index_columns]
    names = [name for name in frame.column_names if not name.startswith("__index_level_") and name not in index_names]
    if not names:
        raise DataError(f"{path.name} has no columns")
    columns = [(name, frame[name]) for name in index_names + names]
    return build_typed_table(columns, context, first_row=1), len(index_names)


def _check_size(stream: BinaryIO, path: Path, limits: Limits) -> None:
    template, metadata = f"{path.name} unpacks to {{}} bytes", pq.read_metadata(stream)
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in row_groups for index in range(metadata.num_columns)]
    size = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
    limits.check("file_size", size, template)
    # A repeated string is stored once, so measure the expanded size while it is still dictionary-encoded.
    names = sorted({chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"})
    for column in pq.ParquetFile(stream, read_dictionary=names).read(names).columns:
        for chunk in column.chunks:
            if hasattr(chunk, "dictionary"):
                size += pc.binary_length(chunk.dictionary).take(chunk.indices).sum().as_py() or 0
    limits.check("file_size", size, template)
