"""A time axis that forks at the forecast origin, and linear recurrences along it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Float32, Int

Paths = Float32[np.ndarray, "rows time"]
PerRow = Float32[np.ndarray, "rows 1"]


@dataclass(frozen=True)
class Timeline:
    """A column layout: `[context | future 1 | future 2 | ...]`.

    Every future continues from the context's last state. Scoring a forecast against several
    futures reduces the sampling variance of the target, which dominates the gradient on prices.
    """

    context: int
    horizon: int = 0
    futures: int = 1

    @property
    def column_count(self) -> int:
        return self.context + self.futures * self.horizon

    @property
    def span(self) -> int:
        """The number of steps in the context and one future."""
        return self.context + self.horizon

    @cached_property
    def steps(self) -> Int[np.ndarray, " time"]:
        """The step index of each column."""
        future = np.arange(self.context, self.span)
        return np.concatenate([np.arange(self.context), np.tile(future, self.futures)])

    def split_paths(
        self, paths: Float[np.ndarray, "rows time"]
    ) -> tuple[Float[np.ndarray, "rows context"], Float[np.ndarray, "rows futures horizon"]]:
        """Returns views of the context and of the futures."""
        futures = paths[:, self.context :].reshape(len(paths), self.futures, self.horizon)
        return paths[:, : self.context], futures

    def repeat_future(self, path: Float[np.ndarray, "rows span"]) -> Float[np.ndarray, "rows time"]:
        """Copies the single continuation in `path` to every future."""
        return np.concatenate([path] + [path[:, self.context :]] * (self.futures - 1), axis=1)

    def make_antithetic(self, draws: Paths) -> Paths:
        """Sets every second future of symmetric `draws` to the negated previous one, in place.

        Each future's distribution is unchanged, and the median's gradient has less variance.
        """
        futures = self.split_paths(draws)[1]
        np.negative(futures[:, :-1:2], out=futures[:, 1::2])
        return draws

    def lag_paths(
        self, paths: Float[np.ndarray, "rows time"], lag: int = 1
    ) -> Float[np.ndarray, "rows time"]:
        """Returns the value `lag` steps earlier on the same branch, and zero before the start."""
        lagged = np.empty_like(paths)
        lagged[:, :lag] = 0
        lagged[:, lag:] = paths[:, :-lag]
        futures = self.split_paths(lagged)[1]
        futures[:, 1:, :lag] = futures[:, :1, :lag]
        return lagged

    def accumulate_changes(self, changes: Paths) -> Paths:
        """Returns the cumulative sum along each branch."""
        return self.solve_recurrence(np.ones((len(changes), 1), np.float32), changes)

    def solve_recurrence(
        self, decay: Paths | PerRow, inputs: Paths, initial: PerRow | float = 0.0
    ) -> Paths:
        """Returns `x[t] = decay[t] * x[t - 1] + inputs[t]` on each branch; `x[-1] = initial`."""
        result = np.empty(inputs.shape, np.float32)
        context, futures = self.split_paths(result)
        context_inputs, future_inputs = self.split_paths(inputs)
        is_constant = decay.shape[1] == 1
        context_decay, future_decay = (
            (decay, decay[..., None]) if is_constant else self.split_paths(decay)
        )
        _solve_sequences(context_decay, context_inputs, initial, context)
        if self.horizon:
            _solve_sequences(future_decay, future_inputs, context[:, -1:, None], futures)
        return result


def _solve_sequences(
    decay: Float[np.ndarray, "*#sequences #time"],
    inputs: Float[np.ndarray, "*sequences time"],
    initial: Float[np.ndarray, "*#sequences 1"] | float,
    output: Float32[np.ndarray, "*sequences time"],
) -> None:
    # In time-major copies, each step is one contiguous vector over all sequences.
    time_first = (inputs.ndim - 1, *range(inputs.ndim - 1))
    states = inputs.transpose(time_first).astype(np.float32, order="C")
    states[0] += (decay[..., :1] * initial)[..., 0]
    factors = np.empty((decay.shape[-1], *states.shape[1:]), np.float32)
    factors[:] = decay.transpose(time_first)
    _scan_in_place(factors, states)
    output.transpose(time_first)[:] = states


def _scan_in_place(
    decay: Float32[np.ndarray, "#time *sequences"], states: Float32[np.ndarray, "time *sequences"]
) -> None:
    """Solves the recurrence by odd-even reduction: linear work in log2(time) NumPy calls."""
    if len(states) < 2:
        return
    odd_decay, preceding_decay, even_decay = (
        (decay, decay, decay) if len(decay) == 1 else (decay[1::2], decay[:-1:2], decay[2::2])
    )
    odd_states, even_states = states[1::2], states[2::2]
    odd_states += odd_decay * states[:-1:2]
    _scan_in_place(odd_decay * preceding_decay, odd_states)
    even_states += even_decay * states[1:-1:2]
