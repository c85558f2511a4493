"""Zero-mean GARCH(1,1) and GJR-GARCH with Student-t shocks, fitted to a batch of windows at once.

The model, its bounds and its initial variance are those of the `arch` package, which the tests use
as the reference. `arch` fits one window per call, which would dominate an evaluation's run time.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import special

# Columns: omega, persistence (alpha + beta), alpha / persistence, 1 / degrees of freedom.
# GJR-GARCH adds the asymmetry: a squared return has the coefficient alpha * (1 + asymmetry) after a
# fall, and alpha * (1 - asymmetry) after a rise.
Parameters = Float[np.ndarray, "window parameter"]
Returns = Float[np.ndarray, "window time"]

LOWER_BOUNDS = np.array([1e-8, 0.0, 0.0, 1 / 500, -1.0])
UPPER_BOUNDS = np.array([10.0, 1.0, 1.0, 1 / 2.05, 1.0])
MAX_ITERATIONS = 40
LOG_LIKELIHOOD_TOLERANCE = 2e-3
PATH_COUNT = 2048
# The inverse degrees of freedom are rounded to multiples of 1 / TAIL_GRID_SIZE, to cache shocks.
TAIL_GRID_SIZE = 500


class Likelihood:
    """The log likelihood of returns that are scaled to a mean square of 1. NaN is missing."""

    def __init__(self, returns: Returns) -> None:
        # Time is the first axis, so that each step of a recursion reads one contiguous row.
        self.is_observed = np.ascontiguousarray(np.isfinite(returns).T)
        self.squares = np.ascontiguousarray(np.nan_to_num(returns.T**2, nan=1.0))
        decay = 0.94 ** np.arange(min(75, len(self.squares)))
        self.backcast = decay @ self.squares[: len(decay)] / decay.sum()
        self.lagged_squares = np.vstack([self.backcast, self.squares])
        signs = np.vstack([np.zeros(len(returns)), np.sign(np.nan_to_num(returns.T))])
        self.lagged_signed_squares = self.lagged_squares * signs

    def compute_impacts(self, parameters: Parameters) -> Float[np.ndarray, "step window"]:
        """Returns the lagged squared returns, weighted by the asymmetry if there is one."""
        if parameters.shape[1] == 4:
            return self.lagged_squares
        return self.lagged_squares - parameters[:, 4] * self.lagged_signed_squares

    def compute_variances(self, parameters: Parameters) -> Float[np.ndarray, "step window"]:
        """Returns the conditional variance of each return, followed by that of the next one."""
        omega, alpha, beta = get_coefficients(parameters)
        inputs = omega + alpha * self.compute_impacts(parameters)
        return _apply_recursion(inputs, beta, self.backcast)

    def compute_log_likelihood(self, parameters: Parameters) -> Float[np.ndarray, " window"]:
        """Returns each window's log likelihood, summed over its observed returns."""
        variance, nu = self.compute_variances(parameters)[:-1], 1 / parameters[:, 3]
        constant = special.gammaln((nu + 1) / 2) - special.gammaln(nu / 2)
        constant -= np.log(np.pi * (nu - 2)) / 2
        terms = np.log(variance) + (nu + 1) * np.log1p(self.squares / (variance * (nu - 2)))
        return constant * self.is_observed.sum(axis=0) - (terms * self.is_observed).sum(axis=0) / 2

    def compute_gradients(
        self, parameters: Parameters
    ) -> Float[np.ndarray, "parameter time window"]:
        """Returns the gradient of each return's log likelihood with respect to `parameters`."""
        _, persistence, alpha_share, inverse_nu = parameters.T[:4]
        variance, nu = self.compute_variances(parameters)[:-1], 1 / inverse_nu
        lagged_variance = np.vstack([self.backcast, variance[:-1]])
        innovation = self.compute_impacts(parameters)[:-1] - lagged_variance
        partials = [
            np.ones_like(innovation),
            lagged_variance + alpha_share * innovation,
            persistence * innovation,
        ]
        _, alpha, beta = get_coefficients(parameters)
        if parameters.shape[1] > 4:
            partials.append(-alpha * self.lagged_signed_squares[:-1])
        jacobian = _apply_recursion(np.stack(partials, axis=1), beta, 0.0).transpose(1, 0, 2)
        scaled_square = self.squares / (variance * (nu - 2))
        residual = (nu + 1) * scaled_square / (1 + scaled_square) - 1
        nu_gradient = special.digamma((nu + 1) / 2) - special.digamma(nu / 2)
        nu_gradient = nu_gradient - np.log1p(scaled_square) + residual / (nu - 2)
        variance_gradient = residual / (2 * variance) * self.is_observed
        inverse_nu_gradient = -(nu**2) / 2 * nu_gradient * self.is_observed
        return np.insert(jacobian * variance_gradient, 3, inverse_nu_gradient, axis=0)


def get_coefficients(parameters: Parameters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each window's omega, alpha and beta."""
    omega, persistence, alpha_share = parameters.T[:3]
    return omega, persistence * alpha_share, persistence * (1 - alpha_share)


def _apply_recursion(rows: np.ndarray, decay: np.ndarray, state: np.ndarray | float) -> np.ndarray:
    """Computes `rows[t] += decay * rows[t - 1]` in place, with `state` as `rows[-1]`."""
    for row in rows:
        row += decay * state
        state = row
    return rows


def fit_garch(returns: Returns, asymmetric: bool = False) -> Parameters:
    """Maximises the likelihood by damped, projected BHHH steps from the best point of a grid.

    Args:
        returns: One row per window, scaled to a mean square of 1. NaN is missing.
        asymmetric: Whether to fit GJR-GARCH, which has a fifth parameter.

    Returns:
        Each window's parameters, which do not depend on the other windows.
    """
    likelihood, window_count = Likelihood(returns), len(returns)
    grid = np.array(
        [
            (1 - persistence, persistence, alpha_share, 0.12, 0.0)[: 4 + asymmetric]
            for persistence, alpha_share in itertools.product((0.5, 0.9, 0.98), (0.03, 0.15))
        ]
    )
    grid_values = np.array(
        [likelihood.compute_log_likelihood(np.tile(point, (window_count, 1))) for point in grid]
    )
    parameters, best_values = grid[grid_values.argmax(axis=0)], grid_values.max(axis=0)
    damping, active_rows = np.full(window_count, 1e-2), np.arange(window_count)
    for _ in range(MAX_ITERATIONS):
        candidates = _take_bhhh_step(likelihood, parameters[active_rows], damping[active_rows])
        gain = likelihood.compute_log_likelihood(candidates) - best_values[active_rows]
        is_accepted = gain > 0
        parameters[active_rows[is_accepted]] = candidates[is_accepted]
        best_values[active_rows[is_accepted]] += gain[is_accepted]
        damping[active_rows] *= np.where(is_accepted, 0.3, 8.0)
        active_rows = active_rows[~(np.abs(gain) < LOG_LIKELIHOOD_TOLERANCE)]
        if not len(active_rows):
            break
        likelihood = Likelihood(returns[active_rows])
    return parameters


def _take_bhhh_step(
    likelihood: Likelihood, parameters: Parameters, damping: Float[np.ndarray, " window"]
) -> Parameters:
    gradients = likelihood.compute_gradients(parameters)
    gradient = gradients.sum(axis=1).T
    count = parameters.shape[1]
    lower, upper = LOWER_BOUNDS[:count], UPPER_BOUNDS[:count]
    is_free = np.where(gradient > 0, parameters < upper, parameters > lower)
    information = np.einsum("itw,jtw->wij", gradients, gradients)
    information = information * is_free[:, :, None] * is_free[:, None]
    information += np.eye(count) * (damping[:, None, None] * information + 1e-6)
    update = np.linalg.solve(information, (gradient * is_free)[..., None])[..., 0]
    return np.clip(parameters + update, lower, upper)


def simulate_cumulative_quantiles(
    parameters: Parameters,
    next_variance: Float[np.ndarray, " window"],
    horizon: int,
    levels: Sequence[float],
) -> Float[np.ndarray, "window level horizon"]:
    """Estimates quantiles of the cumulative return from `PATH_COUNT` quasi-random paths.

    Args:
        parameters: The result of a symmetric `fit_garch`.
        next_variance: The conditional variance of the first simulated return.
        horizon: The number of steps to simulate.
        levels: The quantile levels.

    Returns:
        The quantiles of the sum of the returns up to each step.
    """
    omega, alpha, beta = (
        coefficient[:, None].astype(np.float32) for coefficient in get_coefficients(parameters)
    )
    grid_indices = [max(1, round(inverse_nu * TAIL_GRID_SIZE)) for inverse_nu in parameters[:, 3]]
    shocks = np.stack([_make_shocks(grid_index) for grid_index in grid_indices])
    variance = next_variance[:, None].astype(np.float32)
    # The cumulative return is symmetric about 0, so its quantiles follow from its absolute value.
    signed_levels = 2 * np.asarray(levels) - 1
    ranks = np.minimum(np.abs(signed_levels) * PATH_COUNT, PATH_COUNT - 1).round().astype(int)
    cumulative_returns, magnitudes = np.zeros_like(shocks), []
    for shock_indices in _make_shock_indices(horizon):
        returns = np.sqrt(variance) * shocks.take(shock_indices, axis=1)
        variance = omega + alpha * returns**2 + beta * variance
        cumulative_returns += returns
        magnitudes.append(np.sort(np.abs(cumulative_returns), axis=1)[:, ranks])
    return np.sign(signed_levels)[:, None] * np.stack(magnitudes, axis=-1)


@functools.cache
def _make_shocks(grid_index: int) -> Float[np.ndarray, " path"]:
    """Returns evenly spaced quantiles of a Student-t distribution with unit variance."""
    nu = TAIL_GRID_SIZE / grid_index
    quantiles = special.stdtrit(nu, (np.arange(PATH_COUNT) + 0.5) / PATH_COUNT)
    return (quantiles * np.sqrt((nu - 2) / nu)).astype(np.float32)


@functools.lru_cache(maxsize=8)
def _make_shock_indices(horizon: int) -> Int[np.ndarray, "horizon path"]:
    """Returns each path's index into the shocks at each step, from a Sobol sequence."""
    from scipy.stats import qmc  # A slow import, which cached forecasts do not need.

    points = qmc.Sobol(horizon, seed=0).random(PATH_COUNT)
    return np.ascontiguousarray((points.T * PATH_COUNT).astype(int))
