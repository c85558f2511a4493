"""The Grain stream. Each shard of each step is a pure function of `(seed, step, shard)`.

NumPy is efficient only on thousands of rows per call, so a shard is generated for a block of
consecutive steps at once. The block size depends on the corpus alone.
"""

import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from data_gen.corpus import Corpus
from data_gen.shard import Shard, Windows
from data_gen.windows import sample_windows

MAX_BLOCK_POINTS = 4_000_000
MAX_BLOCK_STEPS = 32
SHARED_MEMORY_DIRECTORY = Path("/dev/shm")
_TRAINING_STREAM, _VALIDATION_STREAM = 0, 1
_ELEMENT_COUNT = 2**48  # Effectively infinite.


def get_block_step_count(corpus: Corpus) -> int:
    """Returns the number of consecutive steps that are generated at once."""
    return int(np.clip(MAX_BLOCK_POINTS // _count_shard_points(corpus), 1, MAX_BLOCK_STEPS))


def make_block(corpus: Corpus, seed: int, block: int, shard: int) -> Shard:
    """Generates a shard for the `get_block_step_count` steps of `block`, along a leading axis."""
    return _sample_buckets(
        corpus, seed, (_TRAINING_STREAM, block, shard), get_block_step_count(corpus)
    )


def make_shard(corpus: Corpus, seed: int, step: int, shard: int) -> Shard:
    """Generates one shard of one training step.

    Args:
        corpus: The distribution.
        seed: The run's seed.
        step: The step index.
        shard: The index of the shard in the global batch.

    Returns:
        One `Windows` per bucket.
    """
    block, offset = divmod(step, get_block_step_count(corpus))
    return _select_step(make_block(corpus, seed, block, shard), offset)


def make_validation_shards(corpus: Corpus, count: int) -> list[Shard]:
    """Generates `count` fixed shards from a random stream that no training seed uses."""
    return [
        _select_step(_sample_buckets(corpus, 0, (_VALIDATION_STREAM, shard), 1), 0)
        for shard in range(count)
    ]


def stream(
    corpus: Corpus, seed: int, shards: Sequence[int], start_step: int = 0, workers: int = 0
) -> Generator[Shard, None, None]:
    """Generates training batches indefinitely.

    Args:
        corpus: The distribution.
        seed: The run's seed.
        shards: The indices of this host's shards.
        start_step: The first step.
        workers: Number of worker processes; 0 generates in the calling thread. Workers are
            spawned, so the main module needs an `if __name__ == "__main__"` guard.

    Yields:
        Each step's `shards`, stacked along a leading axis.
    """
    import grain  # Deferred because Grain imports JAX.

    _ = corpus.opened_sources  # Pickled with the corpus, so every worker expects the same files.
    step_count = get_block_step_count(corpus)
    first_block, first_offset = divmod(start_step, step_count)
    buffer_size = max(2, -(-len(shards) // max(workers, 1)))
    pending_block_count = len(shards) + workers * (buffer_size + 2)
    use_pipe = workers > 0 and not _fits_shared_memory(corpus, pending_block_count)
    dataset = (
        grain.MapDataset.range(_ELEMENT_COUNT)
        .map(_BlockGenerator(corpus, seed, tuple(shards), first_block, use_pipe))
        .to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    )
    if workers:
        dataset = dataset.mp_prefetch(
            grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=buffer_size),
            worker_init_fn=_initialise_worker,
        )
    iterator = iter(dataset)
    try:
        while True:
            elements = [next(iterator) for _ in shards]
            blocks = stack_shards([e.block if use_pipe else e for e in elements], axis=1)
            del elements  # Releases their shared memory.
            for offset in range(first_offset, step_count):
                yield _select_step(blocks, offset)
            first_offset = 0
    finally:
        iterator.close()


def stack_shards(shards: Sequence[Shard], axis: int = 0) -> Shard:
    """Stacks the corresponding arrays of `shards` along a new `axis`."""

    def stack_windows(windows: Sequence[Windows]) -> Windows:
        fields = (field for field in zip(*windows, strict=True) if field[0] is not None)
        return Windows(*(np.stack([np.asarray(a) for a in field], axis) for field in fields))

    return tuple(stack_windows(windows) for windows in zip(*shards, strict=True))


class _PickledBlock:
    """A leaf to Grain, which therefore sends it through a pipe instead of shared memory."""

    def __init__(self, block: Shard) -> None:
        self.block = block


@dataclass(frozen=True)
class _BlockGenerator:
    corpus: Corpus
    seed: int
    shards: tuple[int, ...]
    first_block: int
    use_pipe: bool

    def __call__(self, index: int) -> Shard | _PickledBlock:
        block_offset, shard_index = divmod(index, len(self.shards))
        block_index = self.first_block + block_offset
        block = make_block(self.corpus, self.seed, block_index, self.shards[shard_index])
        return _PickledBlock(block) if self.use_pipe else block


def _count_shard_points(corpus: Corpus) -> int:
    return sum(b.rows * (b.context + corpus.futures * b.horizon) for b in corpus.buckets)


def _fits_shared_memory(corpus: Corpus, block_count: int) -> bool:
    """Overflowing /dev/shm, 64 MB by default in Docker, kills a worker with SIGBUS."""
    if not SHARED_MEMORY_DIRECTORY.is_dir():
        return True
    block_bytes = np.float32().nbytes * get_block_step_count(corpus) * _count_shard_points(corpus)
    return shutil.disk_usage(SHARED_MEMORY_DIRECTORY).free > 2 * block_count * block_bytes


def _initialise_worker(_worker_index: int, _worker_count: int) -> None:
    """Ties the worker's lifetime to the trainer's, which needs batches until it has saved."""
    trainer = multiprocessing.parent_process()
    if trainer is None:
        return

    def exit_with_trainer() -> None:
        trainer.join()
        os._exit(1)

    threadpool_limits(1)  # Otherwise every worker starts one BLAS thread per core.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=exit_with_trainer, daemon=True).start()


@cache
def _raise_mmap_threshold() -> None:
    """Frees one large allocation, after which glibc reuses memory for smaller ones.

    See the dynamic mmap threshold in mallopt(3). Without it, page faults on temporary arrays take
    a quarter of the generator's time.
    """
    np.empty(30 * 2**20, np.uint8)


def _sample_buckets(corpus: Corpus, seed: int, key: tuple[int, ...], copy_count: int) -> Shard:
    _raise_mmap_threshold()
    rng = np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))
    return tuple(sample_windows(rng, corpus, bucket, copy_count) for bucket in corpus.buckets)


def _select_step(block: Shard, offset: int) -> Shard:
    return tuple(windows.map(itemgetter(offset)) for windows in block)
