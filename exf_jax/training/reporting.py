"""A run's output other than checkpoints: metrics files, callbacks, progress and profiles."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

import jax

from exf_jax.progress import ProgressBar
from exf_jax.training import hosts
from exf_jax.training.metrics import MetricsLog
from exf_jax.training.workdir import Workdir

MetricsCallback = Callable[[int, dict[str, float]], object]

PROFILED_STEPS = range(3, 8)  # Counted from the start or the resumption, after the warm-up.


class Reporter:
    """Sends metrics to the logs, the progress bar and the callbacks, on the primary host only.

    Args:
        workdir: The run's directory.
        start_step: The number of steps taken before this process started.
        step_count: The length of the run.
        callbacks: Each receives the step and its metrics. An exception becomes a warning, so that
            a tracker's outage does not end the run.
    """

    def __init__(
        self,
        workdir: Workdir,
        start_step: int,
        step_count: int,
        callbacks: Sequence[MetricsCallback] = (),
    ) -> None:
        self._workdir, self._callbacks = workdir, callbacks
        self._reported_errors: set[tuple[int, type]] = set()
        self._is_enabled = hosts.is_primary()
        if self._is_enabled:
            with self._translate_write_errors():
                self._log = MetricsLog(workdir.local_path, start_step)
            self._progress_bar = ProgressBar(
                "steps", step_count, completed=start_step, delay_seconds=0, log_interval_seconds=30
            )

    def write_metrics(self, step: int, values: Mapping[str, float]) -> None:
        """Reports one record, and raises `OSError` if the logs are not writable."""
        if not self._is_enabled:
            return
        with self._translate_write_errors():
            self._log.write(step, values)
        status = f"loss {values['loss']:.4f}  {values['windows_per_second']:,.0f} windows/s"
        self._progress_bar.update(step, status=status)
        if "validation/loss" in values:
            self._progress_bar.print_line(
                f"step {step}: validation loss {values['validation/loss']:.4f}, "
                f"random walk {values['validation/random_walk']:.4f}, "
                f"80% band covers {values['validation/coverage_80']:.0%}"
            )
        for callback in self._callbacks:
            self._run_callback(callback, step, values)

    def sync(self) -> None:
        """Makes the records durable, and raises `OSError` on failure."""
        if self._is_enabled:
            with self._translate_write_errors():
                self._log.sync()
                self._workdir.upload()

    def close(self) -> None:
        """Closes the progress bar and the logs."""
        if self._is_enabled:
            self._progress_bar.close()
            # Every checkpointed record is synced, and a second error would mask the first.
            with suppress(OSError):
                self._log.close()

    def _run_callback(
        self, callback: MetricsCallback, step: int, values: Mapping[str, float]
    ) -> None:
        try:
            callback(step, dict(values))
        except Exception as error:
            if (id(callback), type(error)) not in self._reported_errors:
                self._reported_errors.add((id(callback), type(error)))
                self._progress_bar.print_line(
                    f"warning: the callback {getattr(callback, '__name__', callback)} raised "
                    f"{error!r} at step {step}. Training continues; repeats are not reported."
                )

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                f"cannot write the metrics in {self._workdir.name} ({error.strerror or error}). "
                "The checkpoints are intact: if the disk is full, free some space, then run the "
                "same command to resume"
            ) from error


@contextmanager
def profile_steps(
    workdir: Workdir, start_step: int, enabled: bool
) -> Iterator[Callable[[int], None]]:
    """Records `PROFILED_STEPS` for XProf. Call the yielded function with each finished step."""
    enabled = enabled and hosts.is_primary()
    directory = workdir.local_path / "tensorboard"
    with ExitStack() as trace:

        def update_profiler(step: int) -> None:
            next_step = step - start_step + 1
            if enabled and next_step == PROFILED_STEPS.start:
                message = f"Recorded a profile in {workdir.name}/tensorboard"
                trace.callback(hosts.log_on_primary, message)
                trace.enter_context(jax.profiler.trace(directory, create_perfetto_trace=True))
            elif next_step == PROFILED_STEPS.stop:
                trace.close()

        yield update_profiler
    if enabled:
        workdir.upload()
