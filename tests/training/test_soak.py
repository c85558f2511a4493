"""Long runs. Each has a short version; `-m long` runs the full one."""

import jax
import numpy as np
import pytest

from data_gen import pipeline
from data_gen.corpus import Corpus
from exf_jax.model import ModelConfig, Network, init_params
from exf_jax.training.loss import LOSSES, compute_shard_loss, predict
from tests.training.processes import BatchHook, read_metric, read_records, read_weights

pytestmark = pytest.mark.slow

LONG = pytest.mark.long


@pytest.mark.parametrize("windows", [5000, pytest.param(10_000_000, marks=LONG)])
def test_generated_windows_hold_no_infinity_and_give_a_finite_loss(windows):
    corpus = Corpus(
        ((16, 32, 96), (64, 64, 64), (272, 272, 32), (512, 64, 16), (128, 32, 48, True))
    )
    sizes = {"d_model": 8, "d_ff": 8, "cnn_channels": 4, "mlp_variate_dim": 4}
    model = ModelConfig(**sizes, num_layers=2, max_output_patches=17, quantiles=(0.1, 0.5, 0.9))
    params = init_params(model, jax.random.key(0))

    @jax.jit
    def compute_losses(shard):
        predictions = predict(Network(model), params, shard)
        return [compute_shard_loss(n, model.quantiles, predictions, shard) for n in LOSSES]

    batches = pipeline.stream(corpus, 0, [0])
    rows = sum(bucket.rows for bucket in corpus.buckets)
    for step in range(-(-windows // rows)):
        if step % 2000 == 0:
            print(f"{step * rows:,} windows checked", flush=True)
        shard = jax.tree.map(lambda x: x[0], next(batches))
        assert not any(np.isinf(array).any() for array in jax.tree.leaves(shard)), step
        sums = np.array(compute_losses(shard))
        assert np.isfinite(sums).all(), step
        # The loss omits targets that overflow in scaling, so check that none did.
        assert sums[0, 1] == sum(np.isfinite(bucket.target).sum() for bucket in shard), step


def log_compilations():
    def log_event(event, _seconds, **_):
        if event.startswith("/jax/core/compile"):
            print(f"late compilation: {event}", flush=True)

    jax.monitoring.register_event_duration_secs_listener(log_event)
    print("listening", flush=True)


@pytest.mark.parametrize("steps", [200, pytest.param(50_000, marks=LONG)])
def test_a_long_run_has_constant_memory_and_never_recompiles(launcher, tmp_path, steps):
    event_counts = {"log_every": 100, "validate_every": 10, "checkpoint_every": 10}
    flags = [f"--config.{key}={steps // count}" for key, count in event_counts.items()]
    if steps > 200:
        flags += ["--config.shards=1", "--config.checkpoint_every=500"]
    setup = BatchHook([2], log_compilations)
    run = launcher.start(tmp_path, f"--config.steps={steps}", *flags, setup=setup)
    run.wait(timeout=3600).assert_success()

    assert "listening" in run.output
    assert "late compilation" not in run.output
    assert not any(read_metric(tmp_path, "skipped_steps"))
    memory = np.array(read_metric(tmp_path, "host_memory_mb"))
    print("MB by tenth of the run:", memory[9::10].round())
    assert memory[-20:].mean() < 1.05 * memory[20:40].mean()


@LONG
def test_base_takes_a_real_step(launcher, tmp_path):
    flags = ["--config=base", "--config.shards=1", "--config.steps=1", "--config.workers=0"]
    launcher.start(tmp_path, *flags, "--config.validation_shards=0").wait(3600).assert_success()
    (record,) = read_records(tmp_path)
    print(record)
    assert record["skipped_steps"] == 0
    assert record["gradient_norm"] > 0
    trained = read_weights(tmp_path)
    assert trained.size == 202_319_520
    assert np.isfinite(trained).all()
