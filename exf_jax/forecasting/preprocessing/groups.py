"""Applies the rules that read a whole group: regression on known covariates, and price bars."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .arrays import Contexts, Futures, Indices, Quantiles, RowFlags, interpolate_median
from .bars import find_bars, order_bar
from .cleaning import CleanedPrices
from .corrections import Correction
from .covariates import complete_covariates, fit_regression, has_unusual_change
from .univariate import (
    SeriesForecast,
    SeriesForecaster,
    blend_quantiles,
    compare_widths,
    record_method,
)

# The grouped forecast replaces the regression only if its band is clearly narrower, as it is when
# the network has found a nonlinear or lagged relation. Its weight rises between these ratios.
_WIDTH_RATIOS = (1.3, 2.0)


class Group(NamedTuple):
    """The rows of one group whose future is unknown, and those whose future is known."""

    targets: Indices
    covariates: Indices


def split_groups(group_ids: "Indices | None", future_covariates: "Futures | None") -> list[Group]:
    """Returns the groups that have more than one row."""
    if group_ids is None:
        return []
    is_known = np.zeros(len(group_ids), bool)
    if future_covariates is not None:
        is_known[:] = ~np.isnan(future_covariates).all(axis=1)
    order = np.argsort(group_ids, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(group_ids[order])) + 1)
    return [Group(rows[~is_known[rows]], rows[is_known[rows]]) for rows in members if len(rows) > 1]


def restore_explained_jumps(
    cleaned: CleanedPrices, original: Contexts, groups: list[Group]
) -> CleanedPrices:
    """Undoes the cleaning of a row whose jump coincides with one in its covariates or targets."""
    counterparts = {
        row: others
        for group in groups
        for rows, others in (group, group[::-1])
        for row in rows.tolist()
        if len(others)
    }
    explained = {
        correction.series
        for correction in cleaned.corrections
        if correction.series in counterparts
        and has_unusual_change(original[counterparts[correction.series]], correction.index)
    }
    for row in explained:
        cleaned.contexts[row] = original[row]
    corrections = [item for item in cleaned.corrections if item.series not in explained]
    return CleanedPrices(cleaned.contexts, corrections)


@dataclasses.dataclass(frozen=True)
class GroupRules:
    """Revises the network's grouped forecast of one batch, in place."""

    forecaster: SeriesForecaster
    contexts: Contexts
    may_be_price: RowFlags
    future_covariates: "Futures | None"

    def apply(self, forecast: SeriesForecast, groups: list[Group]) -> list[Correction]:
        """Returns the corrections of `forecast`, updated for the rows that were forecast again."""
        bars = [bar for group in groups for bar in find_bars(self.contexts, group.targets)]
        closes = [bar.inner[0] for bar in bars]
        regressions = list(self._regress(forecast, groups))
        rows = np.union1d(closes, [row for row, *_ in regressions]).astype(int)
        if not len(rows):
            return forecast.corrections

        effects = np.zeros((len(rows), self.contexts.shape[1] + self.forecaster.horizon))
        covariate_counts = np.zeros(len(rows), int)
        for row, effect, covariate_count in regressions:
            index = np.searchsorted(rows, row)
            effects[index], covariate_counts[index] = effect, covariate_count
        past_effects, future_effects = np.split(effects, [self.contexts.shape[1]], axis=1)
        is_regressed = covariate_counts > 0
        alone = self.forecaster.forecast(
            self.contexts[rows] - past_effects, self.may_be_price[rows] & ~is_regressed
        )
        quantiles, grouped = alone.quantiles + future_effects[:, None], forecast.quantiles[rows]
        self._widen_unknown_steps(quantiles, grouped, rows, is_regressed, groups)
        weights = np.interp(compare_widths(quantiles, grouped), _WIDTH_RATIOS, (0, 1))
        weights[np.isin(rows, closes)] = 0
        forecast.quantiles[rows] = blend_quantiles(quantiles, grouped, weights)
        for bar in bars:
            order_bar(forecast.quantiles, bar)

        replaced = set(rows.tolist())
        return [
            *(item for item in forecast.corrections if item.series not in replaced),
            *(
                dataclasses.replace(item, series=int(rows[item.series]))
                for item in alone.corrections
            ),
            *record_method(
                "regression", self.contexts, rows[is_regressed], covariate_counts[is_regressed]
            ),
            *record_method("bars", self.contexts, np.array(closes, int)),
        ]

    def _regress(
        self, forecast: SeriesForecast, groups: list[Group]
    ) -> Iterator[tuple[int, np.ndarray, int]]:
        """Yields each target that has covariates, their effect on it, and how many have one."""
        for targets, covariates in groups:
            if self.future_covariates is None or not len(covariates) or not len(targets):
                continue
            past = self.contexts[covariates]
            completed = complete_covariates(past, self.future_covariates[covariates])
            for row in targets.tolist():
                period = int(forecast.periods[row])
                yield row, *fit_regression(self.contexts[row], past, completed, period)

    def _widen_unknown_steps(
        self,
        quantiles: Quantiles,
        grouped: Quantiles,
        rows: Indices,
        is_regressed: RowFlags,
        groups: list[Group],
    ) -> None:
        """After a covariate's last known step, adds the uncertainty that the residual lacks."""
        if self.future_covariates is None:
            return
        unknown_counts = np.isnan(self.future_covariates[:, ::-1]).argmin(axis=1)
        for targets, covariates in groups:
            if not (count := int(unknown_counts[covariates].max(initial=0))):
                continue
            selected = np.isin(rows, targets) & is_regressed
            residual, total = quantiles[selected], grouped[selected]
            median = interpolate_median(residual, self.forecaster.levels)[:, None]
            residual -= median
            total -= interpolate_median(total, self.forecaster.levels)[:, None]
            # The covariates' share of the variance starts to accumulate at their last known step.
            share = np.sqrt(np.maximum(total**2 - residual**2, 0))[..., :count]
            widened = np.copysign(np.hypot(residual[..., -count:], share), residual[..., -count:])
            quantiles[selected, :, -count:] = np.sort(widened, axis=1) + median[..., -count:]
