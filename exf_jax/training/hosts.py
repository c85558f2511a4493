"""Coordination between the processes of a run, on JAX's distributed runtime."""

import faulthandler
import os
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Shaped

from exf_jax.errors import UserError
from exf_jax.training.signals import Interrupted

_MAX_MESSAGE_BYTES = 4096


def is_primary() -> bool:
    """Returns whether this is the host that writes the logs and the export."""
    return jax.process_index() == 0


def log_on_primary(message: str) -> None:
    """Writes `message` to standard error on the primary host."""
    if is_primary():
        print(message, file=sys.stderr, flush=True)


def gather(values: Shaped[np.ndarray, " size"]) -> Shaped[np.ndarray, "hosts size"]:
    """Returns every host's `values` on every host. Every host must call it."""
    if jax.process_count() == 1:
        return values[None]
    return multihost_utils.process_allgather(values)


def gather_first_error(message: str) -> str:
    """Returns the first non-empty `message` of any host, or "". Every host must call it."""
    padded = message.encode()[:_MAX_MESSAGE_BYTES].ljust(_MAX_MESSAGE_BYTES)
    gathered = gather(np.frombuffer(padded, np.uint8))
    messages = (row.tobytes().decode(errors="replace").strip() for row in gathered)
    return next(filter(None, messages), "")


def wait_for_all_hosts() -> None:
    """Waits at a barrier. A program's first collective times out if the hosts are far apart."""
    gather(np.zeros(1, np.uint32))


def is_equal_on_all_hosts(text: str) -> bool:
    """Returns whether every host passes the same `text`. Every host must call it."""
    return len(np.unique(gather(np.array([zlib.crc32(text.encode())], np.uint32)))) == 1


def run_on_primary(action: Callable[[], object]) -> None:
    """Runs `action` on the primary host while the others wait. Every host must call it.

    Raises:
        UserError: On every host, if `action` raises `UserError` or `OSError`.
    """
    message = ""
    try:
        if is_primary():
            action()
    except (UserError, OSError) as error:
        message = str(error)
    if message := gather_first_error(message):
        raise UserError(message)


@contextmanager
def start_watchdog(timeout_seconds: int) -> Iterator[Callable[[], None]]:
    """Prints all stack traces and exits unless the yielded function is called regularly.

    Heartbeats detect a dead host. This detects one that is blocked on a worker or another host.

    Args:
        timeout_seconds: The longest interval between calls. 0 disables the watchdog.
    """
    next_reset_time = 0.0

    def reset_watchdog() -> None:
        nonlocal next_reset_time
        # Each reset starts a thread, which is too slow for every step of a few milliseconds.
        if timeout_seconds and time.monotonic() >= next_reset_time:
            faulthandler.dump_traceback_later(timeout_seconds, exit=True, file=2)
            next_reset_time = time.monotonic() + timeout_seconds / 100

    reset_watchdog()
    try:
        yield reset_watchdog
    finally:
        if timeout_seconds:
            faulthandler.cancel_dump_traceback_later()


@contextmanager
def exit_on_host_failure() -> Iterator[None]:
    """In a multi-host command, reports an exception of this host alone and exits immediately.

    A normal exit would deadlock: it waits for the other hosts, which wait for this one.
    """
    try:
        yield
    except (Interrupted, UserError):  # All hosts raise these together.
        raise
    except (Exception, KeyboardInterrupt) as error:
        if jax.process_count() == 1:
            raise
        if not isinstance(error, OSError | jax.errors.JaxRuntimeError | KeyboardInterrupt):
            traceback.print_exc()
        cause = " ".join(str(error).split()) or type(error).__name__
        print(
            f"error: host {jax.process_index()} stops: {cause}. If another host failed first, its "
            "log has the cause. Run the same command on every host to resume.",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)
