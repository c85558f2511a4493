"""Confidence intervals from a circular block bootstrap over origins.

The outcomes of nearby origins overlap, so origins are resampled in blocks.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from exf_jax.evaluation.arrays import divide_or_nan

RESAMPLE_COUNT = 400
CONFIDENCE = 0.95
MIN_BLOCK_COUNT = 3
MIN_ORIGIN_COUNT = 8

# Index 0 is the statistic of the original sample. The other entries are those of the resamples.
Replicates = Float[np.ndarray, " replicate"]


@dataclass(frozen=True)
class Bootstrap:
    """Seeded resamples of `origin_count` origins, in blocks of `block_length`.

    Equal arguments give equal resamples, so the difference of two models' replicates is paired.
    """

    origin_count: int
    block_length: int

    @functools.cached_property
    def indices(self) -> Int[np.ndarray, "replicate origin"]:
        """The origin indices of each replicate. Row 0 is the original sample."""
        shape = (RESAMPLE_COUNT, math.ceil(self.origin_count / self.block_length), 1)
        block_starts = np.random.default_rng(0).integers(self.origin_count, size=shape)
        blocks = (block_starts + np.arange(self.block_length)) % self.origin_count
        resamples = blocks.reshape(RESAMPLE_COUNT, -1)[:, : self.origin_count]
        return np.vstack([np.arange(self.origin_count), resamples])

    @functools.cached_property
    def counts(self) -> Float[np.ndarray, "replicate origin"]:
        """The number of occurrences of each origin in each replicate."""
        flat_indices = self.indices + self.origin_count * np.arange(len(self.indices))[:, None]
        counts = np.bincount(flat_indices.ravel(), minlength=flat_indices.size)
        return counts.reshape(flat_indices.shape).astype(float)

    def compute_mean(
        self,
        values: Float[np.ndarray, " value"],
        origin_indices: Int[np.ndarray, " value"] | None = None,
    ) -> Replicates:
        """Computes the mean of `values` in each replicate.

        Args:
            values: The observations. NaN entries are ignored.
            origin_indices: The origin of each value. Defaults to one value per origin, in order.

        Returns:
            The replicates of the mean.
        """
        if origin_indices is None:
            origin_indices = np.arange(self.origin_count)
        is_observed = ~np.isnan(values)
        totals = np.bincount(origin_indices[is_observed], values[is_observed], self.origin_count)
        sizes = np.bincount(origin_indices[is_observed], minlength=self.origin_count)
        return divide_or_nan(self.counts @ totals, self.counts @ sizes.astype(float))

    def compute_margin(self, replicates: Replicates) -> float:
        """Computes the half-width of a statistic's confidence interval at level `CONFIDENCE`.

        Args:
            replicates: The statistic in each replicate.

        Returns:
            The half-width, or NaN with fewer than `MIN_BLOCK_COUNT` blocks or `MIN_ORIGIN_COUNT`
            origins, or if the statistic is undefined in over half of the resamples.
        """
        block_count = self.origin_count / self.block_length
        resampled = replicates[1:][np.isfinite(replicates[1:])]
        if (
            block_count < MIN_BLOCK_COUNT
            or self.origin_count < MIN_ORIGIN_COUNT
            or len(resampled) < RESAMPLE_COUNT / 2
        ):
            return math.nan
        # Percentile intervals undercover with few blocks. This corrects the variance's bias, and
        # uses Student's t with the degrees of freedom of the equivalent Bartlett estimator.
        standard_error = resampled.std() / math.sqrt(1 - 1 / block_count)
        return float(stdtrit(1.5 * (block_count - 1), (1 + CONFIDENCE) / 2) * standard_error)


_get_cached_bootstrap = functools.lru_cache(maxsize=8)(Bootstrap)


def make_block_bootstrap(origin_count: int, spacing: float, outcome_length: int) -> Bootstrap:
    """Chooses the block length for outcomes that may overlap.

    Args:
        origin_count: The number of origins.
        spacing: The number of steps between consecutive origins.
        outcome_length: The number of steps that each outcome spans.

    Returns:
        A bootstrap whose blocks are twice as long as the overlap, and at least the cube root of
        `origin_count`.
    """
    overlap = math.ceil(outcome_length / spacing)
    block_length = max(2 * overlap - 1, round(origin_count ** (1 / 3)))
    return _get_cached_bootstrap(origin_count, min(origin_count, block_length))
