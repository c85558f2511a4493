import jax
import pytest

from exf_jax.model.convolution import convolve_causally
from exf_jax.model.pooling import project_with_group_mean


def clear_traces():
    convolve_causally.clear_cache()
    project_with_group_mean.clear_cache()


@pytest.fixture(params=["cpu", "accelerator"])
def kernel_form(request, monkeypatch):
    """Runs a test with the CPU's forms, and again with the accelerator's forms on the CPU."""
    if request.param == "cpu":
        yield request.param
        return
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, default, **_: default(*args))
    clear_traces()
    yield request.param
    clear_traces()
