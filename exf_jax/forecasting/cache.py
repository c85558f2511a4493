"""Enables JAX's persistent compilation cache, so that a second process starts quickly."""

import contextlib
import functools
import os
from pathlib import Path

import filelock
import jax
import platformdirs
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache import compilation_cache

MAX_BYTES = 1 << 30

_LOCK_TIMEOUT_SECONDS = 2


def get_cache_root() -> Path:
    """Returns `$EXF_JAX_CACHE`, or else the user's cache directory for exf-jax."""
    return Path(os.environ.get("EXF_JAX_CACHE") or platformdirs.user_cache_path("exf-jax", False))


@functools.cache
def enable_compilation_cache() -> None:
    """Points JAX at the user's cache directory, once for each process.

    It does nothing if the caller has set `jax_compilation_cache_dir`, has disabled the cache, or
    cannot write to the directory.
    """
    is_configured = jax.config.jax_compilation_cache_dir is not None  # type: ignore[attr-defined]
    if is_configured or not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return
    directory = get_cache_root() / "compiled"
    with contextlib.suppress(OSError):  # Includes a timeout of the lock.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        remove_corrupt_entries(directory)
    if os.access(directory, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()  # JAX reads these settings only at its first compilation.


def remove_corrupt_entries(directory: Path) -> None:
    """Deletes entries whose write was interrupted, which JAX itself never replaces.

    Only entries modified since the previous check are decompressed.
    """
    marker = directory / ".verified"
    with filelock.FileLock(directory / ".lockfile", timeout=_LOCK_TIMEOUT_SECONDS):  # JAX's lock.
        verified_time = marker.stat().st_mtime_ns if marker.exists() else 0
        for entry in directory.glob("*-cache"):
            # JAX writes this file second, and fails on every later write if it is absent.
            access_time_file = entry.with_name(entry.name.removesuffix("cache") + "atime")
            is_new = entry.stat().st_mtime_ns >= verified_time
            if not access_time_file.exists() or (is_new and not _is_complete(entry)):
                entry.unlink()
                access_time_file.unlink(missing_ok=True)
        marker.touch()


def _is_complete(entry: Path) -> bool:
    try:
        return bool(decompress_executable(entry.read_bytes()))
    except Exception:  # The error's type depends on which compression library is installed.
        return False
