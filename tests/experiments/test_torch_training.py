"""The benchmark's PyTorch baseline must train as we do, or its time is invalid."""

import jax
import numpy as np
import pytest

from exf_jax.export.checkpoint import from_tensors, to_tensors
from exf_jax.model import ModelConfig
from exf_jax.training.config import default_config
from exf_jax.training.optimizer import make_optimizer
from experiments.benchmarks.case import Settings
from experiments.benchmarks.cases import training
from experiments.benchmarks.inputs import TINY_SIZES

torch = pytest.importorskip("torch")
torch_training = pytest.importorskip("experiments.benchmarks.torch_training")
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["muon", "adamw"])
def test_the_optimiser_takes_the_same_steps(name):
    settings, config = default_config().optimizer, ModelConfig(**TINY_SIZES)
    settings.update(name=name, learning_rate=0.1, weight_decay=0.1)
    torch.manual_seed(0)
    model = torch_training.ExaoneFinance(config.to_json())
    torch_side, jax_side = torch_training.make_optimizer(model, settings), make_optimizer(settings)
    params = from_tensors(config, {k: v.numpy() for k, v in model.state_dict().items()})
    state, update = jax.jit(jax_side.init)(params), jax.jit(jax_side.update)
    for _ in range(3):
        for weight in model.parameters():
            weight.grad = torch.randn_like(weight)
        gradients = from_tensors(config, {k: v.grad.numpy() for k, v in model.named_parameters()})
        updates, state = update(gradients, state, params)
        params = jax.tree.map(lambda w, u: np.asarray(w) + 0.1 * np.asarray(u), params, updates)
        torch_side.step()
    for key, expected in to_tensors(config, params).items():
        np.testing.assert_allclose(model.state_dict()[key], expected, atol=1e-4, err_msg=key)


def test_a_step_of_small_gives_the_same_losses(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "keep_freed_memory", lambda: None)
    setup = training.make_small_setup(Settings(tmp_path, tiny=True))
    setup.write_files()
    jax_side, torch_side = training.prepare_jax_step(setup), training.prepare_torch_step(setup)
    losses = np.array([(jax_side(), torch_side()) for _ in range(3)])
    np.testing.assert_allclose(losses[:, 0], losses[:, 1], rtol=1e-4)
    assert losses[2, 0] < 0.999 * losses[0, 0]
