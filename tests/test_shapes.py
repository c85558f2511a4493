"""Checks the array shapes and dtypes in the annotations, while the code runs."""

import subprocess
import sys

import pytest

PROGRAM = """
import jaxtyping

CHECKED = ["exf_jax.model", "exf_jax.training.loss", "exf_jax.forecasting.function"]
CHECKER = "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))"
jaxtyping.install_import_hook(CHECKED, CHECKER)

import jax
import numpy as np

from data_gen import pipeline
from data_gen.corpus import Corpus
from exf_jax.forecasting.function import make_predict_fn
from exf_jax.model import ModelConfig, Network, Scale, param_shapes, quantize
from exf_jax.training import loss

config = ModelConfig(d_model=24, d_ff=40, num_layers=2, cnn_channels=12, mlp_variate_dim=10)
shard = pipeline.make_shard(Corpus(((16, 32, 3), (64, 16, 5, True)), 2, kernel_synth=0), 0, 0, 0)
params = jax.tree.map(lambda leaf: np.ones(leaf.shape, np.float32), param_shapes(config))


def compute_loss(params, shard, dtype):
    predictions = loss.predict(Network(config, dtype), params, shard, jax.random.key(0))
    sums = [loss.compute_shard_loss(n, config.quantiles, predictions, shard) for n in loss.LOSSES]
    return sum(each.total for each in sums)


for dtype in ("float32", "bfloat16"):
    jax.jit(jax.grad(compute_loss), static_argnums=2).trace(params, shard, dtype)
make_predict_fn(config).trace(quantize(params), np.ones((64, 260)), 20, np.arange(64))

try:
    Scale.fit(jax.numpy.ones(3), True)
except jaxtyping.TypeCheckError:
    print("rank checked")
"""


@pytest.mark.slow
def test_the_network_and_the_loss_match_their_annotated_shapes():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.strip() == "rank checked"
