"""Named columns of Arrow cells: the intermediate form of every source."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float64, Int

from exf_jax.errors import UserError
from exf_jax.formatting import format_quoted, make_not_found_error
from exf_jax.tables.schema.column_names import get_role, normalize_name

TEXT = pa.large_string()
NULL = pa.scalar(None, TEXT)
DIGITS_TO_ONE = bytes.maketrans(b"023456789", b"1" * 9)  # Reduces a cell to its format.
Indices = Int[np.ndarray, " _rows"]
Mask = Bool[np.ndarray, " _rows"]
Values = Float64[np.ndarray, " _rows"]

_GENERATED_NAME = re.compile(r"(?i)((v|x|col|column|_c|field|var|unnamed:)?[ _]?\d\d?)?")


@dataclass(eq=False)
class Column:
    name: str
    cells: pa.Array
    instrument: str = ""  # The security, from a second header row.
    description: str = ""  # The text of other header rows, such as a unit.

    @property
    def label(self) -> str:
        return f"{self.instrument}/{self.name}" if self.instrument else self.name

    @property
    def role(self) -> str | None:
        return get_role(self.name)

    @property
    def is_anonymous(self) -> bool:
        """Whether the name is absent or generated from the position, such as "3" or "V3"."""
        return _GENERATED_NAME.fullmatch(self.name) is not None

    @property
    def is_text(self) -> bool:
        return self.cells.type == TEXT or pa.types.is_dictionary(self.cells.type)

    @property
    def is_numeric(self) -> bool:
        return pa.types.is_floating(self.cells.type) or pa.types.is_integer(self.cells.type)

    @property
    def is_temporal(self) -> bool:
        return pa.types.is_temporal(self.cells.type)

    def sample(self, count: int = 20) -> list[str]:
        """Returns about `count` evenly spaced, non-null cells as strings."""
        cells = self.cells.drop_null()
        rows = np.arange(0, len(cells), len(cells) // count + 1)
        return list(map(str, cells.take(rows).to_pylist()))


@dataclass
class Sheet:
    columns: list[Column]
    line_numbers: Indices | None = None  # Each row's line in the source; None counts from 1.
    line_noun: str = "line"
    step_index: Indices | None = None  # A frame's index, if it is consecutive integers.
    separator: str | None = None
    encoding: str | None = None
    serial_epoch: int = 25_569  # The spreadsheet serial number of 1970-01-01.
    notes: list[str] = field(default_factory=list)

    @property
    def is_grid(self) -> bool:
        """Whether the source is text or a worksheet, whose header is among its rows."""
        return self.line_noun == "line"

    def __len__(self) -> int:
        return len(self.columns[0].cells)

    def format_location(self, row: int) -> str:
        number = row + 1 if self.line_numbers is None else self.line_numbers[row]
        return f"{self.line_noun} {number:,}"

    def make_cell_error(self, row: int, column: Column, problem: str) -> UserError:
        value = column.cells[row].as_py()
        cell = "the cell" if value is None else format_quoted(format_cell(value))
        location, name = self.format_location(row), format_quoted(column.label)
        return UserError(f"{location}: {cell} in the column {name} {problem}")

    def take_rows(self, rows: Indices) -> "Sheet":
        columns = [replace(column, cells=column.cells.take(rows)) for column in self.columns]
        line_numbers = rows + 1 if self.line_numbers is None else self.line_numbers[rows]
        return replace(self, columns=columns, line_numbers=line_numbers, step_index=None)

    def find_columns(self, name: str) -> list[Column]:
        """Looks `name` up as an exact name, a normalized name, a role, or a position from 1."""
        key = normalize_name(name)
        for is_match in (
            lambda column: name in (column.name, column.label),
            lambda column: key and key in map(normalize_name, (column.name, column.label)),
            lambda column: column.role == name.lower(),
        ):
            if matches := list(filter(is_match, self.columns)):
                return matches
        if name.isdecimal() and 0 < int(name) <= len(self.columns):
            return [self.columns[int(name) - 1]]
        raise make_not_found_error("column", name, [*dict.fromkeys(c.name for c in self.columns)])


def factorize(cells: pa.Array) -> tuple[Indices, pa.Array]:
    """Returns each cell's index among the distinct cells (-1 for null), and those cells."""
    if pa.types.is_dictionary(cells.type):  # The dictionary may hold unused entries.
        codes, used = factorize(cells.indices)
        return codes, cells.dictionary.take(used)
    encoded = cells.dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary


def to_mask(flags: pa.Array) -> Mask:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def match_cells(cells: pa.Array, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(cells, pattern))


def concatenate_cells(*texts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*texts, pa.scalar("", TEXT))


def format_cell(cell: object) -> str:
    """Formats a typed cell of a workbook or frame so that it parses back to the same value."""
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 1e19:
            return str(int(cell))
        # Exactly three decimals would be ambiguous with a thousands group.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", str(cell))
    return "" if cell is None else str(cell).strip().removesuffix(" 00:00:00")
