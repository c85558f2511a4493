"""glibc allocator settings for commands that run large programs on a CPU."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks. Call it before JAX's first computation.

    XLA allocates a program's scratch space on each call. glibc maps any block over 32 MB anew, and
    the page faults take about a third of a small model's training step. The setting is global, so
    only commands call this, never library functions.
    """
    import jax  # Deferred, so that data workers and `exf --help` do not load it.

    if tune_glibc():
        # Only the main thread's arena can hold a block over 64 MB, so CPU programs start there.
        # A single arena for all threads would also work, but compilation fragments it.
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def tune_glibc() -> bool:
    """Disables `mmap` and trimming in `malloc`, and returns whether this process uses glibc."""
    if not _is_glibc():
        return False
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    mallopt(_M_TOP_PAD, 64 << 20)
    return True


def release_freed_memory() -> None:
    """Returns free pages to the system. Otherwise each save's threads increase fragmentation."""
    if _is_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
