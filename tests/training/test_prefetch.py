import itertools
import threading
from contextlib import closing

import pytest

from exf_jax.training.prefetch import PREFETCH_DEPTH, BatchPrefetcher


def test_batches_are_transferred_in_advance_and_arrive_in_order():
    is_queue_full, transfer_threads = threading.Event(), set()

    def transfer(step):
        transfer_threads.add(threading.current_thread())
        if step == PREFETCH_DEPTH - 1:
            is_queue_full.set()
        return -step

    with closing(BatchPrefetcher((step for step in itertools.count()), transfer, 0)) as prefetcher:
        assert is_queue_full.wait(60)
        assert [prefetcher.get_batch() for _ in range(100)] == [-step for step in range(100)]
    assert threading.current_thread() not in transfer_threads


def test_a_worker_failure_is_raised_at_its_batch():
    def generate_batches():
        yield 1
        raise RuntimeError("exit code -9")

    with closing(BatchPrefetcher(generate_batches(), int, 0)) as prefetcher:
        assert prefetcher.get_batch() == 1
        with pytest.raises(ChildProcessError, match=r"a data worker failed \(exit code -9\)"):
            prefetcher.get_batch()
