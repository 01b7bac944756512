"""A Parquet file's rows."""

import math
from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.files import read_bytes
from harnessopt.core.limits import MEGABYTE
from harnessopt.suites.tables import Rows

MAX_UNPACKED = 512 * MEGABYTE
MAX_VALUES = 50_000_000


def parquet_rows(path: Path, limit: int) -> Rows:
    """Each row with its number, which stands for its line."""
    data = read_bytes(path, limit)
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(
            f"{path}: reading Parquet needs pyarrow. Install harnessopt with its `parquet` extra, "
            "or run `pip install pyarrow` in its environment"
        ) from None
    too_large = InputError(f"{path}: unpacks to more than {MAX_UNPACKED // MEGABYTE} MB")
    number = size = 0
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        groups = [file.metadata.row_group(n) for n in range(file.metadata.num_row_groups)]
        columns = [group.column(n) for group in groups for n in range(group.num_columns)]
        if sum(one.total_uncompressed_size for one in columns) > MAX_UNPACKED:
            raise too_large
        if sum(one.num_values for one in columns) > MAX_VALUES:
            raise InputError(f"{path}: holds more than {MAX_VALUES:,} values")
        for batch in file.iter_batches(64, use_threads=False):
            if (size := size + batch.nbytes) > MAX_UNPACKED:  # a repeated value is stored once
                raise too_large
            for row in batch.to_pylist():
                row = {k: _plain(v) for k, v in row.items() if not k.startswith("__index_level_")}
                yield (number := number + 1), row
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: not a readable Parquet file ({str(error)[:200]})") from None


def _plain(value: Any) -> Any:
    """A value as JSON would hold it."""
    if isinstance(value, dict):
        return {key: _plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, bytes):
        if b"\0" in value:
            raise ValueError("a column holds binary data, such as an image")
        return value.decode()
    return value if isinstance(value, str | int | float | None) else str(value)
