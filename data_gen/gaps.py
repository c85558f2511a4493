"""Missing values in a context. As in real data, they are removed before scaling."""

import numpy as np
from jaxtyping import Bool, Int

from data_gen.corpus import Corpus

Lengths = Int[np.ndarray, "rows 1"]
Ages = Int[np.ndarray, " context"]  # Steps before the last value of the context.
Mask = Bool[np.ndarray, "rows context"]

MAX_SPAN_FRACTION = 0.25  # rho in the report's Eq. 9.
WEEKEND_SHARE = 0.1
RESUMED_SHARE = 0.4


def sample_missing_mask(
    rng: np.random.Generator, corpus: Corpus, length: Int[np.ndarray, " rows"], padded_length: int
) -> Mask:
    """Samples which values are missing.

    Args:
        rng: The random generator.
        corpus: Supplies the share of rows with each type of gap.
        length: Each row's context length.
        padded_length: The bucket's context length.

    Returns:
        True at the left padding and in the gaps.
    """
    age = np.arange(padded_length)[::-1]
    mask = age >= length[:, None]
    gap_types = [(corpus.masked_span, sample_masked_span)]
    if not corpus.report_only:
        gap_types += [(corpus.holes, sample_holes), (corpus.trailing_gap, sample_trailing_gap)]
    for share, sample_gap in gap_types:
        rows = np.flatnonzero(rng.random(len(length)) < share)
        mask[rows] |= sample_gap(rng, length[rows, None], age)
    return mask


def sample_masked_span(rng: np.random.Generator, length: Lengths, age: Ages) -> Mask:
    """Samples Eq. 9: one span of uniform position and width, at most a quarter of `length`."""
    width = rng.integers(1, np.maximum(MAX_SPAN_FRACTION * length, 1).astype(int) + 1)
    min_age = rng.integers(length - width + 1)
    return (age >= min_age) & (age < min_age + width)


def sample_holes(rng: np.random.Generator, length: Lengths, age: Ages) -> Mask:
    """Samples independent missing steps, or the weekends of a calendar-day series."""
    rate = np.exp(rng.uniform(np.log(0.005), np.log(0.5), length.shape))
    is_scattered = rng.random((len(length), len(age))) < rate
    is_weekend = (age + rng.integers(7, size=length.shape)) % 7 < 2
    return np.where(rng.random(length.shape) < WEEKEND_SHARE, is_weekend, is_scattered)


def sample_trailing_gap(rng: np.random.Generator, length: Lengths, age: Ages) -> Mask:
    """Samples a publication delay or a trading halt, at the end or a few steps before it."""
    width = np.exp(rng.uniform(0, np.log(1 + length / 5))).astype(int)
    min_age = rng.geometric(0.4, length.shape) * (rng.random(length.shape) < RESUMED_SHARE)
    return (age >= min_age) & (age < min_age + width)
