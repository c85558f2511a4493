"""`Forecaster`: a trained network with input conversion, preprocessing and batching."""

import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float32, Float64

from exf_jax.errors import UserError
from exf_jax.forecasting.batching import LARGE_MODEL_WEIGHTS, Pass, plan_passes
from exf_jax.forecasting.cache import enable_compilation_cache
from exf_jax.forecasting.function import (
    add_padding_cache,
    make_embed_fn,
    make_predict_fn,
    validate_horizon,
)
from exf_jax.forecasting.levels import TOLERANCE, LevelSelector, get_level_range
from exf_jax.forecasting.passes import (
    BatchRunner,
    pad_with_nan,
    reindex_corrections,
    run_batches_concurrently,
)
from exf_jax.forecasting.preprocessing import (
    LAST_VALUE_READINGS,
    Correction,
    LastValueReading,
    Network,
    clean_prices,
    standardize_contexts,
    warn_of_corrections,
)
from exf_jax.forecasting.series import (
    Panel,
    SeriesStatistics,
    broadcast_flags,
    convert_future_covariates,
    encode_group_ids,
)
from exf_jax.model import ModelConfig, Params, quantize

if TYPE_CHECKING:
    import pandas as pd

Precision = Literal["float32", "bfloat16", "int8"]
Trajectory = Float64[np.ndarray, "*series horizon"]


@dataclasses.dataclass(frozen=True)
class ForecastReport:
    """A forecast, and what preprocessing did to produce it.

    Attributes:
        quantiles: The forecast. It has a leading axis for the series, even for a single one.
        corrections: Every preprocessing decision, ordered by series and then by index.
        floored: Whether each series was floored at zero.
        contexts: The cleaned contexts, right-aligned and padded with NaN, if they were requested.
    """

    quantiles: Float64[np.ndarray, "series levels horizon"]
    corrections: list[Correction]
    floored: Bool[np.ndarray, " series"]
    contexts: Float64[np.ndarray, "series length"] | None = None


class Forecaster:
    """Forecasts quantiles with a trained network. `from_pretrained` creates one.

    Args:
        config: The network's configuration.
        params: The network's weights.
        metadata: The checkpoint's record of its training.
        precision: The type in which the blocks multiply.

    Attributes:
        predict_fn: The bare, jitted network, for use inside JAX programs.

    Raises:
        UserError: If `precision` is unknown.
    """

    def __init__(
        self,
        config: ModelConfig,
        params: Params,
        metadata: Mapping[str, Any] | None = None,
        *,
        precision: Precision = "float32",
    ) -> None:
        if precision not in get_args(Precision):
            raise UserError(f"precision is {precision!r}: choose {', '.join(get_args(Precision))}")
        self.config = config
        self.params = jax.device_put(quantize(params) if precision == "int8" else params)
        self.metadata = dict(metadata or {})
        self.precision = precision
        self._parameter_count = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))
        self._dtype = jnp.bfloat16 if precision == "bfloat16" else jnp.float32
        self.predict_fn = make_predict_fn(config, self._dtype)
        # The object that `params` last was, and the same weights with their padding cache.
        self._cached_params: tuple[Params, Params] | None = None

    def __repr__(self) -> str:
        return (
            f"Forecaster({self._parameter_count:,} parameters, {self.precision}, "
            f"context_length={self.context_length}, max_horizon={self.max_horizon})"
        )

    @property
    def quantiles(self) -> tuple[float, ...]:
        """The levels that the network forecasts, in ascending order."""
        return self.config.quantiles

    @property
    def context_length(self) -> int:
        """The number of most recent steps that the network reads."""
        return self.config.context_length

    @property
    def max_horizon(self) -> int:
        """The longest horizon that the network was trained for."""
        return self.config.max_horizon

    def predict(
        self,
        series: Any,
        horizon: int,
        group_ids: Any = None,
        future_covariates: Any = None,
        nonnegative: Any = None,
        *,
        quantiles: Sequence[float] | None = None,
        names: Iterable[Any] | None = None,
        progress: Callable[[int, int], object] | None = None,
        preprocess: bool = True,
        clean: Any = True,
        last_value: LastValueReading = "auto",
    ) -> Float64[np.ndarray, "*series levels horizon"]:
        """Forecasts quantiles that never cross.

        Corrections of suspect prices are listed in one `PreprocessingWarning`.

        Args:
            series: One series; a matrix, list or dict of series of any lengths; or a pandas, polars
                or Arrow frame with a column for each. Oldest value first, and NaN is missing.
            horizon: Number of steps to forecast, up to `max_horizon`.
            group_ids: A label for each series. Series with equal labels inform one another.
            future_covariates: `(n, H)` values known in advance, with NaN where they are unknown.
            nonnegative: Whether to floor at zero, for all series or for each. By default, a series
                is floored if it has no negative value.
            quantiles: Levels to return, from 0.001 to 0.999. Defaults to the model's own.
            names: The name of each series in messages.
            progress: Called with the number of series finished, and their total.
            preprocess: If False, the network reads the values as given, and its output is only
                sorted and floored.
            clean: Whether to correct zeros, bad ticks, splits and collapses, for all series or for
                each. Pass False for a series that is not a price.
            last_value: How to read an extreme final move: "keep" as real, "drop" as a bad tick, or
                "auto", which drops a single value that moved by a factor of 8 or more.

        Returns:
            `(Q, H)` quantiles for one series, and `(n, Q, H)` for a collection.

        Raises:
            UserError: If an argument is invalid, or if a series holds an infinity or has fewer than
                two values in its context.
        """
        panel = Panel.from_input(series, names)
        report = self.predict_with_report(
            panel,
            horizon,
            group_ids,
            future_covariates,
            nonnegative,
            quantiles=quantiles,
            progress=progress,
            preprocess=preprocess,
            clean=clean,
            last_value=last_value,
        )
        warn_of_corrections(report.corrections, partial(_describe_correction, panel))
        return report.quantiles[0] if panel.is_single else report.quantiles

    def predict_with_report(
        self,
        series: Any,
        horizon: int,
        group_ids: Any = None,
        future_covariates: Any = None,
        nonnegative: Any = None,
        *,
        quantiles: Sequence[float] | None = None,
        names: Iterable[Any] | None = None,
        progress: Callable[[int, int], object] | None = None,
        preprocess: bool = True,
        clean: Any = True,
        last_value: LastValueReading = "auto",
        return_contexts: bool = False,
    ) -> ForecastReport:
        """Forecasts as `predict` does, but returns the corrections instead of warning of them.

        It takes the arguments of `predict`, and one more.

        Args:
            return_contexts: Whether the report includes the cleaned contexts.

        Returns:
            The report.

        Raises:
            UserError: As for `predict`.
        """
        enable_compilation_cache()
        horizon = validate_horizon(self.config, horizon)
        selector = None if quantiles is None else LevelSelector.create(self.quantiles, quantiles)
        _validate_last_value(last_value)
        panel = series if isinstance(series, Panel) else Panel.from_input(series, names)
        statistics = self._validate_panel(panel)
        groups = None if group_ids is None else encode_group_ids(group_ids, len(panel))
        if future_covariates is not None:
            future_covariates = convert_future_covariates(future_covariates, panel, horizon)
        floored = ~statistics.has_negative if nonnegative is None else nonnegative
        runner = BatchRunner(
            network=self._bind_network(),
            levels=self.quantiles,
            panel=panel,
            horizon=horizon,
            future_covariates=future_covariates,
            floored=broadcast_flags(floored, "nonnegative", len(panel)),
            selector=selector,
            preprocess=preprocess,
            clean=broadcast_flags(clean, "clean", len(panel)) & ~statistics.has_negative,
            last_value=last_value,
            use_methods=bool(self.metadata.get("forecast_methods", True)),
        )

        level_count = len(self.quantiles if selector is None else selector.requested)
        forecast = np.empty((len(panel), level_count, horizon))
        length = statistics.context_lengths.max(initial=0)
        contexts = np.full((len(panel), length), np.nan) if return_contexts else None

        def store_batch(batch: Pass) -> tuple[int, list[Correction]]:
            result = runner.run_batch(batch)
            forecast[batch.series] = result.quantiles
            if contexts is not None:
                contexts[batch.series, -batch.context :] = result.contexts[:, -length:]
            return len(batch.series), result.corrections

        batches = self._plan_batches(statistics, horizon, groups)
        corrections: list[Correction] = []
        finished_count = 0
        with closing(run_batches_concurrently(store_batch, batches, self.config)) as results:
            for series_count, batch_corrections in results:
                corrections += batch_corrections
                finished_count += series_count
                if progress is not None:
                    progress(finished_count, len(panel))
        return ForecastReport(forecast, sorted(corrections), runner.floored, contexts)

    def point(self, series: Any, horizon: int, *args: Any, **options: Any) -> Trajectory:
        """Forecasts the median.

        Args:
            series: As for `predict`.
            horizon: As for `predict`.
            *args: The positional options of `predict`.
            **options: The options of `predict`, except `quantiles`.

        Returns:
            `(H,)` values for one series, and `(n, H)` for a collection.

        Raises:
            UserError: As for `predict`.
        """
        return self.predict(series, horizon, *args, quantiles=[0.5], **options)[..., 0, :]

    def interval(
        self, series: Any, horizon: int, coverage: float = 0.8, **options: Any
    ) -> tuple[Trajectory, Trajectory]:
        """Forecasts a central prediction interval.

        Args:
            series: As for `predict`.
            horizon: As for `predict`.
            coverage: The probability inside the interval, up to 0.998.
            **options: The options of `predict`, except `quantiles`.

        Returns:
            The lower and upper bounds, each `(H,)` for one series and `(n, H)` for a collection.

        Raises:
            UserError: If `coverage` is out of range, and as for `predict`.
        """
        lowest, highest = get_level_range(self.quantiles)
        max_coverage = 2 * min(0.5 - lowest, highest - 0.5)
        if not 0 < coverage <= max_coverage + TOLERANCE:
            raise UserError(
                f"coverage is {coverage!r}: choose a probability above 0, up to {max_coverage:g}"
            )
        levels = [0.5 - coverage / 2, 0.5 + coverage / 2]
        bounds = self.predict(series, horizon, quantiles=levels, **options)
        return bounds[..., 0, :], bounds[..., 1, :]

    def predict_df(self, frame: Any, horizon: int, **options: Any) -> "pd.DataFrame":
        """Forecasts a table with dates and ids.

        Args:
            frame: A data frame, or any other source that `read_table` accepts.
            horizon: Number of steps to forecast, up to `max_horizon`.
            **options: Those of `exf_jax.forecasting.frames.forecast.predict_df`.

        Returns:
            A frame with the columns `id` and `timestamp`, and one column for each level.

        Raises:
            UserError: If the table cannot be read, and as for `predict`.
        """
        from exf_jax.forecasting.frames.forecast import predict_df

        return predict_df(self, frame, horizon, **options)

    def sample_paths(
        self,
        series: Any,
        horizon: int,
        path_count: int = 1000,
        seed: int = 0,
        *,
        names: Iterable[Any] | None = None,
        **options: Any,
    ) -> Float64[np.ndarray, "paths *series horizon"]:
        """Draws joint future paths of series that end at the same time.

        Each step's distribution is that of `predict`. Dependence over time and across series is
        estimated from the cleaned contexts.

        Args:
            series: As for `predict`.
            horizon: As for `predict`.
            path_count: Number of paths.
            seed: Seed of the random number generator.
            names: As for `predict`.
            **options: The options of `predict`, except `quantiles`.

        Returns:
            `(path_count, H)` values for one series, and `(path_count, n, H)` for a collection.

        Raises:
            UserError: If the paths would exceed the memory limit, and as for `predict`.
        """
        from exf_jax.forecasting.paths.sampling import draw_paths, validate_path_request

        panel = Panel.from_input(series, names)
        validate_path_request(len(panel), validate_horizon(self.config, horizon), path_count, seed)
        report = self.predict_with_report(
            panel, horizon, quantiles=None, return_contexts=True, **options
        )
        warn_of_corrections(report.corrections, partial(_describe_correction, panel))
        assert report.contexts is not None
        paths = draw_paths(
            report.quantiles, self.quantiles, report.contexts, report.floored, path_count, seed
        )
        return paths[:, 0] if panel.is_single else paths

    def embed(
        self, series: Any, *, names: Iterable[Any] | None = None, preprocess: bool = True
    ) -> Float32[np.ndarray, "*series d_model"]:
        """Computes the vector from which the network's head forecasts the first future patch.

        The vector does not depend on the scale or the level of a series.

        Args:
            series: As for `predict`.
            names: As for `predict`.
            preprocess: Whether to clean prices first, with a warning, as `predict` does.

        Returns:
            `(d_model,)` values for one series, and `(n, d_model)` for a collection.

        Raises:
            UserError: As for `predict`.
        """
        enable_compilation_cache()
        panel = Panel.from_input(series, names)
        statistics = self._validate_panel(panel)
        embed_fn = make_embed_fn(self.config, self._dtype)
        embeddings = np.empty((len(panel), self.config.d_model), np.float32)

        def store_batch(batch: Pass) -> list[Correction]:
            contexts, corrections = clean_prices(
                panel.gather_contexts(batch.series, batch.context),
                ~statistics.has_negative[batch.series] & preprocess,
            )
            padded = pad_with_nan(standardize_contexts(contexts)[0], batch.rows, batch.context)
            embeddings[batch.series] = np.asarray(embed_fn(self.params, padded))[: len(contexts)]
            return reindex_corrections(corrections, panel, batch)

        results = run_batches_concurrently(
            store_batch, self._plan_batches(statistics, 1), self.config
        )
        corrections = sorted(itertools.chain.from_iterable(results))
        warn_of_corrections(corrections, partial(_describe_correction, panel))
        return embeddings[0] if panel.is_single else embeddings

    def save_pretrained(
        self,
        directory: str | os.PathLike[str],
        *,
        license: str | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Writes a checkpoint directory with a generated model card.

        Args:
            directory: The output directory.
            license: The licence identifier for the model card.
            overwrite: Whether to replace an earlier checkpoint in `directory`.

        Returns:
            The path of the directory.

        Raises:
            UserError: If `directory` cannot be written or replaced.
        """
        from exf_jax.export import hub

        return hub.save_pretrained(self, directory, license=license, overwrite=overwrite)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool = True,
        license: str | None = None,
        commit_message: str = "Upload an exf-jax model",
        token: str | None = None,
    ) -> str:
        """Uploads the output of `save_pretrained` to the Hugging Face Hub.

        Args:
            repo_id: The repository, as `owner/name`. It is created if it does not exist.
            private: Whether a new repository is private.
            license: The licence identifier for the model card.
            commit_message: The message of the commit.
            token: An access token. Defaults to the one that `huggingface_hub` has stored.

        Returns:
            The URL of the commit.

        Raises:
            UserError: If the upload fails.
        """
        from exf_jax.export import hub

        return hub.push_to_hub(
            self,
            repo_id,
            private=private,
            license=license,
            commit_message=commit_message,
            token=token,
        )

    def _bind_network(self) -> Network:
        params = self.params
        if self._parameter_count >= LARGE_MODEL_WEIGHTS:
            if self._cached_params is None or self._cached_params[0] is not params:
                self._cached_params = params, add_padding_cache(self.config, self._dtype, params)
            params = self._cached_params[1]
        return partial(make_predict_fn(self.config, self._dtype, standalone=True), params)

    def _validate_panel(self, panel: Panel) -> SeriesStatistics:
        statistics = panel.compute_statistics(self.context_length)
        for index, reason in statistics.errors.items():
            raise panel.make_error(index, reason)
        return statistics

    def _plan_batches(
        self, statistics: SeriesStatistics, horizon: int, groups: np.ndarray | None = None
    ) -> list[Pass]:
        lengths = statistics.context_lengths
        return list(plan_passes(self.config, self._parameter_count, lengths, horizon, groups))


def _validate_last_value(last_value: str) -> None:
    if last_value not in LAST_VALUE_READINGS:
        raise UserError(f"last_value is {last_value!r}: choose {', '.join(LAST_VALUE_READINGS)}")


def _describe_correction(panel: Panel, correction: Correction) -> str:
    timestamp = panel.format_timestamp(correction.series, correction.index)
    return f"{panel.format_name(correction.series)}: {correction.describe(timestamp)}"
