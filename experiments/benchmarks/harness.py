"""Runs a case. Each implementation has its own process, and only one runs at a time.

Separate processes keep one library's threads and memory out of another's figures. This process
imports neither JAX nor torch, because a child's peak memory starts from its parent's.
"""

import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np

from experiments.benchmarks.case import (
    Case,
    ComparisonBenchmark,
    Implementation,
    MetricBenchmark,
    Timing,
    Workload,
)

T = TypeVar("T")

MAX_ROUNDS = 9
MIN_CASE_SECONDS = 2.0  # A short case continues past its minimum rounds, for this long.
MIN_ROUND_SECONDS = 0.1  # A shorter workload is repeated within a round.
COOLDOWN_SECONDS = 0.02  # Idle threads spin for a moment before they sleep.


class OutputMismatchError(Exception):
    """An implementation did not compute what its peer did, so its time is invalid."""


def run_case(case: Case, rounds: int | None = None) -> dict[str, Any]:
    """The case's record, ready for JSON."""
    for write in case.inputs:
        run_in_new_process(write)
    if isinstance(case, MetricBenchmark):
        return {"measurements": [each._asdict() for each in run_in_new_process(case.measure)]}
    timings = [timing._asdict() for timing in _time_implementations(case, rounds)]
    return {
        "title": case.title,
        "unit": case.unit,
        "scaling_axis": case.scaling_axis,
        "implementations": timings[: len(case.implementations)],
        "peer": timings[-1] if case.peer else None,
    }


def run_in_new_process(function: Callable[[], T]) -> T:
    with _spawn_process() as process:
        return process.submit(function).result()


@contextmanager
def pin_to_cores(count: int | None) -> Iterator[None]:
    """Pins the processes started inside. XLA, torch and BLAS size their threads to match."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _time_implementations(case: ComparisonBenchmark, rounds: int | None) -> list[Timing]:
    implementations = [*case.implementations, *([case.peer] if case.peer else [])]
    with pin_to_cores(case.cores), ExitStack() as stack:
        processes = [stack.enter_context(_spawn_process()) for _ in implementations]
        loading = [
            p.submit(_prepare_workload, c.prepare)
            for p, c in zip(processes, implementations, strict=True)
        ]
        for future in loading:
            future.result()
        first_calls = [_time_round(process, 0.0) for process in processes]

        seconds: list[list[float]] = [[] for _ in implementations]
        start = time.perf_counter()
        for index in range(rounds or MAX_ROUNDS):
            is_complete = not case.rounds or time.perf_counter() - start > MIN_CASE_SECONDS
            if not rounds and index >= case.rounds and is_complete:
                break
            # The order alternates, so that a drift in the machine's speed favours neither side.
            for process, times in list(zip(processes, seconds, strict=True))[:: (-1) ** index]:
                times.append(_time_round(process, MIN_ROUND_SECONDS))
        peaks = [process.submit(_get_peak_bytes).result() for process in processes]
        differences = [
            _measure_difference(c, processes[i], processes[-1])
            for i, c in enumerate(implementations)
        ]
    item_counts = [
        c.item_count() if callable(c.item_count) else c.item_count for c in implementations
    ]
    return [
        Timing(c.label, item_counts[i], first_calls[i], seconds[i], peaks[i], differences[i])
        for i, c in enumerate(implementations)
    ]


def _time_round(process: ProcessPoolExecutor, min_seconds: float) -> float:
    time.sleep(COOLDOWN_SECONDS)
    return process.submit(_time_calls, min_seconds).result()


def _measure_difference(
    implementation: Implementation, process: ProcessPoolExecutor, peer: ProcessPoolExecutor
) -> float | None:
    if implementation.tolerance is None:
        return None
    actual, expected = (p.submit(_get_second_output).result() for p in (process, peer))
    if actual.shape != expected.shape:
        raise OutputMismatchError(
            f"{implementation.label} gave {actual.shape}, not {expected.shape}"
        )
    difference = float(np.abs(actual - expected).max() / (np.ptp(expected) or abs(expected).max()))
    if not difference <= implementation.tolerance:
        raise OutputMismatchError(
            f"{implementation.label} differs from its peer by {difference:.2g}"
        )
    return difference


@contextmanager
def _spawn_process() -> Iterator[ProcessPoolExecutor]:
    """A new process, whose compilation cache starts empty."""
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), _set_up_environment, (cache,)
        ) as process,
    ):
        yield process


# The functions below run in an implementation's process.

_workload: Workload
_call_count = 0
_output: Any = None


def _set_up_environment(cache: str) -> None:
    os.environ["EXF_JAX_CACHE"] = cache
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # It slows the imports of a timed command.


def _prepare_workload(prepare: Callable[[], Workload]) -> None:
    global _workload
    _workload = prepare()


def _time_calls(min_seconds: float) -> float:
    global _call_count, _output
    before, start = _call_count, time.perf_counter()
    while _call_count == before or time.perf_counter() - start < min_seconds:
        output = _workload()
        _call_count += 1
        # A training step's second loss shows that the first update agreed too.
        _output = output if _call_count == 2 else _output
        del output
    return (time.perf_counter() - start) / (_call_count - before)


def _get_second_output() -> np.ndarray:
    return np.asarray(_output, np.float64)


def _get_peak_bytes() -> int:
    scopes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return 1024 * max(resource.getrusage(scope).ru_maxrss for scope in scopes)
