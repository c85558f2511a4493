"""Infers the schedule of a series from its recent times."""

from datetime import tzinfo

import numpy as np

from exf_jax.tables.sheet import Indices
from exf_jax.tables.time import schedules
from exf_jax.tables.time.schedules import Interval, Monthly, TradingDays, to_first_day, to_weekday
from exf_jax.tables.time.zones import DAY, SECOND, Timestamps, to_wall_clock

# Markets change their weeks and hours, so only recent rows determine the schedule.
RECENT_ROW_COUNT, RECENT_INTRADAY_SPAN = 60, 28 * DAY


def compute_mode(values: Indices) -> int:
    """Returns the most frequent value, and the smallest one in a tie."""
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def compute_low_median(values: Indices) -> int:
    return int(np.sort(values)[(len(values) - 1) // 2])


def infer_schedule(timestamps: Timestamps, zone: tzinfo | None) -> schedules.Schedule:
    """Infers the schedule that sorted, distinct `timestamps` follow in `zone`."""
    wall_times = to_wall_clock(timestamps, zone)
    days, clocks = np.divmod(wall_times[-RECENT_ROW_COUNT:], DAY)
    gaps, clock = np.diff(days), compute_mode(clocks[-9:])
    if not gaps.size:
        return schedules.Daily(TradingDays(), clock)
    if (gaps == 0).mean() > 0.25:  # Tolerates one live quote after daily bars.
        return _infer_intraday(wall_times, timestamps)
    gap = compute_low_median(gaps)
    if gap >= 9 and (monthly := _infer_monthly(days, gaps, clock)):
        return monthly
    if gap >= 6 and gap % 7 in (6, 0, 1) and (np.abs(gaps - 7 * round(gap / 7)) <= 1).mean() >= 0.6:
        return schedules.Weekly(round(gap / 7), compute_mode(to_weekday(days[-13:])), clock)
    is_regular = gap > 1 and (gaps == gap).mean() > 0.9 and (len(gaps) > 1 or gap > 4)
    if gap <= 4 and not is_regular:
        return schedules.Daily(TradingDays(infer_weekmask(days)), clock)
    return Interval(gap * DAY, bool(is_regular))


def infer_weekmask(days: Indices) -> schedules.Weekmask:
    """Marks the weekdays that usually have a row. In a short file, weekdays default to open."""
    observed = np.bincount(to_weekday(days), minlength=7)
    possible = np.bincount(to_weekday(np.arange(days[0], days[-1] + 1)), minlength=7)
    share = observed / np.maximum(possible, 1)
    is_open = share >= 0.4 * share.max()
    is_open[:4] |= possible[:4] < 3
    is_open[4] |= possible[4] < 3 and not (is_open[6] and not is_open[5] and possible[4])
    is_open[5:] |= (possible[5:] == 0) & is_open[5:].any()
    return tuple(is_open.tolist())


def _infer_monthly(days: Indices, gaps: Indices, clock: int) -> Monthly | None:
    months = schedules.to_month(days)
    day, remaining = days - to_first_day(months) + 1, to_first_day(months + 1) - days - 1
    anchored = np.where(remaining == 0, 31, day)
    step, distinct = compute_low_median(np.diff(months)), np.unique(anchored).tolist()
    if step == 0 or compute_low_median(gaps) < 25:
        is_fixed = 1 < len(distinct) <= 3 and len(days) > 2 * len(distinct)
        return Monthly(1, tuple(distinct), clock) if is_fixed else None
    if (gaps == gaps[0]).all() and gaps[0] % 7 == 0 and len(distinct) > 2:
        return None
    complete = slice(-1 if len(days) > 3 else None)  # The last period is often incomplete.
    day, remaining, anchored = day[complete], remaining[complete], anchored[complete]
    for candidates in (anchored, day):
        if (candidates == candidates[-1]).all():
            return Monthly(step, (int(candidates[-1]),), clock)
    observed = tuple(np.isin(range(7), to_weekday(days)).tolist())
    weekmask = observed if (to_weekday(days[complete]) > 4).any() else schedules.WEEKDAYS
    if not all(weekmask) and (remaining <= 4).mean() >= 0.8 and (remaining == 0).any():
        return Monthly(step, (31,), clock, -1, TradingDays(weekmask))
    if not all(weekmask) and (day <= 5).mean() >= 0.8:
        return Monthly(step, (1,), clock, 1, TradingDays(weekmask))
    return Monthly(step, (compute_mode(anchored),), clock)


def _infer_intraday(wall_times: Timestamps, timestamps: Timestamps) -> schedules.Schedule:
    start = np.searchsorted(timestamps, timestamps[-1] - RECENT_INTRADAY_SPAN)
    steps = np.diff(timestamps[start:] if start < len(timestamps) - 1 else timestamps)
    step = compute_mode(steps)
    if (steps == step).mean() < 0.25:
        median = compute_low_median(steps)
        return Interval(median if median < SECOND else round(median / SECOND) * SECOND, False)
    days, clocks = np.divmod(wall_times[start:], DAY)
    days, starts, counts = np.unique(days, return_index=True, return_counts=True)
    if steps.sum() <= 1.1 * step * len(steps) or len(days) == 1:
        return Interval(step)
    times = _infer_bar_times(clocks, starts[-10:], counts[-10:])
    weekmask, bar_times = infer_weekmask(days), []
    for weekday in range(7):
        # A market that trades all week opens late on its first day and closes early on its last.
        rows = np.flatnonzero(to_weekday(days[1:-1]) == weekday) + 1
        is_edge = not (weekmask[weekday - 1] and weekmask[(weekday + 1) % 7])
        first, last = 0, DAY
        if len(rows) >= (1 if is_edge and len(times) * step > 0.8 * DAY else 3):
            first, last = clocks[starts[rows]].min(), clocks[(starts + counts - 1)[rows]].max()
        bar_times.append(tuple(times[(times > first - step) & (times < last + step)].tolist()))
    return schedules.Sessions(step, tuple(bar_times), TradingDays(weekmask))


def _infer_bar_times(clocks: Timestamps, starts: Indices, counts: Indices) -> Timestamps:
    """Returns the times of day of the latest full day, or else those that most days have."""
    full_count = -compute_mode(-counts)
    latest = int(np.flatnonzero(counts == full_count)[-1])
    if latest >= len(counts) - 3 and full_count == counts.max():
        return clocks[starts[latest] : starts[latest] + full_count]
    times, time_counts = np.unique(clocks[starts[0] :], return_counts=True)
    return times[time_counts >= 0.4 * time_counts.max()]
