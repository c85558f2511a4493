import jax
import numpy as np

from exf_jax.training.config import default_config
from exf_jax.training.optimizer import make_optimizer


def make_optimizer_config(**values):
    config = default_config().optimizer
    config.update(values)
    return config


def compute_first_update(name, params, gradients):
    optimizer = make_optimizer(make_optimizer_config(name=name, weight_decay=0.1))
    return jax.jit(optimizer.update)(gradients, optimizer.init(params), params)[0]


def test_only_kernels_decay():
    params = {"kernel": np.ones((4, 3)), "bias": np.ones(3), "register": np.ones((2, 3))}
    for name in ("adamw", "muon"):
        update = compute_first_update(name, params, jax.tree.map(np.zeros_like, params))
        np.testing.assert_allclose(update["kernel"], -0.1, rtol=1e-6)
        assert not update["bias"].any()
        assert not update["register"].any()


def test_muon_evens_out_a_kernels_singular_values():
    gradient = np.diag([1.0, 0.3, 0.03]) @ np.random.default_rng(0).normal(size=(3, 8))
    update = compute_first_update("muon", {"kernel": np.zeros((3, 8))}, {"kernel": gradient})
    assert np.linalg.cond(gradient) > 20
    assert np.linalg.cond(update["kernel"]) < 2
