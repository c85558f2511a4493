"""Forecasting, against eager PyTorch with the same weights, and against Chronos-2."""

from functools import partial
from typing import Any

import numpy as np

from experiments.benchmarks.case import (
    Case,
    ComparisonBenchmark,
    Implementation,
    Measurement,
    MetricBenchmark,
    Settings,
    Workload,
)
from experiments.benchmarks.inputs import make_prices, write_base_checkpoint

CHRONOS_2 = "amazon/chronos-2"
CHRONOS_BATCH = 256
TOLERANCES = {"float32": 1e-4, "bfloat16": 0.05, "int8": 0.05}


def build_cases(settings: Settings) -> list[Case]:
    return [
        *(_compare_base(settings, rows, 12, 12) for rows in (40, 56, 64, 99)),
        _compare_base(settings, 64, 52, 12),
        _compare_base(settings, 64, 260, 20, "int8"),
        _compare_base(settings, 64, 512, 16, "int8"),
        _compare_base(settings, 1, 260, 20),
        MetricBenchmark("int8-error", _measure_int8_error),
        _compare_chronos(settings.choose_size(1000, 4)),
    ]


def _compare_base(
    settings: Settings, rows: int, context: int, horizon: int, *others: str
) -> ComparisonBenchmark:
    shape = (rows, context, horizon)
    return ComparisonBenchmark(
        name=f"base-{context}-{rows}",
        title=f"202M, {'one row' if rows == 1 else f'{rows} rows'}, {context}→{horizon}",
        unit="series",
        implementations=[
            Implementation(
                name, partial(prepare_predict, settings, name, *shape), rows, TOLERANCES[name]
            )
            for name in ("float32", *others)
        ],
        peer=Implementation(
            "eager PyTorch", partial(prepare_torch_predict, settings, *shape), rows
        ),
        inputs=[partial(write_base_checkpoint, settings)],
    )


def _compare_chronos(rows: int) -> ComparisonBenchmark:
    batch = min(rows, CHRONOS_BATCH)  # It runs batch by batch, so one batch gives its throughput.
    return ComparisonBenchmark(
        name="chronos",
        title=f"The bundled model, {rows:,} series, 260→20",
        unit="series",
        implementations=[
            Implementation(
                "`predict`", partial(prepare_predict, None, "float32", rows, 260, 20), rows
            )
        ],
        peer=Implementation("Chronos-2", partial(_prepare_chronos, batch, 260, 20), batch),
        rounds=2,
    )


def prepare_predict(
    base: Settings | None, precision: Any, rows: int, context: int, horizon: int
) -> Workload:
    """With the 202M network of `base`, or else the bundled model."""
    import exf_jax

    model = exf_jax.from_pretrained(
        write_base_checkpoint(base) if base else None, precision=precision
    )
    # PyTorch's export preprocesses too, but the 202M comparison is of the networks alone.
    return partial(model.predict, make_prices(rows, context), horizon, preprocess=base is None)


def prepare_torch_predict(
    settings: Settings,
    rows: int,
    context: int,
    horizon: int,
    device: str = "cpu",
    compiled: bool = False,
    precision: str = "float32",
) -> Workload:
    """All rows in one batch, in inference mode."""
    import torch

    from exf_jax.export.runtimes.exf_torch import ExaoneFinance
    from experiments.benchmarks.torch_training import compile_blocks

    torch.backends.cudnn.allow_tf32 = False  # Or its float32 convolutions would keep 10 bits.
    model = ExaoneFinance.from_pretrained(write_base_checkpoint(settings)).to(device)
    if compiled:
        compile_blocks(model)
    if precision == "bfloat16":
        encoder: Any = model.encoder  # As on our side, the embedding and head stay in float32.
        encoder.forward = torch.autocast(device, torch.bfloat16)(encoder.forward)
    series = torch.from_numpy(make_prices(rows, context))
    return lambda: model.predict(series, horizon, batch_size=rows, preprocess=False).cpu().numpy()


def _prepare_chronos(rows: int, context: int, horizon: int) -> Workload:
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained(CHRONOS_2, device_map="cpu")
    return partial(
        pipeline.predict, make_prices(rows, context)[:, None].astype(np.float32), horizon
    )


def _measure_int8_error() -> list[Measurement]:
    import exf_jax

    series, model = make_prices(256, 260), exf_jax.from_pretrained()
    lower, upper = model.interval(series, 20, coverage=0.8)
    change = exf_jax.from_pretrained(precision="int8").predict(series, 20) - model.predict(
        series, 20
    )
    shares = np.abs(change) / (upper - lower)[:, None]
    label = "change of the bundled model's quantiles in int8, as a share of the 80% band"
    return [
        Measurement(f"Mean {label}", float(shares.mean()), ".2%"),
        Measurement(f"Largest {label}", float(shares.max()), ".2%"),
    ]
