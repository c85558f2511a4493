"""A GluonTS predictor."""

# The check for the extra precedes the library's import.
# ruff: noqa: E402
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from exf_jax.errors import UserError, require_extra

require_extra("gluonts", "gluonts")

from gluonts.core.component import validated
from gluonts.dataset import DataEntry, Dataset
from gluonts.dataset.util import forecast_start
from gluonts.model.forecast import QuantileForecast
from gluonts.model.predictor import RepresentablePredictor

from exf_jax.integrations.covariates import Target, predict_targets
from exf_jax.risk.settings import resolve_model


class ExfPredictor(RepresentablePredictor):
    """Forecasts the entries of a GluonTS dataset in batches, with no training.

    Each dimension of a multivariate target is forecast separately.

    Args:
        prediction_length: Number of steps, up to the model's `max_horizon`.
        model: A `Forecaster`, or anything that `from_pretrained` takes. By default, the bundled
            model. `serialize` stores this argument, so it needs a name or a path.
        quantiles: The levels of each forecast. By default, the model's own.
        use_covariates: Whether to read `feat_dynamic_real` and `past_feat_dynamic_real`.
        preprocess: As for `Forecaster.predict`.
        batch_size: Number of entries that are held in memory together.
    """

    @validated()
    def __init__(
        self,
        prediction_length: int,
        model: Any = None,
        quantiles: list[float] | None = None,
        use_covariates: bool = True,
        preprocess: bool = True,
        batch_size: int = 4096,
    ) -> None:
        super().__init__(prediction_length)
        if batch_size < 1:
            raise UserError(f"batch_size is {batch_size}: choose a positive integer")
        self.forecaster = resolve_model(model)
        self.quantiles: Sequence[float] = sorted(set(quantiles or self.forecaster.quantiles))
        self.use_covariates = use_covariates
        self.preprocess = preprocess
        self.batch_size = batch_size

    def predict(self, dataset: Dataset, **kwargs: Any) -> Iterator[QuantileForecast]:
        """Forecasts each entry from the end of its target.

        Args:
            dataset: Entries with `start` and `target`.
            **kwargs: Ignored. GluonTS passes `num_samples`.

        Yields:
            The forecasts, in the order of the entries.

        Raises:
            UserError: If a covariate has the wrong length, and as for `Forecaster.predict`.
        """
        entries, keys = enumerate(dataset), [str(level) for level in self.quantiles]
        while batch := list(itertools.islice(entries, self.batch_size)):
            targets = [self._make_targets(index, entry) for index, entry in batch]
            quantiles = predict_targets(
                self.forecaster,
                list(itertools.chain.from_iterable(targets)),
                self.prediction_length,
                quantiles=self.quantiles,
                preprocess=self.preprocess,
            )
            parts = np.split(quantiles, np.cumsum([len(part) for part in targets[:-1]], dtype=int))
            for (_, entry), part in zip(batch, parts, strict=True):
                values = part[0] if np.ndim(entry["target"]) == 1 else np.moveaxis(part, 0, -1)
                yield QuantileForecast(values, forecast_start(entry), keys, entry.get("item_id"))

    def predict_item(self, item: DataEntry) -> QuantileForecast:
        """Forecasts one entry."""
        return next(self.predict([item]))

    def _make_targets(self, index: int, entry: DataEntry) -> list[Target]:
        rows, name = np.atleast_2d(entry["target"]), str(entry.get("item_id", index))
        length, end = rows.shape[1], rows.shape[1] + self.prediction_length
        histories, futures = [], []
        for field in ("feat_dynamic_real", "past_feat_dynamic_real") if self.use_covariates else ():
            for values in np.atleast_2d(entry[field]) if field in entry else ():
                if len(values) < length:
                    raise UserError(
                        f"{field} of the entry {name!r} has {len(values)} values, and its target "
                        f"{length}: give them the same start and end"
                    )
                histories.append(values[:length])
                if field == "feat_dynamic_real":
                    futures.append(np.append(values, np.full(end - length, np.nan))[length:end])
        return [Target(name, row, histories, futures) for row in rows]
