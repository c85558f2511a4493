"""Sampling frequencies, with the window geometry of the report's Table 5."""

from typing import NamedTuple


class WindowGeometry(NamedTuple):
    context: int
    horizons: tuple[int, ...]


TABLE_5 = {
    "daily": WindowGeometry(260, (5, 20, 65, 130, 260)),
    "weekly": WindowGeometry(52, (1, 4, 12, 26, 52)),
    "monthly": WindowGeometry(12, (1, 3, 6, 12, 24)),
    "quarterly": WindowGeometry(4, (1, 2, 4, 8)),
    "annual": WindowGeometry(10, (1, 2, 5, 10)),
}

STEPS_PER_YEAR = {
    "hourly": 24 * 260,
    "daily": 260,
    "weekly": 52,
    "monthly": 12,
    "quarterly": 4,
    "annual": 1,
}
FREQUENCIES = tuple(STEPS_PER_YEAR)
