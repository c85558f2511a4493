import dataclasses
import re
import shutil
import sys

import chex
import jax
import numpy as np
import pandas as pd
import pytest

import exf_jax
from exf_jax import Forecaster, UserError
from exf_jax.cli import main
from exf_jax.finetuning import finetune, run
from exf_jax.finetuning.config import finetune_config
from exf_jax.finetuning.data import load_dataset
from exf_jax.model import ModelConfig, init_params
from experiments.configs.finetune import get_config

pytestmark = pytest.mark.slow

DATES = pd.bdate_range("2019-01-01", periods=900)
NOISE = np.random.default_rng(0).normal(size=len(DATES))
TINY_NETWORK = ModelConfig(
    **{"d_model": 16, "d_ff": 32, "num_layers": 1, "cnn_channels": 8, "mlp_variate_dim": 8},
    **{"context_length": 32, "max_output_patches": 2, "dropout_rate": 0.0},
)
OPTIONS = {"horizon": 16, "steps": 120, "learning_rate": 1e-2, "until": "2021-06"}


def make_frame(values):
    return pd.DataFrame({"close": 100 + values}, DATES[: len(values)].rename("date"))


CYCLE = make_frame(5 * np.sin(np.arange(len(DATES)) * 2 * np.pi / 9) + NOISE)
WALK = make_frame(np.cumsum(NOISE))


def generate_autoregression(length, seed=0):
    """Returns an AR(2) process with complex roots, which is a cycle with a random phase."""
    values, shocks = np.zeros(length), np.random.default_rng(seed).normal(size=length)
    for index in range(2, length):
        values[index] = 1.2 * values[index - 1] - 0.7 * values[index - 2] + shocks[index]
    return values


@pytest.fixture(scope="module")
def start():
    params = init_params(TINY_NETWORK, jax.random.key(0))
    return Forecaster(TINY_NETWORK, params, {"forecast_methods": False})


@pytest.fixture(scope="module")
def tuned(start, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tuned") / "model"
    return finetune(CYCLE, directory, model=start, **OPTIONS), directory


@pytest.fixture
def forbid_training(monkeypatch):
    monkeypatch.setattr(run, "train", lambda *_: pytest.fail("training started"))


def test_structure_is_learnt_and_holds_on_unseen_dates(start, tuned):
    result, directory = tuned
    assert result.improved
    assert result.after < 0.6 * min(result.before, result.random_walk)
    history, future = CYCLE["close"].to_numpy()[:-16], CYCLE["close"].to_numpy()[-16:]
    start_error, tuned_error = (
        np.abs(model.point(history, 16) - future).mean()
        for model in (start, exf_jax.from_pretrained(directory))
    )
    assert tuned_error < 0.5 * start_error


def test_the_checkpoint_records_its_last_date_and_refuses_untrained_horizons(tuned):
    model = exf_jax.from_pretrained(tuned[1])
    assert model.metadata["trained_until"] == "2021-06-30"
    with pytest.raises(UserError, match="1 to 16 steps"):
        model.predict(NOISE, 17)


def test_no_value_after_until_reaches_the_dataset():
    altered = CYCLE.copy()
    altered[altered.index > "2021-06-30"] = 1e9
    actual, expected = (load_dataset(frame, "2021-06", True).groups for frame in (altered, CYCLE))
    chex.assert_trees_all_equal(actual, expected)


def test_a_known_covariate_is_learnt(start):
    frame = WALK.assign(driver=-WALK["close"])
    config = finetune_config()
    config.optimizer.name, config.synthetic_share = "adamw", 0
    config.refit_share = 0
    options = OPTIONS | {"steps": 280, "columns": "close", "future_covariates": "driver"}
    result = finetune(frame, model=start, config=config, **options)
    # The target is a martingale, so only the covariate can beat the random walk.
    assert result.improved
    assert result.after < 0.8 * result.random_walk


def test_the_command_keeps_the_starting_weights_when_training_gains_nothing(
    tuned, tmp_path, monkeypatch, capsys
):
    CYCLE.to_csv(tmp_path / "in.csv")
    output = shutil.copytree(tuned[1], tmp_path / "out")
    flags = ["--model", tuned[1], "--output", output, "--overwrite", "--until", "2021-06"]
    flags += ["--horizon", "16", "--learning-rate", "3", "--no-preprocess"]
    monkeypatch.setattr(
        sys, "argv", list(map(str, ["exf", "finetune", tmp_path / "in.csv", *flags]))
    )
    with pytest.raises(SystemExit) as exit_info:
        main()
    stdout, stderr = capsys.readouterr()
    assert exit_info.value.code == 0
    assert all(text in stdout for text in ("before", "after", "random walk", "starting weights"))
    assert stderr.count(": validation loss") == finetune_config().patience
    chex.assert_trees_all_equal(exf_jax.from_pretrained(output).params, tuned[0].model.params)


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (WALK[:30], {}, "too little data"),
        (make_frame(np.zeros(200)), {}, "no series moves"),
        (WALK[:100], {"horizon": 30}, "longer than the 20 steps"),
        (WALK, {"validation_share": 1.5}, "validation_share"),
        (WALK, {"synthetic_share": 1}, "synthetic_share"),
        ([WALK, pd.DataFrame({"y": NOISE})], {}, "has no dates"),
    ],
)
def test_invalid_input_is_refused_before_training(start, forbid_training, data, options, expected):
    with pytest.raises(UserError, match=expected):
        finetune(data, model=start, **options)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("data/prices.csv/model", "cannot write"),
        ("data", "contains the input"),
        ("annotated", r"notes\.txt"),
        ("model", "is the input"),
        ("pretrained", "not part of a fine-tuned checkpoint"),
    ],
)
def test_an_unusable_output_is_refused_before_training(
    start, tuned, forbid_training, tmp_path, output, expected
):
    (tmp_path / "data").mkdir()
    WALK.to_csv(tmp_path / "data/prices.csv")
    shutil.copytree(tuned[1], tmp_path / "model")
    (shutil.copytree(tuned[1], tmp_path / "annotated") / "notes.txt").touch()
    start.save_pretrained(tmp_path / "pretrained")
    with pytest.raises(UserError, match=expected):
        finetune(
            tmp_path / "data/prices.csv",
            tmp_path / output,
            model=tmp_path / "model",
            overwrite=True,
        )


def test_the_weights_survive_an_output_that_fails_after_training(tuned, tmp_path, monkeypatch):
    def train_while_a_file_appears(*_):
        (tmp_path / "out").write_text("my file")
        return tuned[0]

    monkeypatch.setattr(run, "_train_and_select", train_while_a_file_appears)
    monkeypatch.setattr(run.tempfile, "tempdir", str(tmp_path))
    with pytest.raises(UserError, match="The weights are saved in") as error:
        finetune(CYCLE, tmp_path / "out", model=tuned[0].model)
    saved = exf_jax.from_pretrained(re.search(r"saved in (.*) instead", str(error.value))[1])
    chex.assert_trees_all_equal(saved.params, tuned[0].model.params)
    assert (tmp_path / "out").read_text() == "my file"


def test_the_shipped_config_is_the_default():
    assert get_config().to_dict() == finetune_config().to_dict()


@pytest.mark.long
def test_the_bundled_model_gains_on_structure_and_is_unchanged_by_a_random_walk():
    assert finetune(make_frame(generate_autoregression(900))).improved
    result, bundled = finetune(WALK), exf_jax.from_pretrained()
    assert not result.improved
    assert dataclasses.asdict(result.model.config) == dataclasses.asdict(bundled.config)
    chex.assert_trees_all_equal(result.model.params, bundled.params)
