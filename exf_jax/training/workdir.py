"""A run's directory, on a file system or in a bucket: its lock, `run.json` and its files."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import fsspec

from exf_jax.errors import UserError
from exf_jax.files import write_atomically
from exf_jax.training import locks
from exf_jax.training.config import check_same_run

# Version 2 replaced the checkpoints' sum of words with CRC-32. Version 1 is still read.
FORMAT_VERSION = 2
RUN, METRICS, CHECKPOINTS, EXPORT = "run.json", "metrics.jsonl", "checkpoints", "export"


class Workdir:
    """The files of one run.

    Buckets do not support the appends that logs need. So for a URL, files are written under a
    temporary `local_path` and copied by `upload`. Orbax writes to `checkpoint_path` directly.

    Args:
        location: A directory, or a gs:// or file:// URL.

    Raises:
        UserError: If `location` is empty or has another protocol.
    """

    def __init__(self, location: str | PathLike[str]) -> None:
        self.name = str(location).rstrip("/") or str(location)
        protocol, _ = fsspec.core.split_protocol(self.name)
        if not self.name or protocol not in (None, "gs", "file"):
            raise UserError(f"cannot train in {self.name!r}: name a directory or a gs:// path")
        self._is_url, self._is_bucket = protocol is not None, protocol == "gs"
        if self._is_url:
            self._filesystem, self._root = fsspec.url_to_fs(self.name, use_listings_cache=False)
        else:
            self._filesystem = fsspec.filesystem("file")
            self._root = str(Path(location).expanduser().resolve())
        self.checkpoint_path = f"{self.name if self._is_bucket else self._root}/{CHECKPOINTS}"
        self.local_path = Path(self._root)
        self._uploaded_versions: dict[Path, tuple[int, int]] = {}

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Excludes other runs, and prepares `local_path`. Only the primary host calls it.

        Raises:
            UserError: If the directory is not writable, or another run holds the lock.
        """
        with ExitStack() as stack:
            try:
                self._filesystem.makedirs(self._root, exist_ok=True)
                stack.enter_context(self._acquire_lock())
            except OSError as error:
                raise UserError(
                    f"cannot write to {self.name} ({error.strerror or error}): "
                    "choose another --workdir"
                ) from error
            if self._is_url:
                self.local_path = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                for name in filter(self._exists, (RUN, METRICS)):
                    (self.local_path / name).write_bytes(self.read_bytes(name))
            # A killed run can leave the staging directories of `write_atomically`.
            for name in (RUN, EXPORT) if self.is_registered() else ():
                for staging_directory in self.local_path.glob(f".{name}.{'?' * 8}"):
                    shutil.rmtree(staging_directory, ignore_errors=True)
            yield

    def register(
        self, config: dict[str, Any], data_fingerprints: Mapping[str, str]
    ) -> dict[str, Any] | None:
        """Writes `run.json`, after checking that this call continues any existing run.

        Args:
            config: The config, as JSON values.
            data_fingerprints: A digest of each data source's content, by the source's name.

        Returns:
            The previous config, or None for a new run.

        Raises:
            UserError: If the config or the data has changed, or the directory has other contents
                under the names that a run writes.
        """
        previous = self._read_run_file()
        if previous is not None:
            check_same_run(previous["config"], config, self.name)
            for name, fingerprint in previous.get("data_fingerprints", {}).items():
                if data_fingerprints.get(name) != fingerprint:
                    raise UserError(
                        f"the data of config.corpus.sources.{name} has changed since the run in "
                        f"{self.name} started: restore it, or choose another --workdir"
                    )
        elif existing := [name for name in (METRICS, CHECKPOINTS, EXPORT) if self._exists(name)]:
            raise UserError(
                f"{self.name} contains {existing[0]} but no {RUN}, so it is not a run to resume: "
                "choose another --workdir"
            )
        record = {
            "format_version": FORMAT_VERSION,
            "config": config,
            "data_fingerprints": dict(data_fingerprints),
        }
        with write_atomically(self.local_path / RUN, overwrite=True) as temporary_path:
            temporary_path.write_text(json.dumps(record, indent=2) + "\n")
        self.upload()
        return previous and previous["config"]

    def is_registered(self) -> bool:
        """Returns whether `run.json` exists."""
        return self._exists(RUN)

    def read_bytes(self, name: str) -> bytes:
        """Reads the file at the relative path `name`."""
        return self._filesystem.cat_file(f"{self._root}/{name}")

    def upload(self) -> None:
        """Copies the changed files under `local_path` to the URL, if there is one."""
        if not self._is_url:
            return
        for path in filter(Path.is_file, sorted(self.local_path.rglob("*"))):
            version = (path.stat().st_mtime_ns, path.stat().st_size)
            if self._uploaded_versions.get(path) != version:
                target = f"{self._root}/{path.relative_to(self.local_path).as_posix()}"
                self._filesystem.makedirs(target.rpartition("/")[0], exist_ok=True)
                self._filesystem.put_file(str(path), target)
                self._uploaded_versions[path] = version

    def list_saved_steps(self) -> list[int]:
        """Returns the steps of the committed checkpoints, in ascending order."""
        if not self._exists(CHECKPOINTS):
            return []
        # Orbax commits a save by renaming its directory or, in a bucket, by adding a marker file.
        marker = "/commit_success.txt" if self._is_bucket else ""
        paths = self._filesystem.ls(f"{self._root}/{CHECKPOINTS}", detail=False)
        names = filter(str.isdigit, (path.rstrip("/").rpartition("/")[2] for path in paths))
        return sorted(int(name) for name in names if self._exists(f"{CHECKPOINTS}/{name}{marker}"))

    def quarantine_checkpoint(self, step: int) -> str:
        """Moves a checkpoint to where Orbax neither loads nor deletes it, and returns that path."""
        self._filesystem.makedirs(f"{self._root}/damaged", exist_ok=True)
        name = f"damaged/{step}"
        while self._exists(name):
            name += "-again"
        source = f"{self._root}/{CHECKPOINTS}/{step}"
        self._filesystem.mv(source, f"{self._root}/{name}", recursive=True)
        return f"{self.name}/{name}"

    def _acquire_lock(self) -> AbstractContextManager[None]:
        if self._is_url:
            return locks.acquire_lease(self._filesystem, f"{self._root}/lease", self.name)
        return locks.acquire_file_lock(f"{self._root}/lock", self.name)

    def _exists(self, name: str) -> bool:
        # Not fsspec's `exists`, which reports a network error as a missing file.
        try:
            self._filesystem.info(f"{self._root}/{name}")
        except FileNotFoundError:
            return False
        return True

    def _read_run_file(self) -> dict[str, Any] | None:
        if not self.is_registered():
            return None
        try:
            record = json.loads(self.read_bytes(RUN))
            is_newer = record["format_version"] > FORMAT_VERSION
            record["config"] = dict(record["config"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self.name}/{RUN} is not a run's record ({error!r}): choose another --workdir"
            ) from error
        if is_newer:
            raise UserError(f"{self.name} was written by a newer exf-jax: upgrade to resume it")
        return record
