"""Time zones: lookup by name or by UTC offsets, and conversion to and from wall-clock time."""

import re
import zoneinfo
from datetime import UTC, timedelta, timezone, tzinfo

import numpy as np
import pandas as pd
from jaxtyping import Int64

from exf_jax.errors import UserError
from exf_jax.formatting import format_quoted

Timestamps = Int64[np.ndarray, " _times"]
"""Microseconds since 1970: in UTC if there is a zone, and in wall-clock time otherwise."""

SECOND, MINUTE, HOUR, DAY = (seconds * 10**6 for seconds in (1, 60, 3600, 86_400))

# Tried first, so that offsets which fit many zones get the name of a market's zone.
_MARKET_ZONES = (
    "America/New_York America/Chicago Europe/London Europe/Berlin Europe/Helsinki America/Denver"
    " America/Los_Angeles Australia/Sydney Pacific/Auckland Asia/Jerusalem America/Sao_Paulo"
)
# Only unambiguous abbreviations: CST, IST and BST each have several meanings.
_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "CET": 1}
_HOURS |= {"CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9, "KST": 9}
_HOURS |= {"HKT": 8, "SGT": 8, "AEST": 10, "AEDT": 11}


def parse_zone(name: str) -> tzinfo:
    if (offset := parse_offset(name)) is not None and name not in ("CET", "EET"):
        return timezone(timedelta(microseconds=offset))
    try:
        return zoneinfo.ZoneInfo("America/New_York" if name == "ET" else name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError) as error:
        fix = "pass --timezone with a name such as Asia/Tokyo"
        raise UserError(f"{format_quoted(name)} is not a time zone: {fix}") from error


def parse_offset(text: str) -> int | None:
    """Returns the microseconds east of UTC for "+05:30", "GMT-4" or "JST"."""
    if match := re.fullmatch(r"(?:UTC|GMT)?([-+])([01]?\d):?([0-5]\d)?", text):
        return int(f"{match[1]}1") * (int(match[2]) * HOUR + int(match[3] or 0) * MINUTE)
    return _HOURS[text] * HOUR if text in _HOURS else None


def infer_zone(timestamps: Timestamps, offsets: Timestamps) -> tzinfo | None:
    """Returns a zone that has `offsets` at `timestamps`, if one exists."""
    if (offsets == offsets[0]).all():
        return timezone(timedelta(microseconds=int(offsets[0])))
    wall_times, stride = timestamps + offsets, len(offsets) // 100 + 1
    for get_names in (_MARKET_ZONES.split, lambda: sorted(zoneinfo.available_timezones())):
        for zone in map(zoneinfo.ZoneInfo, get_names()):
            pairs = ((to_wall_clock(timestamps[::n], zone), wall_times[::n]) for n in (stride, 1))
            if all(np.array_equal(*pair) for pair in pairs):
                return zone
    return None


def to_index(timestamps: Timestamps, zone: tzinfo | None) -> pd.DatetimeIndex:
    index = pd.DatetimeIndex(timestamps.view("M8[us]"))
    return index if zone is None else index.tz_localize(UTC).tz_convert(zone)


def to_timestamps(times: object) -> Timestamps:
    return pd.DatetimeIndex(times).as_unit("us").asi8


def to_wall_clock(timestamps: Timestamps, zone: tzinfo | None) -> Timestamps:
    """Converts UTC `timestamps` to wall-clock time in `zone`. None leaves them unchanged."""
    if zone is None or zone is UTC:
        return timestamps
    return to_timestamps(to_index(timestamps, zone).tz_localize(None))


def from_wall_clock(wall_times: Timestamps, zone: tzinfo | None) -> Timestamps:
    """Converts to UTC. The row order resolves the hour that daylight saving repeats."""
    if zone is None or zone is UTC:
        return wall_times
    index = to_index(wall_times, None)
    try:
        return to_timestamps(index.tz_localize(zone, "infer", "shift_forward"))
    except Exception:  # pandas 2 raises pytz.AmbiguousTimeError, and pandas 3 raises ValueError.
        return to_timestamps(index.tz_localize(zone, np.ones(len(index), bool), "shift_forward"))
