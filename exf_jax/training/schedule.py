"""The learning-rate schedule: linear warm-up, then linear decay."""

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

_CHUNK_SIZE = 4096


def make_schedule(config: ConfigDict, step_count: int) -> optax.Schedule:
    """Creates the schedule for steps numbered from 1.

    Args:
        config: The `optimizer` section, with `learning_rate` and `warmup_steps`.
        step_count: The length of the run. The rate would reach zero one step later.

    Returns:
        A function from the step to its learning rate.
    """
    peak, warmup_steps = config.learning_rate, min(config.warmup_steps, step_count)
    return optax.join_schedules(
        [
            optax.linear_schedule(0.0, peak, warmup_steps),
            optax.linear_schedule(peak, 0.0, float(step_count + 1 - warmup_steps)),
        ],
        [warmup_steps],
    )


class LearningRateTable:
    """Evaluates a schedule in chunks, so that a lookup rarely waits for a device.

    The rate is an argument of the compiled step, so one program serves a run of any length.
    """

    def __init__(self, schedule: optax.Schedule) -> None:
        self._schedule = jax.jit(schedule)
        self._chunks: dict[int, np.ndarray] = {}

    def __getitem__(self, step: int) -> float:
        chunk, offset = divmod(step, _CHUNK_SIZE)
        if chunk not in self._chunks:
            steps = np.arange(_CHUNK_SIZE) + chunk * _CHUNK_SIZE
            self._chunks[chunk] = np.asarray(self._schedule(steps.astype(np.float32)))
            self._chunks.pop(chunk - 2, None)
        return float(self._chunks[chunk][offset])
