"""Resamples a series to the regular grid that `--frequency` names."""

import re
from dataclasses import replace

import numpy as np

from exf_jax.errors import UserError
from exf_jax.formatting import format_quoted
from exf_jax.tables.time import schedules, zones
from exf_jax.tables.time.gaps import TimedValues, TimelineBuilder
from exf_jax.tables.time.schedules import Daily, Interval, Monthly, Schedule, Weekly, to_period
from exf_jax.tables.time.timeline import Timeline
from exf_jax.tables.time.zones import DAY, Timestamps

_MAX_UPSAMPLING = 50
_UNITS = {"s": zones.SECOND, "min": zones.MINUTE, "h": zones.HOUR}


def resample(data: TimedValues, frequency: str, kind: str, builder: TimelineBuilder) -> TimedValues:
    """Returns the last value of each period, or the sum if `kind` is "volume"."""
    timeline, values = data
    if frequency == "steps":
        return Timeline(np.arange(len(values)), schedules.Steps()), values
    if timeline.schedule.steps_per_year is None:
        raise UserError("--frequency needs dates, and the table has only step numbers")
    schedule = _parse_frequency(frequency.lower(), timeline.schedule)
    schedule = builder.calendar.apply(schedule) if builder.calendar else schedule
    if schedule.steps_per_year > _MAX_UPSAMPLING * timeline.schedule.steps_per_year:
        raise UserError(f"--frequency {frequency} is far finer than the data: choose a coarser one")
    wall_times = timeline.wall_times
    if isinstance(schedule, Interval):
        first, last = timeline.timestamps[[0, -1]] - wall_times[[0, -1]] % schedule.step
        timestamps = np.arange(first, last + 1, schedule.step)
        bins = timestamps.searchsorted(timeline.timestamps, "right") - 1
    else:
        grid = _make_grid(schedule, *wall_times[[0, -1]] // DAY)
        bins = to_period(grid, schedule).searchsorted(to_period(wall_times, schedule), "right") - 1
        timestamps = zones.from_wall_clock(grid, timeline.schedule_zone)
    has_value = ~np.isnan(values) & (bins >= 0)
    bins, values = bins[has_value], values[has_value]
    if kind == "return" and len(np.unique(bins)) < len(bins):
        raise UserError("--frequency cannot aggregate returns: pass prices, or omit it")
    resampled = np.full(len(timestamps), np.nan)
    resampled[bins] = np.bincount(bins, values)[bins] if kind == "volume" else values
    return replace(timeline, timestamps=timestamps, schedule=schedule), resampled


def _parse_frequency(name: str, original: Schedule) -> Interval | Daily | Weekly | Monthly:
    if name == original.frequency and isinstance(original, Weekly | Monthly):
        return original
    if weekmask := {"business": schedules.WEEKDAYS, "daily": schedules.EVERY_DAY}.get(name):
        time_of_day = original.time_of_day if isinstance(original, Daily) else 0
        return Daily(schedules.TradingDays(weekmask), time_of_day)
    if name == "weekly":
        return Weekly(1, 4 + (isinstance(original, Daily) and all(original.trading_days.weekmask)))
    if month_count := {"monthly": 1, "quarterly": 3, "annual": 12}.get(name):
        return Monthly(month_count, (31,))
    if match := re.fullmatch(r"([1-9]\d*)?(s|min|h)(?:ourly)?", name):
        return Interval(int(match[1] or 1) * _UNITS[match[2]])
    raise UserError(
        f"--frequency cannot be {format_quoted(name)}: choose business, daily, weekly, monthly,"
        " quarterly, annual, steps, or an interval such as 15min or 4h"
    )


def _make_grid(schedule: Daily | Weekly | Monthly, first_day: int, last_day: int) -> Timestamps:
    """Returns the scheduled time of each period from `first_day` to `last_day`."""
    if isinstance(schedule, Daily):
        days = schedule.trading_days.get_next(first_day - 1, last_day - first_day + 1)
        return days[days <= last_day] * DAY + schedule.time_of_day
    if isinstance(schedule, Weekly):
        sundays = np.arange(first_day - (first_day + 4) % 7, last_day + 1, 7)
        return (sundays + (schedule.weekday + 1) % 7) * DAY + schedule.time_of_day
    (start, end), step = schedules.to_month(np.array([first_day, last_day])), schedule.month_count
    phase = step - 1 if schedule.days == (31,) else end % step
    return schedule.get_times(np.arange(start // step, end // step + 1) * step + phase)
