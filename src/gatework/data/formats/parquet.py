"""Parquet files, in which a few bytes can stand for any number of repeated values."""

import io
from typing import Any

import pandas as pd

from gatework.base.errors import InputError
from gatework.base.extras import import_extra
from gatework.base.limits import LIMITS, check_size, check_table


def read_parquet(data: bytes, name: str) -> pd.DataFrame:
    """The content of the file `data`, which messages call `name`."""
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    try:
        file = parquet.ParquetFile(io.BytesIO(data))
        if repeating := _check_declared_sizes(file.metadata, name):
            coded = parquet.ParquetFile(io.BytesIO(data), read_dictionary=repeating).read(repeating)
            size = sum(_text_bytes(chunk) for column in coded.columns for chunk in column.chunks)
            check_size(f"{name}, once unpacked,", size, "bytes")
        # Beside a null, whole numbers would become floats, which merge long ids.
        whole = {arrow.int64(): pd.Int64Dtype(), arrow.uint64(): pd.UInt64Dtype()}
        frame = file.read().to_pandas(types_mapper=whole.get)
    except InputError:
        raise
    except (arrow.ArrowException, OSError, ValueError, KeyError, TypeError) as error:  # or pandas' metadata
        raise InputError(f"Cannot read the Parquet file {name}: {error} Write it again.") from error
    return frame


def _check_declared_sizes(metadata: Any, name: str) -> list[str]:
    """Returns the columns of text that could pass the limit once each row has its own copy."""
    check_table(name, metadata.num_rows, metadata.num_columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [(i, group.column(i)) for group in groups for i in range(metadata.num_columns)]
    check_size(name, sum(chunk.num_values for _, chunk in chunks), "cells")  # a list has many in one row
    sizes = (
        max(chunk.total_uncompressed_size, chunk.num_values * metadata.schema.column(i).length)
        for i, chunk in chunks
    )
    check_size(f"{name}, once unpacked,", sum(sizes), "bytes")
    texts = [
        chunk for _, chunk in chunks if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
    ]
    at_worst = sum(chunk.num_values * chunk.total_uncompressed_size for chunk in texts)
    return sorted({chunk.path_in_schema for chunk in texts}) if at_worst > LIMITS["bytes"] else []


def _text_bytes(array: Any) -> int:
    """What an Arrow array takes once its dictionaries are written out, at any depth."""
    if hasattr(array, "dictionary"):
        lengths = import_extra("pyarrow.compute", "parquet").binary_length(array.dictionary)
        return lengths.take(array.indices).sum().as_py() or 0
    if hasattr(array, "values"):  # lists
        return _text_bytes(array.values)
    return sum(map(_text_bytes, array.flatten())) if hasattr(array, "field") else array.nbytes
