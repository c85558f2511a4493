"""Corrects zeros, bad ticks, splits and changes of unit in price series.

The network standardises by the whole context, so one such jump hides every ordinary move. Each
rule needs evidence that a market does not produce: a move far outside the series' own distribution
that reverses exactly, or that has the ratio of a split and leaves volatility unchanged.
"""

import dataclasses
import math
from typing import Literal, NamedTuple, get_args

import numpy as np

from .arrays import Contexts, Indices, Mask, RowFlags, Values, fill_forward
from .corrections import Correction, CorrectionKind

LastValueReading = Literal["auto", "keep", "drop"]
LAST_VALUE_READINGS: tuple[LastValueReading, ...] = get_args(LastValueReading)

# Sizes of moves are absolute log returns.
_MIN_JUMP = 0.3
_MIN_JUMP_OVER_TYPICAL = 10
_MAX_CALM_TYPICAL_MOVE = 0.06  # Above it, as for spot gas, real spikes reach several times.
_MAX_PRICE_TYPICAL_MOVE = 0.2  # Above it, a series is a rate of change or a volume.
_LARGE_JUMP = math.log(4.6)  # Includes a 5:1 split on a day when the price also moves.
_IMPLAUSIBLE_JUMP = math.log(8)
_UNIT_JUMP = math.log(50)
_MAX_MOVE_BESIDE_ZERO = 0.08

_MIN_VALUE_COUNT = 4
_MIN_MOVES_FOR_SMALL_JUMPS = 12
_MAX_TICK_RUN = 10
_MAX_AMBIGUOUS_RUN = 3
_MAX_SPLIT_COUNT = 6
_NEIGHBOUR_COUNT = 10

_SPLIT_RATIOS = np.array([2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 1000])
# 3:2 has no reverse split in practice, and a rise of 50% is a common devaluation or takeover.
_SPLIT_MOVES = np.log(np.concatenate([[2 / 3], 1 / _SPLIT_RATIOS, _SPLIT_RATIOS]))


class CleanedPrices(NamedTuple):
    """Contexts in the unit of their last valid price, and the corrections that were applied."""

    contexts: Contexts
    corrections: list[Correction]


def clean_prices(
    contexts: Contexts,
    enabled: "RowFlags | bool" = True,
    last_value: LastValueReading = "auto",
) -> CleanedPrices:
    """Corrects each row from its own values alone. A row with a negative value is not a price.

    Args:
        contexts: One series in each row, oldest value first, with NaN for missing values.
        enabled: Whether to clean, for all rows or for each.
        last_value: How to read an extreme final move: "keep" as real, "drop" as a bad tick, or
            "auto", which drops a single value that moved by a factor of 8 or more.

    Returns:
        The contexts, which are the input array itself if no row is suspect, and the corrections.
        `Correction.series` is a row and `Correction.index` a column of `contexts`.

    Raises:
        ValueError: If `last_value` is not one of the three readings.
    """
    if last_value not in LAST_VALUE_READINGS:
        raise ValueError(f"last_value is {last_value!r}: choose {', '.join(LAST_VALUE_READINGS)}")
    rows = _find_suspect_rows(contexts, enabled)
    if not len(rows):
        return CleanedPrices(contexts, [])
    cleaned, corrections = contexts.copy(), []
    for row in rows.tolist():
        cleaner = _SeriesCleaner(row, contexts[row].astype(np.float64))
        cleaner.clean(last_value)
        cleaned[row] = cleaner.values
        corrections += sorted(cleaner.corrections)
    return CleanedPrices(cleaned, corrections)


def _find_suspect_rows(contexts: Contexts, enabled: "RowFlags | bool") -> Indices:
    """Applies a vectorised necessary condition, so that ordinary rows skip the per-row rules."""
    low, high = np.fmin.reduce(contexts, axis=1), np.fmax.reduce(contexts, axis=1)
    rows = np.flatnonzero(enabled & (low >= 0) & (high * math.exp(-_MIN_JUMP) > low))
    if not len(rows):
        return rows
    prices = fill_forward(contexts[rows])
    with np.errstate(all="ignore"):
        sizes = np.abs(np.log((prices[:, 1:] / prices[:, :-1]).astype(np.float32)))
    largest = np.fmax.reduce(sizes, axis=1)
    rows, sizes, largest = (array[largest > _MIN_JUMP] for array in (rows, sizes, largest))
    mean_size = np.minimum(np.nan_to_num(sizes), _MIN_JUMP).mean(axis=1)
    return rows[largest > 5 * mean_size]


@dataclasses.dataclass(frozen=True)
class _Moves:
    """The log returns between a series' positive values, and their ordinary size.

    Attributes:
        indices: Index of each positive value. Move `k` leads from `indices[k]` to `indices[k + 1]`.
        log_prices: Logarithm of each positive value.
        returns: The moves.
        typical: 90th percentile of the size of a one-step move, jumps excluded.
        is_walk: Whether moves are frequent and accumulate, as those of a traded price do. A policy
            rate, a peg, and noise around a level are not walks, and their steps are real.
    """

    indices: Indices
    log_prices: Values
    returns: Values
    typical: float
    is_walk: bool

    @classmethod
    def from_values(cls, values: Values) -> "_Moves":
        indices = np.flatnonzero(values > 0)
        log_prices = np.log(values[indices])
        returns = np.diff(log_prices)
        # Frequent changes of unit must not count as ordinary moves.
        decades = np.where(np.abs(returns) > 2, np.round(returns / math.log(10)), 0)
        residuals = returns - decades * math.log(10)
        sizes = np.sort(np.abs(residuals) / np.sqrt(np.diff(indices)))
        # One bad tick makes two jumps, which are over a tenth of a short series' moves.
        typical = float(sizes[max(min(int(0.9 * len(sizes)), len(sizes) - 3), 0)])
        ordinary = np.where(np.abs(residuals) > max(_MIN_JUMP, 5 * typical), 0, residuals)
        return cls(indices, log_prices, returns, typical, _is_walk(ordinary))

    @property
    def deviation(self) -> float:
        """Standard deviation of a one-step move, if moves were normal."""
        return self.typical / 1.645

    @property
    def threshold(self) -> float:
        """The size above which a one-step move is a jump."""
        if not self.is_walk:
            minimum = _IMPLAUSIBLE_JUMP
        elif (
            self.typical > _MAX_CALM_TYPICAL_MOVE or len(self.returns) < _MIN_MOVES_FOR_SMALL_JUMPS
        ):
            minimum = _LARGE_JUMP
        else:
            minimum = _MIN_JUMP
        return max(minimum, _MIN_JUMP_OVER_TYPICAL * self.typical)

    def find_jumps(self) -> list[int]:
        """Returns the jumps. A move across a gap may be larger without being one."""
        gap_deviation = self.deviation * np.sqrt(np.diff(self.indices))
        return np.flatnonzero(
            np.abs(self.returns) > np.maximum(self.threshold, 5 * gap_deviation)
        ).tolist()

    def is_isolated(self, first: int, last: int) -> bool:
        """Whether the moves on both sides of moves `first` to `last` are small beside them."""
        neighbours = np.abs(np.r_[self.returns[:first][-1:], self.returns[last + 1 :][:1]])
        limit = max(0.2 * abs(self.returns[first]), 2.5 * self.typical)
        # A neighbour that is itself a large jump is a second error, not a turbulent market.
        return bool(((neighbours < limit) | (neighbours > _IMPLAUSIBLE_JUMP)).all())

    def find_reversal(self, jump: int) -> int | None:
        """Returns the later jump that restores the price before `jump`, if there is one."""
        size = abs(self.returns[jump])
        for move in range(jump + 1, min(jump + 1 + _MAX_TICK_RUN, len(self.returns))):
            step_count = self.indices[move + 1] - self.indices[jump]
            tolerance = max(4 * self.deviation * math.sqrt(step_count), 0.1 * size)
            if abs(self.log_prices[move + 1] - self.log_prices[jump]) < min(tolerance, size / 3):
                is_abrupt = abs(self.returns[move]) > 0.7 * min(size, self.threshold)
                is_single_step = move == jump + 1 or abs(self.returns[move]) > 0.7 * size
                is_garbage = size > _IMPLAUSIBLE_JUMP and abs(self.returns[move]) > _LARGE_JUMP
                is_error = is_abrupt and (is_single_step or is_garbage)
                return move if is_error and self.is_isolated(jump, move) else None
        return None

    def estimate_split(self, jump: int) -> float | None:
        """Returns the part of `jump` that a split or a change of unit explains, if any."""
        move = float(self.returns[jump])
        if not self.is_isolated(jump, jump) or not (self.is_walk or abs(move) > _UNIT_JUMP):
            return None
        before = self._select_ordinary(self.returns[:jump][-_NEIGHBOUR_COUNT:])
        deviation = max(self.deviation, _compute_rms(before))
        gap_scale = math.sqrt(self.indices[jump + 1] - self.indices[jump])
        nearest = float(_SPLIT_MOVES[np.abs(_SPLIT_MOVES - move).argmin()])
        tolerance = min(max(3.5 * deviation, 0.01), 0.1 * abs(nearest), 0.08) * min(gap_scale, 3)
        is_match = abs(move - nearest) < tolerance
        if abs(move) > _LARGE_JUMP:
            if is_match and abs(move - nearest) < deviation * 2:
                return nearest
            return move if is_match or abs(move) > 15 * self.typical else None
        # A crash raises volatility, and a split does not. The limit allows for sampling error.
        after = self._select_ordinary(self.returns[jump + 1 :][:_NEIGHBOUR_COUNT])
        is_calm = _compute_rms(after) < deviation * (1.3 + 2 / math.sqrt(max(len(after), 1)))
        if abs(nearest) < 0.5:  # A fall of a third is a common crash, so 3:2 needs more evidence.
            is_calm &= len(after) > 0 and abs(after[0]) < 3 * self.deviation and deviation < 0.03
        return nearest if is_match and is_calm else None

    def _select_ordinary(self, returns: Values) -> Values:
        return returns[np.abs(returns) < max(self.threshold, math.log(1.9))]


class _SeriesCleaner:
    """Applies the rules to one series, in place, and records the corrections."""

    def __init__(self, series: int, values: Values) -> None:
        self.series = series
        self.original = values
        self.values = values.copy()
        self.corrections: list[Correction] = []

    def clean(self, last_value: LastValueReading) -> None:
        if (self.values > 0).sum() < _MIN_VALUE_COUNT:
            return
        moves = _Moves.from_values(self.values)
        if not self._drop_zeros(moves):
            return
        if self._unify_units(moves):
            moves = _Moves.from_values(self.values)
        if moves.typical > _MAX_PRICE_TYPICAL_MOVE or not moves.find_jumps():
            return
        if self._drop_bad_ticks(moves):
            moves = _Moves.from_values(self.values)
        if self._read_last_value(moves, last_value):
            moves = _Moves.from_values(self.values)
        self._adjust_splits(moves)

    def _drop_zeros(self, moves: _Moves) -> bool:
        """Returns False, and changes nothing, if zero is a value that this series can take."""
        zeros = np.flatnonzero(self.values == 0)
        if not len(zeros):
            return True
        changes = np.flatnonzero(moves.returns)
        if not moves.is_walk or len(changes) < _MIN_VALUE_COUNT - 1:
            return False
        runs = np.split(zeros, np.flatnonzero(np.diff(zeros) > 1) + 1)
        for run in runs:
            # A rate or a count approaches zero through large relative moves.
            centre = int(np.searchsorted(moves.indices[changes], run[0]))
            nearby = np.sort(np.abs(moves.returns[changes[max(centre - 6, 0) : centre + 5]]))
            if nearby[len(nearby) // 2] > _MAX_MOVE_BESIDE_ZERO:
                return False
        self.values[zeros] = np.nan
        for run in runs:
            self._record("zero", run[0], len(run))
        return True

    def _unify_units(self, moves: _Moves) -> bool:
        """Converts a series that alternates between two units, such as pence and pounds."""
        sizes = np.abs(moves.returns)
        if (sizes > _UNIT_JUMP).sum() < 4:
            return False
        exponent = round(np.median(sizes[sizes > _UNIT_JUMP]) / math.log(10))
        unit_move = exponent * math.log(10)
        residuals = np.abs(sizes - unit_move)
        flips = np.flatnonzero(residuals < min(max(0.4, 10 * moves.typical), unit_move / 2))
        is_exact = len(flips) >= 4 and np.median(residuals[flips]) < max(1.5 * moves.typical, 1e-3)
        if not is_exact or unit_move < _MIN_JUMP_OVER_TYPICAL * moves.typical:
            return False
        runs = np.split(moves.indices, flips + 1)
        units = np.r_[0, np.cumsum(np.sign(moves.returns[flips]))]
        if np.ptp(units) > 2:
            return False
        share = sum(len(run) for run, unit in zip(runs, units, strict=True) if unit == units[-1])
        # A short final run in the rarer unit is left to the rule for the last value.
        is_ambiguous = len(runs[-1]) <= _MAX_AMBIGUOUS_RUN and share < len(moves.indices) / 2
        if is_ambiguous:
            runs, units = runs[:-1], units[:-1]
        for run, unit in zip(runs, units, strict=True):
            if unit != units[-1]:
                factor = 10.0 ** np.clip(exponent * (units[-1] - unit), -300, 300)
                self.values[run] *= factor
                self._record("unit_change", run[0], len(run), factor)
        return True

    def _drop_bad_ticks(self, moves: _Moves) -> bool:
        spans: list[tuple[int, int]] = []
        for jump in moves.find_jumps():
            is_inside_span = bool(spans) and jump <= spans[-1][1]
            if not is_inside_span and (reversal := moves.find_reversal(jump)) is not None:
                spans.append((jump, reversal))
        starts = np.array([jump for jump, _ in spans], int)
        if _is_periodic(moves.indices[starts + 1]):
            spans = [span for span in spans if abs(moves.returns[span[0]]) > _UNIT_JUMP]
        if len(moves.indices) - sum(end - start for start, end in spans) < _MIN_VALUE_COUNT - 1:
            return False
        for jump, reversal in spans:
            run = moves.indices[jump + 1 : reversal + 1]
            self.values[run] = np.nan
            self._record("bad_tick", run[0], len(run), _exponentiate(moves.returns[jump]))
        return bool(spans)

    def _read_last_value(self, moves: _Moves, reading: LastValueReading) -> bool:
        """Resolves a jump that is too recent to have reversed. Returns whether it was dropped."""
        jumps = moves.find_jumps()
        jumps = [jump for jump in jumps if len(moves.returns) - jump <= _MAX_AMBIGUOUS_RUN]
        if not jumps or jumps[0] < 2 or not moves.is_isolated(jumps[0], len(moves.returns)):
            return False
        run, move = moves.indices[jumps[0] + 1 :], moves.returns[jumps[0]]
        if abs(moves.log_prices[-1] - moves.log_prices[jumps[0]]) < _MIN_JUMP / 2:
            return False
        if reading == "auto":
            limit = _IMPLAUSIBLE_JUMP if moves.is_walk else _UNIT_JUMP
            reading = "drop" if len(run) == 1 and abs(move) > limit else "keep"
        kind: CorrectionKind = "last_value_dropped" if reading == "drop" else "last_value_kept"
        self._record(kind, run[0], len(run), _exponentiate(move))
        if reading == "drop":
            self.values[run] = np.nan
        return reading == "drop"

    def _adjust_splits(self, moves: _Moves) -> None:
        jumps = moves.find_jumps()
        # A jump that reverses and was not dropped belongs to a periodic pattern.
        reversals = {jump: end for jump in jumps if (end := moves.find_reversal(jump)) is not None}
        periodic = {*reversals, *reversals.values()}
        estimates = {jump: moves.estimate_split(jump) for jump in jumps if jump not in periodic}
        splits = {jump: split for jump, split in estimates.items() if split is not None}
        if len(splits) > _MAX_SPLIT_COUNT:  # Frequent jumps are a property of the series.
            return
        for jump, split in splits.items():
            index, factor = moves.indices[jump + 1], _exponentiate(split)
            self.values[:index] *= factor
            self._record("split", index, jump + 1, factor)

    def _record(self, kind: CorrectionKind, index: int, count: int, factor: float = 1) -> None:
        value = float(self.original[index])
        self.corrections.append(
            Correction(self.series, int(index), kind, int(count), value, float(factor))
        )


def _is_walk(returns: Values) -> bool:
    """Tests that a fifth of the moves are nonzero, and that they accumulate over 8 steps."""
    changed: Mask = returns != 0
    if changed.mean() < 0.2:
        return False
    if len(returns) < 48:
        return True
    path = np.cumsum(returns)
    # The ratio is 2.8 for a random walk and 1 for noise around a level.
    return bool(np.abs(path[8:] - path[:-8]).mean() > 1.3 * np.abs(returns).mean())


def _is_periodic(indices: Indices) -> bool:
    """Whether three or more events recur at one interval, as a session's open does."""
    intervals = np.diff(indices)
    return len(intervals) >= 2 and bool(np.ptp(intervals) <= 1)


def _compute_rms(returns: Values) -> float:
    return math.sqrt(returns @ returns / max(len(returns), 1))


def _exponentiate(move: float) -> float:
    """Returns the ratio of a log move, limited to the range of float64."""
    return math.exp(min(max(move, -700), 700))
