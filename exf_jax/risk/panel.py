"""Reads prices onto one clock, and refuses those whose risk cannot be measured."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float64

from exf_jax.errors import UserError
from exf_jax.forecasting.paths.dependence import WINDOW_LENGTH
from exf_jax.formatting import format_count, format_list, format_quoted
from exf_jax.tables import SIGNED_KINDS, Series, Table, Timeline, merge_timestamps

MIN_RETURN_COUNT = 20
MIN_SHARED_RETURN_COUNT = 50
# Markets close for up to about this many sessions in a row.
MAX_HOLIDAY_STEPS = 6

_MAX_NONPOSITIVE_SHARE = 0.05
_MAX_REPEAT_PROBABILITY = 1e-6
_MAX_WARNING_COUNT = 10


@dataclasses.dataclass
class PricePanel:
    """Positive prices on one clock, with NaN where a market was closed or a price is missing."""

    ids: list[str]
    timeline: Timeline
    prices: Float64[np.ndarray, "assets time"]
    notes: list[str]
    warnings: list[str]

    @property
    def times(self) -> pd.Index:
        return self.timeline.times

    @property
    def step_name(self) -> str:
        """The noun for one step, such as "day"."""
        names = {"daily": "day", "weekly": "week", "monthly": "month", "quarterly": "quarter"}
        return names.get(self.timeline.schedule.frequency, "step")

    def format_time(self, index: int) -> str:
        """Returns the timestamp at `index` as text."""
        return _format_time(self.timeline, index)


def build_price_panel(table: Table, held_ids: Collection[str] = ()) -> PricePanel:
    """Aligns a table's prices on the clock of the held assets, or of all assets if none is held.

    A series that is stale, too short or not a price is left out with a warning, unless it is held.

    Args:
        table: The series as they were read.
        held_ids: The ids that have a position.

    Returns:
        The panel, in the table's order.

    Raises:
        UserError: If a held asset cannot be used, if no asset can, or if two held assets share
            too little history.
    """
    problems: dict[str, str] = {}

    def select_usable(series: Sequence[Series], reasons: Sequence[str | None]) -> list[int]:
        for item, reason in zip(series, reasons, strict=True):
            if reason is not None:
                problems[item.id] = f"{format_quoted(item.id)} {reason}"
                if item.id in held_ids:
                    raise UserError(problems[item.id])
        if all(reasons):
            others = ". No other series can be used" if len(problems) > 1 else ""
            raise UserError(next(iter(problems.values())) + others)
        return [index for index, reason in enumerate(reasons) if reason is None]

    series = table.series
    series = [series[index] for index in select_usable(series, list(map(_check_is_price, series)))]
    frequencies = Counter(item.frequency for item in _select_held(series, held_ids))
    frequency = frequencies.most_common(1)[0][0]
    reasons = [_check_frequency(item, frequency) for item in series]
    series = [series[index] for index in select_usable(series, reasons)]
    latest = max(series, key=_get_last_price_time)
    reasons = [_check_is_current(item, latest) for item in series]
    series = [series[index] for index in select_usable(series, reasons)]

    timeline, notes = _select_clock(_select_held(series, held_ids))
    prices = np.stack([item.get_values_at(timeline.timestamps) for item in series])
    prices[prices <= 0] = np.nan
    has_return = np.isfinite(np.diff(prices[:, -WINDOW_LENGTH - 1 :]))
    rows = select_usable(series, [_check_length(count) for count in has_return.sum(axis=1)])
    held_rows = [row for row in rows if series[row].id in held_ids]
    _check_shared_history([series[row].id for row in held_rows], has_return[held_rows])

    warnings = [f"left out: {problem}" for problem in list(problems.values())[:_MAX_WARNING_COUNT]]
    if remaining_ids := list(problems)[_MAX_WARNING_COUNT:]:
        warnings.append(f"also left out for such reasons: {format_list(remaining_ids, 50)}")
    panel = PricePanel([series[row].id for row in rows], timeline, prices[rows], notes, warnings)
    _describe_missing_prices(panel, [series[row] for row in rows])
    return panel


def _select_held(series: Sequence[Series], held_ids: Collection[str]) -> list[Series]:
    return [item for item in series if not held_ids or item.id in held_ids]


def _format_time(timeline: Timeline, index: int) -> str:
    return timeline.format_timestamp(timeline.timestamps[index])


def _get_last_price_time(series: Series) -> int:
    return int(series.timeline.timestamps[series.values > 0][-1])


def _check_is_price(series: Series) -> str | None:
    if series.kind in (*SIGNED_KINDS, "volume"):
        return (
            f"is a {series.kind}, not a price, so its relative change is not a gain or a loss: use "
            f"a price or a total-return index, or pass --kind {series.id}=price if it is one"
        )
    values = series.values[~np.isnan(series.values)]
    if values[-1] < 0 or (values < 0).mean() > _MAX_NONPOSITIVE_SHARE or not (values > 0).any():
        return (
            f"has {format_count(int((values <= 0).sum()), 'value')} of zero or less, so it is a "
            "return, a rate or a spread, not a price: use a price or a total-return index"
        )
    return None


def _check_frequency(series: Series, frequency: str) -> str | None:
    if series.timeline.get_session_positions(series.timeline.timestamps[-2:]) is not None:
        return (
            "has intraday bars with trading sessions, and the simulation has no overnight gap: "
            "pass --frequency business"
        )
    if series.frequency == frequency:
        return None
    return (
        f"has the frequency {series.frequency}, and other series {frequency}: "
        "pass --frequency to resample all to the slower one"
    )


def _check_is_current(series: Series, latest: Series) -> str | None:
    """Detects a series that ends before `latest` does, or whose last price was filled forward."""
    last_time, latest_time = _get_last_price_time(series), _get_last_price_time(latest)
    tolerance = MAX_HOLIDAY_STEPS if (series.steps_per_year or np.inf) > 100 else 1
    if (
        last_time < latest_time
        and series.timeline.get_next_timestamps(last_time, tolerance)[-1] < latest_time
    ):
        last, expected = map(series.timeline.format_timestamp, (last_time, latest_time))
        return (
            f"has a stale price: its last is of {last}, and {format_quoted(latest.id)} has one of "
            f"{expected}. Update its prices, or remove it"
        )
    indices = np.flatnonzero(series.values > 0)[-WINDOW_LENGTH:]
    changes = np.flatnonzero(np.diff(series.values[indices]))
    if not len(changes):
        return None  # Cash, or a hard peg.
    repeat_count = len(indices) - 2 - changes[-1]
    # A price that often repeats, such as a penny stock's, needs a longer run to be stale.
    repeat_rate = (changes[-1] + 2 - len(changes)) / (changes[-1] + 3)
    if repeat_count > MAX_HOLIDAY_STEPS and repeat_rate**repeat_count < _MAX_REPEAT_PROBABILITY:
        return (
            f"has a stale price: it has not changed in the {repeat_count} steps since "
            f"{_format_time(series.timeline, indices[changes[-1] + 1])}. "
            "Update its prices, or remove it"
        )
    return None


def _select_clock(series: Sequence[Series]) -> tuple[Timeline, list[str]]:
    """Returns the union of the timestamps of the markets that trade on the fewest days.

    Beside shares, a weekend of a cryptocurrency thus becomes part of Monday's return.
    """
    rates = np.array([item.steps_per_year or 1 for item in series])
    is_sparse = rates < 1.15 * rates.min()
    sparse = [item for item, is_selected in zip(series, is_sparse, strict=True) if is_selected]
    timestamps = merge_timestamps(sparse)
    timestamps = timestamps[timestamps <= max(map(_get_last_price_time, sparse))]
    notes = []
    if dense_ids := [series[index].id for index in np.flatnonzero(~is_sparse).tolist()]:
        notes.append(
            f"the prices of {format_list(dense_ids, 4)} are taken at the trading times of "
            f"{format_list((item.id for item in sparse), 4)}"
        )
    return dataclasses.replace(sparse[0].timeline, timestamps=timestamps), notes


def _check_length(return_count: int) -> str | None:
    if return_count >= MIN_RETURN_COUNT:
        return None
    return (
        f"has too little history: {format_count(return_count, 'recent return')}, and at least "
        f"{MIN_RETURN_COUNT} are needed. Add history, or remove it"
    )


def _check_shared_history(ids: Sequence[str], has_return: Bool[np.ndarray, "assets time"]) -> None:
    if len(ids) < 2:
        return
    patterns, rows = np.unique(has_return, axis=0, return_index=True)
    counts = patterns.astype(np.float32) @ patterns.T.astype(np.float32)
    first, second = rows[list(np.unravel_index(counts.argmin(), counts.shape))]
    if counts.min() < MIN_SHARED_RETURN_COUNT:
        second = (first + 1) % len(ids) if second == first else second
        raise UserError(
            f"{format_quoted(ids[first])} and {format_quoted(ids[second])} have too little shared "
            f"history: {format_count(int(counts.min()), 'recent return')}, and their correlation "
            f"needs {MIN_SHARED_RETURN_COUNT}. Add history, or remove a position"
        )


def _describe_missing_prices(panel: PricePanel, series: Sequence[Series]) -> None:
    if examples := [
        f"{item.id} ({_format_time(item.timeline, int(is_nonpositive.argmax()))})"
        for item in series
        if (is_nonpositive := item.values <= 0).any()
    ]:
        panel.warnings.append(f"treated prices of zero or less as missing: {format_list(examples)}")
    if examples := [
        f"{panel.ids[row]} ({panel.format_time(np.flatnonzero(panel.prices[row] > 0)[-1])})"
        for row in np.flatnonzero(np.isnan(panel.prices[:, -1]))
    ]:
        panel.warnings.append(
            f"no price at {panel.format_time(-1)} for {format_list(examples)}: "
            "the risk is measured from that last price, and includes the steps since"
        )
