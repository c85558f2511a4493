"""Assigns series of any lengths to passes of the network, in a bounded number of shapes.

Each distinct shape is compiled once, so lengths and row counts are rounded up to buckets.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from exf_jax.errors import UserError
from exf_jax.forecasting.series import Indices
from exf_jax.model import ModelConfig

MAX_ROW_PADDING = 0.1
MAX_GROUP_BYTES = 16 << 30
# From this size on, a pass costs more than a compilation saves: row counts are rounded more finely,
# and `Forecaster` caches the padding's states.
LARGE_MODEL_WEIGHTS = 25_000_000

# Context buckets are a factor of √2 apart, and 17 patches of 16 hold a trading year.
_PATCH_BUCKETS = np.unique(np.round(17 * np.sqrt(2) ** np.arange(-8, 41)).astype(int))
# Tokens in a pass: near the cache size on a CPU, and enough to saturate an accelerator.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 2560, 20480
# Costs in multiply-adds, for choosing between plans: preparing one more shape, and, for each
# weight, reading it once more.
_SHAPE_COST = 1e10
_PASS_COST = 40


class Pass(NamedTuple):
    """One call of the network: which series, and the shape that they are padded to."""

    series: Indices
    rows: int
    context: int
    horizon: int
    group_ids: Int[np.ndarray, " rows"] | None = None


def plan_passes(
    config: ModelConfig,
    weights: int,
    lengths: Int[np.ndarray, " series"],
    horizon: int,
    groups: Int[np.ndarray, " series"] | None,
) -> Iterator[Pass]:
    """Puts each series in one pass, with the rest of its group. `weights` is the model's size."""
    future = int(_round_patches(config.count_patches(horizon), config.max_output_patches))
    patches = _round_patches(-(-lengths // config.patch_size), config.context_tokens)
    is_alone = np.ones(len(lengths), bool)
    if groups is not None and len(groups):
        sizes = np.bincount(groups)
        is_alone = sizes[groups] == 1
        longest = np.zeros_like(sizes)
        np.maximum.at(longest, groups, patches)
        patches = longest[groups]
        _check_group_sizes(config, sizes, longest + 1 + future)

    tokens = _CPU_TOKENS if jax.default_backend() == "cpu" else _ACCELERATOR_TOKENS
    for mask, is_grouped in ((is_alone, False), (~is_alone, True)):
        for context, members in _bucket_by_length(np.flatnonzero(mask), patches, weights):
            limit = 2 ** max(round(math.log2(tokens / (context + 1 + future))), 0)
            shape = (context * config.patch_size, future * config.patch_size)
            if is_grouped and groups is not None:
                for series, ids in _pack_groups(members, groups, limit):
                    yield Pass(series, len(ids), *shape, ids)
                continue
            counts = _choose_row_counts(len(members), limit, weights)
            for stop, rows in zip(itertools.accumulate(counts), counts, strict=True):
                # Without a padding cache, one row costs the same at any length.
                is_one_shape = rows == 1 and weights < LARGE_MODEL_WEIGHTS
                width = config.context_length if is_one_shape else shape[0]
                yield Pass(members[stop - rows : stop], rows, width, shape[1])


def estimate_token_bytes(config: ModelConfig) -> int:
    """An upper estimate of the working memory that each token of a pass takes."""
    return 4 * (config.d_ff + 8 * config.d_model)


def _round_patches(patches: Int[np.ndarray, "..."] | int, limit: int) -> Int[np.ndarray, "..."]:
    return np.minimum(_PATCH_BUCKETS[np.searchsorted(_PATCH_BUCKETS, patches)], limit)


def _bucket_by_length(
    series: Indices, patches: Int[np.ndarray, " series"], weights: int
) -> Iterator[tuple[int, Indices]]:
    """Groups series by context bucket. One too small to repay a compilation joins a longer one."""
    buckets, counts = np.unique(patches[series], return_counts=True)
    retained: list[int] = []
    for bucket, count in zip(buckets[::-1].tolist(), counts[::-1].tolist(), strict=True):
        if not retained or count * (retained[0] - bucket) * weights > _SHAPE_COST:
            retained.insert(0, bucket)
    bucket_indices = np.searchsorted(retained, patches[series])
    for index, bucket in enumerate(retained):
        yield bucket, series[bucket_indices == index]


def _choose_row_counts(total: int, limit: int, weights: int) -> list[int]:
    """The row count of each pass, such that under `MAX_ROW_PADDING` of all rows are padding."""
    if weights >= LARGE_MODEL_WEIGHTS:
        full_count, remainder = divmod(total, limit)
        return [limit] * full_count + ([_round_rows(remainder)] if remainder else [])
    plans = (
        _split_into_powers_of_two(total, limit >> halvings)
        for halvings in range(limit.bit_length())
    )
    return min(plans, key=lambda p: len(p) * _PASS_COST * weights + len(set(p)) * _SHAPE_COST)


def _split_into_powers_of_two(total: int, size: int) -> list[int]:
    counts: list[int] = []
    remaining = total
    while remaining > 0:
        full_count, remainder = divmod(remaining, size)
        passes = full_count + (remainder > 0 and size - remainder < MAX_ROW_PADDING * total)
        counts += [size] * passes
        remaining -= size * passes
        size //= 2
    return counts


def _pack_groups(
    series: Indices, groups: Int[np.ndarray, " series"], limit: int
) -> Iterator[tuple[Indices, Int[np.ndarray, " rows"]]]:
    """Packs whole groups into passes. Each padding row is a group of its own."""
    series = series[np.argsort(groups[series], kind="stable")]
    _, firsts, sizes = np.unique(groups[series], return_index=True, return_counts=True)
    ends, first_members = firsts + sizes, np.repeat(firsts, sizes)
    start = 0
    while start < len(series):
        after = np.searchsorted(ends, [start, start + limit], side="right")
        stop = int(ends[max(after[0], after[1] - 1)])
        ids = np.arange(_round_rows(stop - start), dtype=np.int32)
        ids[: stop - start] = first_members[start:stop] - start
        yield series[start:stop], ids
        start = stop


def _round_rows(rows: int) -> int:
    """Rounds up to one of eight sizes in each doubling, 9% apart."""
    return math.floor(2 ** (math.ceil(8 * math.log2(rows)) / 8))


def _check_group_sizes(
    config: ModelConfig, sizes: Int[np.ndarray, " groups"], tokens: Int[np.ndarray, " groups"]
) -> None:
    largest = np.argmax(sizes * tokens)
    limit = MAX_GROUP_BYTES // (estimate_token_bytes(config) * tokens[largest])
    if sizes[largest] > limit:
        raise UserError(
            f"a group has {sizes[largest]:,} series, but at this length and horizon only "
            f"{limit:,} fit in {MAX_GROUP_BYTES >> 30} GiB: split it into smaller groups"
        )
