"""The values that forecasts are scored against, corrected for splits and bad ticks.

An unadjusted split among the outcomes would add the same large loss to every model, which pulls
each skill score towards 1 and counts as a crash in a portfolio. Outcomes are never a model's input,
so they are corrected from the whole series. Contexts are cleaned separately, each from its own
values, in `models/inference.py`.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float

from exf_jax.evaluation.data.panels import Panel
from exf_jax.evaluation.data.tasks import Task
from exf_jax.evaluation.data.windows import (
    ALL_ROWS,
    PRICE_KINDS,
    RowSelection,
    WindowSet,
    extract_windows,
)
from exf_jax.forecasting import Correction
from exf_jax.forecasting.preprocessing import clean_prices

CHUNK_SIZE = 4096
CORRECTION_COLUMNS = ["panel", "frequency", "series", "timestamp", "kind", "factor", "description"]
# Below the smallest split, 3:2, and above the difference between two estimates of one split.
_MAX_LOG_DISCREPANCY = math.log(1.25)


def correct_outcomes(panel: Panel) -> Panel:
    """Returns `panel` with `corrected_frame` and `corrections` set, if a price needs correcting."""
    may_be_price = np.isin(panel.series_kinds, PRICE_KINDS) & (not panel.adjusted)
    values, corrections = clean_prices(panel.frame.to_numpy(float).T, may_be_price)
    if not (corrections := _select_changes(corrections)):
        return panel
    frame = pd.DataFrame(values.T, panel.frame.index, panel.frame.columns)
    return replace(panel, corrected_frame=frame, corrections=corrections)


class Outcomes:
    """The corrected values around the origins of `task`, each in the unit of its origin's value."""

    def __init__(self, task: Task) -> None:
        self.task, self.values = task, task.values
        if (frame := task.panel.corrected_frame) is not None:
            self.values = np.ascontiguousarray(frame.iloc[:, task.columns].to_numpy(float).T)

    def extract(
        self, steps: range, rows: RowSelection = ALL_ROWS
    ) -> Float[np.ndarray, "window step"]:
        """Returns the values at offsets `steps` from each origin. An excluded window has NaN."""
        values = self._extract_unscaled(steps, rows)
        return values if self.values is self.task.values else values * self._factors[rows, None]

    @property
    def excluded_count(self) -> int:
        """The number of windows whose context has an error that only later values reveal."""
        return 0 if self.values is self.task.values else int(np.isnan(self._factors).sum())

    @functools.cached_property
    def _factors(self) -> Float[np.ndarray, " window"]:
        """The ratio of each origin's unit to the corrected series' unit, or NaN to exclude it.

        If cleaning a context misses an error, such as a split on the day of the origin, the
        window's loss measures the error and not the model.
        """
        windows, factors = self.task.windows, np.ones(self.task.window_count)
        is_same = (self.values == windows.values) | np.isnan(windows.values)
        affected_rows = np.flatnonzero(~is_same.all(axis=1)[windows.series_indices])
        for start in range(0, len(affected_rows), CHUNK_SIZE):
            rows = affected_rows[start : start + CHUNK_SIZE]
            cleaned = clean_prices(windows.extract_contexts(rows)).contexts
            expected = self._extract_unscaled(range(1 - windows.context_length, 1), rows)
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios = cleaned / expected
                is_missed = np.abs(np.log(ratios / ratios[:, -1:])) > _MAX_LOG_DISCREPANCY
            is_missed |= np.isnan(expected) & ~np.isnan(cleaned)
            factors[rows] = np.where(is_missed.any(axis=1), np.nan, ratios[:, -1])
        return factors

    def _extract_unscaled(self, steps: range, rows: RowSelection) -> np.ndarray:
        windows = self.task.windows
        series_indices, origins = windows.series_indices[rows], windows.origins[rows]
        return extract_windows(self.values, series_indices, origins, steps)


def find_context_corrections(windows: WindowSet) -> Iterator[Correction]:
    """Yields the changes that cleaning makes to each context, indexed into `windows.values`."""
    may_be_price = windows.preprocess & np.isin(windows.kinds, PRICE_KINDS)
    price_rows = np.flatnonzero(may_be_price[windows.series_indices])
    for start in range(0, len(price_rows), CHUNK_SIZE):
        rows = price_rows[start : start + CHUNK_SIZE]
        for correction in _select_changes(clean_prices(windows.extract_contexts(rows)).corrections):
            row = rows[correction.series]
            index = windows.origins[row] + 1 - windows.context_length + correction.index
            yield replace(correction, series=int(windows.series_indices[row]), index=int(index))


def tabulate_corrections(tasks: Sequence[Task]) -> pd.DataFrame:
    """Returns one row for each series and time that was corrected in an outcome or a context."""
    records = {}
    for task in tasks:
        panel, sampled_columns = task.panel, set(task.columns.tolist())
        corrections = [item for item in panel.corrections if item.series in sampled_columns]
        corrections += [
            replace(item, series=task.columns[item.series])
            for item in find_context_corrections(task.windows)
        ]
        for item in corrections:
            if (key := (panel, item.series, item.index)) not in records:
                series, timestamp = panel.frame.columns[item.series], panel.frame.index[item.index]
                fields = (panel.name, panel.frequency, series, timestamp, item.kind, item.factor)
                records[key] = (*fields, describe_correction(item, timestamp))
    return pd.DataFrame(list(records.values()), columns=CORRECTION_COLUMNS)


def describe_correction(correction: Correction, timestamp: object) -> str:
    """Returns a one-line description of `correction`, which occurred at `timestamp`."""
    return correction.describe(format_timestamp(timestamp), keep_option="--no-preprocess")


def format_timestamp(timestamp: object) -> str:
    """Formats a date, a time of an intraday bar, or the step number of an undated series."""
    if not isinstance(timestamp, pd.Timestamp):
        return f"step {timestamp}"
    return f"{timestamp:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _select_changes(corrections: Sequence[Correction]) -> list[Correction]:
    return [correction for correction in corrections if correction.kind != "last_value_kept"]
