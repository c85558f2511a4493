import numpy as np
import pytest

from exf_jax import UserError
from exf_jax.evaluation import Request
from exf_jax.evaluation.models.inference import forecast_request
from exf_jax.evaluation.models.peers import PEERS
from exf_jax.evaluation.models.registry import resolve_model
from exf_jax.forecasting.levels import DECILES, LEVELS

SINE = 10 + np.sin(np.arange(108) * np.pi / 6)


def forecast_sine(name):
    """Returns the median for `SINE`, after checking that the rest of the batch has no effect."""
    model, contexts = resolve_model(name), np.stack([SINE[:96], 1000 + np.arange(96.0) ** 1.5])
    contexts[0, 40] = np.nan
    batched = forecast_request(model, Request(contexts, 12))
    single = forecast_request(model, Request(contexts[:1], 12))
    np.testing.assert_allclose(batched[0], single[0], rtol=1e-4, atol=1e-4)
    return batched[0, model.levels.index(0.5)]


def save_random_chronos_3(directory):
    from chronos.chronos3.config import Chronos3Config
    from chronos.chronos3.model import Chronos3Model

    patch_sizes = dict.fromkeys(("input_patch_size", "input_patch_stride", "output_patch_size"), 16)
    forecasting = {
        "context_length": 512,
        "quantiles": [0.001, *LEVELS, 0.999],
        "max_output_patches": 4,
    }
    config = Chronos3Config(16, 8, 16, 1, 2, chronos_config=forecasting | patch_sizes)
    Chronos3Model(config).save_pretrained(directory)


def save_random_timesfm_3(directory):
    import timesfm3

    transformer = timesfm3.TransformerConfig(
        model_dims=16,
        hidden_dims=16,
        num_heads=2,
        attention_norm="rms",
        feedforward_norm="rms",
        qk_norm="rms",
        use_rope_seq=True,
        use_rope_var=True,
        use_bias=False,
        ff_activation="relu",
        deterministic=True,
    )
    timesfm3.TimesFM3Torch(
        input_patch_len=8,
        output_patch_len=16,
        quantiles=list(DECILES),
        residual_block_config=timesfm3.ResidualBlockConfig(
            hidden_dims=16, output_dims=16, use_bias=False, activation="relu"
        ),
        transformer_config=timesfm3.StackedTransformersConfig(
            num_layers=1, transformer=transformer
        ),
    ).save_pretrained(directory)


def test_peer_without_its_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(PEERS, "chronos-2", PEERS["chronos-2"]._replace(package="not_installed"))
    with pytest.raises(UserError, match=r"\[peers\]"):
        resolve_model("amazon/chronos-2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "save_model"),
    [("chronos-3", save_random_chronos_3), ("timesfm-3", save_random_timesfm_3)],
)
def test_adapter_runs_on_random_weights(name, save_model, tmp_path, monkeypatch):
    pytest.importorskip(PEERS[name].package)
    pytest.importorskip("torch").manual_seed(0)
    save_model(tmp_path)
    monkeypatch.setitem(PEERS, name, PEERS[name]._replace(repository=str(tmp_path)))
    np.testing.assert_allclose(forecast_sine(name), 10, atol=5)


@pytest.mark.long
@pytest.mark.parametrize("name", PEERS)
def test_published_weights_continue_a_sine_wave(name):
    pytest.importorskip(PEERS[name].package)
    np.testing.assert_allclose(forecast_sine(name), SINE[96:], atol=0.3)
