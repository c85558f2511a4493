"""The `base` network on one GPU, against torch.compile. With `--tiny`, it runs on the CPU."""

from functools import partial

from experiments.benchmarks.case import (
    Case,
    ComparisonBenchmark,
    Implementation,
    Measurement,
    MetricBenchmark,
    Settings,
)
from experiments.benchmarks.cases import inference, training
from experiments.benchmarks.inputs import write_base_checkpoint
from experiments.benchmarks.training_setup import TrainingSetup


def build_cases(settings: Settings) -> list[Case]:
    # Half the shipped batch, so that both sides fit on the GPU together.
    setup = TrainingSetup(settings, "gpu-base", "base", {"shards": 32})
    count, device = setup.count_windows, settings.choose_size("cuda", "cpu")
    shipped = TrainingSetup(
        settings, "gpu-shipped", "base", {"workers": 15, "model.dropout_rate": 0.1}
    )
    return [
        ComparisonBenchmark(
            name="gpu-train",
            title="Training `base` in bfloat16, a whole step",
            unit="windows",
            implementations=[
                Implementation(
                    "JAX", partial(training.prepare_jax_step, setup), count, tolerance=0.05
                )
            ],
            peer=Implementation(
                "torch.compile",
                partial(training.prepare_torch_step, setup, device, compiled=True),
                count,
            ),
            inputs=[setup.write_files],
        ),
        MetricBenchmark("gpu-run", partial(_measure_training_loop, shipped)),
        _compare_forecasting(settings, "float32", device),
        _compare_forecasting(settings, "bfloat16", device),
    ]


def _compare_forecasting(settings: Settings, precision: str, device: str) -> ComparisonBenchmark:
    rows = settings.choose_size(1024, 8)
    shape, tolerance = (rows, 260, 20), inference.TOLERANCES[precision]
    prepare = partial(inference.prepare_predict, settings, precision, *shape)
    peer = partial(inference.prepare_torch_predict, settings, *shape, device, True, precision)
    return ComparisonBenchmark(
        name=f"gpu-{precision}",
        title=f"202M, {precision}, {rows:,} rows, 260→20",
        unit="series",
        implementations=[Implementation("`predict`", prepare, rows, tolerance=tolerance)],
        peer=Implementation("torch.compile", peer, rows),
        inputs=[partial(write_base_checkpoint, settings)],
    )


def _measure_training_loop(setup: TrainingSetup) -> list[Measurement]:
    run = training.run_training_loop(setup, setup.settings.choose_size(160, 10))
    label = "`base`'s matrix-product throughput, relative to that of one large product"
    return [
        Measurement("Windows per second in `base`'s own training loop", run["rate"], ",.0f"),
        Measurement(label, run["utilisation"], ".0%"),
        Measurement("Share of the time that `base` waits for data", run["waiting"], ".1%"),
    ]
