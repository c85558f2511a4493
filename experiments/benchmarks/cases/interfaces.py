"""Each Python interface with the bundled model, on small and large inputs of untuned shapes."""

import dataclasses
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import exf_jax
from experiments.benchmarks.case import (
    Case,
    ComparisonBenchmark,
    Implementation,
    Settings,
    Workload,
)
from experiments.benchmarks.inputs import (
    make_price_frame,
    make_prices,
    write_base_checkpoint,
    write_price_file,
)


def build_cases(settings: Settings) -> list[Case]:
    large_count, small_count, group_size = (
        settings.choose_size(count, 30) for count in (100_000, 1000, 5000)
    )
    base = partial(write_base_checkpoint, settings)
    onnx = partial(_export_onnx, settings)
    return [
        _compare_interfaces(settings, "one-series", "One series, 300→13", (1, 300, 13), rounds=3),
        _compare_interfaces(
            settings, "many-series", f"{large_count:,} series, 30→7", (large_count, 30, 7), rounds=0
        ),
        ComparisonBenchmark(
            name="ragged",
            title=f"`predict`, {small_count:,} series, horizon 10",
            unit="series",
            implementations=[
                Implementation(
                    "lengths from 2 to 700", partial(_prepare_ragged, small_count), small_count
                ),
                Implementation(
                    "groups of 2, length 100",
                    partial(_prepare_grouped, small_count, 2),
                    small_count,
                ),
            ],
        ),
        ComparisonBenchmark(
            name="onnx",
            title=f"The ONNX export, {small_count:,} series, 100→10",
            unit="series",
            implementations=[
                Implementation(
                    "onnxruntime",
                    partial(_prepare_onnx, onnx, small_count),
                    small_count,
                    tolerance=1e-4,
                )
            ],
            peer=Implementation(
                "`predict`", partial(_prepare_predict, small_count, 100, 10), small_count
            ),
            inputs=[onnx],
        ),
        ComparisonBenchmark(
            name="checkpoint",
            title="A 202M checkpoint",
            unit="calls",
            implementations=[
                Implementation("save", partial(_prepare_save, base), 1),
                Implementation("load", partial(_prepare_load, base), 1),
            ],
            inputs=[base],
            rounds=1,
        ),
        ComparisonBenchmark(
            name="scale-context",
            title="`predict`, 32 series, horizon 10",
            unit="steps",
            implementations=[
                Implementation(f"context of {size:,}", partial(_prepare_long_context, size), size)
                for size in (128, 512, 5120)
            ],
            scaling_axis="context length",
        ),
        ComparisonBenchmark(
            name="scale-group",
            title="`predict`, one group, 100→10",
            unit="series",
            implementations=[
                Implementation(f"group of {size:,}", partial(_prepare_grouped, size, size), size)
                for size in (max(group_size // 100, 2), group_size // 10, group_size)
            ],
            scaling_axis="series in the group",
        ),
    ]


def _compare_interfaces(
    settings: Settings, name: str, title: str, shape: tuple[int, int, int], rounds: int
) -> ComparisonBenchmark:
    rows, context, _ = shape
    file = partial(write_price_file, settings, rows, context, ".csv")
    interfaces = {
        "`predict`": partial(_prepare_predict, *shape),
        "`predict_fn`": partial(_prepare_predict_fn, *shape),
        "`predict_df`": partial(_prepare_predict_df, *shape),
        "`read_table`, CSV": partial(_prepare_read_table, file),
    }
    implementations = [
        Implementation(label, prepare, rows) for label, prepare in interfaces.items()
    ]
    return ComparisonBenchmark(name, title, "series", implementations, inputs=[file], rounds=rounds)


def _prepare_predict(rows: int, context: int, horizon: int) -> Workload:
    return partial(exf_jax.from_pretrained().predict, make_prices(rows, context), horizon)


def _prepare_predict_fn(rows: int, context: int, horizon: int) -> Workload:
    model, values = exf_jax.from_pretrained(), make_prices(rows, context).astype(np.float32)
    return lambda: model.predict_fn(model.params, values, horizon).block_until_ready()


def _prepare_predict_df(rows: int, context: int, horizon: int) -> Workload:
    return partial(exf_jax.from_pretrained().predict_df, make_price_frame(rows, context), horizon)


def _prepare_read_table(file: Callable[[], Path]) -> Workload:
    return partial(exf_jax.read_table, file())


def _prepare_ragged(rows: int) -> Workload:
    lengths = np.random.default_rng(0).integers(2, 701, rows)
    series = [row[:length] for row, length in zip(make_prices(rows, 700), lengths, strict=True)]
    return partial(exf_jax.from_pretrained().predict, series, 10)


def _prepare_grouped(rows: int, size: int) -> Workload:
    return partial(
        exf_jax.from_pretrained().predict, make_prices(rows, 100), 10, np.arange(rows) // size
    )


def _prepare_long_context(length: int) -> Workload:
    """No weight's shape depends on the context length, so the bundled ones serve for any."""
    model = exf_jax.from_pretrained()
    config = dataclasses.replace(model.config, context_length=length)
    return partial(exf_jax.Forecaster(config, model.params).predict, make_prices(32, length), 10)


def _export_onnx(settings: Settings) -> Path:
    directory = settings.scratch_directory / "onnx"
    if not directory.exists():
        exf_jax.export_model(None, "onnx", directory)
    return directory


def _prepare_onnx(directory: Callable[[], Path], rows: int) -> Workload:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))  # It would count every core.
    session = onnxruntime.InferenceSession(directory() / "model.onnx", options)
    inputs: dict[str, Any] = {"context": make_prices(rows, 100), "horizon": np.array(10)}
    return lambda: session.run(None, inputs)[0]


def _prepare_save(directory: Callable[[], Path]) -> Workload:
    from exf_jax.export.checkpoint import load_checkpoint, save_checkpoint

    copy = directory().with_name("copy")
    return partial(save_checkpoint, copy, *load_checkpoint(directory()), overwrite=True)


def _prepare_load(directory: Callable[[], Path]) -> Workload:
    import jax

    from exf_jax.export.checkpoint import load_checkpoint

    def load_weights() -> None:
        jax.block_until_ready(load_checkpoint(directory()).params)

    return load_weights
