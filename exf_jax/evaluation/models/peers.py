"""Adapters for other publishers' models, which run through their own packages and settings."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from exf_jax.evaluation.models.interface import Contexts, Quantiles
from exf_jax.forecasting.levels import DECILES, LEVELS


class Peer(NamedTuple):
    """A published model.

    Attributes:
        repository: Its Hugging Face id.
        package: The module that runs it.
        levels: The quantile levels that `predict` returns.
        parameter_count: Its size, if known.
        predict: Maps the repository, the contexts and the horizon to quantiles.
    """

    repository: str
    package: str
    levels: tuple[float, ...]
    parameter_count: int | None
    predict: Callable[[str, Contexts, int], Quantiles]


@functools.lru_cache(maxsize=1)
def _load_chronos(repository: str) -> Any:
    from chronos import BaseChronosPipeline

    return BaseChronosPipeline.from_pretrained(repository, device_map="auto")


@functools.lru_cache(maxsize=1)
def _load_timesfm_2p5(repository: str) -> Any:
    import timesfm

    # torch.compile affects only the speed, and needs a C++ compiler.
    return timesfm.TimesFM_2p5_200M_torch.from_pretrained(repository, torch_compile=False)


@functools.lru_cache(maxsize=1)
def _load_timesfm_3(repository: str) -> Any:
    from timesfm3 import ModelConfig, TimesFM3Evaluator

    # The evaluator class has the publisher's benchmark settings as its defaults.
    return TimesFM3Evaluator(ModelConfig(checkpoint_path=repository, per_core_batch_size=32))


def _predict_chronos_2(repository: str, contexts: Contexts, horizon: int) -> Quantiles:
    # Cross-learning would leak outcomes, because a batch contains later windows of each series.
    forecasts = _load_chronos(repository).predict(
        contexts[:, None].astype(np.float32), prediction_length=horizon, cross_learning=False
    )
    return np.stack([forecast[0].numpy() for forecast in forecasts])


def _predict_chronos_3(repository: str, contexts: Contexts, horizon: int) -> Quantiles:
    forecasts, _ = _load_chronos(repository).predict_quantiles(
        contexts[:, None].astype(np.float32),
        prediction_length=horizon,
        quantile_levels=list(LEVELS),
        cross_learning=False,  # As for Chronos-2.
        trend_differencing=True,  # The default of `predict_df` for daily and slower series.
    )
    return np.stack([forecast[0].float().numpy().T for forecast in forecasts])


def _predict_chronos_bolt(repository: str, contexts: Contexts, horizon: int) -> Quantiles:
    import torch

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "We recommend keeping prediction length")
        inputs = torch.tensor(contexts, dtype=torch.float32)
        return _load_chronos(repository).predict(inputs, prediction_length=horizon).numpy()


def _predict_timesfm_2p5(repository: str, contexts: Contexts, horizon: int) -> Quantiles:
    import timesfm

    model = _load_timesfm_2p5(repository)
    # The flags are those of the model card. The sizes affect only the padding.
    model.compile(
        timesfm.ForecastConfig(
            max_context=contexts.shape[1],
            max_horizon=horizon,
            per_core_batch_size=len(contexts),
            normalize_inputs=True,
            use_continuous_quantile_head=True,
            force_flip_invariance=True,
            infer_is_positive=True,
            fix_quantile_crossing=True,
        )
    )
    _, mean_and_deciles = model.forecast(horizon=horizon, inputs=list(contexts))
    return mean_and_deciles[:, :, 1:].transpose(0, 2, 1)


def _predict_timesfm_3(repository: str, contexts: Contexts, horizon: int) -> Quantiles:
    outputs = _load_timesfm_3(repository).predict_batch(list(contexts.astype(np.float32)), horizon)
    return np.stack([output.quantiles.T for output in outputs])


PEERS = {
    "chronos-2": Peer("amazon/chronos-2", "chronos", LEVELS, 119_477_664, _predict_chronos_2),
    "chronos-bolt-base": Peer(
        "amazon/chronos-bolt-base", "chronos", DECILES, 205_292_928, _predict_chronos_bolt
    ),
    "chronos-bolt-small": Peer(
        "amazon/chronos-bolt-small", "chronos", DECILES, 47_718_016, _predict_chronos_bolt
    ),
    "timesfm-2.5": Peer(
        "google/timesfm-2.5-200m-pytorch", "timesfm", DECILES, 231_289_280, _predict_timesfm_2p5
    ),
    "chronos-3": Peer("amazon/chronos-3-base", "chronos", LEVELS, 473_000_000, _predict_chronos_3),
    "chronos-3-small": Peer(
        "amazon/chronos-3-small", "chronos", LEVELS, 156_000_000, _predict_chronos_3
    ),
    "timesfm-3": Peer("google/timesfm-3.0-pytorch", "timesfm3", DECILES, None, _predict_timesfm_3),
}
# The others run only by name: Chronos-3 base needs a GPU, and TimesFM 3 is for non-commercial use.
DEFAULT_PEERS = ("chronos-2", "chronos-bolt-base", "chronos-bolt-small", "timesfm-2.5")
