import jax
import jax.numpy as jnp
import numpy as np
import pytest

import exf_jax
from exf_jax.model import Batch, Network, matmul
from exf_jax.model.matmul import MatmulPolicy

BFLOAT16 = MatmulPolicy(jnp.bfloat16, None)


def test_the_three_term_product_keeps_16_bits_and_has_the_derivative_of_a_product():
    rng = np.random.default_rng(0)
    x, kernel = (rng.uniform(1, 2, shape).astype(np.float32) for shape in ((64, 1), (1, 64)))
    np.testing.assert_allclose(jax.jit(BFLOAT16.multiply_precisely)(x, kernel), x @ kernel, 2**-15)
    gradients = jax.jit(jax.grad(lambda *a: BFLOAT16.multiply_precisely(*a).sum(), (0, 1)))(
        x, kernel
    )
    np.testing.assert_allclose(gradients[0], kernel.sum(), rtol=2**-7)
    np.testing.assert_allclose(gradients[1], x.sum(), rtol=2**-7)


@pytest.mark.slow
def test_the_embedding_and_head_resolve_the_daily_change_of_a_trending_price(monkeypatch):
    """With float32 blocks, so that only the precision of the embedding and head differs."""
    model, volatility = exf_jax.from_pretrained(), 0.01
    prices = 100 * np.exp(np.random.default_rng(0).normal(0.004, volatility, (32, 512)).cumsum(1))

    def predict_next_day(multiply):
        monkeypatch.setattr(
            MatmulPolicy, "multiply_precisely", lambda _, x, w, *a, **k: multiply(x, w)
        )
        apply = jax.jit(lambda p, x: Network(model.config).apply({"params": p}, [Batch(x)], [1]))
        (prediction,) = apply(model.params, prices)
        return prediction.scale.invert(prediction.quantiles)[:, :, 0] / (
            volatility * prices[:, -1:]
        )

    exact = predict_next_day(jnp.matmul)
    three_terms = predict_next_day(matmul._multiply_in_three_terms)
    one_term = predict_next_day(lambda x, w: BFLOAT16.multiply(x, w).astype(jnp.float32))
    assert np.abs(three_terms - exact).max() < 0.005
    assert np.abs(one_term - exact).max() > 0.1
