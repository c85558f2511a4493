import json
from pathlib import Path

import pytest

from exf_jax import UserError
from exf_jax.model import ModelConfig, count_params

REFERENCE = Path(__file__).parents[1] / "reference"


def read_reference_json(name="standard"):
    return json.loads((REFERENCE / name / "config.json").read_text())


def test_the_default_is_the_reports_network():
    assert count_params(ModelConfig()) == 202_319_520
    assert ModelConfig().max_horizon == 2048
    assert list(ModelConfig().quantiles) == read_reference_json()["forecasting_config"]["quantiles"]


@pytest.mark.parametrize("name", ["standard", "unusual"])
def test_config_json_round_trips_with_unknown_keys(name):
    contents = read_reference_json(name) | {"vocab_size": 2}
    contents["forecasting_config"]["note"] = ["kept"]
    config = ModelConfig.from_json(contents)
    assert config.to_json() == contents
    assert hash(config) == hash(ModelConfig.from_json(read_reference_json(name)))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("feed_forward_proj", "gated-gelu"),
        ("d_model", 0),
        ("d_ff", "32"),
        ("dropout_rate", 1.0),
        ("layer_norm_epsilon", None),
        ("input_patch_stride", 8),
        ("output_patch_size", 32),
        ("context_length", 500),
        ("quantiles", [0.9, 0.1]),
        ("quantiles", [0.5, 1.0]),
        ("use_arcsinh", "no"),
        ("time_encoding_scale", -1),
    ],
)
def test_a_value_that_is_unsupported_is_refused_by_name(key, value):
    contents = read_reference_json()
    (contents if key in contents else contents["forecasting_config"])[key] = value
    with pytest.raises(UserError, match=f"^{key} is"):
        ModelConfig.from_json(contents)


@pytest.mark.parametrize("key", ["cnn_channels", "forecasting_config"])
def test_a_missing_key_is_refused_by_name(key):
    contents = read_reference_json()
    del contents[key]
    with pytest.raises(UserError, match=f"^{key} is missing"):
        ModelConfig.from_json(contents)


def test_the_time_scale_defaults_to_the_context_length():
    assert ModelConfig(context_length=64).time_scale == 64


def test_a_horizon_beyond_the_receptive_field_cannot_be_trained():
    ModelConfig(num_layers=1, max_output_patches=11).check_trainable()
    with pytest.raises(UserError, match="lower it to 11"):
        ModelConfig(num_layers=1, max_output_patches=12).check_trainable()
