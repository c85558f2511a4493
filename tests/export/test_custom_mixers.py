"""Saving, loading and exporting a model with custom mixers."""

import dataclasses
import json

import chex
import jax
import numpy as np
import pytest

from exf_jax import Forecaster, UserError, export_model, from_pretrained
from exf_jax.model import ModelConfig, param_shapes

pytestmark = pytest.mark.slow

MIXERS = """
import flax.linen as nn
import jax
import jax.numpy as jnp

class Mixer(nn.Module):
    config: object
    dtype: object

class Attention(Mixer):
    @nn.compact
    def __call__(self, x, train):
        return nn.MultiHeadDotProductAttention(num_heads=2)(x)

class GroupSum(Mixer):
    @nn.compact
    def __call__(self, x, group_ids, train):
        return nn.Dense(x.shape[-1])(jax.ops.segment_sum(x, group_ids, x.shape[0])[group_ids])

class Sort(Mixer):
    def __call__(self, x, train):
        return jnp.sort(x, axis=1)
"""
CONFIG = ModelConfig(
    d_model=4, d_ff=4, num_layers=1, context_length=32, max_output_patches=2, quantiles=(0.1, 0.9)
)


def make_model(**mixers):
    config, rng = dataclasses.replace(CONFIG, **mixers), np.random.default_rng(0)
    params = jax.tree.map(
        lambda x: 0.3 * rng.normal(size=x.shape).astype("f4"), param_shapes(config)
    )
    return Forecaster(config, params)


@pytest.fixture(scope="module")
def mixer_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "mixers.py"
    path.write_text(MIXERS)
    return path


@pytest.fixture(scope="module")
def custom_model(mixer_file):
    return make_model(
        temporal_mixer=f"{mixer_file}:Attention", variate_mixer=f"{mixer_file}:GroupSum"
    )


@pytest.fixture
def directory(custom_model, tmp_path):
    return custom_model.save_pretrained(tmp_path / "model")


def test_checkpoint_round_trips_with_trust_code(custom_model, directory):
    loaded = from_pretrained(directory, trust_code=True)
    assert loaded.config.to_json() == custom_model.config.to_json()
    chex.assert_trees_all_equal(loaded.params, custom_model.params)
    assert "trust_code=True" in (directory / "README.md").read_text()


def test_no_code_is_imported_without_trust_code(directory, tmp_path):
    (tmp_path / "untrusted.py").write_text("raise AssertionError('the mixer was imported')")
    config = json.loads((directory / "config.json").read_text())
    config["temporal_mixer"] = f"{tmp_path / 'untrusted.py'}:Mixer"
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"temporal_mixer=.*untrusted\.py.*--trust-code"):
        from_pretrained(directory)
    with pytest.raises(UserError, match="--trust-code"):
        export_model(directory, "stablehlo", tmp_path / "out")


@pytest.mark.parametrize("target", ["stablehlo", "onnx"])
def test_export_matches_jax(directory, target, tmp_path):
    result = export_model(directory, target, tmp_path / "out", trust_code=True)
    assert result.max_relative_error < 1e-4


@pytest.mark.parametrize(("target", "cause"), [("torch", "report's blocks"), ("onnx", "sort")])
def test_target_that_cannot_express_a_mixer_names_it(mixer_file, target, cause, tmp_path):
    pytest.importorskip(target)
    with pytest.raises(UserError, match=rf"cannot express temporal_mixer=.*:Sort.*{cause}"):
        export_model(make_model(temporal_mixer=f"{mixer_file}:Sort"), target, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []
