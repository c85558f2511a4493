"""Orbax checkpoints of the training state, with checksums and recovery from corruption."""

import functools
import json
import logging
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
import orbax.checkpoint.experimental.v1 as ocp
from jax.experimental import multihost_utils

from exf_jax.allocator import release_freed_memory
from exf_jax.checksums import CRC32_KEY, VERSION_1_KEY, compute_checksums, find_corrupt_array
from exf_jax.errors import UserError
from exf_jax.training import hosts
from exf_jax.training.workdir import CHECKPOINTS, Workdir

_METADATA_CRC32_KEY = "metadata_crc32"
# TensorStore's status codes for bytes that fail its checksums, a truncated file and a missing file.
_CORRUPTION_STATUS_CODES = ("DATA_LOSS", "OUT_OF_RANGE", "NOT_FOUND")
_JSON_FILES = ("_CHECKPOINT_METADATA", "state/_METADATA")


class CorruptCheckpointError(Exception):
    """The stored bytes of a checkpoint are not those that were written."""


class CheckpointStore:
    """Saves and restores a run's state. Every host makes every call, in the same order.

    Args:
        workdir: The run's directory.
        keep_count: The number of newest checkpoints to retain.
    """

    def __init__(self, workdir: Workdir, keep_count: int) -> None:
        self._workdir, self._keep_count = workdir, keep_count
        self._pending_step: int | None = None
        self._response: ocp.AsyncResponse[bool] | None = None
        self._checkpointer: ocp.training.Checkpointer | None = None

    def restore(self, target: Any) -> tuple[Any, dict[str, Any]] | None:
        """Loads the newest intact checkpoint, and quarantines any newer corrupt ones.

        Args:
            target: The abstract state, with the shardings to restore to.

        Returns:
            The state and its metadata, or None if the run has no checkpoint.

        Raises:
            UserError: If every checkpoint is corrupt, or if loading fails for a reason that does
                not prove corruption. No file is moved in either case.
        """
        corruptions: dict[int, str] = {}
        for step in reversed(self._workdir.list_saved_steps()):
            try:
                restored = self._load_with_retry(step, target)
            except CorruptCheckpointError as error:
                corruptions[step] = str(error)
                continue
            if corruptions:
                hosts.run_on_primary(functools.partial(self._quarantine, corruptions, step))
            return restored
        if corruptions:
            raise UserError(
                f"every checkpoint in {self._workdir.checkpoint_path} is damaged "
                f"(step {max(corruptions)}: {corruptions[max(corruptions)]}): "
                "restore one from a backup, or choose another --workdir"
            )
        return None

    def save(self, step: int, state: Any, metadata: Mapping[str, Any]) -> None:
        """Starts a background save, and returns once `state` may be donated.

        Args:
            step: The number of steps taken.
            state: A pytree of arrays.
            metadata: JSON values to store with it.

        Raises:
            UserError: If `state` contains NaN or infinity.
            OSError: If this save or the previous one fails.
        """
        self.wait()
        release_freed_memory()
        host_state = _fetch_state(state)
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(host_state)):
            raise UserError(
                f"the weights or the optimiser state overflowed by step {step}, and were not "
                "saved: lower config.optimizer.learning_rate, in a new --workdir"
            )
        # The round trip makes a copy, which the caller cannot change during the save.
        contents = json.loads(json.dumps({**metadata, CRC32_KEY: compute_checksums(host_state)}))
        contents[_METADATA_CRC32_KEY] = _compute_json_crc32(contents)
        self._pending_step = step
        with self._translate_save_errors():
            # Created after `restore`, because its cleanup could delete a corrupt checkpoint.
            self._checkpointer = self._checkpointer or ocp.training.Checkpointer(
                self._workdir.checkpoint_path,
                preservation_policy=ocp.training.preservation_policies.LatestN(self._keep_count),
                cleanup_tmp_directories=True,
                lightweight_initialize=True,  # Reads no old checkpoint, which may be corrupt.
            )
            self._response = self._checkpointer.save_async(
                step, state, force=True, custom_metadata=contents
            )

    def raise_if_failed(self) -> None:
        """Raises `OSError` if a background save has failed. Hosts may call it independently."""
        if self._checkpointer and self._response and not self._checkpointer.is_saving_in_progress():
            self.wait()

    def wait(self) -> None:
        """Blocks until the pending save has finished, and raises `OSError` if it failed."""
        response, self._response = self._response, None
        if self._checkpointer and response:
            with self._translate_save_errors():
                response.result()  # Until this is read, each save keeps a thread and three files.
                self._checkpointer.wait()

    def close(self) -> None:
        """Waits for the pending save, and releases Orbax's threads."""
        self.wait()
        if self._checkpointer:
            self._checkpointer.close()

    def _load_with_retry(self, step: int, target: Any) -> tuple[Any, dict[str, Any]]:
        """Reads twice before reporting corruption, because a faulty read looks the same once."""
        try:
            return self._load(step, target)
        except CorruptCheckpointError:
            pass
        return self._load(step, target)

    def _load(self, step: int, target: Any) -> tuple[Any, dict[str, Any]]:
        path = f"{self._workdir.checkpoint_path}/{step}"
        # Each host reads independently: at Orbax's barrier, the others would wait for a failed one.
        # Orbax identifies a host by its distributed id, which is not always `jax.process_index()`.
        context = ocp.Context()
        context.multiprocessing.active_processes = {ocp.multihost.process_index()}
        context.multiprocessing.primary_host = ocp.multihost.process_index()
        corruption = failure = ""
        try:
            metadata = self._read_metadata(step)
            with context:
                state = ocp.load(path, target)
        except Exception as error:  # Orbax wraps its storage errors in plain `Exception`.
            logging.getLogger(__name__).debug("Loading %s failed", path, exc_info=True)
            cause = _format_root_cause(error)
            is_corrupt = isinstance(error, CorruptCheckpointError | json.JSONDecodeError)
            if is_corrupt or cause.startswith(_CORRUPTION_STATUS_CODES):
                corruption = cause
            else:
                failure = cause
        if failure := hosts.gather_first_error(failure):
            raise UserError(
                f"cannot load {path} ({failure}). No file was changed: run the same command again. "
                "If the error persists, move that directory away to resume from the one before"
            )
        if not (corruption := hosts.gather_first_error(corruption)):
            array_path = find_corrupt_array(_fetch_state(state), metadata)
            mismatch = f"{array_path} fails its checksum" if array_path else ""
            corruption = hosts.gather_first_error(mismatch)
        if corruption:
            raise CorruptCheckpointError(corruption)
        return state, metadata

    def _read_metadata(self, step: int) -> dict[str, Any]:
        """Reads the JSON files directly, because Orbax hides the reason when one is unreadable."""
        documents = []
        for name in _JSON_FILES:
            try:
                documents.append(
                    json.loads(self._workdir.read_bytes(f"{CHECKPOINTS}/{step}/{name}"))
                )
            except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError) as error:
                raise CorruptCheckpointError(f"{name}: {type(error).__name__}") from None
        metadata = documents[0].get("custom_metadata") or {}
        expected_crc32 = metadata.pop(_METADATA_CRC32_KEY, None)
        if VERSION_1_KEY not in metadata and expected_crc32 != _compute_json_crc32(metadata):
            raise CorruptCheckpointError(f"{_JSON_FILES[0]} fails its checksum")
        return metadata

    def _quarantine(self, corruptions: Mapping[int, str], restored_step: int) -> None:
        for step, cause in corruptions.items():
            hosts.log_on_primary(
                f"warning: the checkpoint of step {step} is damaged ({cause}). It is kept in "
                f"{self._workdir.quarantine_checkpoint(step)}; using that of step {restored_step}."
            )

    @contextmanager
    def _translate_save_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore raises ValueError for a full disk.
            raise OSError(
                f"cannot save step {self._pending_step} in {self._workdir.checkpoint_path} "
                f"({_format_root_cause(error)}). Earlier checkpoints are intact: if the disk is "
                "full, free some space, then run the same command to resume"
            ) from error


def _fetch_state(state: Any) -> Any:
    """Copies complete arrays to the host, so that checksums are independent of the sharding."""

    def gather_array(array: jax.Array) -> Any:
        if array.is_fully_addressable or array.is_fully_replicated:
            return array
        return multihost_utils.process_allgather(array, tiled=True)

    return jax.device_get(jax.tree.map(gather_array, state))


def _compute_json_crc32(values: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(values, sort_keys=True).encode())


def _format_root_cause(error: BaseException) -> str:
    """Formats the innermost cause on one line, without the details that TensorStore appends."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = " ".join(str(error).split())
    return text.partition(" [source locations")[0].partition(" [tensorstore_spec")[0] or repr(error)
