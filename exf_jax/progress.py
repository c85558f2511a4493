"""The progress display of every long-running command."""

import datetime
import sys
import time
from typing import TYPE_CHECKING, Self

from exf_jax.formatting import escape_control_characters

if TYPE_CHECKING:
    from rich.progress import Progress


class ProgressBar:
    """Shows progress on standard error: a transient bar on a terminal, periodic lines otherwise.

    Use it as a context manager, or call `close`. `update` has the signature of the `progress`
    callback of `Forecaster.predict`.

    Args:
        unit: The plural noun for the items that are counted, such as "windows".
        total: The number of items, if it is known before the first `update`.
        completed: The number of items that were completed earlier, as in a resumed run.
        enabled: Whether to write anything.
        delay_seconds: The time before the first output, so that a short job writes nothing.
        log_interval_seconds: The minimum time between lines when standard error is not a terminal.
    """

    def __init__(
        self,
        unit: str,
        total: int = 0,
        *,
        completed: int = 0,
        enabled: bool = True,
        delay_seconds: float = 1.0,
        log_interval_seconds: float = 10.0,
    ) -> None:
        self._unit, self._total, self._enabled = unit, total, enabled
        self._completed = self._initial_count = completed
        self._start_time = time.monotonic()
        self._next_output_time = self._start_time + delay_seconds
        self._log_interval_seconds = log_interval_seconds
        self._has_logged = False
        self._display: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def update(self, completed: int, total: int | None = None, status: str = "") -> None:
        """Sets the progress.

        Args:
            completed: The number of items completed so far.
            total: The number of items, if it has changed.
            status: Text to show after the counts.
        """
        self._completed, self._total = completed, self._total if total is None else total
        now, is_complete = time.monotonic(), completed >= self._total
        is_last_line = is_complete and self._has_logged
        if not self._enabled or (now < self._next_output_time and not is_last_line):
            return
        text = self._format_progress(now - self._start_time, status)
        if sys.stderr.isatty():
            display = self._display or self._start_display()
            display.update(
                display.task_ids[0], completed=completed, total=self._total, description=text
            )
        else:
            print(text, file=sys.stderr, flush=True)
            self._next_output_time = now + self._log_interval_seconds
            self._has_logged = not is_complete

    def advance(self, count: int, status: str = "") -> None:
        """Adds `count` to the number of completed items. `status` is as for `update`."""
        self.update(self._completed + count, status=status)

    def print_line(self, text: str) -> None:
        """Writes `text` to standard error, above the bar."""
        if self._display is not None:
            self._display.console.out(text, highlight=False)
        elif self._enabled:
            print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Removes the bar and restores the cursor."""
        if self._display is not None:
            self._display.stop()
            self._display = None

    def _format_progress(self, elapsed_seconds: float, status: str) -> str:
        fields = [f"{self._completed:,}/{self._total:,} {self._unit}"]
        if self._initial_count < self._completed < self._total:
            seconds_per_item = elapsed_seconds / (self._completed - self._initial_count)
            remaining_seconds = round(seconds_per_item * (self._total - self._completed))
            fields.append(f"{datetime.timedelta(seconds=remaining_seconds)} remaining")
        return "  ".join([*fields, escape_control_characters(status)]).rstrip()

    def _start_display(self) -> "Progress":
        # Imported here, so that short and non-interactive runs do not load rich.
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self._display = Progress(
            BarColumn(20),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            refresh_per_second=2,
            transient=True,
            redirect_stdout=False,
        )
        self._display.add_task("")
        self._display.start()
        return self._display
