"""Measures the report's section 4.7: forward time against context length, for each temporal mixer.

python -m experiments.examples.mixer_cost --plot mixer_cost.png
"""

import dataclasses
import timeit
from pathlib import Path

import jax
import numpy as np
import typer
from matplotlib.figure import Figure

from exf_jax.errors import report_user_errors
from exf_jax.files import write_atomically
from exf_jax.forecasting.function import make_predict_fn
from exf_jax.model import ModelConfig, count_params, init_params
from experiments.examples.custom_mixer import MIXERS, get_config

ROW_COUNT = 8


def time_forward_pass(config: ModelConfig) -> float:
    """Returns the best time of five forecasts from a full context, in seconds."""
    # No weight's shape depends on the context length, so one compilation initialises all lengths.
    params = init_params(dataclasses.replace(config, context_length=512), jax.random.key(0))
    context = np.random.default_rng(0).standard_normal((ROW_COUNT, config.context_length), "f4")
    predict_fn = make_predict_fn(config)
    return min(timeit.repeat(lambda: predict_fn(params, context).block_until_ready(), number=1))


def main(plot: Path = Path("mixer_cost.png"), max_context: int = 32768) -> None:
    """Times each mixer at context lengths from 512 to MAX_CONTEXT, in steps of four."""
    lengths = [512 * 4**power for power in range(10) if 512 * 4**power <= max_context]
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name in MIXERS:
        config = ModelConfig(**get_config(name).model)
        configs = (dataclasses.replace(config, context_length=length) for length in lengths)
        milliseconds = [1e3 * time_forward_pass(each) for each in configs]
        label = f"{name.replace('_', ' ')} ({count_params(config):,} parameters)"
        axes.loglog(lengths, milliseconds, "o-", label=label)
        print(label, *(f"{n}: {t:.1f} ms" for n, t in zip(lengths, milliseconds, strict=True)))
    axes.set_xticks(lengths, [f"{length:,}" for length in lengths])
    axes.set_xticks([], minor=True)
    axes.set(xlabel="context length", ylabel=f"milliseconds for {ROW_COUNT} series")
    axes.legend(frameon=False)
    with write_atomically(plot, overwrite=True) as temporary_path:
        figure.savefig(temporary_path, dpi=110)


if __name__ == "__main__":
    with report_user_errors():
        typer.run(main)
