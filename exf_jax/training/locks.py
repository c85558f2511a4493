"""Mutual exclusion for a workdir. Both kinds of lock expire when their process is killed.

Without it, a resubmitted job and its still-running predecessor would each delete the other's
unfinished checkpoint, because Orbax removes temporary directories when it starts.
"""

import os
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock
from fsspec import AbstractFileSystem

from exf_jax.errors import UserError

RENEWAL_SECONDS = 5.0
_MAX_MISSED_RENEWALS = 4


@contextmanager
def acquire_file_lock(path: str, workdir: str) -> Iterator[None]:
    """Holds the operating system's lock on `path`.

    Raises:
        UserError: If another process holds it. The message names `workdir`.
    """
    try:
        lock = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise _make_locked_error(workdir) from None
    with lock:
        yield


@contextmanager
def acquire_lease(filesystem: AbstractFileSystem, path: str, workdir: str) -> Iterator[None]:
    """Holds a lease in a bucket, which has no locks, by rewriting the object `path` periodically.

    Another process polls the object for a change, so no two clocks are compared.

    Raises:
        UserError: If another process is renewing the lease. The message names `workdir`.
    """
    if filesystem.exists(path):
        if _is_being_renewed(filesystem, path):
            raise _make_locked_error(workdir)
        filesystem.rm_file(path)
    owner_id = uuid.uuid4().bytes
    try:
        filesystem.pipe_file(path, owner_id, mode="create")
    except FileExistsError:
        raise _make_locked_error(workdir) from None

    released = threading.Event()

    def renew_lease() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with suppress(Exception):  # Bucket errors have no common type. The next cycle retries.
                if not filesystem.cat_file(path).startswith(owner_id):
                    # The lease expired, so any further write could corrupt the new owner's run.
                    print(f"error: another run has taken over {workdir}", file=sys.stderr)
                    os._exit(1)
                filesystem.pipe_file(path, owner_id + uuid.uuid4().bytes)

    renewal_thread = threading.Thread(target=renew_lease, daemon=True)
    renewal_thread.start()
    try:
        yield
    finally:
        released.set()
        renewal_thread.join()
        filesystem.rm_file(path)


def _is_being_renewed(filesystem: AbstractFileSystem, path: str) -> bool:
    initial_contents = filesystem.cat_file(path)
    for _ in range(_MAX_MISSED_RENEWALS):
        time.sleep(RENEWAL_SECONDS)
        if filesystem.cat_file(path) != initial_contents:
            return True
    return False


def _make_locked_error(workdir: str) -> UserError:
    return UserError(f"another run is training in {workdir}: stop it, or choose another --workdir")
