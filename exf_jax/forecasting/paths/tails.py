"""Extends a forecast's quantiles to any level, with Student-t tails beyond the outermost ones."""

import functools
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from jaxtyping import Bool, Float, Float64

from exf_jax.errors import UserError

MIN_LEVEL = 0.001

# Reciprocals of the degrees of freedom. Zero is Gaussian; 1/3 keeps the variance finite.
_TAIL_INDICES = np.linspace(0, 1 / 3, 17)


def extrapolate_quantiles(
    quantiles: Float[np.ndarray, "rows levels horizon"],
    levels: Sequence[float],
    tail_levels: Sequence[float],
    floored: Bool[np.ndarray, " rows"],
) -> Float64[np.ndarray, "rows tail_levels horizon"]:
    """Computes quantiles outside the range of `levels`.

    Each tail of each step is the Student-t that passes through three quantiles: the outermost,
    the central one, and the one halfway between them in normal scores.

    Args:
        quantiles: Quantiles that do not cross.
        levels: Their levels, in increasing order.
        tail_levels: Levels below `levels[0]` or above `levels[-1]`, in any order.
        floored: Rows whose lower tail must not go below zero.

    Returns:
        The quantiles at `tail_levels`.

    Raises:
        UserError: If `levels` has fewer than three entries.
    """
    if len(levels) < 3:
        raise UserError(
            f"fitting a tail needs at least 3 quantile levels, and the model has {len(levels)}: "
            "use a model that was trained with more"
        )
    targets = np.asarray(tail_levels, float)
    values = np.moveaxis(quantiles, 1, -1)
    result = np.empty((*values.shape[:-1], len(targets)))
    is_lower = targets < levels[0]
    if is_lower.any():
        distance = _compute_tail_distances(values, levels, targets[is_lower])
        lower = _apply_soft_floor(values[..., :1], distance, floored[:, None, None])
        result[..., is_lower] = lower
    if not is_lower.all():
        mirrored_levels = [1 - level for level in reversed(levels)]
        distance = _compute_tail_distances(
            -values[..., ::-1], mirrored_levels, 1 - targets[~is_lower]
        )
        result[..., ~is_lower] = values[..., -1:] + distance
    return np.moveaxis(result, -1, 1)


def compute_stratified_values(
    quantiles: Float[np.ndarray, "rows levels"],
    levels: Sequence[float],
    floored: Bool[np.ndarray, " rows"],
    count: int,
    lowest_count: int | None = None,
) -> Float64[np.ndarray, "rows values"]:
    """Computes one step's quantiles at the levels `(k + 1/2) / count`, as `predict` would.

    Args:
        quantiles: Quantiles that do not cross.
        levels: Their levels, in increasing order.
        floored: Rows whose lower tail must not go below zero.
        count: Number of equally likely values that represent each distribution.
        lowest_count: How many of them to compute, from the lowest. By default, all.

    Returns:
        The values, in increasing order.

    Raises:
        UserError: If `levels` has fewer than three entries.
    """
    ramps, tail_indices, tail_levels = _tabulate_strata(tuple(levels), count, lowest_count)
    values = np.diff(quantiles) @ ramps
    values += quantiles[:, :1]
    tails = extrapolate_quantiles(quantiles[..., None], levels, tail_levels, floored)
    values[:, tail_indices] = tails[..., 0]
    return values


@functools.lru_cache(maxsize=4)
def _tabulate_strata(
    levels: tuple[float, ...], count: int, lowest_count: int | None
) -> tuple[Float64[np.ndarray, "intervals values"], np.ndarray, list[float]]:
    """Returns interpolation weights in normal scores, and the tail strata's indices and levels."""
    from scipy.special import ndtri  # Deferred: `predict` imports this module.

    targets = (np.arange(count)[:lowest_count] + 0.5) / count
    scores = ndtri(levels)[:, None]
    ramps = np.clip((ndtri(targets) - scores[:-1]) / np.diff(scores, axis=0), 0, 1)
    tail_indices = np.flatnonzero((targets < levels[0]) | (targets > levels[-1]))
    return ramps, tail_indices, targets[tail_indices].tolist()


def _compute_tail_distances(
    values: Float[np.ndarray, "*batch levels"],
    levels: Sequence[float],
    targets: Float[np.ndarray, " targets"],
) -> Float64[np.ndarray, "*batch targets"]:
    """Returns how far each target's quantile lies below the lowest quantile."""
    inner, centre = _select_knots(tuple(levels))
    outer_shares, distances = _tabulate_student_tails(
        (levels[0], levels[inner], levels[centre]), tuple(targets.tolist())
    )
    outer_width = values[..., inner] - values[..., 0]
    total_width = values[..., centre] - values[..., 0]
    outer_share = outer_width / np.where(total_width > 0, total_width, 1)
    position = np.interp(outer_share, outer_shares, np.arange(len(_TAIL_INDICES)))
    index = np.minimum(position.astype(int), len(_TAIL_INDICES) - 2)
    fraction = (position - index)[..., None]
    unit_distances = (1 - fraction) * distances[index] + fraction * distances[index + 1]
    return outer_width[..., None] * unit_distances


@functools.lru_cache(maxsize=16)
def _select_knots(levels: tuple[float, ...]) -> tuple[int, int]:
    """Returns the indices of the inner and the central level that a lower tail is fitted to."""
    scores = np.array([NormalDist().inv_cdf(level) for level in levels])
    centre = max(int(np.abs(scores).argmin()), 2)
    inner = 1 + int(np.abs(scores[1:centre] - (scores[0] + scores[centre]) / 2).argmin())
    return inner, centre


@functools.lru_cache(maxsize=16)
def _tabulate_student_tails(
    knots: tuple[float, float, float], targets: tuple[float, ...]
) -> tuple[Float64[np.ndarray, " tail_index"], Float64[np.ndarray, "tail_index targets"]]:
    """Returns the outer interval's share of the three knots' range, and the targets' distances.

    Distances are from the outermost knot, in units of the outer interval.
    """
    from scipy.special import stdtrit

    degrees_of_freedom = 1 / np.maximum(_TAIL_INDICES, 1e-9)[:, None]
    outer, inner, centre = stdtrit(degrees_of_freedom, knots).T
    distances = outer[:, None] - stdtrit(degrees_of_freedom, targets)
    return (inner - outer) / (centre - outer), distances / (inner - outer)[:, None]


def _apply_soft_floor(
    lowest: Float[np.ndarray, "*batch 1"],
    distance: Float[np.ndarray, "*batch targets"],
    floored: Bool[np.ndarray, "*#batch 1"],
) -> Float64[np.ndarray, "*batch targets"]:
    """Returns `lowest - distance`, which in floored rows approaches zero without reaching it.

    The hyperbola takes over at half of `lowest`, with the same value and slope.
    """
    half = lowest / 2
    is_damped = floored & (distance > half) & (half >= 0)
    return np.where(is_damped, half * (half / np.where(is_damped, distance, 1)), lowest - distance)
