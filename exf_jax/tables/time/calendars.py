"""Exchange holidays and early closes, from exchange-calendars."""

from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np
import pandas as pd

from exf_jax.errors import UserError
from exf_jax.formatting import make_not_found_error
from exf_jax.tables.time import zones
from exf_jax.tables.time.schedules import Daily, Monthly, Schedule, Sessions, TradingDays
from exf_jax.tables.time.zones import DAY, Timestamps

_ScheduleT = TypeVar("_ScheduleT", bound=Schedule)


class ExchangeCalendar:
    def __init__(self, name: str, first_day: int, last_day: int) -> None:
        import exchange_calendars

        if name not in (names := exchange_calendars.get_calendar_names()):
            raise make_not_found_error("calendar", name, sorted(names, key=lambda n: n[:2] != "XN"))
        start, end = pd.to_datetime([max(first_day, -36_500), min(last_day, 100_000)], unit="D")
        try:
            calendar = exchange_calendars.get_calendar(name, start, end)
        except ValueError:  # Lunar and decreed holidays are recorded for some years only.
            default = exchange_calendars.get_calendar(name)
            start = max(start, default.bound_min() or start)
            end = min(end, default.bound_max() or end)
            if start >= end:
                raise UserError(f"{name} does not cover these dates: omit --calendar") from None
            calendar = exchange_calendars.get_calendar(name, start, end)
        self.zone, self.sessions = calendar.tz, zones.to_timestamps(calendar.sessions) // DAY
        closes = zones.to_timestamps(calendar.closes.loc[calendar.early_closes])
        days, clocks = np.divmod(zones.to_wall_clock(closes, self.zone), DAY)
        self._days = tuple(self.sessions.tolist()), tuple(zip(days, clocks, strict=True))

    def apply(self, schedule: _ScheduleT) -> _ScheduleT:
        """Restricts `schedule` to the sessions of this exchange."""
        if not isinstance(schedule, Daily | Sessions | Monthly):
            return schedule
        trading_days = TradingDays(schedule.trading_days.weekmask, *self._days)
        return replace(schedule, trading_days=trading_days)

    def get_open_times(self, schedule: Daily | Sessions, first: int, last: int) -> Timestamps:
        """Returns the scheduled wall-clock times from `first` to `last`."""
        days = self.sessions[(self.sessions >= first // DAY) & (self.sessions <= last // DAY)]
        if isinstance(schedule, Daily):
            return days * DAY + schedule.time_of_day
        bars = schedule.get_bars(days)
        return bars[(bars >= first) & (bars <= last)]


_load_cached_calendar = cache(ExchangeCalendar)


def load_calendar(name: str, times: Timestamps) -> ExchangeCalendar:
    """Loads whole decades, to at least ten years after `times`, so that files share the result."""
    first, last = (times[[0, -1]] // DAY + [-7, 7306]) // 3653 * 3653
    return _load_cached_calendar(name if "/" in name else name.upper(), int(first), int(last))
