"""Names the columns from the rows above a table: one header row, two, or one among many."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

import pyarrow as pa

from exf_jax.tables.schema.column_names import BAR_ROLES, get_role, is_time_name, normalize_name
from exf_jax.tables.sheet import Column
from exf_jax.tables.time.date_parser import is_time_label

_DESCRIPTION = re.compile(r"unit|einheit|title|titel|description|name|单位|単位|단위|名称")


def name_columns(
    rows: list[list[str]], arrays: list[pa.Array], key: int, values: list[int]
) -> list[Column]:
    """Selects the header among `rows` (blank lines are []), given the key and value columns."""
    values = values or [index for index in range(len(arrays)) if index != key] or [key]
    last_blank = max((index for index, row in enumerate(rows) if not row), default=-1)

    def is_header(row: list[str]) -> bool:
        names = [row[index] for index in values if row[index]]
        has_end_name = bool(row[values[-1]] or (key not in values and row[key]))
        return (has_end_name or len(names) > len(values) / 2) and not all(map(is_time_label, names))

    def score_header(index: int) -> tuple[int, ...]:
        row = rows[index]
        roles = [get_role(name) for name in row[:50] if name]
        is_metadata = row[0].endswith(":") or row[0].startswith("#")
        return (
            sum(role in BAR_ROLES for role in roles) > 1,
            is_time_name(row[key]) and not is_metadata,
            len({row[column] for column in values}),
            -1 if is_metadata else sum(role is not None for role in roles),
            index > last_blank,
        )

    candidates = [index for index, row in enumerate(rows) if row and is_header(row)]
    if not candidates:
        return [Column("", cells) for cells in arrays]
    best = max(candidates, key=score_header)
    names = list(rows[best])
    is_short = key == 0 and key not in values and not names[-1] and len(names) - 1 in values
    if is_short and get_role(names[0]) in BAR_ROLES:
        names = ["", *names[:-1]]  # R writes no header cell above the row names.
    if not is_time_name(names[key]) and key not in values:
        date_names = (row[key] for row in rows[best:] if row and get_role(row[key]) == "date")
        names[key] = next(date_names, names[key])
    instruments = _find_instrument_row(rows, best, key, values) or [""] * len(names)
    for index in {key, *(index for index, name in enumerate(names) if not name)} - set(values):
        instruments[index] = ""
    columns = list(map(make_column, zip(instruments, names, strict=True), arrays))
    for row in rows:
        if row and row is not rows[best] and _DESCRIPTION.search(normalize_name(row[0])):
            for column, text in zip(columns, row, strict=True):
                column.description += f" {text}"
    return columns


def _find_instrument_row(
    rows: list[list[str]], header: int, key: int, values: list[int]
) -> list[str] | None:
    """Returns the row next to the header that names each column's security, if there is one."""
    names = [rows[header][index] for index in values]
    are_fields = key not in values and all(get_role(name) in BAR_ROLES for name in names[:3])
    for index in (header + 1, header - 1, header - 2):
        if 0 <= index < len(rows) and rows[index]:
            # A merged cell holds its text in its first column only.
            row = list(accumulate(rows[index], lambda left, text: str(text or left)))
            is_needed = len(set(names)) < len(names) or (are_fields and get_role(row[key]) == "id")
            if is_needed and len({(row[i], rows[header][i]) for i in values}) == len(values):
                return row
    return None


def make_column(levels: Sequence[str], cells: pa.Array) -> Column:
    """Builds a column from its header levels: one names the field, and the others the security."""
    if levels[-1].startswith("('") and levels[-1].endswith("')") and len(levels[-1]) < 500:
        with suppress(SyntaxError, ValueError):  # A tuple that pandas flattened to a string.
            levels = [*levels[:-1], *map(str, ast.literal_eval(levels[-1]))]
    levels = [level for level in levels if level] or [""]
    if len(levels) == 1:
        return Column(levels[0], cells)
    fields = [level for level in levels if get_role(level) in BAR_ROLES or is_time_name(level)]
    name = min(fields, key=str.isupper, default=levels[-1])  # "LOW" under "Close" is a ticker.
    levels.remove(name)
    return Column(name, cells, instrument="/".join(levels))
