"""Reads the first data sheet of an Excel or OpenDocument workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any

from exf_jax.formatting import format_list, make_not_found_error
from exf_jax.tables.options import ReadOptions
from exf_jax.tables.parsing.delimited import transpose_rows
from exf_jax.tables.sheet import Sheet, format_cell

XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_Worksheets = dict[str, Iterable[Sequence[Any]]]


def read_workbook(data: bytes, options: ReadOptions) -> Sheet:
    worksheets, is_1904 = _open_xls(data) if data.startswith(XLS_SIGNATURE) else _open_zip(data)
    if options.sheet is not None and options.sheet not in worksheets:
        raise make_not_found_error("sheet", options.sheet, list(worksheets))
    names = [options.sheet] if options.sheet else list(worksheets)
    grids = {name: _format_rows(worksheets[name]) for name in names}
    # Cover sheets and notes often come first, and hold few numbers.
    counts = {n: sum(cell[-1:].isdigit() for row in grids[n] for cell in row) for n in names}
    name = next(name for name in names if counts[name] >= max(counts.values()) / 5)
    sheet = transpose_rows(grids[name])
    sheet.serial_epoch -= 1462 * is_1904
    if others := format_list(other for other in names if grids[other] and other != name):
        sheet.notes.append(f"read the sheet {format_list([name])}, not {others} (--sheet)")
    return sheet


def _format_rows(rows: Iterable[Sequence[Any]]) -> list[list[str]]:
    """Formats the cells as text, and omits the blank rows that only a stray cell follows."""
    texts = {index: [*map(format_cell, row)] for index, row in enumerate(rows) if len(row)}
    filled = [index for index, row in texts.items() if any(row)]
    while len(filled) > 1 and filled[-1] > filled[-2] + 1000:
        filled.pop()
    return [texts.get(index, []) for index in range(filled[-1] + 1)] if filled else []


def _open_xls(data: bytes) -> tuple[_Worksheets, bool]:
    import xlrd  # Accepts the unsorted stream directories that calamine rejects.

    book = xlrd.open_workbook(file_contents=data, ragged_rows=True, logfile=io.StringIO())

    def get_value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            timestamp = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return timestamp if cell.value >= 1 else timestamp.time()
        return None if cell.ctype == xlrd.XL_CELL_ERROR else cell.value

    return {s.name: [[*map(get_value, row)] for row in s] for s in book}, bool(book.datemode)


def _open_zip(data: bytes) -> tuple[_Worksheets, bool]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    parts = [name for name in archive.namelist() if re.match(r"xl/work.*\.xml$", name)]
    is_1904 = is_sparse = False
    for xml in map(archive.read, parts):
        is_1904 |= bool(re.search(rb"date1904=.(1|true)", xml[:10_000]))
        if last_rows := re.findall(rb' r="[A-Z]+(\d+)"', xml[-20_000:]):
            width = max(26 ** len(letters) for letters in {b"", *re.findall(rb' r="([A-Z]+)', xml)})
            is_sparse |= int(last_rows[-1]) * width > max(len(xml), 10**6)
    if is_sparse:  # calamine is ten times faster, but allocates the cells' whole bounding box.
        import openpyxl

        with warnings.catch_warnings(action="ignore"):
            pages = openpyxl.load_workbook(io.BytesIO(data), True, data_only=True).worksheets
        for page in pages:
            page.reset_dimensions()
        return {page.title: page.values for page in pages}, is_1904
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
    return {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}, is_1904
