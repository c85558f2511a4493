"""Estimates the copula across series from their contexts."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float32, Float64

Residuals = Float32[np.ndarray, "series time"]
Mask = Bool[np.ndarray, "series time"]

# Older changes than this are not read.
WINDOW_LENGTH = 512
# Correlations are estimated with at most this many series, so cost is linear beyond it.
MAX_FACTOR_COUNT = 512
# A pair with fewer shared changes has its correlation shrunk towards zero in proportion.
MIN_SHARED_COUNT = 30

_VOLATILITY_HALF_LIFE = 30
# Half-life in steps, and share of the total weight.
_CORRELATION_KERNELS = ((12, 0.25), (200, 0.75))
_MAX_RESIDUAL = 5.0
_MIN_AUTOCORRELATION = 0.6
_MAX_SCALE_VARIANCE = 0.25
_MAX_SCALE_SAMPLE_SIZE = 128
_JITTER = 1e-8


class FactorModel(NamedTuple):
    """A correlation matrix, as `loadings @ loadings.T + diag(specific_scale**2)`."""

    loadings: Float32[np.ndarray, "series factors"]
    specific_scale: Float32[np.ndarray, " series"]

    def compute_market_betas(self) -> tuple[Float32[np.ndarray, " series"], float]:
        """Returns each series' correlation with the sum of all shocks, and that sum's scale."""
        covariances = self.loadings @ self.loadings.sum(axis=0) + np.square(self.specific_scale)
        scale = float(np.sqrt(max(covariances.sum(), _JITTER)))
        return covariances / scale, scale


class Dependence(NamedTuple):
    """The joint distribution of one step's shocks: a Gaussian vector times a common scale."""

    first_step: FactorModel
    later_steps: FactorModel
    """From two-step changes, which also capture markets that close at different times."""
    scale_variance: float
    """Variance of the logarithm of the common scale. Zero is the Gaussian copula."""


def estimate_dependence(contexts: Float[np.ndarray, "series length"], horizon: int) -> Dependence:
    """Estimates the dependence between series that share a clock.

    Args:
        contexts: A row for each series, oldest value first, with NaN where a value is missing.
        horizon: Number of steps to simulate. If it is 1, `later_steps` repeats `first_step`.

    Returns:
        The correlations of the series' shocks, and the variance of their common scale.
    """
    residuals, observed = _compute_residuals(contexts[:, -WINDOW_LENGTH - 1 :])
    anchors = _select_anchors(observed)
    weights = _compute_time_weights(observed.shape[1])
    correlation = _compute_correlation(residuals, observed, anchors, weights)
    sample_size = 1 / np.square(weights).sum()
    first_step = later_steps = _fit_factor_model(correlation, anchors, sample_size)
    if horizon > 1:
        both_observed = observed & np.roll(observed, 1, axis=1)
        both_observed[:, :1] = False
        sums = (residuals + np.roll(residuals, 1, axis=1)) * both_observed
        correlation = _compute_correlation(sums, both_observed, anchors, weights, correlation)
        later_steps = _fit_factor_model(correlation, anchors, sample_size)
    sample = anchors[:: 1 + len(anchors) // _MAX_SCALE_SAMPLE_SIZE]
    scale_variance = _estimate_scale_variance(residuals[sample], observed[sample])
    return Dependence(first_step, later_steps, scale_variance)


def _compute_residuals(contexts: Float[np.ndarray, "series length"]) -> tuple[Residuals, Mask]:
    """Returns one-step changes over their trailing volatility, zero where they are unobserved."""
    is_positive = ~(contexts <= 0).any(axis=1, keepdims=True)
    changes = np.diff(np.log(contexts, out=contexts.astype(float), where=is_positive))
    observed = ~np.isnan(changes)
    changes, observed = _remove_autocorrelation(_standardize(changes, observed), observed)
    decay = _get_decay_matrix(WINDOW_LENGTH)[: changes.shape[1], : changes.shape[1]]
    # The window's variance, which is 1, enters with the weight of one observation.
    variance = (np.square(changes) @ decay + 1) / (observed.astype(np.float32) @ decay + 1)
    return np.clip(changes / np.sqrt(variance), -_MAX_RESIDUAL, _MAX_RESIDUAL), observed


def _standardize(values: Float[np.ndarray, "series time"], observed: Mask) -> Residuals:
    counts = np.maximum(observed.sum(axis=1, keepdims=True), 1)
    values = np.where(observed, values, 0)
    centred = (values - values.sum(axis=1, keepdims=True) / counts) * observed
    scale = np.sqrt(np.square(centred).sum(axis=1, keepdims=True) / counts)
    return (centred / np.where(scale > 0, scale, 1)).astype(np.float32)


def _remove_autocorrelation(changes: Residuals, observed: Mask) -> tuple[Residuals, Mask]:
    """Removes a season or a smooth trend, which the forecast predicts and so is not a shock."""
    length = changes.shape[1]
    if length < MIN_SHARED_COUNT:
        return changes, observed
    spectrum = np.fft.rfft(changes, 2 * WINDOW_LENGTH)
    products = np.fft.irfft(spectrum.real**2 + spectrum.imag**2)[:, 1 : length // 2]
    autocorrelation = products / np.maximum(observed.sum(axis=1, keepdims=True), MIN_SHARED_COUNT)
    for row in np.flatnonzero(autocorrelation.max(axis=1) > _MIN_AUTOCORRELATION):
        lag = 1 + autocorrelation[row].argmax()
        observed[row] &= np.roll(observed[row], lag) & (np.arange(length) >= lag)
        remainder = changes[row] - np.roll(changes[row], lag)
        changes[row] = _standardize(remainder[None], observed[row, None])
    return changes, observed


@functools.cache
def _get_decay_matrix(length: int) -> Float32[np.ndarray, "length length"]:
    """Returns the weight of each earlier step (rows) in each step's variance (columns)."""
    lags = np.arange(length) - np.arange(length)[:, None]
    return np.triu(0.5 ** (np.abs(lags) / _VOLATILITY_HALF_LIFE), 1).astype(np.float32)


def _compute_time_weights(length: int) -> Float64[np.ndarray, " time"]:
    weights = np.zeros(length)
    for half_life, share in _CORRELATION_KERNELS:
        kernel = 0.5 ** (np.arange(length)[::-1] / half_life)
        weights += share * kernel / kernel.sum()
    return weights


def _select_anchors(observed: Mask) -> np.ndarray:
    """Returns the indices of the series that define the factors: those with the most history."""
    # The shuffle breaks ties, so that a panel sorted by sector contributes from every sector.
    shuffled = np.random.default_rng(0).permutation(len(observed))
    order = shuffled[np.argsort(-observed.sum(axis=1)[shuffled], kind="stable")]
    return np.sort(order[:MAX_FACTOR_COUNT])


def _compute_correlation(
    residuals: Residuals,
    observed: Mask,
    anchors: np.ndarray,
    weights: Float[np.ndarray, " time"],
    default: Float[np.ndarray, "series anchors"] | float = 0.0,
) -> Float64[np.ndarray, "series anchors"]:
    """Returns each series' correlation with each anchor, over the steps that both have."""
    mask, weighted = observed.astype(np.float32), residuals * weights.astype(np.float32)
    squares = weighted * residuals
    norms = np.sqrt((squares @ mask[anchors].T) * (mask @ squares[anchors].T))
    correlation = weighted @ residuals[anchors].T / np.where(norms > 0, norms, 1)
    reliability = np.minimum(mask @ mask[anchors].T / MIN_SHARED_COUNT, 1)
    correlation = reliability * correlation + (1 - reliability) * default
    correlation[anchors, np.arange(len(anchors))] = 1
    return correlation.astype(float)


def _fit_factor_model(
    correlation: Float[np.ndarray, "series anchors"], anchors: np.ndarray, sample_size: float
) -> FactorModel:
    """Keeps the factors that exceed sampling noise, and shrinks the rest towards the diagonal.

    The shrinkage vanishes when `sample_size` is large beside the number of anchors, so that a
    hedge between two nearly identical series stays a hedge.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(correlation[anchors])
    # Pairwise estimates can be indefinite. Eigenvalues below float32 rounding are dropped.
    is_kept = eigenvalues > 1e-5
    eigenvalues, eigenvectors = eigenvalues[is_kept], eigenvectors[:, is_kept]
    aspect_ratio = len(anchors) / sample_size
    # The upper edge of the Marchenko-Pastur law, for the variance that the first factor leaves.
    noise_edge = (1 + np.sqrt(aspect_ratio)) ** 2 * (1 - eigenvalues[-1] / len(anchors))
    retention = np.where(eigenvalues > noise_edge, 1, 1 / (1 + aspect_ratio**2))
    loadings = correlation @ (eigenvectors / np.sqrt(eigenvalues))
    loadings /= np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1)
    loadings *= np.sqrt(retention)
    specific_variance = np.maximum(1 - np.square(loadings).sum(axis=1), 0)
    if len(anchors) == len(correlation):
        # One triangular factor needs half as many random numbers.
        loadings = np.linalg.cholesky(loadings @ loadings.T + np.diag(specific_variance + _JITTER))
        specific_variance = np.zeros(len(anchors))
    return FactorModel(loadings.astype(np.float32), np.sqrt(specific_variance).astype(np.float32))


def _estimate_scale_variance(residuals: Residuals, observed: Mask) -> float:
    """Estimates the variance of the common log scale from how large shocks coincide.

    For a Gaussian pair times a lognormal scale, `E|xy| / (E|x| E|y|)` is `exp(variance)` times a
    known function of the pair's correlation.
    """
    mask, sizes = observed.astype(np.float32), np.abs(residuals)
    counts = mask @ mask.T
    totals, squares = sizes @ mask.T, np.square(residuals) @ mask.T
    is_usable = (counts >= MIN_SHARED_COUNT) & (totals * totals.T > 0)
    if len(residuals) > 1:
        np.fill_diagonal(is_usable, False)
    if not is_usable.any():
        return 0.0
    correlation = (residuals @ residuals.T)[is_usable] / np.sqrt((squares * squares.T)[is_usable])
    correlation = np.clip(correlation, -1, 1)
    gaussian = np.sqrt(1 - correlation**2) + correlation * np.arcsin(correlation)
    measured = (sizes @ sizes.T * counts)[is_usable] / (totals * totals.T)[is_usable]
    ratio = np.average(measured / gaussian, weights=counts[is_usable])
    return float(np.log(np.clip(ratio, 1, np.exp(_MAX_SCALE_VARIANCE))))
