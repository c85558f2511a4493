import jax
import jax.numpy as jnp
import numpy as np
import optax
from hypothesis import given
from hypothesis import strategies as st

from exf_jax.model import ModelConfig
from exf_jax.training.difference_filters import init_pretraining_params
from exf_jax.training.loss import estimate_naive_error
from exf_jax.training.soap import scale_by_soap

SOAP = scale_by_soap(0.9, 0.99, lambda params: params)


def test_on_a_vector_soap_is_adam():
    gradients = np.random.default_rng(0).standard_normal((25, 6), np.float32)

    def compute_updates(optimizer):
        def take_step(state, gradient):
            return optimizer.update(gradient, state)[::-1]

        return jax.lax.scan(take_step, optimizer.init(gradients[0]), gradients)[1]

    np.testing.assert_allclose(
        compute_updates(SOAP), compute_updates(optax.scale_by_adam(0.9, 0.99)), atol=1e-4
    )


def test_soap_fits_badly_conditioned_inputs_that_adam_cannot():
    rng = np.random.default_rng(0)
    steps = rng.standard_normal((256, 8), np.float32)
    patches = 3 * steps[:, :1] + 0.03 * steps.cumsum(axis=1)

    def compute_loss(weights):
        return jnp.mean((patches @ weights - 0.1 * steps[:, -2:]) ** 2)

    def fit_weights(optimizer):
        def take_step(carry, rate):
            weights, state = carry
            update, state = optimizer.update(jax.grad(compute_loss)(weights), state)
            return (weights - rate * update, state), None

        start = jnp.zeros((8, 2))
        rates = jnp.linspace(0.1, 0, 1000)
        return compute_loss(jax.lax.scan(take_step, (start, optimizer.init(start)), rates)[0][0])

    assert fit_weights(SOAP) < 0.1 * fit_weights(optax.scale_by_adam(0.9, 0.99))


def test_half_of_the_starting_embedding_reads_changes_and_no_level():
    config = ModelConfig(d_model=8, d_ff=64, num_layers=1, cnn_channels=4, mlp_variate_dim=4)
    kernel = init_pretraining_params(config, jax.random.key(0))["embedding"]["hidden_layer"][
        "kernel"
    ]
    constant, rising = (
        np.r_[np.zeros(16), values, np.ones(16)] for values in ([2] * 16, range(16))
    )
    np.testing.assert_allclose((constant @ kernel)[:32], 0, atol=1e-5)
    assert np.abs((rising @ kernel)[:32]).min() > 1


@given(st.sampled_from([4, 7, 12, 24]), st.integers(0, 99))
def test_a_clean_season_is_expected_to_be_forecast_closely(period, seed):
    rng = np.random.default_rng(seed)
    seasonal = np.tile(rng.standard_normal(period), 96)[:96]
    contexts = np.stack([seasonal, rng.permutation(seasonal)]).astype(np.float32)
    repeating, shuffled = estimate_naive_error(contexts, np.arange(1, 5, dtype=np.float32))
    np.testing.assert_allclose(repeating, 0.025)
    assert (shuffled > 0.04).all()
