"""Training, against PyTorch from the same weights on the same batch.

Both sides get the allocator setting that `experiments.train` makes.
"""

import json
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from exf_jax.allocator import keep_freed_memory, tune_glibc
from experiments.benchmarks.case import (
    Case,
    ComparisonBenchmark,
    Implementation,
    Measurement,
    MetricBenchmark,
    Settings,
    Workload,
)
from experiments.benchmarks.training_setup import TrainingSetup


def make_small_setup(settings: Settings) -> TrainingSetup:
    """With Muon, which both sides have."""
    return TrainingSetup(settings, "train-small", "small", {"optimizer.name": "muon"})


def build_cases(settings: Settings) -> list[Case]:
    small = make_small_setup(settings)
    base = TrainingSetup(settings, "train-base", "base", {"shards": 1, "precision": "float32"})
    count, base_count = small.count_windows, base.count_windows
    return [
        ComparisonBenchmark(
            name="train-small",
            title="Training `small`, a whole step with Muon",
            unit="windows",
            implementations=[
                Implementation("JAX", partial(prepare_jax_step, small), count, tolerance=1e-3)
            ],
            peer=Implementation("eager PyTorch", partial(prepare_torch_step, small), count),
            inputs=[small.write_files],
        ),
        MetricBenchmark(
            "train-wait", partial(_measure_data_wait, TrainingSetup(settings, "small", "small"))
        ),
        ComparisonBenchmark(
            name="train-base",
            title="Training `base`, forward and backward on one shard",
            unit="windows",
            implementations=[
                Implementation(
                    "JAX", partial(_prepare_jax_gradient, base), base_count, tolerance=1e-2
                )
            ],
            peer=Implementation(
                "eager PyTorch", partial(_prepare_torch_gradient, base), base_count
            ),
            inputs=[base.write_files],
            rounds=2,
        ),
    ]


def prepare_jax_step(setup: TrainingSetup) -> Workload:
    """The training loop's own step. Each call returns the loss."""
    from exf_jax.training import sharding
    from exf_jax.training.step import StepInputs

    step, params = _build_train_step(setup)
    state, rate = step.initialize_state(params), setup.build_config().optimizer.learning_rate
    stop = np.zeros(step.mesh.size, np.float32)
    batch, stop = sharding.to_global(step.mesh, (setup.make_batch(), stop))

    def run_workload() -> float:
        nonlocal state
        state, metrics = step.jitted(state, batch, stop, StepInputs.from_values(0, 0, rate))
        return float(metrics.loss)

    return run_workload


def prepare_torch_step(
    setup: TrainingSetup, device: str = "cpu", compiled: bool = False
) -> Workload:
    import torch

    from experiments.benchmarks.torch_training import (
        compile_blocks,
        compute_batch_loss,
        make_optimizer,
    )

    values, (model, batch) = setup.read_values(), _load_torch_model(setup, device)
    optimizer = make_optimizer(model, values["optimizer"])
    if compiled:
        compile_blocks(model)

    def run_workload() -> float:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, values["precision"] == "bfloat16"):
            total, count = compute_batch_loss(model, batch)
        (total / count).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), values["optimizer"]["clip_norm"])
        optimizer.step()
        return (total / count).item()

    return run_workload


def _prepare_jax_gradient(setup: TrainingSetup) -> Workload:
    """Takes every gradient, and returns the embedding's, which depends on all layers."""
    import jax

    step, params = _build_train_step(setup)
    batch = jax.device_put(setup.make_batch())
    keys = jax.random.split(jax.random.key(0), setup.read_values()["shards"])
    gradient = jax.jit(jax.grad(step.compute_microbatch_loss, has_aux=True))

    def run_workload() -> np.ndarray:
        gradients, _ = jax.block_until_ready(gradient(params, batch, keys))
        return np.array(gradients["embedding"]["residual_layer"]["kernel"]).T

    return run_workload


def _prepare_torch_gradient(setup: TrainingSetup) -> Workload:
    from experiments.benchmarks.torch_training import compute_batch_loss

    model, batch = _load_torch_model(setup, "cpu")

    def run_workload() -> np.ndarray:
        model.zero_grad()
        compute_batch_loss(model, batch)[0].backward()
        return model.input_patch_embedding.residual_layer.weight.grad.numpy()

    return run_workload


def _build_train_step(setup: TrainingSetup) -> tuple[Any, Any]:
    import jax

    from exf_jax.export.checkpoint import load_checkpoint
    from exf_jax.training import sharding
    from exf_jax.training.step import TrainStep

    keep_freed_memory()
    model, params, _ = load_checkpoint(setup.checkpoint)
    return TrainStep(setup.build_config(), model, sharding.make_mesh(jax.devices()[:1])), params


def _load_torch_model(setup: TrainingSetup, device: str) -> tuple[Any, Any]:
    from exf_jax.export.runtimes.exf_torch import ExaoneFinance
    from experiments.benchmarks.torch_training import make_bucket

    tune_glibc()
    model = ExaoneFinance.from_pretrained(setup.checkpoint).to(device).train()
    buckets = zip(setup.make_batch(), setup.read_loss_weights(), strict=True)
    return model, [make_bucket(windows, weights, device) for windows, weights in buckets]


def run_training_loop(setup: TrainingSetup, steps: int) -> dict[str, float]:
    """Utilisation, and the share of time spent waiting for data, in the real training loop."""
    from exf_jax.training.pretrain import pretrain
    from exf_jax.training.workdir import METRICS

    keep_freed_memory()
    config, workdir = setup.build_config(), setup.settings.scratch_directory / f"{setup.label}-run"
    config.update(steps=steps, log_every=steps // 5, validation_shards=0, checkpoint_every=0)
    pretrain(config, workdir)
    lines = [json.loads(line) for line in (workdir / METRICS).read_text().splitlines()]
    warm = [line for line in lines if "windows_per_second" in line][1:]
    windows = config.log_every * config.shards * sum(bucket[2] for bucket in config.corpus.buckets)
    seconds = sum(windows / line["windows_per_second"] for line in warm)
    return {
        "rate": len(warm) * windows / seconds,
        "waiting": sum(line["data_wait_seconds"] for line in warm) / seconds,
        "utilisation": median(line["utilisation"] for line in warm),
    }


def _measure_data_wait(setup: TrainingSetup) -> list[Measurement]:
    run = run_training_loop(setup, setup.settings.choose_size(160, 10))
    return [
        Measurement("Windows per second in `small`'s own training loop", run["rate"], ",.0f"),
        Measurement("Share of that time spent waiting for data", run["waiting"], ".1%"),
    ]
