"""The loop as a library, with the caller's batches and stopping rule."""

import itertools

import chex
import numpy as np
import pytest

from data_gen import pipeline
from exf_jax.errors import UserError
from exf_jax.model import param_shapes
from exf_jax.training import loop
from exf_jax.training.loop import TrainingJob, train
from exf_jax.training.pretrain import pretrain, resolve_config
from experiments.train import build_config
from tests.training.processes import list_saved_steps, read_metric


def make_constant_job(config, **options):
    corpus, model, _ = resolve_config(config)

    def repeat_batch(shards, _start_step, _worker_count):
        yield from itertools.repeat(
            pipeline.stack_shards(pipeline.make_validation_shards(corpus, len(shards)))
        )

    return TrainingJob(model, repeat_batch, export=False, **options)


def train_twice_with_early_stopping(workdir):
    config = build_config("nano", ["--config.validate_every=3"])
    params_by_step = {}

    def stop_at_step_six(step, params):
        params_by_step[step] = params
        return {"score": -step}, step == 6

    job = make_constant_job(config, validate=stop_at_step_six)
    return params_by_step, train(config, workdir, job), train(config, workdir, job)


@pytest.mark.slow
def test_early_stopping_is_final(launcher, tmp_path):
    params_by_step, *results = launcher.call(train_twice_with_early_stopping, tmp_path, devices=1)
    assert list(params_by_step) == [0, 3, 6]
    for result in results:
        assert result.step == 6
        chex.assert_trees_all_equal(result.params, params_by_step[6])
    assert not np.array_equal(params_by_step[3]["register"], params_by_step[6]["register"])
    assert read_metric(tmp_path, "step") == list(range(1, 7))
    assert read_metric(tmp_path, "score") == [-3, -6]
    assert not (tmp_path / "export").exists()


def train_with_automatic_checkpoints(directory):
    config = build_config("nano", [])
    config.checkpoint_every = None
    loop.AUTO_CHECKPOINT_STEPS = 8
    for name, loop.AUTO_CHECKPOINT_SECONDS in {"slow": 0, "fast": 10**6}.items():
        train(config, directory / name, make_constant_job(config))


@pytest.mark.slow
def test_automatic_checkpoints_need_both_steps_and_seconds(launcher, tmp_path):
    launcher.call(train_with_automatic_checkpoints, tmp_path, devices=1)
    assert list_saved_steps(tmp_path / "slow") == [8, 16, 20]
    assert list_saved_steps(tmp_path / "fast") == [20]


def test_a_weight_that_the_export_would_drop_is_refused_before_training(
    nano, tmp_path, monkeypatch
):
    def add_weight(model):
        shapes = param_shapes(model)
        return {**shapes, "gate": {"scale": shapes["final_norm"]["scale"]}}

    monkeypatch.setattr(loop, "param_shapes", add_weight)
    with pytest.raises(UserError, match="gate/scale"):
        pretrain(nano, tmp_path / "run")
    assert not (tmp_path / "run").exists()
