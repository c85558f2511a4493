"""Applies the rules that read one series at a time: collapses, seasons, returns, far horizons."""

import dataclasses
from typing import NamedTuple

import numpy as np

from . import horizons
from .arrays import (
    Contexts,
    Futures,
    Indices,
    Quantiles,
    RowFlags,
    Values,
    find_last_indices,
    get_last_values,
    interpolate_median,
)
from .collapse import find_collapses, remove_log_trend
from .corrections import Correction, CorrectionKind
from .periods import detect_periods
from .returns import accumulate_returns, combine_return_forecasts, find_returns
from .scaling import Network, call_network
from .seasonality import adjust_seasonally

_BLEND_EXPONENT = 3
_MAX_LOG_MOVE = 30


class SeriesForecast(NamedTuple):
    """Quantiles before the floor, each row's seasonal period or 0, and the rules that applied."""

    quantiles: Quantiles
    periods: Indices
    corrections: list[Correction]


@dataclasses.dataclass(frozen=True)
class SeriesForecaster:
    """Wraps the network in the rules. Without `use_methods`, seasons and returns are left to it."""

    network: Network
    horizon: int
    levels: Values
    use_methods: bool

    def forecast(
        self,
        contexts: Contexts,
        may_be_price: RowFlags,
        group_ids: "Indices | None" = None,
        future_covariates: "Futures | None" = None,
    ) -> SeriesForecast:
        """Forecasts cleaned contexts. A row with a known future is left to the network."""
        is_target = np.ones(len(contexts), bool)
        if future_covariates is not None:
            is_target[:] = np.isnan(future_covariates).all(axis=1)
        periods = np.zeros(len(contexts), int)
        if self.use_methods:
            periods = detect_periods(contexts) * is_target
        is_aperiodic = is_target & (periods == 0)

        corrections = find_collapses(contexts, may_be_price & is_aperiodic)
        collapsed = np.array([correction.series for correction in corrections], int)
        inputs = contexts
        if len(collapsed):
            inputs = contexts.copy()
            inputs[collapsed] = remove_log_trend(contexts[collapsed])
        quantiles = call_network(self.network, inputs, self.horizon, group_ids, future_covariates)
        if self.use_methods:
            corrections += self._recalibrate_returns(quantiles, inputs, is_aperiodic)
        corrections += self._regularize(quantiles, inputs, is_aperiodic)
        if len(collapsed):
            moves = np.clip(
                self._subtract_median(quantiles[collapsed]), -_MAX_LOG_MOVE, _MAX_LOG_MOVE
            )
            quantiles[collapsed] = get_last_values(contexts[collapsed])[:, None, None] * np.exp(
                moves
            )
        if periods.any():
            corrections += self._blend_seasonal_forecasts(quantiles, contexts, periods)
        return SeriesForecast(quantiles, periods, corrections)

    def _recalibrate_returns(
        self, quantiles: Quantiles, contexts: Contexts, enabled: RowFlags
    ) -> list[Correction]:
        rows = find_returns(contexts)
        if not len(rows := rows[enabled[rows]]):
            return []
        cumulative = call_network(self.network, accumulate_returns(contexts[rows]), self.horizon)
        median = interpolate_median(quantiles[rows], self.levels)
        next_move = self._subtract_median(cumulative)[..., 0]
        quantiles[rows] = combine_return_forecasts(quantiles[rows], median, next_move)
        return record_method("returns", contexts, rows)

    def _regularize(
        self, quantiles: Quantiles, contexts: Contexts, enabled: RowFlags
    ) -> list[Correction]:
        lengths = _count_steps(contexts)
        unchanged_counts = horizons.count_unchanged_steps(lengths)
        rows = np.flatnonzero(enabled & (unchanged_counts < self.horizon))
        if not len(rows):
            return []
        selected = quantiles if len(rows) == len(quantiles) else quantiles[rows]
        median = interpolate_median(selected, self.levels)
        last = get_last_values(contexts[rows])
        horizons.regularize_horizon(selected, median, last, lengths[rows])
        if selected is not quantiles:
            quantiles[rows] = selected
        trusted_counts = horizons.count_trusted_steps(lengths[rows])
        is_far = trusted_counts < self.horizon
        return [
            *record_method("extrapolation", contexts, rows[is_far], trusted_counts[is_far]),
            *record_method("smoothing", contexts, rows[~is_far], unchanged_counts[rows[~is_far]]),
        ]

    def _blend_seasonal_forecasts(
        self, quantiles: Quantiles, contexts: Contexts, periods: Indices
    ) -> list[Correction]:
        rows = np.flatnonzero(periods)
        inputs, periods = contexts[rows], periods[rows]
        lengths = _count_steps(inputs)
        adjustments = []
        for period in np.unique(periods).tolist():
            members = periods == period
            adjustment = adjust_seasonally(inputs[members], period, self.horizon)
            inputs[members] = adjustment.adjusted
            adjustments.append((members, adjustment))
        seasonal = call_network(self.network, inputs, self.horizon)
        self._regularize(seasonal, inputs, np.ones(len(rows), bool))
        for members, adjustment in adjustments:
            seasonal[members] = adjustment.restore(seasonal[members])

        # The narrower band gets more weight, so a network that has learned the cycle keeps its own.
        direct = quantiles[rows]
        weights = 1 / (1 + compare_widths(seasonal, direct) ** _BLEND_EXPONENT)
        # Beyond the trusted steps, the direct forecast fades out.
        trust = horizons.count_trusted_steps(lengths)[:, None] / np.arange(1, self.horizon + 1)
        weights = 1 - (1 - weights) * np.minimum(trust, 1) ** 4
        quantiles[rows] = blend_quantiles(direct, seasonal, weights)
        return record_method("season", contexts, rows, periods)

    def _subtract_median(self, quantiles: Quantiles) -> Quantiles:
        return quantiles - interpolate_median(quantiles, self.levels)[:, None]


def compare_widths(quantiles: Quantiles, reference: Quantiles) -> Futures:
    """Returns the ratio of two forecasts' dispersions, each summed up to every step."""
    dispersion, reference_dispersion = (
        np.abs(forecast - forecast.mean(axis=1, keepdims=True)).sum(axis=1).cumsum(axis=1)
        for forecast in (quantiles, reference)
    )
    floor = np.maximum(1e-6 * np.maximum(dispersion, reference_dispersion), 1e-300)
    return np.maximum(dispersion, floor) / np.maximum(reference_dispersion, floor)


def blend_quantiles(first: Quantiles, second: Quantiles, second_weights: Futures) -> Quantiles:
    """Averages two forecasts level by level, which keeps the levels in order."""
    return (1 - second_weights[:, None]) * first + second_weights[:, None] * second


def record_method(
    kind: CorrectionKind, contexts: Contexts, rows: Indices, counts: "Indices | int" = 1
) -> list[Correction]:
    """Returns a correction for each of `rows`, located at its last observed value."""
    indices = find_last_indices(contexts[rows])
    fields = rows, indices, np.broadcast_to(counts, len(rows)), contexts[rows, indices]
    return [
        Correction(row, index, kind, count, value)
        for row, index, count, value in zip(*(field.tolist() for field in fields), strict=True)
    ]


def _count_steps(contexts: Contexts) -> Indices:
    return contexts.shape[1] - np.isnan(contexts).argmin(axis=1)
