"""Tests each series for a cycle of any whole period, with no calendar.

The statistic is that of an analysis of variance by phase, on the series' whitened changes. It is a
weighted sum of their autocorrelations, so one pair of FFTs tests every period.
"""

import functools

import numpy as np

from .arrays import Contexts, Indices

_MAX_PERIOD = 400
# Scores are standard normal without a cycle, and each period is a separate test. The few periods
# that calendars produce need less evidence, and so do a few years of quarters or months.
_MIN_SCORE = 5.5
_CALENDAR_PERIODS = (4, 5, 7, 12, 24, 48, 52, 96, 120, 168)
_CALENDAR_BONUS = 1.3
_SHORT_LENGTH = 160
_SHORT_SERIES_PERIODS = (4, 12)
_SHORT_SERIES_BONUS = 1.0
# A weak, smooth cycle is easier to detect in its first harmonics alone.
_SMOOTH_PERIODS = np.array([24, 48, 52])
_HARMONIC_COUNT = 3

DAYS_PER_WEEK = (5, 7)
MIN_STEPS_PER_DAY = 6


def detect_periods(contexts: Contexts) -> Indices:
    """Returns the most significant period of each row, or 0 if it has none.

    A period needs two whole cycles. Where both a day and a week are significant, it is the day.
    """
    changes = np.diff(contexts, axis=1)
    observed = ~np.isnan(changes)
    counts = observed.sum(axis=1)
    max_period = min(int(counts.max(initial=0) + 1) // 2, _MAX_PERIOD)
    if max_period < 2:
        return np.zeros(len(contexts), int)
    correlations = _compute_whitened_autocorrelations(_winsorize(changes, observed, counts))
    periods = np.concatenate([np.arange(2, max_period + 1), _SMOOTH_PERIODS])
    # Sums of squares between phases, in units of the variance: chi-squared without a cycle.
    term_counts, degrees = periods.astype(np.float32), periods.astype(np.float32) - 1
    term_counts[-len(_SMOOTH_PERIODS) :] = degrees[-len(_SMOOTH_PERIODS) :] = 2 * _HARMONIC_COUNT
    statistics = term_counts * (1 + 2 * _sum_autocorrelations(correlations, max_period))
    # The Wilson-Hilferty transformation maps a chi-squared variable to a normal one.
    scores = (np.cbrt(statistics / degrees) - 1 + 2 / (9 * degrees)) * np.sqrt(4.5 * degrees)
    result = np.zeros(len(contexts), int)
    rows = np.flatnonzero(scores.max(axis=1) > _MIN_SCORE - _CALENDAR_BONUS - _SHORT_SERIES_BONUS)
    if len(rows):
        # Akaike's penalty, since any multiple of a period fits at least as well as the period.
        fits = statistics[rows] - 2 * degrees
        result[rows] = _select_periods(scores[rows], fits, periods, counts[rows, None])
    return result


def _select_periods(scores: Contexts, fits: Contexts, periods: Indices, counts: Indices) -> Indices:
    """Returns the period with the best penalised fit among those whose score is significant."""
    is_short = np.isin(periods, _SHORT_SERIES_PERIODS) & (counts < _SHORT_LENGTH)
    bonuses = _CALENDAR_BONUS * np.isin(periods, _CALENDAR_PERIODS) + _SHORT_SERIES_BONUS * is_short
    is_significant = (scores + bonuses > _MIN_SCORE) & (2 * periods <= counts + 1)
    fits = np.where(is_significant, fits + 2 * _MIN_SCORE * bonuses, -np.inf)
    exact, smooth = np.split(fits, [-len(_SMOOTH_PERIODS)], axis=1)
    smooth[counts < 4 * _SMOOTH_PERIODS] = -np.inf  # A few smooth waves also occur by chance.
    selected = np.where(smooth.max(axis=1) > -np.inf, _SMOOTH_PERIODS[smooth.argmax(axis=1)], 0)
    selected = np.where(exact.max(axis=1) > -np.inf, periods[exact.argmax(axis=1)], selected)
    for day_count in DAYS_PER_WEEK:
        day, remainder = np.divmod(selected, day_count)
        has_day = is_significant[np.arange(len(day)), np.maximum(day - periods[0], 0)]
        is_week = (remainder == 0) & (day >= MIN_STEPS_PER_DAY) & has_day
        selected = np.where(is_week, day, selected)
    return selected


def _winsorize(changes: Contexts, observed: np.ndarray, counts: Indices) -> Contexts:
    """Centres and clips the changes, so that two large ones cannot define a period. NaN is 0."""
    changes = np.where(observed, changes, 0)
    counts = np.maximum(counts, 1)[:, None]
    scale = np.abs(changes).sum(axis=1, keepdims=True) / counts
    changes = (changes / np.where(scale > 0, scale, 1)).astype(np.float32)
    np.clip(changes, -4, 4, out=changes)
    changes -= (changes.sum(axis=1, keepdims=True) / counts).astype(np.float32)
    changes *= observed
    # A straight line leaves only rounding error, which has cycles of its own.
    changes[np.abs(changes).max(axis=1) < 1e-3] = 0
    return changes


def _compute_whitened_autocorrelations(changes: Contexts) -> Contexts:
    """Removes the dependence at lag 1: as AR(1) if it is positive, and as MA(1) if negative."""
    length = changes.shape[1]
    # The MA(1) filter's response must not wrap around. Sizes with small factors are the fastest.
    size = min(base << (-(-(2 * length + 48) // base) - 1).bit_length() for base in (4, 5, 6, 9))
    energy = np.maximum(np.einsum("rt,rt->r", changes, changes), 1e-12)
    correlation = (np.einsum("rt,rt->r", changes[:, 1:], changes[:, :-1]) / energy)[:, None]
    ar = np.clip(correlation, 0, 0.8)
    negative = np.clip(-correlation, 0, 0.495)
    ma = 2 * negative / (1 + np.sqrt(1 - 4 * negative**2))
    cosine = 2 * np.cos(2 * np.pi * np.fft.rfftfreq(size)).astype(np.float32)
    spectrum = np.fft.rfft(changes, size)
    power = spectrum.real**2 + spectrum.imag**2
    power *= (1 + ar**2 - ar * cosine) / (1 + ma**2 - ma * cosine)
    covariances = np.fft.irfft(power, size)[:, :length]
    return covariances / np.maximum(covariances[:, :1], 1e-12)


def _sum_autocorrelations(correlations: Contexts, max_period: int) -> Contexts:
    """Returns each test's weighted sum: periods 2 to `max_period`, then the smooth periods.

    It avoids BLAS, whose threads would compete with the network's.
    """
    multiples, starts, smooth_weights = _tabulate_lags(correlations.shape[1], max_period)
    exact = np.add.reduceat(correlations.take(multiples, axis=1), starts, axis=1)
    return np.hstack([exact, np.einsum("rl,pl->rp", correlations, smooth_weights)])


@functools.lru_cache(maxsize=16)
def _tabulate_lags(lag_count: int, max_period: int) -> tuple[Indices, Indices, np.ndarray]:
    """Returns all periods' multiples, the start of each period's, and the smooth tests' weights."""
    lags = np.arange(lag_count)
    multiples = [lags[period::period] for period in range(2, max_period + 1)]
    starts = np.cumsum([0, *map(len, multiples[:-1])])
    harmonics = np.arange(1, _HARMONIC_COUNT + 1)[:, None, None]
    weights = np.cos(2 * np.pi * harmonics * lags / _SMOOTH_PERIODS[:, None]).mean(axis=0)
    return np.concatenate(multiples), starts, (weights * (lags > 0)).astype(np.float32)
