"""The definition of a benchmark case, and the records that running one produces."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

Workload = Callable[[], Any]
"""Runs once and blocks until done. Returns the array to compare with the peer's, or None."""


class Settings(NamedTuple):
    """`tiny` shrinks every model and input, to check in seconds that the cases still run."""

    scratch_directory: Path
    tiny: bool = False

    def choose_size(self, full: T, tiny: T) -> T:
        return tiny if self.tiny else full


class Implementation(NamedTuple):
    """One side of a comparison.

    Attributes:
        label: Its name in the tables.
        prepare: Imports libraries and builds the workload, untimed, in a separate process.
        item_count: Items in one call. A function is called after the inputs are written.
        tolerance: The largest difference from the peer's output, relative to that output's range.
    """

    label: str
    prepare: Callable[[], Workload]
    item_count: int | Callable[[], int]
    tolerance: float | None = None


class ComparisonBenchmark(NamedTuple):
    """Implementations that are timed alternately.

    Attributes:
        inputs: Functions that write the input files first, in a separate process.
        rounds: The minimum number of timed rounds. At zero, only the first call is timed.
        scaling_axis: If set, the implementations are one workload at rising sizes, and are plotted.
    """

    name: str
    title: str
    unit: str
    implementations: Sequence[Implementation]
    peer: Implementation | None = None
    inputs: Sequence[Callable[[], Any]] = ()
    rounds: int = 3
    cores: int | None = None
    scaling_axis: str | None = None


class Measurement(NamedTuple):
    """A metric other than a time."""

    label: str
    value: float
    format_spec: str


class MetricBenchmark(NamedTuple):
    name: str
    measure: Callable[[], Sequence[Measurement]]
    inputs: Sequence[Callable[[], Any]] = ()


class Timing(NamedTuple):
    """One implementation's record. `seconds` has the time of one call in each round."""

    label: str
    item_count: int
    first_call: float
    seconds: Sequence[float]
    peak_bytes: int
    difference: float | None = None


Case = ComparisonBenchmark | MetricBenchmark
