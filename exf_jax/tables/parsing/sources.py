"""Opens a file, a stream or a frame. The content determines the format, not the suffix."""

import io
import json
import os
import sys
import zipfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
from xopen import xopen

from exf_jax.errors import UserError
from exf_jax.formatting import format_list
from exf_jax.tables import limits
from exf_jax.tables.options import ReadOptions
from exf_jax.tables.parsing import delimited, frames, workbooks
from exf_jax.tables.sheet import Sheet, format_cell

Source: TypeAlias = Any  # Anything that `read_table` takes.

TABLE_SUFFIXES = (
    ".csv", ".tsv", ".txt", ".dat", ".json", ".jsonl", ".parquet", ".pq", ".feather", ".arrow",
    ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".gz", ".bz2", ".xz", ".zst", ".zip",
)  # fmt: skip


def get_source_name(source: Source) -> str:
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else Path(source).name or str(source)
    is_stream = hasattr(source, "read") and not frames.get_library(source)
    return Path(str(getattr(source, "name", "the stream"))).name if is_stream else "the frame"


def open_sheet(source: Source, options: ReadOptions) -> Sheet:
    if frames.get_library(source):
        return frames.read_frame(source)
    data = _read_bytes(source)
    try:
        return _parse_bytes(_decompress(data, options), options)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # The decoders of these formats share no exception class.
        raise UserError(f"the file is damaged ({error}): download or save it again") from error


def read_rows(source: Source, **options: Any) -> list[tuple[int, list[str]]]:
    """Returns the line number and cells of each non-empty row of a small table, header included."""
    sheet = open_sheet(source, ReadOptions(**options))
    rows = [] if sheet.is_grid else [[column.name for column in sheet.columns]]
    rows += [[format_cell(c.cells[i].as_py()) for c in sheet.columns] for i in range(len(sheet))]
    return [(number, row) for number, row in enumerate(rows, sheet.is_grid) if any(row)]


def _read_bytes(source: Source) -> bytes:
    if isinstance(source, str | os.PathLike) and source != "-":
        path = Path(source).expanduser()
        if not path.exists():
            raise UserError(f"there is no file at {source}: check the path")
        limits.check_size(path.stat().st_size, limits.MAX_BYTES, "bytes")
        source = path
    elif isinstance(source, str):
        if sys.stdin.isatty():
            raise UserError("nothing is piped in: pass the path of a file")
        source = sys.stdin.buffer
    elif not hasattr(source, "read"):
        raise UserError(f"a {type(source).__name__} is not a table: pass a path or a data frame")
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as stream:
        return _read_stream(stream, compressed=None)


def _read_stream(stream: Any, compressed: io.BytesIO | None) -> bytes:
    """Reads `stream`, which may decompress `compressed`, and checks the limits as it goes."""
    buffer = io.BytesIO()
    while chunk := stream.read(2**22):
        buffer.write(chunk.encode() if isinstance(chunk, str) else chunk)
        limits.check_decompressed_size(buffer.tell(), (compressed or buffer).tell())
    return buffer.getvalue()


def _decompress(data: bytes, options: ReadOptions) -> bytes:
    file = io.BytesIO(data)
    if not data.startswith(b"PK\x03\x04"):
        with xopen(file, "rb", threads=0) as stream:
            return data if stream is file else _read_stream(stream, file)
    archive = zipfile.ZipFile(file)
    limits.check_decompressed_size(sum(info.file_size for info in archive.infolist()), len(data))
    if any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist()):
        return data
    names = [name for name in archive.namelist() if is_table_name(name)]
    if options.sheet not in names and len(names) != 1:
        content = f"{format_list(names)}: choose one with --sheet" if names else "no table"
        raise UserError(f"the archive holds {content}")
    return archive.read(str(options.sheet) if options.sheet in names else names[0])


def is_table_name(name: str) -> bool:
    """Returns whether a member of a directory or archive is a table, not a sidecar or lock file."""
    prefixes = (".", "~$", "metadata", "readme", "license")
    name = Path(name).name.lower()
    return name.endswith(TABLE_SUFFIXES) and not name.startswith(prefixes)


def _parse_bytes(data: bytes, options: ReadOptions) -> Sheet:
    if data.startswith(b"PAR1"):
        return frames.read_parquet(data)
    if data.startswith(b"ARROW1"):
        return frames.read_frame(pa.ipc.open_file(data).read_all())
    if data.startswith((b"PK\x03\x04", workbooks.XLS_SIGNATURE)):
        return workbooks.read_workbook(data, options)
    text, encoding = _decode_text(data, options.encoding)
    start = text[:2000].lstrip().lower()
    if not start and not text.strip():
        raise UserError("the file is empty: download or save it again")
    if start.startswith((b"<!doctype", b"<html", b"<table", b"<?xml", b"%pdf")):
        raise UserError("this is a web page or a document, not a table: save it as CSV or Excel")
    if start.lstrip(b"[ \t\r\n").startswith(b"{") or b"".join(start.split()).startswith(b"[["):
        return replace(delimited.transpose_rows(_parse_json(text)), encoding=encoding)
    return replace(delimited.split_text(text, options.separator), encoding=encoding)


def _decode_text(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    """Returns the text as UTF-8 without NUL padding, and the name of its original encoding."""
    if encoding is None and (data.isascii() or data.decode(errors="ignore").encode() == data):
        return data.removeprefix(b"\xef\xbb\xbf").replace(b"\0", b""), "utf-8"
    import charset_normalizer

    try:
        encoding = encoding or charset_normalizer.detect(data)["encoding"] or "utf-8"
        return data.decode(encoding).lstrip("\ufeff").replace("\0", "").encode(), encoding.lower()
    except (UnicodeError, LookupError) as error:
        raise UserError(f"the file is not {encoding} text: check it, or pass --encoding") from error


def _parse_json(text: bytes) -> list[list[str]]:
    """Returns the rows of JSON Lines, of a list of records, or of an object's longest list."""
    is_json_lines = text.lstrip().partition(b"\n")[0].rstrip().endswith(b"}") and b"\n{" in text
    records = [*map(json.loads, text.strip().splitlines())] if is_json_lines else json.loads(text)
    if isinstance(records, dict):
        records = max((v for v in records.values() if isinstance(v, list)), key=len, default=[])
    if records and all(isinstance(record, dict) for record in records):
        names = list(dict.fromkeys(name for record in records for name in record))
        limits.check_size(len(names) * len(records), limits.MAX_CELLS, "cells")
        records = [names, *([record.get(name) for name in names] for record in records)]
    if not records or not all(isinstance(record, list) for record in records):
        raise UserError("the JSON holds no list of records: save the table as CSV")
    return [list(map(format_cell, record)) for record in records]
