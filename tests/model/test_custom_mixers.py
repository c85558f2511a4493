import dataclasses

import chex
import jax
import numpy as np
import pytest

from exf_jax import UserError
from exf_jax.forecasting.function import make_predict_fn
from exf_jax.model import ModelConfig, count_params, param_shapes
from experiments.examples.custom_mixer import MIXERS, get_config

CONFIG = ModelConfig(d_model=16, d_ff=16, num_layers=2, cnn_channels=8, mlp_variate_dim=8)
CONTEXT = np.random.default_rng(0).normal(size=(3, 40)).cumsum(axis=1)
MIXER_SOURCE = """
import flax.linen as nn

class Mixer(nn.Module):
    config: object
    dtype: object

class Bidirectional(Mixer):
    def __call__(self, x, train):
        return x.mean(axis=1, keepdims=True) + 0 * x

class GroupSum(Mixer):
    def __call__(self, x, group_ids, train):
        return ((group_ids[:, None] == group_ids)[..., None, None] * x).sum(axis=1)

class Truncating(Mixer):
    def __call__(self, x, train):
        return x[:, 1:]
"""


@pytest.fixture(scope="module")
def mixer_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("mixers") / "mixers.py"
    path.write_text(MIXER_SOURCE)
    return path


def draw_params(config):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape), param_shapes(config))


@pytest.mark.slow
def test_stock_convolutions_in_the_dense_layout_match_the_packed_network():
    params, dense_params = draw_params(CONFIG), draw_params(CONFIG)
    for index in range(CONFIG.num_layers):
        temporal = dense_params[f"block_{index}"]["temporal"]
        temporal["mixer"] = {"Dense_0": temporal.pop("proj")}
        for layer in range(2):
            weights = temporal.pop(f"conv_{layer}")
            kernel = weights["kernel"].reshape(7, -1, 8)
            temporal["mixer"][f"Conv_{layer}"] = {**weights, "kernel": kernel}
    dense = dataclasses.replace(CONFIG, temporal_mixer=MIXERS["dense_convolution"])
    expected = make_predict_fn(CONFIG)(params, CONTEXT)
    chex.assert_trees_all_close(make_predict_fn(dense)(dense_params, CONTEXT), expected, atol=1e-3)


@pytest.mark.slow
def test_a_non_causal_mixer_gets_each_rows_own_padding(mixer_file):
    config = dataclasses.replace(CONFIG, temporal_mixer=f"{mixer_file}:Bidirectional")
    predict_fn, params = make_predict_fn(config), draw_params(config)
    padded = np.pad(CONTEXT, ((0, 0), (472, 0)), constant_values=np.nan)
    chex.assert_trees_all_close(predict_fn(params, CONTEXT), predict_fn(params, padded), atol=1e-4)


@pytest.mark.slow
def test_a_variate_mixer_gets_the_group_ids(mixer_file):
    config = dataclasses.replace(CONFIG, variate_mixer=f"{mixer_file}:GroupSum")
    predict_fn, params = make_predict_fn(config), draw_params(config)
    change = predict_fn(params, CONTEXT, 20, np.array([5, 5, 9])) - predict_fn(params, CONTEXT)
    assert (np.abs(change).max(axis=(1, 2)) > 1e-3).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("{}:Truncating", "Truncating returned shape"),
        ("{}:Absent", "cannot import the mixer.*Absent"),
        ("absent_module:Mixer", "cannot import the mixer.*absent_module"),
        ("math:pi", "not a subclass"),
    ],
)
def test_an_invalid_mixer_is_refused_by_name(mixer_file, name, message):
    with pytest.raises(UserError, match=message):
        param_shapes(dataclasses.replace(CONFIG, temporal_mixer=name.format(mixer_file)))


def test_mixers_appear_in_config_json_only_when_set_and_are_not_imported():
    assert "temporal_mixer" not in CONFIG.to_json()
    config = dataclasses.replace(CONFIG, temporal_mixer="absent_module:Mixer")
    assert ModelConfig.from_json(config.to_json()).temporal_mixer == "absent_module:Mixer"


@pytest.mark.slow
def test_the_examples_mixers_have_equal_sizes():
    sizes = [count_params(ModelConfig(**get_config(variant).model)) for variant in MIXERS]
    assert max(sizes) < 1.01 * min(sizes)
