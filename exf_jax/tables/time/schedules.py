"""The periodic patterns of a series' times. Each one generates the times after a given time.

All operate on wall-clock time, so that a daily bar keeps its hour across daylight saving.
"""

from dataclasses import dataclass, field

import numpy as np

from exf_jax.tables.sheet import Indices
from exf_jax.tables.time.zones import DAY, HOUR, MINUTE, SECOND, Timestamps

Weekmask = tuple[bool, ...]  # Whether each day is open, from Monday.
DAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
EVERY_DAY: Weekmask = (True,) * 7
WEEKDAYS: Weekmask = (True,) * 5 + (False,) * 2
DAYS_PER_YEAR = 365.25
_UNITS = {DAY: "day", HOUR: "hour", MINUTE: "minute", SECOND: "second", 1: "microsecond"}


def to_weekday(days: Indices) -> Indices:
    """Converts days since 1970 to weekdays, where Monday is 0."""
    return (days + 3) % 7


def to_month(days: Indices) -> Indices:
    return days.astype("M8[D]").astype("M8[M]").astype(np.int64)


def to_first_day(months: Indices) -> Indices:
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def _format_step(step: int) -> str:
    size = next(size for size in _UNITS if step % size == 0)
    return f"every {_UNITS[size]}" if step == size else f"every {step // size} {_UNITS[size]}s"


@dataclass(frozen=True)
class TradingDays:
    """A weekmask, and with an exchange calendar its sessions and `(day, time)` early closes."""

    weekmask: Weekmask = WEEKDAYS
    sessions: tuple[int, ...] = field(default=(), hash=False)
    early_closes: tuple[tuple[int, int], ...] = field(default=(), hash=False)

    def get_next(self, day: int, count: int) -> Indices:
        """Returns the `count` open days after `day`, or fewer where the calendar ends."""
        if self.sessions:
            start = int(np.searchsorted(self.sessions, day, side="right"))
            return np.array(self.sessions[start : start + count], np.int64)
        days = day + 1 + np.arange(7 * (count // sum(self.weekmask) + 1))
        return days[np.array(self.weekmask)[to_weekday(days)]][:count]

    def roll(self, days: Indices, direction: int) -> Indices:
        """Moves closed days to the next (`direction=1`) or previous (-1) open day."""
        for _ in range(14):
            is_open = np.array(self.weekmask)[to_weekday(days)]
            if self.sessions:
                is_covered = (days >= self.sessions[0]) & (days <= self.sessions[-1])
                is_open = np.where(is_covered, np.isin(days, self.sessions), is_open)
            days = days + direction * ~is_open
        return days

    def __str__(self) -> str:
        count = sum(self.weekmask)
        starts = [day for day in range(7) if self.weekmask[day] and not self.weekmask[day - 1]]
        if len(starts) == 1 and count > 2:
            return f"{DAY_NAMES[starts[0]]} to {DAY_NAMES[(starts[0] + count - 1) % 7]}"
        names = (DAY_NAMES[day][:3] for day in range(7) if self.weekmask[day])
        return " ".join(names) if starts else "seven days a week"


@dataclass(frozen=True)
class Steps:
    step: int = 1
    frequency = "steps"
    steps_per_year = None

    def get_next(self, last: int, count: int) -> Timestamps:
        return last + self.step * np.arange(1, count + 1)

    def __str__(self) -> str:
        return "step numbers" if self.step == 1 else f"step numbers, by {self.step}"


@dataclass(frozen=True)
class Interval:
    """A fixed spacing around the clock, or the median spacing of irregular times."""

    step: int
    is_regular: bool = True

    @property
    def frequency(self) -> str:
        return "other" if self.step >= DAY else "hourly" if self.step == HOUR else "intraday"

    @property
    def steps_per_year(self) -> float:
        return DAYS_PER_YEAR * DAY / self.step

    def get_next(self, last: int, count: int) -> Timestamps:
        return Steps(self.step).get_next(last, count)

    def __str__(self) -> str:
        if not self.is_regular:
            return f"irregular, continued {_format_step(self.step)}"
        return _format_step(self.step) + (", around the clock" if self.step < DAY else "")


@dataclass(frozen=True)
class Sessions:
    """Bars within trading hours. `bar_times` holds the times of day of each weekday."""

    step: int
    bar_times: tuple[tuple[int, ...], ...]
    trading_days: TradingDays

    @property
    def frequency(self) -> str:
        return Interval(self.step).frequency

    @property
    def steps_per_year(self) -> float:
        bar_count = np.dot(list(map(len, self.bar_times)), self.trading_days.weekmask)
        return DAYS_PER_YEAR / 7 * int(bar_count)

    def get_bars(self, days: Indices) -> Timestamps:
        closes, bars = dict(self.trading_days.early_closes), [np.empty(0, np.int64)]
        for day, weekday in zip(days.tolist(), to_weekday(days), strict=True):
            times = np.array(self.bar_times[weekday], np.int64)
            bars.append(day * DAY + times[times < closes.get(day, DAY)])
        return np.concatenate(bars)

    def get_next(self, last: int, count: int) -> Timestamps:
        day_count = 5 + int(2 * count / self.steps_per_year * DAYS_PER_YEAR)
        bars = self.get_bars(self.trading_days.get_next(last // DAY - 1, day_count))
        return bars[bars > last][:count]

    def __str__(self) -> str:
        times = max(self.bar_times, key=len)
        first, last = (f"{t // HOUR:02}:{t % HOUR // MINUTE:02}" for t in (times[0], times[-1]))
        return f"{_format_step(self.step)}, {first} to {last}, {self.trading_days}"


@dataclass(frozen=True)
class Daily:
    trading_days: TradingDays
    time_of_day: int = 0
    frequency = "daily"

    @property
    def steps_per_year(self) -> float:
        return DAYS_PER_YEAR / 7 * sum(self.trading_days.weekmask)

    def get_next(self, last: int, count: int) -> Timestamps:
        return self.trading_days.get_next(last // DAY, count) * DAY + self.time_of_day

    def __str__(self) -> str:
        return f"daily, {self.trading_days}"


@dataclass(frozen=True)
class Weekly:
    week_count: int
    weekday: int
    time_of_day: int = 0

    @property
    def frequency(self) -> str:
        return "weekly" if self.week_count == 1 else "other"

    @property
    def steps_per_year(self) -> float:
        return DAYS_PER_YEAR / 7 / self.week_count

    def get_next(self, last: int, count: int) -> Timestamps:
        # A holiday or an incomplete week moves the last bar within its Sunday-to-Saturday week.
        offset = (last // DAY + 4) % 7 or 7 * (self.weekday == 5)
        day = last // DAY - offset + (self.weekday + 1) % 7
        return Steps(7 * self.week_count).get_next(day, count) * DAY + self.time_of_day

    def __str__(self) -> str:
        interval = "weekly" if self.week_count == 1 else f"every {self.week_count} weeks"
        return f"{interval}, on {DAY_NAMES[self.weekday]}s"


@dataclass(frozen=True)
class Monthly:
    """Every `month_count` months, on `days` of the month. Day 31 is the last of any month."""

    month_count: int
    days: tuple[int, ...]
    time_of_day: int = 0
    roll: int = 0  # The direction in which a closed day moves: -1, 0 or 1.
    trading_days: TradingDays = TradingDays()

    @property
    def frequency(self) -> str:
        names = {1: "monthly", 3: "quarterly", 12: "annual"}
        return names.get(self.month_count, "other") if len(self.days) == 1 else "other"

    @property
    def steps_per_year(self) -> float:
        return 12 / self.month_count * len(self.days)

    def get_times(self, months: Indices) -> Timestamps:
        days = to_first_day(months)[:, None] + np.array(self.days) - 1
        days = np.minimum(days, to_first_day(months + 1)[:, None] - 1).ravel()
        return self.trading_days.roll(days, self.roll) * DAY + self.time_of_day

    def get_next(self, last: int, count: int) -> Timestamps:
        offsets = self.month_count * np.arange(len(self.days) == 1, count + 1)
        times = self.get_times(to_month(np.array([last // DAY])) + offsets)
        return times[times // DAY > last // DAY][:count]

    def __str__(self) -> str:
        rate = self.frequency if self.frequency != "other" else f"{self.steps_per_year:g} a year"
        noun = "trading day" if self.roll else "day"
        names = {1: f"the first {noun}", 31: f"the last {noun}"}
        days = " and ".join(names.get(day, f"day {day}") for day in self.days)
        return f"{rate}, on {days}" + (" of the month" if self.month_count == 1 else "")


Periodic = Daily | Weekly | Monthly
Schedule = Steps | Interval | Sessions | Periodic


def to_period(wall_times: Timestamps, schedule: Periodic) -> Indices:
    """Numbers the day, the Sunday-to-Saturday week or the month period of each time."""
    days = wall_times // DAY
    if isinstance(schedule, Monthly) and len(schedule.days) == 1:
        return to_month(days) // schedule.month_count
    return (days + 4) // 7 if isinstance(schedule, Weekly) else days
