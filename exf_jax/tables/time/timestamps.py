"""Converts a column of dates, periods, epoch times or step numbers to timestamps."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, tzinfo
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from exf_jax.errors import UserError
from exf_jax.tables.options import ReadOptions
from exf_jax.tables.parsing.number_parser import try_cast_to_floats
from exf_jax.tables.sheet import TEXT, Column, Indices, Mask, Sheet, Values, factorize, to_mask
from exf_jax.tables.time import date_parser, zones
from exf_jax.tables.time.schedules import to_first_day
from exf_jax.tables.time.zones import DAY, HOUR, MINUTE, SECOND, Timestamps

_ORDER_NAMES = {"dmy": "day/month/year", "mdy": "month/day/year", "ymd": "year/month/day"}
_NOT_A_DATE = "is not a date: correct it, or pass --date-format"


class ParsedTimes(NamedTuple):
    timestamps: Timestamps
    zone: tzinfo | None = None
    is_steps: bool = False
    note: str | None = None


class _CellError(Exception):
    """Holds the index of an invalid cell and the problem, until the cell's line is known."""


def parse_time_column(sheet: Sheet, column: Column, options: ReadOptions) -> ParsedTimes:
    if column.cells.null_count:
        row = int(to_mask(column.cells.is_null()).argmax())
        raise sheet.make_cell_error(row, column, "has no time: add it, or delete the row")
    try:
        if column.is_temporal:
            zone_name = getattr(column.cells.type, "tz", None)
            cells = column.cells.cast(pa.timestamp("us", zone_name), safe=False)
            times = ParsedTimes(cells.view(pa.int64()).to_numpy(), cells[:1].to_pandas().dt.tz)
        else:
            parse = partial(_parse_cells, column=column, epoch=sheet.serial_epoch, options=options)
            times = _parse_distinct(column.cells, parse)
    except _CellError as error:
        raise sheet.make_cell_error(int(error.args[0]), column, error.args[1]) from None
    if options.timezone is None or times.is_steps:
        return times
    zone = zones.parse_zone(options.timezone)
    timestamps = zones.from_wall_clock(times.timestamps, None if times.zone else zone)
    return times._replace(timestamps=timestamps, zone=zone)


def _parse_distinct(cells: pa.Array, parse: Callable[[pa.Array], ParsedTimes]) -> ParsedTimes:
    """Applies `parse` to the distinct cells only."""
    codes, distinct = factorize(cells)
    try:
        times = parse(distinct)
    except _CellError as error:
        raise _CellError(np.argmax(codes == error.args[0]), error.args[1]) from None
    return times._replace(timestamps=times.timestamps[codes])


def _parse_cells(cells: pa.Array, column: Column, epoch: int, options: ReadOptions) -> ParsedTimes:
    if options.date_format:
        return _parse_with_format(cells.cast(TEXT), options.date_format)
    if (numbers := try_parse_numbers(cells)) is not None:
        is_counter = column.role == "step" and numbers.min() <= 1e8
        # Typed integers under these names are steps, even in the range of spreadsheet serials.
        is_steps = column.name in ("ds", "timestamp") and 2200 < numbers.min() < 1e5
        return _parse_numbers(numbers, is_counter or (is_steps and column.is_numeric), epoch)
    if times := _try_parse_iso(cells):
        return times
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.utf8_normalize(cells, "NFKC")
    cells = pc.replace_substring_regex(cells, r"^(\d{8})[ T](\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4")
    parts = pc.extract_regex(pc.replace_substring(cells, "\n", " "), date_parser.DATE_AND_TIME)
    dates = _parse_distinct(parts.field("date"), lambda c: _parse_dates(c, options.date_order))
    wall_times = dates.timestamps + _parse_distinct(parts.field("time"), _parse_clocks).timestamps
    codes, distinct = factorize(parts.field("zone"))
    if (names := distinct.to_pylist()) == [""]:
        return ParsedTimes(wall_times, note=dates.note)
    if any(zones.parse_offset(name) is None for name in names if name):
        zone = zones.parse_zone(options.timezone or max(names))
        return ParsedTimes(zones.from_wall_clock(wall_times, zone), zone)
    if "" in names:
        problem = "has no UTC offset, unlike other rows: use one format"
        raise _CellError(np.argmax(codes == names.index("")), problem)
    return _apply_offsets(wall_times, np.array(list(map(zones.parse_offset, names)))[codes])


def _try_parse_iso(cells: pa.Array) -> ParsedTimes | None:
    with suppress(pa.ArrowInvalid):
        cells[:1].cast(pa.timestamp("us"))  # Arrow is slow to fail on a long array.
        return ParsedTimes(cells.cast(pa.timestamp("us")).view(pa.int64()).to_numpy())
    return None


def _parse_with_format(cells: pa.Array, pattern: str) -> ParsedTimes:
    def parse(texts: pa.Array) -> Timestamps:
        try:
            index = pd.to_datetime(texts.to_pylist(), format=pattern, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise UserError(f"--date-format {pattern!r} is invalid: {error}") from error
        if index.hasnans:
            raise _CellError(index.isna().argmax(), f"does not fit --date-format {pattern}")
        return zones.to_timestamps(index)

    if "%z" not in pattern:
        return ParsedTimes(parse(cells))
    wall_times = parse(pc.replace_substring_regex(cells, r"Z|[-+]\d\d:?\d\d$", "+0000"))
    return _apply_offsets(wall_times, wall_times - parse(cells))


def _apply_offsets(wall_times: Timestamps, offsets: Timestamps) -> ParsedTimes:
    if zone := zones.infer_zone(wall_times - offsets, offsets):
        return ParsedTimes(wall_times - offsets, zone)
    note = "the UTC offsets fit no single zone"
    if (wall_times % DAY).any():
        return ParsedTimes(wall_times - offsets, UTC, note=f"{note}: used UTC (--timezone)")
    return ParsedTimes(wall_times, note=f"{note}: kept the local dates")


def try_parse_numbers(cells: pa.Array) -> Values | None:
    """Returns the cells as floats if all are numbers. Accepts epoch times with digit groups."""
    if cells.type == TEXT and len(cells) and re.fullmatch(r"\d{1,3}(\D\d{3}){2,}", str(cells[0])):
        cells = pc.replace_substring_regex(cells, r"\D", "")
    return try_cast_to_floats(cells)


def _combine_fields(year: Indices, month: Indices, day: Indices) -> tuple[Timestamps, Mask]:
    """Returns the midnight of each date, and whether the date exists."""
    months = (np.clip(year, 0, 9999) - 1970) * 12 + month - 1
    days = to_first_day(months) + day - 1
    exists = (year >= 1000) & (year < 2400) & (month >= 1) & (month <= 12) & (day >= 1)
    return days * DAY, exists & (days < to_first_day(months + 1))


def parse_numeric_dates(numbers: Values, is_named: bool, epoch: int = 25_569) -> ParsedTimes | None:
    """Parses years, compact dates, Unix times, or spreadsheet serials with 1970 at `epoch`."""
    if not np.isfinite(numbers).all() or np.abs(numbers).max() > 9e18:
        return None
    low, high, magnitude = numbers.min(), numbers.max(), np.abs(numbers).max()
    if low >= 1500 and high < 2200:  # The fraction is a month (1871.01) or a share (2024.25).
        year, fraction = np.divmod(numbers, 1)
        for month in (fraction * 100, fraction * 12 + 1, fraction * 12 + 0.5):
            timestamps, exists = _combine_fields(*np.rint([year, month, month * 0 + 1]).astype(int))
            if exists.all() and np.abs(month - np.rint(month)).max() < 0.07:
                return ParsedTimes(timestamps)
        return None
    if not (numbers % 1).any() and (times := _parse_compact_dates(numbers.astype(np.int64))):
        return times
    if is_named and low >= 10_000 and high < 80_000:
        seconds = np.rint((numbers - epoch) * 86_400).astype(np.int64)
        return ParsedTimes(seconds * SECOND, note="read the dates as spreadsheet serial numbers")
    if magnitude < 1e8 or (not is_named and low < 6e8):
        return None
    # Exchanges have changed the unit within a file, which is detectable only for recent dates.
    size = numbers if low >= 1e12 else magnitude
    scale = np.select([size < 1e10, size < 1e13, size < 1e16], [1e6, 1e3, 1.0], 1e-3)
    timestamps = np.rint(numbers * scale).astype(np.int64)
    return ParsedTimes(timestamps, UTC) if is_named or not (timestamps % MINUTE).any() else None


def _parse_compact_dates(numbers: Indices) -> ParsedTimes | None:
    """Parses YYYYQ, YYYYMM, or YYYYMMDD with optional hours, minutes and seconds."""
    length = len(str(numbers.max()))
    if length == 5 and len(numbers) > 4 and np.isin(numbers % 10, (1, 2, 3, 4)).all():
        numbers, length = numbers // 10 * 100 + numbers % 10 * 3 - 2, 6
    if length == 6:
        numbers, length = numbers * 100 + 1, 8
    if length not in (8, 10, 12, 14):
        return None
    day, clock = np.divmod(numbers * 10 ** (14 - length), 10**6)
    timestamps, exists = _combine_fields(day // 10**4, day // 100 % 100, day % 100)
    hour, minute, second = clock // 10**4, clock // 100 % 100, clock % 100
    exists &= (day > 1700_00_00) & (hour <= 24) & (minute < 60) & (second < 60)
    timestamps += hour * HOUR + minute * MINUTE + second * SECOND
    return ParsedTimes(timestamps) if exists.all() else None


def _parse_numbers(numbers: Values, is_steps: bool, epoch: int) -> ParsedTimes:
    if not is_steps:
        times = parse_numeric_dates(numbers, True, epoch)
        # One mistyped date must not turn all the others into epoch times or step numbers.
        distance = np.abs(numbers - np.median(numbers))
        is_inlier = distance <= 10 * np.median(distance)
        if 2 < is_inlier.sum() < len(numbers):
            inliers = parse_numeric_dates(numbers[is_inlier], True, epoch)
            if inliers and not (times and np.isin(inliers.timestamps, times.timestamps).all()):
                raise _CellError(distance.argmax(), _NOT_A_DATE)
        if times is not None:
            return times
        if numbers.min() > 1e5:  # Too large for steps: a mistyped date, or an unknown format.
            is_invalid = [not parse_numeric_dates(cell, True) for cell in numbers[:5000, None]]
            raise _CellError(np.argmax(is_invalid), _NOT_A_DATE)
    if (is_fraction := numbers % 1 != 0).any():
        raise _CellError(is_fraction.argmax(), _NOT_A_DATE)
    return ParsedTimes(numbers.astype(np.int64), is_steps=True)


def _parse_dates(cells: pa.Array, order: str | None) -> ParsedTimes:
    if times := _try_parse_iso(cells):
        return times
    texts = date_parser.parse_fiscal_years(cells.to_pylist()) or cells.to_pylist()
    is_english = all(date_parser.parse_date(text, "en") for text in texts)
    locale = "en" if is_english else date_parser.detect_locale(texts)
    parsed = [date_parser.parse_date(text, locale) for text in texts]
    if len(dates := list(filter(None, parsed))) < len(parsed):
        raise _CellError(parsed.index(None), _NOT_A_DATE)
    fields, is_period, is_ordered = map(np.array, zip(*dates, strict=True))
    if 0 < is_period.mean() < 1:
        index = np.argmax(is_period != (is_period.mean() > 0.5))
        raise _CellError(index, "mixes days with longer periods: use one format")
    orders = ["ymd"] if is_ordered.all() else [order] if order else list(_ORDER_NAMES)
    results, years = {}, np.array([date_parser.parse_year(str(year)) for year in range(100)])
    for name in orders:
        reordered = fields[:, [name.index(letter) for letter in "ymd"]]
        year, month, day = np.where(is_ordered[:, None], fields, reordered).T
        results[name] = _combine_fields(np.where(year < 100, years[year % 100], year), month, day)
    best = max(results, key=lambda order: results[order][1].sum())
    if not results[best][1].all():
        suffix = "" if is_ordered.all() else f" as {_ORDER_NAMES[best]}"
        raise _CellError(results[best][1].argmin(), f"is not a date{suffix}: correct it")
    valid = {order: timestamps for order, (timestamps, exists) in results.items() if exists.all()}
    if len(valid) > 1:
        valid = _filter_plausible_orders(valid, texts[is_ordered.argmin()])
    if len({timestamps.tobytes() for timestamps in valid.values()}) > 1:
        fix = "pass --date-order " + " or ".join(valid)
        raise _CellError(is_ordered.argmin(), f"is ambiguous in its day/month order: {fix}")
    best = next(iter(valid))
    note = f"read the dates as {_ORDER_NAMES[best]} (--date-order)" if len(orders) > 1 else None
    return ParsedTimes(valid[best], note=note)


def _filter_plausible_orders(valid: dict[str, Timestamps], example: str) -> dict[str, Timestamps]:
    """Drops month.day.year with dots, and the orders that scatter the dates across the years."""
    if "." in example and "dmy" in valid:
        valid.pop("mdy", None)
    # Years of month starts also parse as twelve days of each January, with uneven spacing.
    steps = {order: np.diff(np.unique(timestamps)) for order, timestamps in valid.items()}
    ratios = {order: s.mean() / np.median(s) if len(s) > 1 else 1 for order, s in steps.items()}
    min_ratio, min_span = min(ratios.values()), min(map(np.ptp, valid.values()))
    is_short = len(next(iter(valid.values()))) < 13
    uneven = {order for order in valid if ratios[order] >= 3 * min_ratio and min_ratio <= 2}
    long = {order for order in valid if "ymd" in valid and np.ptp(valid[order]) > 3 * min_span}
    implausible = long & {"ymd"} if is_short else long | uneven
    return {order: valid[order] for order in valid if order not in implausible} or valid


def _parse_clocks(cells: pa.Array) -> ParsedTimes:
    times = np.zeros(len(cells), np.int64)
    for index, text in enumerate(cells.to_pylist()):
        *fields, fraction = [*re.findall(r"\d+", text), "0", "0", "0", "0"][:4]
        hour, minute, second = map(int, fields)
        if marker := re.search(r"(?i)[ap]|午[前後]|[上下]午|오[전후]", text):
            hour = hour % 12 + 12 * (marker[0] in ("p", "P", "午後", "下午", "오후"))
        if hour > 24 or minute > 59 or second > 60:
            raise _CellError(index, "is not a time of day: correct it")
        times[index] = hour * HOUR + minute * MINUTE + second * SECOND + int(f"{fraction:0<6.6}")
    return ParsedTimes(times)
