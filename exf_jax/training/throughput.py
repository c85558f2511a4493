"""Aggregates the metrics of steps, and measures throughput and elapsed time."""

import contextlib
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import psutil

from exf_jax.training.step import StepMetrics


@dataclass
class MetricsAggregator:
    """Averages over the steps since the last `flush`.

    Attributes:
        windows_per_step: The size of a global batch.
        flops_per_step: The network's matrix products in one step, on all devices.
        peak_flops: The FLOP/s of all devices together.
        data_wait_seconds: The time that the devices were idle for lack of a batch.
    """

    windows_per_step: int
    flops_per_step: int
    peak_flops: float
    data_wait_seconds: float = 0.0
    _steps: list[StepMetrics] = field(default_factory=list)
    _start_time: float = field(default_factory=time.perf_counter)

    def add(self, metrics: StepMetrics) -> None:
        """Adds one step."""
        self._steps.append(metrics)

    def flush(self) -> dict[str, float]:
        """Returns the aggregates, and starts a new interval."""
        end_time = time.perf_counter()
        steps_per_second = len(self._steps) / (end_time - self._start_time)
        applied = [metrics for metrics in self._steps if not metrics.skipped_in_a_row]
        values = {
            "loss": _compute_mean([metrics.loss for metrics in applied]),
            "gradient_norm": _compute_mean([metrics.gradient_norm for metrics in applied]),
            "skipped_steps": len(self._steps) - len(applied),
            "windows_per_second": self.windows_per_step * steps_per_second,
            "tflops": self.flops_per_step * steps_per_second / 1e12,
            "utilisation": self.flops_per_step * steps_per_second / self.peak_flops,
            "data_wait_seconds": self.data_wait_seconds,
            "host_memory_mb": psutil.Process().memory_info().rss / 1e6,
        }
        self._steps, self._start_time, self.data_wait_seconds = [], end_time, 0.0
        return values


class RunTimer:
    """Measures this host's wall and CPU time, including its workers' and that before a restart."""

    def __init__(self) -> None:
        self._start_times = _read_clocks()

    def add_elapsed(self, elapsed: Mapping[str, float]) -> None:
        """Adds the result of `get_elapsed` in an earlier process."""
        self._start_times = {name: at - elapsed[name] for name, at in self._start_times.items()}

    def get_elapsed(self) -> dict[str, float]:
        """Returns `wall_seconds` and `cpu_seconds`."""
        return {name: round(at - self._start_times[name], 2) for name, at in _read_clocks().items()}


def _read_clocks() -> dict[str, float]:
    cpu_seconds = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            cpu_seconds += sum(process.cpu_times()[:4])  # Includes its terminated children.
    return {"wall_seconds": time.monotonic(), "cpu_seconds": cpu_seconds}


def _compute_mean(values: list) -> float:
    return float(np.mean(values)) if values else math.nan
