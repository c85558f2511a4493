"""Recognises the open, high, low and close of a price bar within a group, and keeps their order."""

from typing import NamedTuple

import numpy as np

from .arrays import Contexts, Indices, Quantiles

_MAX_GROUP_SIZE = 64
_MIN_BAR_COUNT = 5
_MAX_VIOLATION_SHARE = 0.02


class Bar(NamedTuple):
    """The rows of a bar. `inner` holds the rows between the high and the low, the close first."""

    high: int
    low: int
    inner: list[int]


def find_bars(contexts: Contexts, members: Indices) -> list[Bar]:
    """Finds the bars among the rows `members` of one group, from their values alone."""
    if not 3 <= len(members) <= _MAX_GROUP_SIZE:
        return []
    values = contexts[members]
    observed = (~np.isnan(values)).astype(np.float32)
    overlaps = observed @ observed.T
    violations = (values[:, None] < values).sum(axis=2)
    is_above = (violations <= _MAX_VIOLATION_SHARE * overlaps) & (overlaps >= _MIN_BAR_COUNT)
    is_above &= ~is_above.T
    inner_counts = is_above.astype(int) @ is_above
    bars = []
    for high, low in np.argwhere(is_above & (inner_counts >= 1) & (inner_counts <= 3)).tolist():
        inner = np.flatnonzero(is_above[high] & is_above[:, low])
        if _is_bar(values[high], values[low], values[inner]):
            # The open is nearer to the previous close than the close is to the previous open.
            gaps = np.nansum(np.abs(values[inner, None, 1:] - values[inner, :-1]), axis=(0, 2))
            ordered = members[inner[np.argsort(gaps, kind="stable")]].tolist()
            bars.append(Bar(int(members[high]), int(members[low]), ordered))
    return bars


def order_bar(quantiles: Quantiles, bar: Bar) -> None:
    """Raises the high and lowers the low, in place, to enclose the inner rows at every level."""
    inner = quantiles[bar.inner]
    quantiles[bar.high] = np.maximum(quantiles[bar.high], inner.max(axis=0))
    quantiles[bar.low] = np.minimum(quantiles[bar.low], inner.min(axis=0))


def _is_bar(high: np.ndarray, low: np.ndarray, inner: Contexts) -> bool:
    """Tells a bar from series that are merely ordered, such as yields of three maturities."""
    steps = (high > low) & ~np.isnan(inner).any(axis=0)
    if steps.sum() < _MIN_BAR_COUNT:
        return False
    positions = (inner[:, steps] - low[steps]) / (high - low)[steps]
    # A close moves across the bar's range from one step to the next.
    return bool(np.abs(np.diff(positions)).mean(axis=1).min() > 0.15)
