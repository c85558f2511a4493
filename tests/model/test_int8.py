import jax
import numpy as np

from exf_jax.forecasting.function import make_predict_fn
from exf_jax.model import ModelConfig, param_shapes, quantize
from exf_jax.model.cost import iterate_equations
from exf_jax.model.int8 import Int8Kernel


def test_only_the_tokens_before_the_newest_patch_are_quantised():
    config = ModelConfig(d_model=32, d_ff=48, num_layers=2, cnn_channels=24, mlp_variate_dim=8)
    params = jax.tree.map(lambda leaf: np.ones(leaf.shape, np.float32), param_shapes(config))
    jaxpr = make_predict_fn(config).trace(quantize(params), np.ones((6, 40))).jaxpr.jaxpr
    products = [e for e, _ in iterate_equations(jaxpr, "cpu") if e.primitive.name == "dot_general"]
    counts = [e.invars[0].aval.shape[0] for e in products if e.invars[0].aval.dtype == np.int8]
    assert max(counts) == 8 + 6 * 2  # The unpruned padding, and two of each row's three patches.


def test_each_token_is_quantised_over_its_own_range():
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(64, 8)).astype(np.float32)
    kernel[:, 0] = 0
    x = rng.normal(size=(5, 64)).astype(np.float32) * [[1], [1e-4], [1e4], [0], [0]]
    x[1], x[4] = np.maximum(x[1], 0), 0.3
    result = jax.jit(Int8Kernel.multiply_tokens)(Int8Kernel.from_kernel(kernel), x)
    assert (np.abs(result - x @ kernel) <= 0.04 * np.linalg.norm(x, axis=1, keepdims=True)).all()
