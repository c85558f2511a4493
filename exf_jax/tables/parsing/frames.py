"""Converts pandas, polars and Arrow frames, and Parquet files, to a `Sheet`."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from exf_jax.errors import UserError
from exf_jax.tables import limits
from exf_jax.tables.parsing.headers import make_column
from exf_jax.tables.sheet import TEXT, Column, Sheet, format_cell, to_mask


def get_library(source: Any) -> str | None:
    """Returns "pandas", "polars" or "arrow" for a frame, and None for any other source."""
    if isinstance(source, pd.DataFrame | pd.Series):
        return "pandas"
    if type(source).__module__.startswith("polars."):
        return "polars"
    return "arrow" if hasattr(source, "__arrow_c_stream__") else None


def read_parquet(data: bytes) -> Sheet:
    import pyarrow.parquet

    header = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    cell_count = header.metadata.num_rows * header.metadata.num_columns
    limits.check_size(cell_count, limits.MAX_CELLS, "cells")
    if b'"period[' in (header.schema_arrow.metadata or {}).get(b"pandas", b""):
        return read_frame(pd.read_parquet(pa.BufferReader(data)))
    # Dictionary encoding keeps the millions of ids of a long table as small integers.
    names = [field.name for field in header.schema_arrow if field.type in (pa.string(), TEXT)]
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data), read_dictionary=names)
    return read_frame(file.read())


def read_frame(frame: Any) -> Sheet:
    frame = _to_pandas(frame)
    if frame.empty:
        raise UserError("the table is empty: it needs at least two rows of values")
    limits.check_size(frame.size, limits.MAX_CELLS, "cells")
    index = frame.index
    columns = [
        Column("" if name is None else str(name), _to_cells(index.get_level_values(level)))
        for level, name in enumerate(index.names)
        # An unnamed integer index is left over from filtering or sorting.
        if name is not None or index.dtype.kind not in "iu"
    ]
    if len(frame.columns) > 100 and (frame.dtypes == np.float64).all():
        arrays = [pa.array(values) for values in np.ascontiguousarray(frame.to_numpy().T)]
    else:
        arrays = [_to_cells(column) for _, column in frame.items()]
    for name, cells in zip(frame.columns, arrays, strict=True):
        levels = name if isinstance(name, tuple) else [name]
        columns.append(make_column([str(level).strip() for level in levels], cells))
    is_counter = index.dtype.kind in "iu" and (np.diff(index) == 1).all()
    sheet = Sheet(columns, None, "row", index.to_numpy(np.int64) if is_counter else None)
    # A row without date, id or value is a spreadsheet's blank row, not a gap.
    labels = [column.cells for column in columns if not column.is_numeric]
    if labels and all(cells.null_count for cells in labels):
        is_blank = np.all([to_mask(c.cells.is_null(nan_is_null=True)) for c in columns], axis=0)
        return sheet if is_blank.all() else sheet.take_rows(np.flatnonzero(~is_blank))
    return sheet


def _to_pandas(frame: Any) -> pd.DataFrame:
    if isinstance(frame, pd.Series):
        return frame.to_frame("target" if frame.name is None else frame.name)
    if isinstance(frame, pd.DataFrame):
        return frame
    if get_library(frame) == "polars":
        frame = frame.to_frame(frame.name or "target") if hasattr(frame, "to_frame") else frame
        # Before 24, pyarrow cannot convert the unsigned indices of polars categories to pandas.
        labels = [n for n, t in frame.collect_schema().items() if "Categorical" in str(t)]
        frame = frame.lazy().cast(dict.fromkeys(labels, str)).collect().to_arrow()
    table = pa.table({"target": frame} if isinstance(frame, pa.ChunkedArray) else frame)
    table = table.select([i for i, f in enumerate(table.schema) if not pa.types.is_nested(f.type)])
    date_dtypes = {date: pd.ArrowDtype(date) for date in (pa.date32(), pa.date64())}
    is_narrow = table.num_columns < 100
    return table.to_pandas(
        strings_to_categorical=True, types_mapper=date_dtypes.get, split_blocks=is_narrow
    )


def _to_cells(column: pd.Series | pd.Index) -> pa.Array:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufb":
        values = column.to_numpy()
        return pa.array(values if values.dtype.kind in "iu" else values.astype(float, copy=False))
    if isinstance(column.dtype, pd.PeriodDtype):
        column = pd.PeriodIndex(column).to_timestamp()
    if column.dtype.kind in "iufM":
        cells = pa.array(column, from_pandas=True)
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    try:
        codes, labels = pd.factorize(column)
    except (TypeError, pa.ArrowNotImplementedError):  # Lists and dicts are neither ids nor values.
        return pa.nulls(len(column), TEXT)
    texts = pa.array([format_cell(label) for label in labels.tolist()], TEXT)
    return pa.DictionaryArray.from_arrays(pa.array(codes.astype(np.int32), mask=codes < 0), texts)
