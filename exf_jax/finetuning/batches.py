"""The training stream: the user's windows, with synthetic ones against catastrophic forgetting."""

import itertools
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float32

from data_gen import pipeline
from data_gen.corpus import Corpus
from data_gen.kernel_synth import LENGTH
from data_gen.shard import Bucket, Shard, Windows
from exf_jax.finetuning.windows import WindowPool


@dataclass(frozen=True)
class BatchSource:
    """Generates each shard as a pure function of `(seed, step, shard)`.

    Attributes:
        pools: The user's windows. Consecutive steps draw from them in rotation.
        row_count: The most rows from a pool in a shard. Groups are never divided.
        mixup_share: The share of the rows that are mixed with another. Groups are never mixed.
        shape: The context length and the horizon.
        corpus: The synthetic windows that are added to each shard, if any.
        seed: The run's seed.
    """

    pools: Sequence[WindowPool]
    row_count: int
    mixup_share: float
    shape: tuple[int, int]
    corpus: Corpus | None
    seed: int

    def make_stream(
        self, shards: Sequence[int], start_step: int, worker_count: int
    ) -> Generator[Shard, None, None]:
        """Implements `TrainingJob.make_stream`."""
        with ExitStack() as stack:
            synthetic: Any = itertools.repeat(())
            if self.corpus:
                stream = pipeline.stream(self.corpus, self.seed, shards, start_step, worker_count)
                synthetic = stack.enter_context(closing(stream))
            for step in itertools.count(start_step):
                real = pipeline.stack_shards([self._make_shard(step, shard) for shard in shards])
                yield (*real, *next(synthetic))

    def _make_shard(self, step: int, shard: int) -> Shard:
        rng = np.random.default_rng([self.seed, step, shard])
        pool = self.pools[step % len(self.pools)]
        count = self.row_count // pool.group_size
        windows, _ = pool.sample_windows(count, self.shape, rng).normalize()
        if pool.group_size == 1 and self.mixup_share:
            indices, lengths = rng.integers(len(pool), size=count), np.full(count, self.shape[0])
            partners, _ = pool.extract_windows(indices, lengths, self.shape, rng).normalize()
            weights = rng.uniform(0, 0.5, count) * (rng.random(count) < self.mixup_share)
            windows = mix_windows(windows, partners, weights.astype(np.float32))
        return (windows,)


def mix_windows(
    windows: Windows, partners: Windows, weights: Float32[np.ndarray, " rows"]
) -> Windows:
    """Returns convex combinations of scaled windows, as in Chronos's TSMixup.

    A combination has the dynamics of the data and a new shape, so the network cannot memorise it.

    Args:
        windows: Ungrouped rows.
        partners: The row to combine each with.
        weights: The weight of each partner. A row stays unchanged where its weight is 0, or where
            its partner lacks any of its observed values.

    Returns:
        Windows with the missing values of `windows`.
    """
    context = (1 - weights[:, None]) * windows.context + weights[:, None] * partners.context
    target = (1 - weights[:, None, None]) * windows.target + weights[
        :, None, None
    ] * partners.target
    is_complete = (np.isnan(context) == np.isnan(windows.context)).all(axis=1)
    is_complete &= (np.isnan(target) == np.isnan(windows.target)).all(axis=(1, 2))
    return Windows(
        np.where(is_complete[:, None], context, windows.context),
        np.where(is_complete[:, None, None], target, windows.target),
    )


def make_synthetic_corpus(
    metadata: Mapping[str, Any], row_count: int, shape: tuple[int, int]
) -> Corpus | None:
    """Creates a one-bucket corpus with the prior that the starting model was pretrained on.

    Args:
        metadata: The starting model's metadata. If it records no prior, the default applies.
        row_count: The bucket's rows.
        shape: The bucket's context length and horizon.

    Returns:
        The corpus, or None if `row_count` is 0.
    """
    if not row_count:
        return None
    while "started_from" in metadata:
        metadata = metadata["started_from"]
    recorded = metadata.get("config", {}).get("corpus", {})
    # Never `sources`: they name code and files that a downloaded checkpoint must not select.
    options = {"prior": recorded["prior"]} if "prior" in recorded else {}
    if sum(shape) > LENGTH:
        options["kernel_synth"] = 0.0
    return Corpus(buckets=(Bucket(*shape, row_count),), futures=2, **options)
