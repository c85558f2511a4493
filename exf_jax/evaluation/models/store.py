"""A size-limited disk cache of forecasts, keyed by the model and by each window's content."""

import contextlib
import hashlib
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from exf_jax.evaluation.models.interface import Request
from exf_jax.forecasting.cache import get_cache_root

MAX_BYTES = 1 << 30
FILE_SUFFIX = ".v1.sqlite"
_SCHEMA = "forecasts (key BLOB PRIMARY KEY, forecast BLOB)"
_LOCK_TIMEOUT_SECONDS = 120
# SQLite keeps a small schema in the first page, whose size is at most this.
_MAX_PAGE_BYTES = 1 << 16


def get_default_directory() -> Path:
    """Returns `forecasts/` under `$EXF_JAX_CACHE`, or else under the user's cache directory."""
    return get_cache_root() / "forecasts"


def compute_window_keys(request: Request, median_only: bool) -> list[bytes]:
    """Returns, for each window, a digest of everything in `request` that affects its forecast."""
    settings = [request.horizon, request.season, request.signed, median_only]
    if request.preprocess:
        settings.append(request.may_be_price)
    prefix = np.array(settings, "<i8").tobytes()
    # NaN has many bit patterns, so it is canonicalised.
    contexts = np.where(np.isnan(request.contexts), np.nan, request.contexts).astype("<f8")
    return [hashlib.sha256(prefix + row.tobytes()).digest()[:16] for row in contexts]


class ForecastStore:
    """One SQLite file per model in `directory`. Several processes can share it.

    No method raises on an I/O error: a failed read is a cache miss, and a failed write is skipped.

    Attributes:
        directory: The directory of the files. It is created at the first write.
        max_bytes: The limit on the total size of the files.
        errors: The first error on each file, such as a read-only or full disk.
    """

    def __init__(self, directory: Path, max_bytes: int = MAX_BYTES) -> None:
        self.directory, self.max_bytes = directory, max_bytes
        self.errors: dict[Path, str] = {}

    def read(self, model_key: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Returns the records of those `keys` that are stored for `model_key`."""
        path = self._get_path(model_key)
        query = f"SELECT key, forecast FROM forecasts WHERE key IN ({','.join('?' * len(keys))})"
        with contextlib.suppress(OSError, sqlite3.Error):
            if path.exists():
                with contextlib.suppress(OSError):  # A read-only store can still be read.
                    os.utime(path)  # The modification time orders the eviction.
                with _open_transaction(path) as connection:
                    return dict(connection.execute(query, keys))
        return {}

    def write(self, model_key: str, records: Mapping[bytes, bytes]) -> None:
        """Stores `records`, and evicts the least recently used data beyond `max_bytes`."""
        path = self._get_path(model_key)
        if path in self.errors:
            return
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with _open_transaction(path) as connection:
                connection.execute("PRAGMA auto_vacuum = FULL")  # Deletions then shrink the file.
                connection.execute(f"CREATE TABLE IF NOT EXISTS {_SCHEMA}")
                connection.executemany("REPLACE INTO forecasts VALUES (?, ?)", records.items())
                self._evict_oldest_records(connection)
            self._evict_other_files(path)
        except (OSError, sqlite3.Error) as error:
            self.errors[path] = getattr(error, "strerror", None) or str(error)

    def _get_path(self, model_key: str) -> Path:
        return self.directory / (re.sub(r"[^\w.-]", "_", model_key) + FILE_SUFFIX)

    def _evict_oldest_records(self, connection: sqlite3.Connection) -> None:
        size_query = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        delete_oldest_tenth = (
            "DELETE FROM forecasts WHERE rowid IN (SELECT rowid FROM forecasts ORDER BY rowid "
            "LIMIT (SELECT count(*) / 10 + 1 FROM forecasts))"
        )
        while connection.execute(size_query).fetchone()[0] > self.max_bytes:
            if not connection.execute(delete_oldest_tenth).rowcount:
                break

    def _evict_other_files(self, active_path: Path) -> None:
        statuses = {}
        for path in self.directory.glob(f"*{FILE_SUFFIX}"):
            # Another process may evict a file first. A file with another schema is not ours.
            with contextlib.suppress(OSError), path.open("rb") as file:
                if _SCHEMA.encode() in file.read(_MAX_PAGE_BYTES):
                    statuses[path] = path.stat()
        total_bytes = sum(status.st_size for status in statuses.values())
        for path in sorted(statuses, key=lambda path: statuses[path].st_mtime_ns):
            if total_bytes > self.max_bytes and path != active_path:
                path.unlink(missing_ok=True)
                total_bytes -= statuses[path].st_size


@contextlib.contextmanager
def _open_transaction(path: Path) -> Iterator[sqlite3.Connection]:
    connection = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)
    with contextlib.closing(connection), connection:
        yield connection
