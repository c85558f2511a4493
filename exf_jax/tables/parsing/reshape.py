"""Reshapes statistical tables, with periods as columns or of mixed length, to one row per time."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pyarrow as pa

from exf_jax.errors import UserError
from exf_jax.formatting import format_count
from exf_jax.tables.sheet import TEXT, Column, Sheet, factorize, to_mask
from exf_jax.tables.time.date_parser import is_time_label, parse_date, parse_month_name


def find_period_columns(names: Sequence[str]) -> list[int]:
    """Returns the indices of the names that are dates or years, if they form a run."""
    if not any(re.search(r"\d\d", name) for name in names[-8:]):
        return []
    indices = [i for i, n in enumerate(names) if re.fullmatch(r"(1[89]|2[01])(\d\d){1,3}", n)]
    # Tokyo stock codes look like years too, but are not consecutive.
    if len(indices) < 3 or (np.abs(np.diff([int(names[i]) for i in indices])) == 1).mean() < 0.6:
        indices = [index for index, name in enumerate(names) if is_time_label(name)]
    is_run = len({names[index] for index in indices}) == len(indices) >= 3
    return indices if is_run and sum(map(bool, names[indices[-1] + 1 :])) <= 3 else []


def melt_period_columns(sheet: Sheet) -> Sheet:
    """Returns a long table if the header holds periods, or the months or quarters of a year."""
    columns, names = sheet.columns, [column.name for column in sheet.columns]
    if not any(c.is_temporal for c in columns[:3]) and (indices := find_period_columns(names)):
        keys = [c for c in columns[: indices[0]] if c.role != "row" or c.is_text]
        if keys and (len(sheet) == 1 or keys[0].role not in ("id", "name")):
            keys[0] = replace(keys[0], name="id" if len(sheet) == 1 else "name")
        return _melt(sheet, keys, "date", {index: names[index] for index in indices})
    if 4 < len(names) < 30 and (columns[0].role in ("year", "row") or columns[1].role == "year"):
        matches = [re.fullmatch(r"(?i)(?:q|qtr|t) ?([1-4])", name) for name in names]
        quarters = [int(match[1]) if match else None for match in matches]
        months = list(map(parse_month_name, names)) if len(names) > 12 else []
        for role, count, parts in (("month", 12, months), ("quarter", 4, quarters)):
            labels = {index: str(part) for index, part in enumerate(parts) if index and part}
            if list(map(int, labels.values())) == list(range(1, count + 1)):
                *keys, year = columns[: min(labels)]
                return _melt(sheet, [*keys, replace(year, name="year")], role, labels)
    return sheet


def _melt(sheet: Sheet, keys: list[Column], name: str, labels: dict[int, str]) -> Sheet:
    columns = [sheet.columns[index] for index in labels]
    cell_type = pa.float64() if all(column.is_numeric for column in columns) else TEXT
    values = pa.concat_arrays([column.cells.cast(cell_type) for column in columns])
    periods, rows = np.divmod(np.arange(len(values)), len(sheet))
    ranks = periods if name == "date" else rows * len(labels) + periods
    valid_ranks = ranks[to_mask(values.is_valid())]
    if not valid_ranks.size:
        raise UserError("there are no values under the periods of the header: export it again")
    # Such tables list periods ahead of the data, so empty periods at either end are not gaps.
    retained = np.flatnonzero((ranks >= valid_ranks.min()) & (ranks <= valid_ranks.max()))
    melted = replace(sheet, columns=keys).take_rows(rows[retained])
    period_cells = pa.array(labels.values(), TEXT).take(periods[retained])
    melted.columns += [Column(name, period_cells), Column("value", values.take(retained))]
    return melted


def keep_shortest_periods(sheet: Sheet) -> Sheet:
    """Drops the longer of stacked periods: 2023, 2023 Q1 and 2023 JAN share one timestamp."""
    candidates = [column for column in sheet.columns[:12] if column.role in ("date", "period")]
    for column in (candidates or sheet.columns[:1])[:2]:
        if not column.is_text or not count_period_months(column.cells[0].as_py() or ""):
            continue
        codes, cells = factorize(column.cells)
        months = list(takewhile(bool, map(count_period_months, cells[:5000].to_pylist())))
        if len(months) == len(cells) and len(set(months)) > 1:
            rows = np.flatnonzero(np.append(months, min(months))[codes] == min(months))
            noun = "months" if min(months) == 1 else "quarters"
            dropped = format_count(len(sheet) - len(rows), "row")
            sheet.notes.append(f"kept the {noun}, and left out {dropped} of longer periods")
            return sheet.take_rows(rows)
    return sheet


def count_period_months(text: str) -> int:
    """Returns the number of months in the period `text`, or 0 if it is not a period."""
    if re.fullmatch(r"\d{4}|M\d\d", text):
        return 12 if text.isdigit() or text == "M13" else 1
    if len(re.findall(r"\d+", text)) > 2 or text.isdigit() or not re.search(r"\d{4}", text):
        return 0
    if re.search(r"(?i)q[1-4]|[1-4]q", text):
        return 3
    return int(parse_date(text) is not None and len(re.findall(r"\d+|[A-Za-z]{3,}", text)) == 2)
