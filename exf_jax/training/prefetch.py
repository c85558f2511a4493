"""Generates batches and transfers them to the devices on a background thread."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor

import jax

from data_gen.shard import Shard

# At least the generator's block size, or the queue empties between blocks.
PREFETCH_DEPTH = 32


class BatchPrefetcher:
    """Keeps `PREFETCH_DEPTH` batches in flight, in order.

    Args:
        stream: This host's batches from `start_step` on. `close` closes it.
        transfer: Moves one batch to the devices.
        start_step: The index of the first batch.
    """

    def __init__(
        self,
        stream: Generator[Shard, None, None],
        transfer: Callable[[Shard], jax.Array],
        start_step: int,
    ) -> None:
        self._stream, self._transfer, self.next_step = stream, transfer, start_step
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="prefetch")
        self._futures = deque(self._executor.submit(self._load) for _ in range(PREFETCH_DEPTH))

    def get_batch(self) -> jax.Array:
        """Returns the batch with index `next_step`, and blocks until it is available.

        Raises:
            ChildProcessError: If a worker process died.
        """
        batch = self._futures.popleft().result()
        self._futures.append(self._executor.submit(self._load))
        self.next_step += 1
        return batch

    def close(self) -> None:
        """Stops the thread and any worker processes."""
        self._executor.shutdown(cancel_futures=True)
        self._stream.close()

    def _load(self) -> jax.Array:
        try:
            batch = next(self._stream)
        except RuntimeError as error:  # Grain raises this when a worker process dies.
            raise ChildProcessError(
                f"a data worker failed ({error}): "
                "run the same command to resume from the last checkpoint"
            ) from error
        return self._transfer(batch)
