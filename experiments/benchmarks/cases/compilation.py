"""How often `predict` compiles, and how many padding rows that costs."""

import os
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import exf_jax
from experiments.benchmarks.case import Case, Measurement, MetricBenchmark, Settings
from experiments.benchmarks.harness import run_in_new_process
from experiments.benchmarks.inputs import make_prices


def build_headline_cases(settings: Settings) -> list[Case]:
    return [MetricBenchmark("padding", partial(_measure_padding, settings.choose_size(2000, 40)))]


def build_width_cases(settings: Settings) -> list[Case]:
    return [MetricBenchmark("compilations", partial(_count_compilations, settings))]


def _measure_padding(max_rows: int) -> list[Measurement]:
    from exf_jax.forecasting.batching import plan_passes
    from exf_jax.model import ModelConfig, count_params

    max_share = 0.0
    for config in (exf_jax.from_pretrained().config, ModelConfig()):
        weights = count_params(config)
        for rows in range(1, max_rows + 1):
            for groups in (None, np.arange(rows) // 5):
                passes = plan_passes(config, weights, np.full(rows, 260), 20, groups)
                max_share = max(max_share, 1 - rows / sum(each.rows for each in passes))
    label = f"Largest share of rows that are padding, in batches of 1 to {max_rows:,}"
    return [Measurement(label, max_share, ".1%")]


def _count_compilations(settings: Settings) -> list[Measurement]:
    call_count = settings.choose_size(300, 3)
    backtest = partial(_run_backtest, settings.scratch_directory / "compiled", call_count)
    first, second = run_in_new_process(backtest), run_in_new_process(backtest)
    return [
        Measurement(
            f"Compilations in a backtest of {call_count} calls, each of a new shape", first, "d"
        ),
        Measurement("Compilations when a second process repeats it", second, "d"),
    ]


def _run_backtest(cache: Path, call_count: int) -> int:
    """Histories grow from 2 values, and the horizon and the number of series keep changing."""
    import jax

    os.environ["EXF_JAX_CACHE"] = str(cache)
    events: Counter[str] = Counter()
    jax.monitoring.register_event_listener(lambda event, **_: events.update([event]))
    model, series = exf_jax.from_pretrained(), make_prices(32, 2 * call_count)
    for call in range(call_count):
        model.predict(series[call % 3 :, : 2 * call + 2], horizon=1 + call % 16)
    request_count = events["/jax/compilation_cache/compile_requests_use_cache"]
    if not request_count:
        raise RuntimeError("JAX reported no use of its compilation cache")
    return request_count - events["/jax/compilation_cache/cache_hits"]
