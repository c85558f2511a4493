"""A batch of series under simulation, and the random primitives that its components share."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float32, Int

from data_gen.financial import variates
from data_gen.financial.parameters import INDEX, ParameterMatrix, ProcessParameters
from data_gen.financial.timeline import Paths, PerRow, Timeline

RowIndices = Int[np.ndarray, " selected"]
Events = tuple[Int[np.ndarray, " events"], Int[np.ndarray, " events"]]

MAX_EVENTS_PER_STEP = 2


class _RowSubset:
    """The attributes of `ProcessParameters` for some rows, gathered on first access."""

    def __init__(self, matrix: ParameterMatrix, rows: RowIndices) -> None:
        self._matrix, self._rows = matrix, rows

    def __getattr__(self, name: str) -> PerRow:
        value = self._matrix[INDEX[name]].take(self._rows, axis=0)
        setattr(self, name, value)
        return value


class Process:
    """The random generator, timeline and parameters of the `rows` of `matrix` (default: all)."""

    def __init__(
        self,
        rng: np.random.Generator,
        timeline: Timeline,
        matrix: ParameterMatrix,
        rows: RowIndices | None = None,
    ) -> None:
        self.rng, self.timeline, self._matrix = rng, timeline, matrix
        self._rows = np.arange(matrix.shape[1]) if rows is None else rows
        self.parameters: ProcessParameters = _RowSubset(matrix, self._rows)  # type: ignore[assignment]
        self.row_count = len(self._rows)
        self.shape = (self.row_count, timeline.column_count)

    def select_rows(self, rows: RowIndices) -> "Process":
        return Process(self.rng, self.timeline, self._matrix, self._rows[rows])

    def merge_futures(self) -> "Process":
        """Returns the process on an unforked timeline, for a component that all futures share."""
        return Process(self.rng, Timeline(self.timeline.span), self._matrix, self._rows)

    def apply_component(
        self, enabled: np.ndarray, component: Callable[..., Paths], paths: Paths, *inputs: Paths
    ) -> None:
        """Sets `paths` to `component(process, paths, *inputs)` where `enabled` is nonzero."""
        rows = enabled.nonzero()[0]
        if len(rows):
            selected = (array.take(rows, axis=0) for array in (paths, *inputs))
            paths[rows] = component(self.select_rows(rows), *selected)

    def add_component(
        self, enabled: np.ndarray, component: Callable[..., Paths], paths: Paths, *inputs: Paths
    ) -> None:
        """Adds `component(process, *inputs)` to `paths` where `enabled` is nonzero."""
        rows = enabled.nonzero()[0]
        if len(rows):
            selected = (array.take(rows, axis=0) for array in inputs)
            paths[rows] += component(self.select_rows(rows), *selected)

    def make_zeros(self) -> Paths:
        return np.zeros(self.shape, np.float32)

    def draw_uniform(self, low: float = 0.0, high: float = 1.0) -> Paths:
        return variates.draw_uniform(self.rng, self.shape, low, high)

    def draw_standard_uniform(self) -> Paths:
        """Draws with zero mean and unit variance: faster than normal, and as good once summed."""
        return self.draw_uniform(-(3**0.5), 3**0.5)

    def draw_normal(self) -> Paths:
        """Draws standard normal variates that are antithetic across futures."""
        return self.timeline.make_antithetic(variates.draw_normal(self.rng, self.shape))

    def draw_row_normal(self, count: int = 1) -> Float32[np.ndarray, "rows count"]:
        return variates.draw_normal(self.rng, (self.row_count, count))

    def draw_row_uniform(
        self, low: float = 0.0, high: float = 1.0, count: int = 1
    ) -> Float32[np.ndarray, "rows count"]:
        return variates.draw_uniform(self.rng, (self.row_count, count), low, high)

    def compute_decay(self, timescale: PerRow) -> PerRow:
        """Returns the factor per step of an exponential decay with `timescale`."""
        return np.exp(-np.minimum(self.parameters.step / timescale, 20))

    def simulate_ornstein_uhlenbeck(self, timescale: PerRow, shocks: Paths | None = None) -> Paths:
        """Returns a stationary path of unit variance. Overwrites `shocks` (default: uniform)."""
        decay = self.compute_decay(timescale)
        shocks = self.draw_standard_uniform() if shocks is None else shocks
        shocks *= np.sqrt(1 - decay**2)
        return self.timeline.solve_recurrence(decay, shocks, self.draw_row_normal())

    def draw_events(self, rate: PerRow) -> Events:
        """Returns the rows and columns of a Poisson process with `rate` events per time unit."""
        column_count = self.timeline.column_count
        expected = np.minimum(rate * self.parameters.step, MAX_EVENTS_PER_STEP)[:, 0] * column_count
        rows = np.repeat(np.arange(self.row_count), self.rng.poisson(expected))
        return rows, self.rng.integers(column_count, size=len(rows))

    def draw_event_sizes(self, events: Events, size: PerRow, bias: PerRow) -> np.ndarray:
        """Draws exponential magnitudes with mean `size`, and signs with mean `bias`."""
        rows = events[0]
        sign = np.where(self.rng.uniform(-1, 1, len(rows)) < bias[rows, 0], 1, -1)
        return size[rows, 0] * sign * self.rng.standard_exponential(len(rows))

    def make_impulses(self, events: Events, sizes: np.ndarray) -> Paths:
        paths = self.make_zeros()
        np.add.at(paths.ravel(), events[0] * self.shape[1] + events[1], sizes.astype(np.float32))
        return paths

    def hold_values(self, events: Events, values: np.ndarray, initial: PerRow) -> Paths:
        """Returns a step function that starts at `initial` and takes `values` at `events`."""
        timeline, column_count = self.timeline, self.shape[1]
        # Run-length decoding. A run starts at each event, each row and each future.
        branch_columns = np.arange(timeline.context, column_count, max(timeline.horizon, 1))
        row_starts = np.arange(self.row_count)[:, None] * column_count
        starts = np.append(
            row_starts + np.append(0, branch_columns), events[0] * column_count + events[1]
        )
        branch_values = np.full((self.row_count, len(branch_columns)), np.nan)
        run_values = np.append(np.hstack([initial, branch_values]), values).astype(np.float32)
        order = np.argsort(starts, kind="stable")
        starts, run_values = starts[order], run_values[order]
        # A future's first run continues the last run of its row's context.
        is_branch = np.isnan(run_values)
        origins = starts[is_branch] // column_count * column_count + timeline.context
        run_values[is_branch] = run_values[np.searchsorted(starts, origins) - 1]
        run_lengths = np.diff(starts, append=self.row_count * column_count)
        return np.repeat(run_values, run_lengths).reshape(self.shape)
