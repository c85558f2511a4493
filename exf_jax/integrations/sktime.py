"""An sktime forecaster."""

# The check for the extra precedes the library's import.
# ruff: noqa: E402
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Float64

from exf_jax.errors import require_extra

require_extra("sktime", "sktime")

from sktime.datatypes import update_data
from sktime.forecasting.base import BaseForecaster, ForecastingHorizon

from exf_jax.integrations.covariates import Target, predict_targets
from exf_jax.risk.settings import resolve_model

_FRAME_TYPES = ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"]


class ExfForecaster(BaseForecaster):
    """Forecasts series, panels and hierarchies in one batch. `fit` only stores the history.

    The point forecast is the median. Each column of `y` is forecast separately. A column of `X` is
    a covariate, which is known in advance wherever `predict` receives its values.

    Args:
        model: A `Forecaster`, or anything that `from_pretrained` takes. By default, the bundled.
        preprocess: As for `Forecaster.predict`.

    Examples:
        >>> from sktime.datasets import load_airline
        >>> from exf_jax.integrations.sktime import ExfForecaster
        >>> ExfForecaster().fit(load_airline()).predict(fh=[1, 2, 3]).shape
        (3,)
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "exf-jax",
        "maintainers": "exf-jax",
        "y_inner_mtype": _FRAME_TYPES,
        "X_inner_mtype": _FRAME_TYPES,
        "requires-fh-in-fit": False,
        "X-y-must-have-same-index": False,
        "capability:multivariate": True,
        "capability:exogenous": True,
        "capability:categorical_in_X": False,
        "capability:missing_values": True,
        "capability:insample": False,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:update": True,
    }

    def __init__(self, model: Any = None, preprocess: bool = True) -> None:
        self.model = model
        self.preprocess = preprocess
        super().__init__()

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Returns the arguments of the instances that sktime's `check_estimator` tests."""
        return [{}, {"preprocess": False}]

    def _fit(self, y: pd.DataFrame, X: pd.DataFrame | None, fh: ForecastingHorizon | None) -> Self:
        self._history, self._covariates = y.copy(), None if X is None else X.copy()
        return self

    def _update(
        self, y: pd.DataFrame, X: pd.DataFrame | None = None, update_params: bool = True
    ) -> Self:
        self._history = update_data(self._history, y)
        if self._covariates is not None:
            self._covariates = update_data(self._covariates, X)
        return self

    def _predict(self, fh: ForecastingHorizon, X: pd.DataFrame | None) -> pd.DataFrame:
        return self._forecast(fh, X, [0.5], self._history.columns)

    def _predict_quantiles(
        self, fh: ForecastingHorizon, X: pd.DataFrame | None, alpha: Sequence[float]
    ) -> pd.DataFrame:
        return self._forecast(fh, X, alpha, self._get_columns("predict_quantiles", alpha=alpha))

    def _forecast(
        self,
        fh: ForecastingHorizon,
        X: pd.DataFrame | None,
        levels: Sequence[float],
        columns: pd.Index,
    ) -> pd.DataFrame:
        index, steps = self._history.index, fh.to_relative(self.cutoff).to_numpy()
        times = index.unique(-1).sort_values()
        # `update_predict` moves the cutoff back, and later values must then not be read.
        times = times[times <= self.cutoff[0]]
        instances = index.droplevel(-1).unique() if index.nlevels > 1 else None
        histories = _pivot(self._history, instances, times)
        past = future = np.empty((len(histories), 0, 0))
        if self._covariates is not None:
            all_steps = ForecastingHorizon(np.arange(1, steps.max() + 1), freq=fh.freq)
            future_times = all_steps.to_absolute_index(self.cutoff)
            past = _pivot(self._covariates, instances, times)
            future = _pivot(self._covariates, instances, future_times)
            if X is not None:
                given = _pivot(X.reindex(columns=self._covariates.columns), instances, future_times)
                future = np.where(np.isnan(given), future, given)
        prefixes = [""] if instances is None else [f"{instance}/" for instance in instances]
        targets = [
            Target(f"{prefix}{column}", history, list(past[row]), list(future[row]))
            for row, prefix in enumerate(prefixes)
            for column, history in zip(self._history.columns, histories[row], strict=True)
        ]
        quantiles = predict_targets(
            resolve_model(self.model),
            targets,
            int(steps.max()),
            quantiles=levels,
            preprocess=self.preprocess,
        )
        values = quantiles[..., steps - 1].reshape(len(histories), len(columns), len(steps))
        result_index = _make_index(instances, fh.to_absolute_index(self.cutoff))
        return pd.DataFrame(
            values.swapaxes(1, 2).reshape(-1, len(columns)),
            result_index.set_names(index.names),
            columns,
        )


def _pivot(
    frame: pd.DataFrame, instances: pd.Index | None, times: pd.Index
) -> Float64[np.ndarray, "instances columns times"]:
    """Returns the values of `frame` on a grid, with NaN where it has no row."""
    values = frame.reindex(_make_index(instances, times)).to_numpy(float, na_value=np.nan)
    return values.reshape(-1, len(times), frame.shape[1]).swapaxes(1, 2)


def _make_index(instances: pd.Index | None, times: pd.Index) -> pd.Index:
    if instances is None:
        return times
    outer = pd.MultiIndex.from_frame(instances.to_frame(index=False)).repeat(len(times))
    time_codes = np.tile(np.arange(len(times)), len(instances))
    return pd.MultiIndex([*outer.levels, times], [*outer.codes, time_codes], verify_integrity=False)
