"""Compares the PyTorch module with the stored outputs of the authors' runtime."""

from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

from exf_jax.export.runtimes.exf_torch import ExaoneFinance  # noqa: E402

pytestmark = pytest.mark.slow

REFERENCE = Path(__file__).parents[1] / "reference"


@pytest.fixture(params=["standard", "unusual"])
def directory(request):
    return REFERENCE / request.param


@pytest.fixture
def module(directory):
    return ExaoneFinance.from_pretrained(directory)


@pytest.fixture
def cases(directory):
    return load_file(directory / "cases.safetensors")


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.parametrize("name", ["daily", "long", "monthly", "quarterly", "weekly"])
def test_ungrouped_rows_match_the_reference(module, cases, name):
    expected = cases[f"predict.{name}.quantiles"]
    assert_close(module(cases[f"predict.{name}.series"], expected.shape[-1]), expected)


def test_groups_and_covariates_match_the_reference(module, cases):
    series, ids = cases["grouped.series"], cases["grouped.group_ids"]
    future = cases["covariates.future"]
    assert_close(module(series, future.shape[1], ids), cases["grouped.quantiles"])
    assert_close(module(series, future.shape[1], ids, future), cases["covariates.quantiles"])


def test_loss_and_gradients_match_the_reference(module, cases):
    loss = module.loss(cases["grouped.series"], cases["loss.target"], cases["grouped.group_ids"])
    loss.backward()
    assert_close(loss.detach()[None], cases["loss.value"])
    gradient_keys = [key for key in cases if key.startswith("loss.grad.")]
    assert gradient_keys
    for key in gradient_keys:
        assert_close(module.get_parameter(key.removeprefix("loss.grad.")).grad, cases[key])
