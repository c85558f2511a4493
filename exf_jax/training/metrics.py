"""Writes a run's metrics as JSON lines and as TensorBoard events."""

import json
import math
import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from exf_jax.training.workdir import METRICS


class MetricsLog:
    """Appends to the logs in `directory`, after discarding the records beyond `start_step`."""

    def __init__(self, directory: Path, start_step: int) -> None:
        _truncate_records(directory / METRICS, start_step)
        self._json_file = (directory / METRICS).open("a")
        (directory / "tensorboard").mkdir(exist_ok=True)
        # Not SummaryWriter: on a full disk its thread terminates, and its queue then blocks.
        suffix = f".{uuid.uuid4().hex[:8]}"
        self._event_writer = EventsWriter(str(directory / "tensorboard/events"), suffix)
        restart = SessionLog(status=SessionLog.START)  # Hides older events from this step on.
        self._event_writer.write_event(
            Event(wall_time=time.time(), step=start_step + 1, session_log=restart)
        )

    def write(self, step: int, values: Mapping[str, float]) -> None:
        """Appends one record. In JSON, which has no NaN, a non-finite value becomes null."""
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        print(json.dumps({"step": step, **finite}), file=self._json_file, flush=True)
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        summary = Summary(value=scalars)
        self._event_writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))

    def sync(self) -> None:
        """Flushes the records to disk, so that no checkpoint is newer than the log."""
        os.fsync(self._json_file.fileno())
        self._event_writer.flush()

    def close(self) -> None:
        """Closes both files."""
        self._json_file.close()
        self._event_writer.close()


def _truncate_records(path: Path, last_step: int) -> None:
    with path.open("a+b") as file:
        file.seek(0)
        valid_size = 0
        for line in file:
            try:
                if not line.endswith(b"\n") or json.loads(line)["step"] > last_step:
                    break
            except ValueError:  # A partial write before a crash.
                break
            valid_size += len(line)
        file.truncate(valid_size)
