"""Writes result frames as CSV, Parquet or JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from exf_jax.errors import UserError
from exf_jax.formatting import escape_formula
from exf_jax.tables.time.timeline import format_times

OUTPUT_FORMATS = (".csv", ".parquet", ".json")


def check_suffix(flag: str, path: Path | None, formats: Sequence[str]) -> None:
    """Raises `UserError`, naming the option `flag`, if the suffix of `path` is not in `formats`."""
    if path is not None and path.suffix.lower() not in formats:
        raise UserError(f"{flag} {path} has no known format: end it in {', '.join(formats)}")


def write_frame(frame: pd.DataFrame, path: Path) -> None:
    """Writes `frame`, without its index, in the format of the suffix of `path`."""
    if path.suffix.lower() == ".parquet":
        labels = [name for name in frame if frame[name].dtype.kind != "f"]
        frame.to_parquet(path, index=False, use_dictionary=labels)
    elif path.suffix.lower() == ".json":
        records = _to_arrow(frame, escape=False).to_pylist()
        path.write_text(json.dumps(records, ensure_ascii=False) + "\n", encoding="utf-8")
    else:
        with path.open("wb") as file:
            write_csv(frame, file)


def write_csv(frame: pd.DataFrame, file: BinaryIO) -> None:
    """Writes `frame` as UTF-8 CSV, with an apostrophe before text that would be a formula."""
    table = _to_arrow(frame, escape=True)
    labels = (column.unique() for column in table.columns if column.type == pa.string())
    text = "".join(label or "" for column in labels for label in column.to_pylist())
    # Arrow's style "needed" quotes every string, so it is used only if some string needs it.
    style = "needed" if set(text) & set(',"\r\n') else "none"
    file.write(frame.iloc[:0].to_csv(index=False, lineterminator="\n").encode())
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=style)
    pyarrow.csv.write_csv(table, file, options)


def _to_arrow(frame: pd.DataFrame, escape: bool) -> pa.Table:
    """Converts times and labels to strings, and NaN to null."""
    columns = {}
    for name, column in frame.items():
        if column.dtype.kind in "fiub":
            columns[name] = pa.array(column, from_pandas=True)
            continue
        codes, labels = pd.factorize(column)
        texts = [escape_formula(text) if escape else text for text in format_times(labels)]
        columns[name] = pa.array(texts, pa.string()).take(pa.array(codes, mask=codes < 0))
    return pa.table(columns)
