"""Selects the time column, or the columns of year, month, day and time of day."""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exf_jax.errors import UserError
from exf_jax.formatting import format_list, format_quoted
from exf_jax.tables.options import ReadOptions
from exf_jax.tables.parsing.number_parser import is_number
from exf_jax.tables.schema.column_names import is_other_event_name, is_time_name, normalize_name
from exf_jax.tables.sheet import TEXT, Column, Sheet, concatenate_cells, factorize
from exf_jax.tables.time import timestamps
from exf_jax.tables.time.date_parser import is_time_label, parse_date, parse_month_name
from exf_jax.tables.time.timestamps import ParsedTimes, parse_numeric_dates, try_parse_numbers

_FIELD_RANGES = {"month": (1, 12), "day": (1, 31), "hour": (0, 24), "minute": (0, 59)}


def find_times(sheet: Sheet, options: ReadOptions) -> tuple[ParsedTimes | None, list[Column]]:
    """Returns each row's time and its source columns, or `(None, [])` for an undated table."""
    if options.time_column == "none":
        return None, []
    # In a wide table, the time is near one of the ends.
    columns = sheet.columns if len(sheet.columns) < 60 else sheet.columns[:50] + sheet.columns[-5:]
    _name_date_fields(columns)
    if options.time_column is not None:
        main = sheet.find_columns(options.time_column)[0]
    elif selected := _select_time_column(columns, options):
        main = selected
    else:
        # The row order cannot replace an unparsable date column, which may be sorted newest first.
        for column in columns[:3]:
            sample = column.sample() if column.is_text else []
            has_years = all(re.search(r"(19|20)\d\d", s) and not is_number(s) for s in sample)
            if has_years and len(set(sample)) == len(sample) > 1:
                problem = "is not a known date format: pass --date-format, or --time-column none"
                raise sheet.make_cell_error(0, column, problem)
        return None, []
    fields = _find_date_fields(main, columns)
    if len(fields) > 1:
        name = " + ".join(column.name for column in fields.values())
        cells = concatenate_cells(*map(_format_field, fields, fields.values()))
        main = Column(name, pc.replace_substring(cells, ":00::", ":"))
    return timestamps.parse_time_column(sheet, main, options), list(fields.values())


def _has_dates(column: Column) -> bool:
    if not column.is_text or try_parse_numbers(column.cells.drop_null()[:20]) is not None:
        return column.is_temporal
    sample = column.sample()
    return sum(map(is_time_label, sample)) > len(sample) / 2


def _select_time_column(columns: list[Column], options: ReadOptions) -> Column | None:
    dated = list(filter(_has_dates, columns))
    _check_side_by_side(dated)
    candidates = [c for c in columns if c in dated or _is_named_time(c)]
    if candidates:
        return _select_observation_time(candidates, dated) if candidates[1:] else candidates[0]
    if len(columns) == 1 or options.date_format:
        return columns[0] if len(columns) > 1 else None
    ends = [*columns[:2], *(c for c in columns[2:4] + columns[-1:] if c.is_anonymous)]
    matches = [*filter(_is_epoch, columns), *filter(_has_numeric_dates, ends)]
    return next(iter(matches or filter(_is_row_counter, ends)), None)


def _select_observation_time(candidates: list[Column], dated: list[Column]) -> Column:
    """Ranks by name, then by dates per year: quotes are denser than maturities or issue dates."""
    cells, density = {column: factorize(column.cells)[1] for column in candidates}, {}
    for column in dated:
        years = re.findall(r"(?:19|20)\d\d", " ".join(Column("", cells[column]).sample(500)))
        is_candidate = not is_other_event_name(column.name)
        density[column] = is_candidate * len(cells[column]) / max(len(set(years)), 1)

    def score(column: Column) -> tuple[bool, ...]:
        is_observation = not is_other_event_name(column.name)
        is_date = column.role == "date" and try_parse_numbers(cells[column]) is not None
        return (
            is_observation and len(cells[column]) > 1 and (is_date or column in dated),
            is_observation,
            is_date or (column.role == "date" and column in dated),
            column in dated and density[column] >= max(density.values()) / 2,
            is_time_name(column.name) and (column in dated or column.role in ("date", None)),
            column.role == "year",
        )

    return max(candidates, key=score)


def _is_named_time(column: Column) -> bool:
    """Returns whether a column is named as a time, and is not the price of a ticker such as T."""
    if not is_time_name(column.name) or is_other_event_name(column.name):
        return False
    numbers = try_parse_numbers(column.cells[:2000].drop_null())
    if numbers is None or column.role in ("date", "year") or not (numbers % 1).any():
        return column.cells.null_count < len(column.cells)
    return parse_numeric_dates(numbers, is_named=True) is not None


def _is_epoch(column: Column) -> bool:
    """Detects Unix times in milliseconds or finer, if whole minutes or unnamed and sorted."""
    numbers = try_parse_numbers(column.cells[:2000].drop_null())
    if numbers is None or len(numbers) < 3 or numbers.min() < 1e12:
        return False
    is_named = column.is_anonymous and not {-1, 1} <= set(np.sign(np.diff(numbers)))
    return 0 < np.ptp(numbers) < numbers.max() / 5 and bool(parse_numeric_dates(numbers, is_named))


def _has_numeric_dates(column: Column) -> bool:
    numbers = try_parse_numbers(column.cells)
    if numbers is None or len(numbers) < 2 or column.role not in (None, "row"):
        return False
    distinct, steps = np.unique(numbers), np.diff(numbers)
    if distinct[-1] < 2200:
        return distinct[0] >= 1500 and len(distinct) > 2 and bool((np.diff(distinct) == 1).all())
    is_daily = not (distinct % 1).any() and np.median(np.diff(distinct[:99], prepend=0)) <= 31
    is_named = (column.role == "row" or column.is_anonymous) and (is_daily or distinct[0] > 1e8)
    is_sorted = max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9
    return bool(is_sorted and parse_numeric_dates(distinct, is_named))


def _is_row_counter(column: Column) -> bool:
    numbers = try_parse_numbers(column.cells) if column.role == "row" else None
    return numbers is not None and set(np.unique(np.diff(numbers))) in ({1}, {-1})


def _name_date_fields(columns: list[Column]) -> None:
    """Names an unnamed column of repeated years, and the month, day and time columns next to it."""
    for index, year in enumerate(columns[:4]):
        years = set(year.sample(400)) if year.is_anonymous else set()
        is_repeated = 0 < len(years) < min(len(year.cells), 200) * 0.7
        if not (is_repeated and all(re.fullmatch(r"(18|19|20)\d\d(\.0)?", y) for y in years)):
            continue
        fields = columns[max(index - 2, 0) : index]
        if len(fields) < 2 or not all(_is_date_field(column, "day") for column in fields):
            fields = columns[index + 1 : -1]
        elif all(_is_date_field(column, "month") for column in fields):
            raise UserError("the day and month columns are ambiguous: name them Day and Month")
        elif _is_date_field(fields[1], "month"):
            fields.reverse()
        for role, column in zip(_FIELD_RANGES, fields, strict=False):
            if not _is_date_field(column, role):
                break
            is_quarter = len(years) > 1 and {text[:2] for text in column.sample(400)} == set("1234")
            year.name, column.name = "year", "quarter" if role == "month" and is_quarter else role
        return


def _is_date_field(column: Column, role: str) -> bool:
    sample, (low, high) = column.sample(400), _FIELD_RANGES[role]
    if not sample or not (column.is_anonymous or column.role == role):
        return False
    if role == "month" and not any(map(is_number, sample)):
        return all(parse_date(f"2000 {text}") or parse_month_name(text) for text in set(sample))
    return all(re.fullmatch(r"\d\d?(\.0)?", s) and low <= float(s) <= high for s in sample)


def _check_side_by_side(dated: list[Column]) -> None:
    """Raises `UserError` for adjacent tables with different dates, which cannot share a column."""
    groups: dict[str, list[Column]] = defaultdict(list)
    for column in dated:
        groups[re.sub(r"\d+$", "", normalize_name(column.name))].append(column)
    for first, *others in groups.values():
        if not all(column.cells.equals(first.cells) for column in others):
            names = format_list(column.label or "unnamed" for column in (first, *others))
            raise UserError(
                f"columns of different dates are side by side ({names}): save each table"
                " separately, or choose one with --time-column"
            )


def _find_date_fields(main: Column, columns: list[Column]) -> dict[str, Column]:
    """Returns the columns that together make up the time, by role."""
    by_role = {column.role: column for column in reversed(columns) if column is not main}
    fields = {"date": main}
    if main.role == "year" and not _has_dates(main):
        period = next((role for role in ("month", "quarter") if role in by_role), "period")
        roles = ["month", "day"] if period == "month" else [period]
        fields = {"year": main} | {role: by_role[role] for role in roles if role in by_role}
        if "day" not in fields:
            return fields
    has_zone = getattr(main.cells.type, "tz", None)
    others = [] if has_zone else [column for column in columns if column not in fields.values()]
    clocks = [column for column in others if _is_clock(column, main)]
    if clocks and not any(re.search(r":(?!00)|[1-9]0?:|^\d{9}", text) for text in main.sample()):
        fields["clock"] = clocks[0]
        fields |= {"minute": by_role["minute"]} if "minute" in by_role else {}
    return fields


def _is_clock(column: Column, dates: Column) -> bool:
    pattern = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?"
    if column.role == "clock":
        pattern += r"|\d{1,6}"
    elif column.is_anonymous:  # 93000 is a time only if dates repeat: it may also be a price.
        is_repeated = len(factorize(dates.cells[:2000])[1]) < len(dates.cells[:2000]) / 2
        pattern += r"|([01]?\d|2[0-3])[0-5]\d(00)?|0" if is_repeated else r"|0\d[0-5]\d(00)?"
    elif "time" not in column.name.lower():
        return False
    sample = column.sample()
    return bool(sample) and all(re.fullmatch(pattern, text) for text in sample)


def _format_field(role: str, column: Column) -> pa.Array:
    """Formats one field of the time, with its leading separator, for concatenation."""
    codes, cells = factorize(column.cells)
    texts = [str(cell).removesuffix(".0") for cell in cells.to_pylist()]
    width = max(map(len, texts), default=0)

    def format_text(text: str) -> str:
        if role in ("date", "year"):
            return re.sub(r"[ T]00:00(:00)?$", "", text)
        if role == "clock" and text.isdigit():
            return " " + ":".join(re.findall("..", text.zfill(width + width % 2).ljust(4, "0")))
        if role == "minute":
            return f"::{text:0>2}"  # `find_times` substitutes it for the hour's ":00".
        if role == "period" and text.isdigit():
            raise UserError(f"{format_quoted(column.label)} is ambiguous: name it Month or Quarter")
        if role in ("quarter", "clock"):
            return f" Q{text}" if text.isdigit() or not text.strip("IV") else f" {text}"
        return f"-{parse_month_name(text) or text}"

    field = pa.array(map(format_text, texts), TEXT).take(pa.array(codes, mask=codes < 0))
    # A year or a month is often written only where it changes.
    return pc.fill_null_forward(field) if role in ("year", "month") else field
