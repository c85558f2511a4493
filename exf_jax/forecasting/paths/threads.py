"""Runs NumPy work on several cores."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_Item = TypeVar("_Item")

_MAX_THREAD_COUNT = 4


def run_in_threads(function: Callable[[_Item], None], items: Sequence[_Item]) -> None:
    """Calls `function` on each of `items`, concurrently, and raises the first exception."""
    if len(items) == 1:
        function(items[0])
        return
    # Small products from several threads queue for OpenBLAS's own threads, which is very slow.
    with (
        _get_thread_controller().limit(limits=1, user_api="blas"),
        ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREAD_COUNT)) as pool,
    ):
        list(pool.map(function, items))


@functools.cache
def _get_thread_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
