"""Times all evaluation metrics: python -m experiments.time_metrics ASSET_COUNT ORIGIN_COUNT."""

import resource
import time

import numpy as np
import pandas as pd
import typer

from exf_jax.evaluation import Evaluation, Panel
from exf_jax.evaluation.data.tasks import Task
from exf_jax.evaluation.evaluator import Evaluator
from exf_jax.evaluation.models.baselines import BASELINES

CONTEXT_LENGTH, HORIZONS, STRIDE = 260, (5, 20), 5


def main(asset_count: int, origin_count: int) -> None:
    """Scores drift against the random walk on all tiers and the distribution, with intervals."""
    shape = (CONTEXT_LENGTH + origin_count * STRIDE, asset_count)
    log_returns = np.random.default_rng(0).normal(0, 0.01, shape)
    panel = Panel("walks", pd.DataFrame(np.exp(log_returns.cumsum(axis=0))), "daily")
    origins = CONTEXT_LENGTH - 1 + STRIDE * np.arange(origin_count)
    tasks = [
        Task(panel, "standard", CONTEXT_LENGTH, HORIZONS, np.arange(asset_count), origins, stride)
        for stride in (None, STRIDE)
    ]
    start_time = time.perf_counter()
    evaluator = Evaluator([BASELINES["drift"]])
    evaluator.run_tasks(tasks)
    Evaluation(evaluator).summary()
    seconds = time.perf_counter() - start_time
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux reports KiB.
    print(f"{asset_count} assets, {origin_count} origins: {seconds:.1f} s, peak {peak_gib:.2f} GiB")


if __name__ == "__main__":
    typer.run(main)
