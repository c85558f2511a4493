"""The context lengths and horizons of each frequency: the report's Table 5, and our additions."""

from typing import NamedTuple

from data_gen.frequencies import TABLE_5

# Beyond this horizon, autoregressive peers cost up to fifty times as much per window.
MAX_NEAR_HORIZON = 64
# The smallest cross-section that tiers 2 and 3 rank.
MIN_ASSET_COUNT = 5
INTRADAY_FREQUENCIES = ("intraday", "hourly")


class Protocol(NamedTuple):
    """The evaluation settings of one frequency.

    Attributes:
        context_lengths: The context length of each setting, "standard" or "long".
        horizons: The horizons, in ascending order.
        season_length: The seasonal period in steps. An intraday panel can override it.
        step_name: The noun for one step.
    """

    context_lengths: dict[str, int]
    horizons: tuple[int, ...]
    season_length: int
    step_name: str


def _extend_table_5(frequency: str, long_context: int, season: int, step_name: str) -> Protocol:
    context_lengths = {"standard": TABLE_5[frequency].context, "long": long_context}
    return Protocol(context_lengths, TABLE_5[frequency].horizons, season, step_name)


# In order of descending frequency.
PROTOCOLS = {
    "intraday": Protocol({"long": 512}, (1, 12, 48), 1, "bar"),
    "hourly": Protocol({"long": 512}, (1, 6, 24), 24, "hour"),
    "daily": _extend_table_5("daily", 512, 5, "day"),
    "weekly": _extend_table_5("weekly", 260, 52, "week"),
    "monthly": _extend_table_5("monthly", 96, 12, "month"),
    "quarterly": _extend_table_5("quarterly", 32, 4, "quarter"),
    "annual": _extend_table_5("annual", 30, 1, "year"),
}
