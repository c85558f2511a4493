"""Finds the header and the data rows of a grid, among titles, notes and footers."""

import re

import numpy as np
import pyarrow.compute as pc

from exf_jax.errors import UserError
from exf_jax.formatting import format_count, format_quoted
from exf_jax.tables.options import ReadOptions
from exf_jax.tables.parsing.cells import DATE, EMPTY, HEAD_ROW_COUNT, NUMBER, STRING, CellGrid
from exf_jax.tables.parsing.headers import name_columns
from exf_jax.tables.parsing.number_parser import is_number
from exf_jax.tables.parsing.reshape import count_period_months, find_period_columns
from exf_jax.tables.schema.column_names import get_role, is_time_name
from exf_jax.tables.sheet import Column, Indices, Mask, Sheet, match_cells, to_mask
from exf_jax.tables.time.timestamps import parse_numeric_dates, try_parse_numbers

_MAX_SKIPPED_LINES = 20_000


def find_table(sheet: Sheet, options: ReadOptions) -> Sheet:
    """Converts `sheet`, which holds every line of a file, to the named columns of its table."""
    grid = CellGrid(sheet, options)
    return _find_horizontal_table(grid) or _VerticalTable(grid).make_sheet()


def _find_horizontal_table(grid: CellGrid) -> Sheet | None:
    """Returns the table if its header is a run of periods, as statistics offices publish it."""
    date_count = (grid.head == DATE).sum(axis=0).max()
    for row in np.flatnonzero(np.isin(grid.head, (DATE, NUMBER)).sum(axis=1) >= 3)[:5]:
        if date_count >= 0.8 * grid.is_filled[row:HEAD_ROW_COUNT].sum() > 1:
            break
        names = grid.get_row(row)
        if len(periods := find_period_columns(names)) > date_count:
            rows = row + 1 + np.flatnonzero(grid.find_filled_rows(periods)[row + 1 :])
            if rows.size:
                return grid.make_sheet(list(map(Column, names, grid.columns)), rows)
    return None


class _VerticalTable:
    """A table with one row per time. Its `key` column distinguishes data rows from other lines.

    The key is the column of dates, as text or as numbers, or else the first numeric column.
    """

    def __init__(self, grid: CellGrid) -> None:
        self.grid, sampled = grid, np.array(grid.sampled)
        first_row = int(grid.is_filled.argmax())
        names = grid.get_row(first_row)
        # pandas and R write the positions as the header of unnamed columns, from 0 or 1.
        positions = list(map(str, range(len(names) + 1)))
        is_header = len(names) > 1 and names in (positions[:-1], ["", *positions[:-2]])
        is_header |= len(names) > 3 and names in (positions[1:], ["", *positions[1:-1]])
        next_cell = grid.columns[0][first_row + 1 :][:1].to_pylist()
        is_header = is_header and not (names[0] and next_cell == [str(int(names[0]) + 1)])
        if is_header:
            grid.head[first_row : first_row + 1] = STRING
        dates, numbers = (grid.head == DATE).sum(axis=0), (grid.head == NUMBER).sum(axis=0)
        if not dates.any() and not numbers.any():
            text = format_quoted(", ".join(filter(None, names)), 200)
            if grid.is_filled.sum() == 1:
                raise UserError(f"there are no rows of data below {text}: export the table again")
            raise UserError(f"there is no numeric column among {text}: check it, or --separator")
        self.is_dated = dates.max() > numbers.max() / 3
        counts = dates if self.is_dated else numbers
        candidates = sampled[counts >= 0.8 * counts.max()].tolist()
        numeric_keys = [] if self.is_dated else list(filter(self._has_numeric_dates, candidates))
        self.key = (numeric_keys or candidates)[0]
        types = grid.classify(None, [self.key])[:, 0]
        types[first_row] = STRING if is_header else types[first_row]
        self.is_data = types == (DATE if self.is_dated else NUMBER)
        if numeric_keys:  # A provisional year, such as "2024 (p)", has the type DATE.
            self.is_data |= (types == DATE) & grid.find_filled_rows(sampled[sampled != self.key])
        data_types = grid.head[self.is_data[:HEAD_ROW_COUNT]]
        self.is_value = (data_types == NUMBER).sum(axis=0) > (data_types == STRING).sum(axis=0)
        if numeric_keys and self.is_value.sum() > 1:
            self.is_value &= sampled != self.key
        self.values: list[int] = sampled[self.is_value].tolist()
        last_row = int(np.flatnonzero(self.is_data)[-1])
        if not self.is_dated:
            self.is_data |= self._find_gap_rows(types == EMPTY)
        elif count_period_months(grid.get_text(last_row, self.key)):  # Years stacked with months.
            self.is_data |= match_cells(grid.columns[self.key], r"^\d{4}$")
        self.is_data[last_row] = not self._is_total(last_row)

    def make_sheet(self) -> Sheet:
        grid, start = self.grid, self._find_start()
        other_rows = start + np.flatnonzero(grid.is_filled[start:] & ~self.is_data[start:])
        above = [grid.get_row(row) if grid.is_filled[row] else [] for row in range(start)[-60:]]
        end = self._find_end(other_rows[:_MAX_SKIPPED_LINES], above)
        rows = start + np.flatnonzero(self.is_data[start:end])
        # A detached last line with a date and no value is the time of the export.
        is_detached = len(rows) > 2 and rows[-1] - rows[-2] > 1 == rows[-2] - rows[-3]
        if self.is_dated and is_detached and not self._has_numbers(rows[-1]):
            rows = rows[:-1]
        if not rows.size:
            raise UserError("there are no rows of data below the header: export the table again")
        self._check_skipped_rows(other_rows[other_rows < end][:_MAX_SKIPPED_LINES], rows[-1], above)
        if end < grid.row_count:
            grid.notes.append(f"read only the first table: another starts near line {end + 1:,}")
        columns = name_columns(above, grid.columns, self.key, self.values)
        sheet = grid.make_sheet(columns, rows)
        if any(column.name for column in columns):
            _drop_unnamed_columns(sheet, columns[self.key])
        else:
            sheet.notes.append("there is no header: the first line is data")
        return sheet

    def _has_numeric_dates(self, column: int) -> bool:
        """Returns whether the first numbers of `column` are sorted integers that parse as dates."""
        rows = np.flatnonzero(self.grid.head[:, self.grid.sampled.index(column)] == NUMBER)
        numbers = try_parse_numbers(self.grid.columns[column].take(rows[:24]))
        if numbers is None or (numbers % 1).any() or {-1, 1} <= set(np.sign(np.diff(numbers))):
            return False
        return parse_numeric_dates(numbers, is_named=True) is not None

    def _find_gap_rows(self, has_empty_key: Mask) -> Mask:
        """Marks the data rows whose numeric key is empty. Text under a value column is a note."""
        grid, is_gap = self.grid, has_empty_key & np.logical_or.accumulate(self.is_data)
        if len(grid.sampled) == 1:  # In a single column, a blank line is a missing value.
            return is_gap & np.logical_or.accumulate(grid.is_filled[::-1])[::-1]
        is_gap &= grid.find_filled_rows(grid.sampled if self.values == [self.key] else self.values)
        if (rows := np.flatnonzero(is_gap)).size:
            is_gap[rows] = (grid.classify(rows, self.values) != STRING).all(axis=1)
        return is_gap

    def _find_start(self) -> int:
        """Returns the first data row after the last header. Titles may contain dates too."""
        rows = np.flatnonzero(self.grid.is_filled[:HEAD_ROW_COUNT])
        is_data = self.is_data[rows]
        runs = np.flatnonzero(is_data[:-2] & is_data[1:-1] & is_data[2:])
        run_start = rows[runs[0]] if runs.size else rows[is_data].max(initial=0)
        header = max(filter(self._has_names, rows[~is_data & (rows < run_start)]), default=-1)
        start = header + 1 + int(self.is_data[header + 1 :].argmax())
        return start - 1 if start - 1 > header and self._is_mistyped(start - 1) else start

    def _is_total(self, row: int) -> bool:
        """Returns whether `row` sums the others. A company named Total has more than one row."""
        cells = self.grid.columns[self.grid.sampled[0]]
        is_named = get_role(cells[row].as_py() or "") == "total"
        return is_named and pc.equal(cells, cells[row]).true_count == 1

    def _has_names(self, row: int) -> bool:
        has_strings = (self.grid.head[row, self.is_value] == STRING).any()
        return bool(has_strings) or is_time_name(self.grid.get_text(row, self.key))

    def _has_numbers(self, row: int) -> bool:
        texts = (self.grid.get_text(row, column) for column in self.values if column != self.key)
        return NUMBER in map(self.grid.classify_text, texts)

    def _is_mistyped(self, row: int) -> bool:
        """Returns whether `row`, adjacent to the table, is a data row with an invalid date."""
        has_digits = re.search(r"^\d|\d{4}", self.grid.get_text(row, self.key))
        return bool(has_digits) and self._has_numbers(row) and not self._is_total(row)

    def _find_end(self, other_rows: Indices, header_rows: list[list[str]]) -> int:
        """Returns the row where a second table starts, or the row count."""
        grid, data_rows = self.grid, np.flatnonzero(self.is_data)
        for row in other_rows[other_rows < data_rows.max(initial=0)].tolist():
            names, next_index = grid.get_row(row), data_rows.searchsorted(row)
            types = {grid.classify_text(names[column]) for column in self.values}
            has_time_name = is_time_name(names[self.key]) and NUMBER not in types
            if sum(map(bool, names)) < 2 or not (types == {STRING} or has_time_name):
                continue
            if names in header_rows:
                between = map(grid.get_row, range(data_rows[next_index - 1] + 1, row)[-20:])
                has_title = any(any(line) and line not in header_rows for line in between)
                if has_title and self._is_restart(data_rows[next_index], data_rows[:next_index]):
                    return row
            elif not self.is_data[row - 1] and grid.get_row(row - 1) not in header_rows:
                return row
            elif has_time_name:
                raise UserError(f"line {row + 1:,} is another header: save each table separately")
        return grid.row_count

    def _is_restart(self, row: int, earlier_rows: Indices) -> bool:
        """Returns whether `row` repeats an earlier key, or switches between years and months."""
        text, previous = (self.grid.get_text(i, self.key) for i in (row, earlier_rows[-1]))
        if text.isdigit() and abs(len(text) - len(previous)) > 1:
            return True
        columns = [self.grid.columns[index] for index in self.grid.sampled if index <= self.key]
        is_equal = [to_mask(pc.equal(cells, cells[row]))[earlier_rows] for cells in columns]
        return bool(np.all(is_equal, axis=0).any())

    def _check_skipped_rows(self, rows: Indices, last: int, header_rows: list[list[str]]) -> None:
        """Raises `UserError` for a skipped row that holds data, and notes the other rows."""
        skipped = []
        for row in rows.tolist():
            names = self.grid.get_row(row)
            text, has_numbers = names[self.key], self._has_numbers(row)
            is_data = (has_numbers or self.values == [self.key]) and names not in header_rows
            if (row < last and is_data) or (row == last + 1 and self._is_mistyped(row)):
                fix = "date: pass --date-format" if self.is_dated else "number: pass --missing"
                problem = f": {format_quoted(text)} is not a {fix}, or correct it"
                no_date = " has values but no date: add the date, or delete the line"
                raise UserError(f"line {row + 1:,}{problem if text else no_date}")
            if has_numbers or row < last:
                skipped.append(f"line {row + 1:,}: {format_quoted(' '.join(names).strip(), 30)}")
        if skipped:
            count = format_count(len(skipped), "undated line")
            self.grid.notes.append(f"left out {count}, from {skipped[0]}")


def _drop_unnamed_columns(sheet: Sheet, key: Column) -> None:
    """Drops the sparse columns after the header's last name, which are side notes."""
    last = max(index for index, column in enumerate(sheet.columns) if column.name)
    unnamed = [column for column in sheet.columns[last + 1 :] if column is not key]
    if unnamed and sheet.separator:
        row = int(to_mask(unnamed[0].cells.is_valid()).argmax())
        if is_number(unnamed[0].cells[row].as_py()):  # A separator inside a value shifts the cells.
            raise UserError(
                f"{sheet.format_location(row)} has more cells than the header has names: quote the"
                " numbers that contain a comma, or name the last column"
            )
    if sparse := [column for column in unnamed if column.cells.null_count > len(sheet) / 2]:
        sheet.columns = [column for column in sheet.columns if column not in sparse]
        sheet.notes.append("skipped the cells after the last named column")
