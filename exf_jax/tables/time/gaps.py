"""Builds each series' timeline: drops the rows of closed days, and inserts the missing times."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from exf_jax.errors import UserError
from exf_jax.tables.sheet import Indices, Mask, Values
from exf_jax.tables.time import frequency_inference as inference
from exf_jax.tables.time import schedules, zones
from exf_jax.tables.time.calendars import load_calendar
from exf_jax.tables.time.schedules import Daily, Interval, Schedule, Sessions, Steps
from exf_jax.tables.time.timeline import Timeline, extend_schedule
from exf_jax.tables.time.timestamps import ParsedTimes
from exf_jax.tables.time.zones import DAY, Timestamps

TimedValues = tuple[Timeline, Values]


def find_outlying_rows(codes: Indices, times: Timestamps) -> Indices:
    """Returns the rows whose date looks mistyped. `times[codes]` is the time of each row."""
    if len(steps := np.diff(times)) < 4:
        return codes[:0]
    step, max_count = inference.compute_low_median(steps), min(3, len(times) // 4)
    threshold, is_outlier = max(300 * DAY, 10 * step), np.zeros(len(times), bool)
    # A few times are isolated before the first or after the last of the others.
    for index in np.flatnonzero(steps > max(threshold, 25 * step)):
        is_outlier[: index + 1] |= index < max_count
        is_outlier[index + 1 :] |= index >= len(steps) - max_count
    # In a sorted file, a time occurs once, far from two adjacent rows that are close together.
    rows = np.flatnonzero(np.bincount(codes)[codes] == 1) if len(codes) < 10**6 else codes[:0]
    if rows.size and min((np.diff(codes) > 0).mean(), (np.diff(codes) < 0).mean()) < 0.1:
        before, time, after = times[np.pad(codes, 1, "reflect")[rows + np.arange(3)[:, None]]]
        is_origin = (time == times[-1]) & (before != after) & (steps[-1] > max(14 * DAY, 10 * step))
        is_far = is_origin | (np.abs(time - before) > threshold)
        is_outlier[codes[rows[is_far & (np.abs(after - before) <= 10 * step)]]] = True
    return np.flatnonzero(is_outlier[codes]) if is_outlier.any() else codes[:0]


class TimelineBuilder:
    """Builds the timelines of one table, each distinct one once."""

    def __init__(self, parsed: ParsedTimes, calendar: str | None) -> None:
        times, zone, is_steps, _ = parsed
        if calendar is not None and is_steps:
            raise UserError("--calendar needs dates, and the table has only step numbers")
        self.zone, self.schedule_zone, self.is_steps = zone, zone, is_steps
        self.calendar = None if calendar is None else load_calendar(calendar, times)
        if self.calendar and zone and (zones.to_wall_clock(times, zone) % DAY).any():
            self.schedule_zone = self.calendar.zone
        self.holes: list[tuple[int, int, int]] = []  # Duration, previous and next timestamp.
        self._timelines: dict[Hashable, Timeline] = {}
        self._schedules: dict[bytes, Schedule] = {}

    def get_timeline(self, timestamps: Timestamps) -> Timeline:
        if (key := (len(timestamps), hash(timestamps.tobytes()))) not in self._timelines:
            schedule = self._infer_schedule(timestamps)
            self._timelines[key] = Timeline(timestamps, schedule, self.zone, self.schedule_zone)
        return self._timelines[key]

    def _infer_schedule(self, timestamps: Timestamps) -> Schedule:
        recent = timestamps[-inference.RECENT_ROW_COUNT :]
        if self.is_steps:
            return Steps(inference.compute_mode(np.diff(recent)) if len(recent) > 1 else 1)
        start = min(recent[0], recent[-1] - inference.RECENT_INTRADAY_SPAN)
        recent = timestamps[timestamps.searchsorted(start) :]
        if (key := recent.tobytes()) not in self._schedules:  # Ragged series mostly end alike.
            schedule = inference.infer_schedule(recent, self.schedule_zone)
            self._schedules[key] = self.calendar.apply(schedule) if self.calendar else schedule
        return self._schedules[key]

    def drop_closed_rows(self, timeline: Timeline, values: Values) -> TimedValues:
        """Drops the empty rows at times when this series' market is closed."""
        has_value = ~np.isnan(values)
        if self.is_steps or not 1 < np.count_nonzero(has_value) < len(values):
            return timeline, values
        if (is_kept := has_value | self._find_open_rows(timeline, has_value)).all():
            return timeline, values
        return self.get_timeline(timeline.timestamps[is_kept]), values[is_kept]

    def _find_open_rows(self, timeline: Timeline, has_value: Mask) -> Mask:
        schedule, rows = timeline.schedule, np.flatnonzero(has_value)
        if len(rows) >= 4 and (np.diff(rows) > 1).mean() > 0.9:  # A series of lower frequency.
            frequency = self._infer_schedule(timeline.timestamps[rows]).frequency
            if frequency not in ("other", "hourly", "intraday", schedule.frequency):
                return has_value
        days, clocks = np.divmod(timeline.wall_times, DAY)
        weekdays, is_open = schedules.to_weekday(days), np.ones(len(days), bool)
        is_observed = np.bincount(weekdays[rows], minlength=7) > 0
        if isinstance(schedule, Daily | Sessions | Interval) and not is_observed[weekdays].all():
            is_open = (is_observed | inference.infer_weekmask(np.unique(days[rows])))[weekdays]
        if schedule.frequency in ("hourly", "intraday") and np.ptp(days[rows]) >= 3:
            is_open &= np.isin(clocks, clocks[rows])
        if self.calendar and isinstance(schedule, Daily | Sessions):
            sessions = self.calendar.sessions
            is_open &= np.isin(days, sessions) | (days < sessions[0]) | (days > sessions[-1])
        return is_open

    def insert_missing_times(self, series: Sequence[TimedValues]) -> list[TimedValues]:
        """Inserts NaN in holes, and where the calendar or a series on the same market was open."""
        markets: dict[Hashable, list[Timeline]] = defaultdict(list)
        for timeline in dict.fromkeys(timeline for timeline, _ in series):
            markets[_get_market_key(timeline)].append(timeline)
        extended: dict[Timeline, tuple[Timeline, Indices]] = {}
        for timelines in markets.values():
            union = np.sort(pd.unique(np.concatenate([t.timestamps for t in timelines])))
            unique = self._filter_periods(union, union[:0], timelines[0].schedule)
            for timeline in timelines:
                times = self._get_open_times(timeline, union, len(unique) == len(union))
                times = self._fill_holes(times, timeline.schedule)
                if len(times) > len(timeline.timestamps):
                    key = timeline.schedule, hash(times.tobytes())
                    filled = self._timelines.setdefault(key, replace(timeline, timestamps=times))
                    extended[timeline] = filled, times.searchsorted(timeline.timestamps)
        result = list(series)
        for index, (timeline, values) in enumerate(series):
            if timeline in extended:
                filled, rows = extended[timeline]
                result[index] = filled, np.full(len(filled.timestamps), np.nan)
                result[index][1][rows] = values
        return result

    def _get_open_times(self, timeline: Timeline, union: Timestamps, aligned: bool) -> Timestamps:
        observed, schedule = timeline.timestamps, timeline.schedule
        times = union[union.searchsorted(observed[0]) : union.searchsorted(observed[-1]) + 1]
        if self.calendar and isinstance(schedule, Daily | Sessions):
            times = self.calendar.get_open_times(schedule, *timeline.wall_times[[0, -1]])
            times = zones.from_wall_clock(times, self.schedule_zone)
        elif len(times) == len(observed) or not getattr(schedule, "is_regular", True):
            return observed
        elif aligned:
            return times
        return np.union1d(observed, self._filter_periods(times, observed, schedule))

    def _filter_periods(
        self, times: Timestamps, observed: Timestamps, schedule: Schedule
    ) -> Timestamps:
        """Keeps one time per period not in `observed`: series may date a period differently."""
        if not isinstance(schedule, schedules.Periodic):
            return times
        wall_times = zones.to_wall_clock(np.append(observed, times), self.schedule_zone)
        indices = np.unique(schedules.to_period(wall_times, schedule), return_index=True)[1]
        return times[indices[indices >= len(observed)] - len(observed)]

    def _fill_holes(self, times: Timestamps, schedule: Schedule) -> Timestamps:
        """Inserts the scheduled times wherever rows are absent for longer than any holiday."""
        if schedule.steps_per_year is None or not getattr(schedule, "is_regular", True):
            return times
        step = schedules.DAYS_PER_YEAR * DAY / schedule.steps_per_year
        threshold = 14 * DAY if isinstance(schedule, Daily | Sessions) else 3.5 * step
        threshold = max(threshold, 4 * DAY if isinstance(schedule, Interval) else 0)
        parts, budget = [times], len(times) + 10_000  # Bounds memory. Recent holes come first.
        for index in np.flatnonzero(np.diff(times) > threshold)[::-1][:1000]:
            start, end = times[index : index + 2].tolist()
            count = min(int((end - start + 7 * DAY) / step), budget)
            inserted = extend_schedule(schedule, self.schedule_zone, start, count)
            margin = getattr(schedule, "step", step) / 2
            if (inserted := inserted[inserted < end - margin]).size:
                self.holes.append((end - start, start, end))
                parts.append(inserted)
                budget -= len(inserted)
        return np.sort(np.concatenate(parts)) if len(parts) > 1 else times


def _get_market_key(timeline: Timeline) -> Hashable:
    """Returns a key that is equal for timelines that appear to belong to one market."""
    schedule = timeline.schedule
    if isinstance(schedule, Steps | Interval):
        return schedule, timeline.timestamps[-1] % schedule.step
    if isinstance(schedule, Sessions):
        times = max(schedule.bar_times, key=len)
        return schedule.step, schedule.trading_days.weekmask, times[0], times[-1]
    return schedule.trading_days.weekmask if isinstance(schedule, Daily) else schedule
