"""Array types, and operations on right-aligned contexts in which NaN is a missing value."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

Values: TypeAlias = "Float[np.ndarray, ' length']"
Mask: TypeAlias = "Bool[np.ndarray, ' length']"
Contexts: TypeAlias = "Float[np.ndarray, 'rows length']"
Futures: TypeAlias = "Float[np.ndarray, 'rows horizon']"
Quantiles: TypeAlias = "Float[np.ndarray, 'rows levels horizon']"
RowValues: TypeAlias = "Float[np.ndarray, ' rows']"
RowFlags: TypeAlias = "Bool[np.ndarray, ' rows']"
Indices: TypeAlias = "Int[np.ndarray, ' count']"


def fill_forward(contexts: Contexts) -> Contexts:
    """Replaces each NaN with the latest earlier value in its row. Leading NaN stays."""
    missing = np.isnan(contexts)
    rows = np.flatnonzero((missing[:, 1:] > missing[:, :-1]).any(axis=1))
    if not len(rows):
        return contexts
    sources = np.maximum.accumulate(~missing[rows] * np.arange(contexts.shape[1]), axis=1)
    filled = contexts.copy()
    filled[rows] = contexts[rows[:, None], sources]
    return filled


def find_last_indices(contexts: Contexts) -> Indices:
    """Returns the index of each row's last observed value."""
    return contexts.shape[1] - 1 - np.isnan(contexts[:, ::-1]).argmin(axis=1)


def get_last_values(contexts: Contexts) -> RowValues:
    """Returns each row's last observed value."""
    return contexts[np.arange(len(contexts)), find_last_indices(contexts)]


def compute_row_means(contexts: Contexts) -> RowValues:
    """Returns the mean of each row's observed values, and 0 for a row without any."""
    observed = ~np.isnan(contexts)
    return np.where(observed, contexts, 0).sum(axis=1) / np.maximum(observed.sum(axis=1), 1)


def interpolate_median(quantiles: Quantiles, levels: Values) -> Futures:
    """Returns the quantile at level 0.5, interpolated linearly if `levels` lacks it."""
    position = float(np.interp(0.5, levels, np.arange(len(levels))))
    lower, upper = quantiles[:, int(position)], quantiles[:, int(np.ceil(position))]
    return lower + position % 1 * (upper - lower)
