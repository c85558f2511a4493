"""Array arithmetic that returns NaN for undefined results, without NumPy's warnings."""

import numpy as np
from jaxtyping import Float


def compute_nanmean(values: Float[np.ndarray, "*batch count"]) -> Float[np.ndarray, "*batch"]:
    """Returns the mean of the non-NaN values along the last axis, or NaN if there are none."""
    is_observed = ~np.isnan(values)
    return divide_or_nan(values.sum(axis=-1, where=is_observed), is_observed.sum(axis=-1))


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Returns `numerator / denominator`, or NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
