"""Splits series at one timestamp, and samples windows from either side of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float64, Int

from data_gen.shard import Windows
from exf_jax.errors import UserError
from exf_jax.forecasting.preprocessing import clean_prices, standardize_contexts

Indices = Int[np.ndarray, " windows"]

# The validation period is scored in this many consecutive blocks, for a confidence interval.
BLOCK_COUNT = 8
_MIN_CONTEXT_LENGTH = 8
_MIN_WINDOW_COUNT = 2 * BLOCK_COUNT
_SHORT_CONTEXT_SHARE = 0.25
_MAX_SAMPLED_TIMESTAMPS = 2_000_000
_MAX_SCALED_VALUE = 1e6


class SeriesGroup(NamedTuple):
    """Series that are forecast together: targets and their covariates, or a single series.

    Attributes:
        timestamps: From the first observed target to the last. Comparable between groups.
        values: One row for each member, with NaN for missing values.
        is_target: Whether a member's forecast is scored.
        is_known: Whether a member's future is an input.
        is_price: Whether a member's contexts are cleaned.
    """

    timestamps: Int[np.ndarray, " length"]
    values: Float64[np.ndarray, "members length"]
    is_target: Bool[np.ndarray, " members"]
    is_known: Bool[np.ndarray, " members"]
    is_price: Bool[np.ndarray, " members"]


class RawWindows(NamedTuple):
    """Windows in the series' own units, with one row for each member. Padding rows are all NaN."""

    context: Float64[np.ndarray, "rows context"]
    target: Float64[np.ndarray, "rows horizon"]
    is_price: Bool[np.ndarray, " rows"]
    group_ids: Int[np.ndarray, " rows"] | None
    future_covariates: Float64[np.ndarray, "rows horizon"] | None

    def normalize(self, *futures: np.ndarray) -> tuple[Windows, list[np.ndarray]]:
        """Cleans and scales each row from its own context, as `predict` does.

        Args:
            *futures: Further arrays with a leading row axis, to convert to the same units.

        Returns:
            The network's float32 inputs and targets, and the converted `futures`. A row with a
            constant context has no target.
        """
        with np.errstate(all="ignore"):
            context, centre, spread = standardize_contexts(
                clean_prices(self.context, self.is_price).contexts
            )

        def convert_units(values: np.ndarray, default_spread: float = np.nan) -> np.ndarray:
            shape = (-1,) + (1,) * (values.ndim - 1)
            unit = np.where(spread > 0, spread, default_spread).reshape(shape)
            scaled = (values - centre.reshape(shape)) / unit
            return np.clip(scaled, -_MAX_SCALED_VALUE, _MAX_SCALED_VALUE).astype(np.float32)

        known = self.future_covariates
        windows = Windows(
            context,
            convert_units(self.target[:, None]),
            self.group_ids,
            None if known is None else convert_units(known, default_spread=1),
        )
        return windows, [convert_units(values) for values in futures]


class WindowPool:
    """Enumerates the windows of `groups`. An origin is the index of a window's first target.

    Args:
        groups: The series.
        first_origins: The earliest origin in each group. The latest is its last index.
        max_group_size: The most rows in a window. Larger groups are subsampled.

    Attributes:
        group_size: The number of rows in every window.
        max_length: The length of the longest group.
        max_horizon: The most targets that any window has.
    """

    def __init__(
        self, groups: Sequence[SeriesGroup], first_origins: Sequence[int], max_group_size: int
    ) -> None:
        self._member_counts, self._lengths = np.array([g.values.shape for g in groups]).T
        self._first_members = np.cumsum(self._member_counts) - self._member_counts
        member_lengths = np.repeat(self._lengths, self._member_counts)
        self._member_offsets = np.cumsum(member_lengths) - member_lengths
        # Index -1 of each flat array describes padding.
        self._values = np.concatenate([*(group.values.ravel() for group in groups), [np.nan]])
        self._is_target = np.concatenate([*(group.is_target for group in groups), [False]])
        self._is_known = np.concatenate([*(group.is_known for group in groups), [False]])
        self._is_price = np.concatenate([*(group.is_price for group in groups), [False]])
        window_counts = np.maximum(self._lengths - np.array(first_origins), 0)
        self._cumulative_counts = np.cumsum(window_counts)
        self.group_size = min(int(self._member_counts.max()), max_group_size)
        self.max_length, self.max_horizon = int(self._lengths.max()), int(window_counts.max())

    def __len__(self) -> int:
        return int(self._cumulative_counts[-1])

    def locate_windows(self, indices: Indices) -> tuple[Indices, Indices]:
        """Returns the group and the origin of each window."""
        groups = np.searchsorted(self._cumulative_counts, indices, side="right")
        return groups, self._lengths[groups] - (self._cumulative_counts[groups] - indices)

    def extract_windows(
        self,
        indices: Indices,
        context_lengths: Indices,
        shape: tuple[int, int],
        rng: np.random.Generator,
    ) -> RawWindows:
        """Copies windows.

        Args:
            indices: The windows, each below `len(self)`.
            context_lengths: The most context values in each window.
            shape: The padded context length and the horizon.
            rng: Selects the members of groups that exceed `group_size`.

        Returns:
            `group_size` consecutive rows for each window.
        """
        context, horizon = shape
        groups, origins = self.locate_windows(indices)
        members = self._select_members(groups, rng).ravel()
        offsets = np.arange(-context, horizon)
        columns = origins[:, None] + offsets
        is_present = (columns >= 0) & (columns < self._lengths[groups, None])
        is_present &= offsets >= -context_lengths[:, None]
        columns, is_present = (np.repeat(x, self.group_size, axis=0) for x in (columns, is_present))
        is_present &= members[:, None] >= 0
        values = self._values[
            np.where(is_present, self._member_offsets[members, None] + columns, -1)
        ]
        # The model needs two values, so a row with fewer is padding, as it is absent in a forecast.
        is_padding = np.isfinite(values[:, :context]).sum(axis=1) < 2
        values[is_padding] = np.nan

        future = values[:, context:]
        target = np.where(self._is_target[members, None], future, np.nan)
        group_ids = known = None
        if self.group_size > 1:
            rows = np.arange(len(members), dtype=np.int32)
            first_rows = np.where(is_padding, len(rows), rows).reshape(-1, self.group_size).min(1)
            group_ids = np.where(is_padding, rows, first_rows.repeat(self.group_size))
            known = np.where(self._is_known[members, None], future, np.nan)
        return RawWindows(values[:, :context], target, self._is_price[members], group_ids, known)

    def sample_windows(
        self, count: int, shape: tuple[int, int], rng: np.random.Generator
    ) -> RawWindows:
        """Draws `count` windows uniformly, with random context lengths."""
        indices = rng.integers(len(self), size=count)
        available = self.locate_windows(indices)[1]
        # If a context always reached back to the first value, its length would reveal the date,
        # and the network would memorise what followed that date in all series.
        lengths = np.minimum(available * rng.uniform(0.5, 1, count), shape[0])
        # A user may later pass less history than there is now.
        shortest = np.minimum(_MIN_CONTEXT_LENGTH, available)
        shortened = shortest * (lengths / shortest) ** rng.random(count)
        lengths = np.where(rng.random(count) < _SHORT_CONTEXT_SHARE, shortened, lengths)
        return self.extract_windows(indices, np.maximum(lengths, shortest).round(), shape, rng)

    def _select_members(
        self, groups: Indices, rng: np.random.Generator
    ) -> Int[np.ndarray, "windows size"]:
        """Returns flat member indices, padded with -1. A subsample starts with a target."""
        slots, counts = np.arange(self.group_size), self._member_counts[groups]
        members = np.where(slots < counts[:, None], self._first_members[groups, None] + slots, -1)
        for window in np.flatnonzero(counts > self.group_size):
            shuffled = self._first_members[groups[window]] + rng.permutation(counts[window])
            targets, covariates = (shuffled[self._is_target[shuffled] == x] for x in (True, False))
            members[window] = np.concatenate([targets[:1], covariates, targets[1:]])[: len(slots)]
        return members


class TimeSplit:
    """Assigns targets before `cutoff` to `training`, and the others to `validation`.

    One cutoff applies to all series, because markets are correlated: one's future leaks another's.
    The training pool contains no value from the cutoff on.

    Args:
        groups: The series.
        validation_share: The share of the timestamps that lie from the cutoff on.
        max_group_size: As for `WindowPool`.

    Raises:
        UserError: If either side has too few windows.
    """

    def __init__(
        self, groups: Sequence[SeriesGroup], validation_share: float, max_group_size: int
    ) -> None:
        stride = 1 + sum(len(group.timestamps) for group in groups) // _MAX_SAMPLED_TIMESTAMPS
        timestamps = np.concatenate(
            [group.timestamps[index % stride :: stride] for index, group in enumerate(groups)]
        )
        self.cutoff = int(np.quantile(timestamps, 1 - validation_share, method="higher"))
        self._groups = groups
        ends = [int(np.searchsorted(group.timestamps, self.cutoff)) for group in groups]
        first_origin = max(min(_MIN_CONTEXT_LENGTH, max(ends) // 3), 2)
        truncated = [
            group._replace(timestamps=group.timestamps[:end], values=group.values[:, :end])
            for group, end in zip(groups, ends, strict=True)
        ]
        self.training = WindowPool(truncated, [first_origin] * len(groups), max_group_size)
        self.validation = WindowPool(
            groups, np.maximum(ends, first_origin).tolist(), max_group_size
        )
        if min(len(self.training), len(self.validation)) < _MIN_WINDOW_COUNT:
            raise UserError(
                f"there is too little data to fine-tune on: {len(self.training)} windows to train"
                f" and {len(self.validation)} to validate, where each needs {_MIN_WINDOW_COUNT}."
                " Give longer or more series"
            )

    def sample_validation_windows(self, count: int, shape: tuple[int, int]) -> RawWindows:
        """Draws a fixed sample in time order, whose size is a multiple of `BLOCK_COUNT`.

        Args:
            count: The most windows. Groups get fewer, because each has several rows.
            shape: The context length and the horizon.

        Returns:
            The windows, with all the context that is available.
        """
        count = max(count // min(self.validation.group_size, 4), _MIN_WINDOW_COUNT)
        count = min(count, len(self.validation)) // BLOCK_COUNT * BLOCK_COUNT
        rng = np.random.default_rng(0)
        indices = rng.choice(len(self.validation), count, replace=False)
        locations = zip(*self.validation.locate_windows(indices), strict=True)
        timestamps = [self._groups[group].timestamps[origin] for group, origin in locations]
        indices = indices[np.argsort(timestamps, kind="stable")]
        return self.validation.extract_windows(indices, np.full(count, shape[0]), shape, rng)
