"""Classifies the cells of a grid as empty, date, number or string."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from exf_jax.errors import UserError
from exf_jax.formatting import format_quoted
from exf_jax.tables.options import ReadOptions
from exf_jax.tables.parsing.number_parser import is_missing, is_number
from exf_jax.tables.sheet import DIGITS_TO_ONE, TEXT, Column, Indices, Mask, Sheet, factorize
from exf_jax.tables.time.date_parser import is_time_label

EMPTY, DATE, NUMBER, STRING = range(4)
HEAD_ROW_COUNT = 300


class CellGrid:
    """A grid of text. `head` holds the cell types of its first rows, in the `sampled` columns."""

    def __init__(self, sheet: Sheet, options: ReadOptions) -> None:
        self.columns = columns = [column.cells for column in sheet.columns]
        self.notes, self._sheet, self._options = sheet.notes, sheet, options
        counts = np.array([len(cells) - cells.null_count for cells in columns])
        if not counts.any():
            raise UserError("the table is empty: it needs at least two rows of values")
        self.row_count = len(columns[0])
        used = np.flatnonzero(counts)
        # A block of short columns, separated from the table by an empty column, is a side note.
        for block in np.split(used, np.flatnonzero(np.diff(used) > 1) + 1):
            if counts[block].max() < counts.max() / 2:
                text = format_quoted(columns[block[0]].drop_null()[0].as_py(), 30)
                self.notes.append(f"skipped the cells beside the table, from {text}")
                counts[block] = 0
                for index in block:
                    self.columns[index] = pa.nulls(self.row_count, TEXT)
        used = np.flatnonzero(counts)
        self.is_filled = self.find_filled_rows(used)
        self.sampled = sorted({*used[:40].tolist(), *used[-2:].tolist()})
        rows = np.arange(min(self.row_count, HEAD_ROW_COUNT))
        self.head = self.classify(rows, self.sampled)

    def find_filled_rows(self, columns: Iterable[int]) -> Mask:
        is_filled = np.zeros(self.row_count, bool)
        for index in columns:
            if not is_filled.all():
                is_filled |= self.columns[index].is_valid().to_numpy(zero_copy_only=False)
        return is_filled

    def classify(self, rows: Indices | None, columns: list[int]) -> np.ndarray:
        """Returns `(row, column)` cell types. Cells that differ only in digits are parsed once."""
        arrays = [self.columns[i] if rows is None else self.columns[i].take(rows) for i in columns]
        cells = pa.concat_arrays(arrays)
        validity, offsets, data = cells.buffers()
        data = pa.py_buffer(data.to_pybytes().translate(DIGITS_TO_ONE))
        masked = pa.Array.from_buffers(TEXT, len(cells), [validity, offsets, data])
        codes, shapes = factorize(masked)
        examples = np.zeros(len(shapes) + 1, np.int64)
        examples[codes[::-1]] = np.arange(len(cells))[::-1]
        types = [*map(self.classify_text, cells.take(examples[:-1]).to_pylist()), EMPTY]
        return np.array(types, np.int8)[codes].reshape(len(columns), -1).T

    def classify_text(self, text: str) -> int:
        if is_missing(text) or text in self._options.missing:
            return EMPTY
        if is_time_label(text):
            return DATE
        if is_number(text) or text.lower().lstrip("-+") in ("inf", "infinity"):
            return NUMBER
        return DATE if self._options.date_format and len(re.findall(r"\d", text)) > 3 else STRING

    def get_text(self, row: int, column: int) -> str:
        return self.columns[column][row].as_py() or ""

    def get_row(self, row: int) -> list[str]:
        return [cells[row].as_py() or "" for cells in self.columns]

    def make_sheet(self, columns: list[Column], rows: Indices) -> Sheet:
        """Selects `rows` of `columns`, and drops the columns with neither name nor cell."""
        is_contiguous = rows[-1] - rows[0] + 1 == len(rows)
        for column in columns:
            cells = column.cells
            column.cells = cells.slice(rows[0], len(rows)) if is_contiguous else cells.take(rows)
        columns = [c for c in columns if c.name or c.cells.null_count < len(rows)]
        return replace(self._sheet, columns=columns, line_numbers=rows + 1)
