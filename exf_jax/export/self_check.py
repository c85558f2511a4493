"""The comparison with JAX that every export must pass."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from exf_jax.errors import UserError
from exf_jax.forecasting import Forecaster

# As a fraction of a forecast's range. Float32 rounding gives about 1e-6, and bfloat16 6e-3.
TOLERANCE = 1e-3
_MAX_HORIZON = 272


class ReferenceCase(NamedTuple):
    """The arguments of one `predict` call, a description of each series, and JAX's result."""

    descriptions: list[str]
    series: Float[np.ndarray, "rows length"]
    horizon: int
    options: dict[str, Any]
    expected: Float[np.ndarray, "rows levels horizon"]


def compute_reference_cases(
    model: Forecaster, context_length: int, horizon: int
) -> list[ReferenceCase]:
    """Forecasts a fixed set of edge cases with JAX, within `context_length` and `horizon`."""
    rng = np.random.default_rng(0)
    series, horizon = _generate_edge_cases(rng, context_length), min(horizon, _MAX_HORIZON)
    matrix = np.stack(list(series.values()))
    future = np.full((len(matrix), horizon), np.nan)
    future[0] = matrix[0, -1] + rng.normal(size=horizon).cumsum()

    def compute_case(label: str, values: np.ndarray, steps: int, **options: Any) -> ReferenceCase:
        expected = _predict_quietly(model.predict, values, steps, options)
        return ReferenceCase(
            [f"{name}, {label}" for name in series], values, steps, options, expected
        )

    group_ids = np.arange(len(matrix)) % 3 * 7
    return [
        # A short context exercises the shared padding.
        compute_case("ungrouped", matrix[:, -21:], min(horizon, 19)),
        compute_case(
            "grouped",
            matrix,
            horizon,
            group_ids=group_ids,
            future_covariates=future,
            preprocess=False,
        ),
    ]


def verify_export(predict: Callable[..., Any], cases: Sequence[ReferenceCase]) -> float:
    """Compares an export's `predict` with JAX.

    Returns:
        The largest difference, as a fraction of a forecast's range.

    Raises:
        UserError: If a difference exceeds `TOLERANCE`.
    """
    max_error = 0.0
    for case in cases:
        actual = _predict_quietly(predict, case.series, case.horizon, case.options)
        for description, error in zip(
            case.descriptions, _compute_errors(actual, case), strict=True
        ):
            if not error <= TOLERANCE:
                raise UserError(
                    f"the export differs from JAX by {error:.2g} of the forecast's range on "
                    f"{description}, so nothing was written: upgrade the target's runtime, and "
                    "report this if it persists"
                )
            max_error = max(max_error, float(error))
    return max_error


def _predict_quietly(
    predict: Callable[..., Any], series: np.ndarray, horizon: int, options: dict[str, Any]
) -> Float[np.ndarray, "rows levels horizon"]:
    with warnings.catch_warnings():
        # An export's copy of PreprocessingWarning is a different class with the same base.
        warnings.simplefilter("ignore", UserWarning)
        return np.asarray(predict(series, horizon, **options))


def _generate_edge_cases(rng: np.random.Generator, length: int) -> dict[str, np.ndarray]:
    def sample_walk() -> np.ndarray:
        return rng.normal(size=length).cumsum()

    lags = np.arange(length)[::-1]
    is_gap = (lags % 5 == 0) | ((lags > 30) & (lags < 70))
    return {
        "a price": 100 * np.exp(0.01 * sample_walk()),
        "a price with a split and gaps": np.where(
            is_gap & (length > 4), np.nan, np.exp(0.01 * sample_walk())
        )
        * np.where(lags < 7, 50, 500),
        "a short series": np.where(lags < 12, 20 + sample_walk(), np.nan),
        "a series of two values": np.where(lags < 2, sample_walk(), np.nan),
        "small changes on a large level": 1e12 + 1e3 * sample_walk(),
        "a tiny level": 1e-8 * np.exp(0.05 * sample_walk()),
        "a series close to zero": np.abs(rng.normal(size=length)),
        "a constant": np.full(length, 7.8),
    }


def _compute_errors(
    actual: Float[np.ndarray, "rows levels horizon"], case: ReferenceCase
) -> Float[np.ndarray, " rows"]:
    # The range is zero for a constant series, and for a forecast that is entirely on the floor.
    rounding = 1e-12 * np.nanmax(np.abs(case.series), axis=1)
    scale = np.max(
        [np.ptp(case.expected, axis=(1, 2)), np.nanstd(case.series, axis=1), rounding], 0
    )
    return np.abs(actual - case.expected).max(axis=(1, 2)) / scale
