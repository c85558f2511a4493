from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy import stats

from data_gen.shard import Windows
from exf_jax.export.checkpoint import load_checkpoint, to_tensors
from exf_jax.model import Network, Prediction, Scale
from exf_jax.training.loss import (
    LOSSES,
    compute_horizon_weights,
    compute_shard_loss,
    predict,
    sum_pinball_loss,
)

REFERENCE = Path(__file__).parents[1] / "reference/standard"
LEVELS = (0.1, 0.5, 0.9)
UNSCALED = Scale(jnp.zeros(1), jnp.ones(1), use_arcsinh=False)


def compute_mean_loss(name, quantiles, target, context=(0.0, 1.0)):
    prediction = Prediction(jnp.array([quantiles]), UNSCALED, jnp.array([context]))
    windows = Windows(np.array([context]), np.array([target], np.float32))
    total, count = compute_shard_loss(name, LEVELS, [prediction], (windows,))
    return float(total / count)


def test_eq_10_sums_over_levels_and_averages_over_observed_targets():
    quantiles = [[-1.0, 0.0, 7.0], [0.0, 1.0, 7.0], [1.0, 2.0, 7.0]]
    first, second = 0.1 * 3 + 0.5 * 2 + 0.9 * 1, 0.1 * 1 + 0 + 0.1 * 1
    loss = compute_mean_loss("pinball", quantiles, [[2.0, 1.0, np.nan]])
    np.testing.assert_allclose(loss, (first + second) / 2, rtol=1e-6)


@pytest.mark.slow
def test_several_futures_are_averaged():
    quantiles, futures = [[-1.0, -2.0], [0.0, 0.0], [1.0, 2.0]], [[0.3, 4.0], [-2.0, 0.1]]
    for name in LOSSES:
        single_losses = [compute_mean_loss(name, quantiles, [future]) for future in futures]
        np.testing.assert_allclose(
            compute_mean_loss(name, quantiles, futures), np.mean(single_losses), rtol=1e-6
        )


@pytest.mark.slow
def test_eq_10_and_its_gradient_match_the_authors_runtime():
    checkpoint, cases = load_checkpoint(REFERENCE), load_file(REFERENCE / "cases.safetensors")
    _, groups = np.unique(cases["grouped.group_ids"], return_inverse=True)
    shard = (Windows(cases["grouped.series"], cases["loss.target"][:, None], groups),)

    def compute_loss(params):
        predictions = predict(Network(checkpoint.config), params, shard)
        total, count = compute_shard_loss(
            "pinball", checkpoint.config.quantiles, predictions, shard
        )
        return total / count

    value, gradients = jax.jit(jax.value_and_grad(compute_loss))(checkpoint.params)
    np.testing.assert_allclose(value, cases["loss.value"], rtol=1e-4)
    tensors = to_tensors(checkpoint.config, gradients)
    stored = [name for name in tensors if f"loss.grad.{name}" in cases]
    assert stored
    for name in stored:
        np.testing.assert_allclose(tensors[name], cases[f"loss.grad.{name}"], atol=1e-4)


@given(st.integers(0, 2**32 - 1))
def test_the_one_pass_form_has_the_value_and_gradient_of_the_formula(seed):
    rng = np.random.default_rng(seed)
    quantiles, target = rng.normal(size=(2, 3, 5)), rng.normal(size=(2, 4, 5))
    weights, level = rng.uniform(size=target.shape), np.array(LEVELS)[:, None]
    error = target[:, :, None] - quantiles[:, None]
    slope = weights[:, :, None] * np.where(error > 0, level, level - 1)
    value, gradient = jax.value_and_grad(sum_pinball_loss)(quantiles, target, weights, LEVELS)
    np.testing.assert_allclose(value, (slope * error).sum(), rtol=1e-5)
    np.testing.assert_allclose(gradient, -slope.sum(axis=1), atol=1e-5)


def test_weights_favour_near_steps_and_calm_contexts():
    contexts = jnp.array([[0, 0.1, 0.2], [0, 1, 0], [0, 0, 0], [np.nan, np.nan, 1]])
    scored = np.tile([True, True, False], (4, 1, 1))
    low_noise, noisy, flat, single_value = weights = np.asarray(
        compute_horizon_weights(contexts, scored)
    )[:, 0]
    assert np.isfinite(weights).all()
    assert (weights[:, 0] > weights[:, 1]).all()
    assert (weights[:, 2] == 0).all()
    assert flat[0] > low_noise[0] > noisy[0] >= single_value[0] > 0


def test_the_adaptive_loss_by_hand():
    dispersion = 0.2  # The mean distance of -0.3, 0 and 0.3 from their mean.
    plain = 0.1 * 0.8 + 0.5 * 0.5 + 0.9 * 0.2
    loss = compute_mean_loss("adaptive", [[-0.3], [0.0], [0.3]], [[0.5]])
    np.testing.assert_allclose(loss, plain / dispersion + np.log(dispersion / 0.01), rtol=1e-5)


@given(st.floats(0.02, 1.5))
def test_the_adaptive_loss_has_no_gradient_at_the_true_quantiles(deviation):
    outcomes = deviation * stats.norm.ppf((np.arange(200) + 0.5) / 200)
    windows = Windows(np.zeros((1, 2)), outcomes.astype(np.float32).reshape(1, -1, 1))
    true = deviation * stats.norm.ppf(LEVELS).reshape(1, -1, 1)
    at_true_quantiles, too_wide = (
        compute_adaptive_gradient(factor * true, windows) for factor in (1, 1.5)
    )
    np.testing.assert_allclose(at_true_quantiles * deviation, 0, atol=1e-4)
    assert too_wide[0, 0, 0] * deviation < -0.03
    assert too_wide[0, 2, 0] * deviation > 0.03


@jax.jit
@jax.grad
def compute_adaptive_gradient(quantiles, windows):
    prediction = Prediction(quantiles, UNSCALED, windows.context)
    total, count = compute_shard_loss("adaptive", LEVELS, [prediction], (windows,))
    return total / count
