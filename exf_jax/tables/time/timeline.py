"""A series' timestamps with the schedule that extends them, and lookup of user-supplied times."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from exf_jax.errors import UserError
from exf_jax.formatting import format_quoted
from exf_jax.tables.sheet import Indices
from exf_jax.tables.time import date_parser, zones
from exf_jax.tables.time.schedules import Interval, Schedule, Sessions, Steps
from exf_jax.tables.time.zones import DAY, HOUR, Timestamps


@dataclass(eq=False)
class Timeline:
    """The times of one or more series. Series with equal times share one instance."""

    timestamps: Timestamps
    schedule: Schedule
    zone: tzinfo | None = None
    schedule_zone: tzinfo | None = None  # The series' own zone, or its exchange's.

    @property
    def is_steps(self) -> bool:
        return isinstance(self.schedule, Steps)

    @cached_property
    def times(self) -> pd.Index:
        return self.to_index(self.timestamps)

    @cached_property
    def wall_times(self) -> Timestamps:
        return zones.to_wall_clock(self.timestamps, self.schedule_zone)

    def to_index(self, timestamps: Timestamps) -> pd.Index:
        return pd.Index(timestamps) if self.is_steps else zones.to_index(timestamps, self.zone)

    def format_timestamp(self, timestamp: int) -> str:
        return format_times(self.to_index(np.array([timestamp])))[0]

    def get_next_timestamps(self, last: int, count: int) -> Timestamps:
        """Returns the `count` timestamps after `last`. Raises `UserError` if the calendar ends."""
        timestamps = extend_schedule(self.schedule, self.schedule_zone, int(last), count)
        if len(timestamps) < count:
            raise UserError(
                f"the calendar has only {len(timestamps)} of the next {count} sessions: shorten the"
                " horizon, upgrade exchange-calendars, or omit --calendar"
            )
        return timestamps

    def get_session_positions(self, timestamps: Timestamps) -> Indices | None:
        """Returns 0 for a session's first bar, and else 1 + the index of the bar's time of day.

        Returns None unless the schedule has trading hours.
        """
        if not isinstance(self.schedule, Sessions):
            return None
        wall_times = zones.to_wall_clock(timestamps, self.schedule_zone)
        bar_times = np.array(max(self.schedule.bar_times, key=len))
        closure = np.diff(bar_times, append=bar_times[0] + DAY).max()
        closure = min(closure if closure > self.schedule.step else DAY, 12 * HOUR)
        is_open = np.diff(wall_times, prepend=wall_times[0]) >= closure
        return np.where(is_open, 0, 1 + bar_times.searchsorted(wall_times % DAY))


@lru_cache(maxsize=4096)
def extend_schedule(schedule: Schedule, zone: tzinfo | None, last: int, count: int) -> Timestamps:
    """Returns the `count` timestamps after `last`, or fewer where an exchange calendar ends."""
    if isinstance(schedule, Interval) and schedule.step < DAY:
        return schedule.get_next(last, count)
    wall_time = int(zones.to_wall_clock(np.array([last]), zone)[0])
    # Extra bars replace those in the hour that daylight saving skips.
    extra = HOUR // schedule.step + 1 if isinstance(schedule, Sessions) and zone else 0
    timestamps = np.unique(zones.from_wall_clock(schedule.get_next(wall_time, count + extra), zone))
    return timestamps[timestamps > last][:count]


def format_times(times: pd.Index) -> list[str]:
    """Formats `times` as ISO 8601, without the time of day if all are midnights with no zone."""
    if not isinstance(times, pd.DatetimeIndex):
        return list(map(str, times))
    if times.tz is None and times.is_normalized:
        return np.datetime_as_string(times.to_numpy(), "D").tolist()
    return [time.isoformat() for time in times]


def parse_time_like(value: Any, times: pd.Index) -> pd.Timestamp | int:
    """Parses a user-supplied time so that it can be compared with `times`.

    Args:
        value: A date, a period or a step number.
        times: An index of datetimes or step numbers.

    Returns:
        The start of `value`, in the type and zone of `times`.

    Raises:
        UserError: `value` is ambiguous, or is not of the type of `times`.
    """
    text = str(value)
    if not isinstance(times, pd.DatetimeIndex):
        if not text.lstrip("-").isdecimal():
            raise UserError(f"{format_quoted(text)} is not a step number, and there are no dates")
        return int(text)
    try:
        if isinstance(value, str | pd.Period | int | np.integer):
            date = date_parser.parse_date(date_parser.remove_time(text))
            if date is None or not date.is_ordered:
                raise ValueError(text)
            value = text if ":" in text else datetime(*date.fields)
        time = pd.Timestamp(value)
    except (ValueError, TypeError) as error:
        raise UserError(f"{format_quoted(text)} is not a date: write it as YYYY-MM-DD") from error
    if time.tz is None:
        return time.tz_localize(times.tz, ambiguous=False, nonexistent="shift_forward")
    return time.tz_localize(None) if times.tz is None else time.tz_convert(times.tz)


def resolve_last_timestamp(value: Any, timeline: Timeline) -> int:
    """Returns the last timestamp within `value`. Parses and raises as `parse_time_like` does."""
    times = timeline.to_index(timeline.timestamps[:1])
    time = parse_time_like(value, times)
    if isinstance(time, int):
        return time
    if not (isinstance(value, datetime | np.datetime64) or ":" in str(value)):
        try:
            time = parse_time_like(pd.Period(str(value)).end_time.floor("us"), times)
        except ValueError as error:
            raise UserError(f"{str(value)!r} is not a date: write it as YYYY-MM-DD") from error
    return int(zones.to_timestamps([time])[0])
