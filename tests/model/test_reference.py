"""Parity with the outputs of the authors' runtime, on its two sets of random weights."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file

from exf_jax.export.checkpoint import load_checkpoint, to_tensors
from exf_jax.model import Batch, Network

pytestmark = pytest.mark.slow

REFERENCE = Path(__file__).parents[1] / "reference"


@pytest.fixture(scope="module", params=["standard", "unusual"])
def reference(request):
    config, params, _ = load_checkpoint(REFERENCE / request.param)
    return config, params, load_file(REFERENCE / request.param / "cases.safetensors")


def make_grouped_batch(cases, covariates=None):
    ids = np.unique(cases["grouped.group_ids"], return_inverse=True)[1]
    return Batch(cases["grouped.series"], ids, covariates)


def test_all_cases_match_when_forecast_in_one_pass(reference, kernel_form):
    config, params, cases = reference
    names = [key[: -len(".series")] for key in cases if key.startswith("p") and "series" in key]
    batches = [Batch(cases[f"{name}.series"]) for name in names]
    batches += [make_grouped_batch(cases), make_grouped_batch(cases, cases["covariates.future"])]
    expected = [cases[f"{name}.quantiles"] for name in (*names, "grouped", "covariates")]
    horizons = [quantiles.shape[2] for quantiles in expected]

    apply_network = jax.jit(lambda p, b: Network(config).apply({"params": p}, b, horizons))

    assert len(expected) == 7
    for prediction, quantiles in zip(apply_network(params, batches), expected, strict=True):
        scaled = prediction.scale.apply(quantiles)
        np.testing.assert_allclose(prediction.quantiles, scaled, atol=1e-4, rtol=0)


def test_the_loss_and_the_stored_gradients_match(reference, kernel_form):
    config, params, cases = reference
    target, levels = cases["loss.target"], np.array(config.quantiles)[:, None]
    observed = ~np.isnan(target)

    def compute_loss(params, batch):
        (prediction,) = Network(config).apply({"params": params}, [batch], [target.shape[1]])
        error = jnp.nan_to_num(prediction.scale.apply(target))[:, None] - prediction.quantiles
        pinball = jnp.maximum(levels * error, (levels - 1) * error).sum(axis=1)
        return (pinball * observed).sum() / observed.sum()

    value, gradients = jax.jit(jax.value_and_grad(compute_loss))(params, make_grouped_batch(cases))

    np.testing.assert_allclose(value, cases["loss.value"][0], rtol=1e-5)
    tensors = to_tensors(config, gradients)
    names = [key.removeprefix("loss.grad.") for key in cases if key.startswith("loss.grad.")]
    assert names
    for name in names:
        gradient, expected = tensors[name], cases[f"loss.grad.{name}"]
        tolerance = 1e-4 * np.abs(expected).max()
        np.testing.assert_allclose(gradient, expected, atol=tolerance, rtol=0, err_msg=name)
