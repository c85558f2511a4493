"""One checkpoint as two models: with preprocessing and without."""

import dataclasses

import numpy as np

from exf_jax.evaluation import Model, Request
from exf_jax.evaluation.models.checkpoint import wrap_forecaster
from exf_jax.evaluation.models.inference import forecast_request
from exf_jax.evaluation.models.interface import Contexts, Quantiles
from exf_jax.forecasting import Forecaster


def make_variants(forecaster: Forecaster) -> list[Model]:
    """Returns the models "default" and "bare". The second ignores `Request.preprocess`."""
    default = dataclasses.replace(wrap_forecaster(forecaster, "default"), key=None)

    def predict_bare(request: Request) -> Quantiles:
        return default.predict(request._replace(preprocess=False))

    return [default, dataclasses.replace(default, name="bare", predict=predict_bare)]


def forecast_contexts(model: Model, contexts: Contexts, horizon: int, season: int = 1) -> Quantiles:
    """Forecasts in batches, with the defaults of `Forecaster.predict`."""
    requests = (
        Request(batch, horizon, season, preprocess=True, may_be_price=True)
        for batch in np.split(contexts, range(model.batch_size, len(contexts), model.batch_size))
    )
    return np.concatenate([forecast_request(model, request) for request in requests])
