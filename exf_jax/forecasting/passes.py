"""Runs the batches of one `predict` call through the preprocessing pipeline, concurrently."""

import dataclasses
import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Float32, Int

from exf_jax.forecasting.batching import Pass, estimate_token_bytes
from exf_jax.forecasting.levels import LevelSelector
from exf_jax.forecasting.preprocessing import (
    Correction,
    LastValueReading,
    Network,
    PipelineResult,
    run_pipeline,
)
from exf_jax.forecasting.series import Panel
from exf_jax.model import ModelConfig

_MAX_THREAD_COUNT = 8
_MAX_CONCURRENT_BYTES = 1 << 30

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class BatchRunner:
    """The validated arguments of `predict`. `network` is `predict_fn` bound to its weights."""

    network: Network
    levels: Sequence[float]
    panel: Panel
    horizon: int
    future_covariates: Float[np.ndarray, "series horizon"] | None
    floored: Bool[np.ndarray, " series"]
    selector: LevelSelector | None
    preprocess: bool
    clean: Bool[np.ndarray, " series"]
    last_value: LastValueReading
    use_methods: bool

    def run_batch(self, batch: Pass) -> PipelineResult:
        """Forecasts one batch. The corrections index the panel's series and their full history."""
        series, known = batch.series, self.future_covariates
        with np.errstate(over="ignore", invalid="ignore"):  # Overflow raises an error below.
            result = run_pipeline(
                self._make_padded_network(batch),
                self.panel.gather_contexts(series, batch.context),
                self.horizon,
                self.levels,
                None if batch.group_ids is None else batch.group_ids[: len(series)],
                None if known is None else known[series],
                self.floored[series],
                preprocess=self.preprocess,
                clean=self.clean[series],
                last_value=self.last_value,
                use_methods=self.use_methods,
            )
        quantiles = result.quantiles
        for index in series[~np.isfinite(quantiles).all(axis=(1, 2))]:
            reason = "has a forecast that overflows: check its values and the model"
            raise self.panel.make_error(index, reason)
        if self.selector is not None:
            quantiles = self.selector.select(quantiles, self.floored[series])
        corrections = reindex_corrections(result.corrections, self.panel, batch)
        return PipelineResult(quantiles, result.contexts, corrections)

    def _make_padded_network(self, batch: Pass) -> Network:
        """Returns a network that pads every call to the batch's shape, which is compiled once."""

        def call_padded(
            context: Float[np.ndarray, "rows length"],
            horizon: int,
            group_ids: Int[np.ndarray, " rows"] | None,
            future: Float[np.ndarray, "rows horizon"] | None,
        ) -> Any:
            row_count = len(context)
            if group_ids is None and batch.group_ids is not None:
                group_ids = np.arange(row_count)
            if future is None and self.future_covariates is not None:
                future = np.empty((0, 0))
            if group_ids is not None:  # Each padding row is a group of its own.
                padding_ids = group_ids.max() + 1 + np.arange(batch.rows - row_count)
                group_ids = np.concatenate([group_ids, padding_ids], dtype=np.int32)
            if future is not None:
                future = pad_with_nan(future, batch.rows, batch.horizon)
            context = pad_with_nan(context, batch.rows, batch.context)
            quantiles = np.asarray(self.network(context, batch.horizon, group_ids, future))
            return quantiles[:row_count, :, :horizon]

        return call_padded


def run_batches_concurrently(
    run_batch: Callable[[Pass], Result], batches: Sequence[Pass], config: ModelConfig
) -> Generator[Result, None, None]:
    """Yields the result of each batch, in order.

    XLA cannot spread a small model's operations over cores, but it can run several batches at once.
    """
    step_count = max((b.rows * (b.context + b.horizon) for b in batches), default=1)
    memory_limit = _MAX_CONCURRENT_BYTES // (
        config.count_patches(step_count) * estimate_token_bytes(config)
    )
    thread_count = min(len(batches), memory_limit, os.cpu_count() or 1, _MAX_THREAD_COUNT)
    with ThreadPoolExecutor(max(thread_count, 1)) as pool:
        try:
            yield from (pool.map if thread_count > 1 else map)(run_batch, batches)
        finally:
            pool.shutdown(cancel_futures=True)


def reindex_corrections(
    corrections: Sequence[Correction], panel: Panel, batch: Pass
) -> list[Correction]:
    """Converts a batch's rows and columns to the panel's series and their own indices."""
    return [
        dataclasses.replace(
            correction,
            series=(series := int(batch.series[correction.series])),
            index=correction.index + len(panel.rows[series]) - batch.context,
        )
        for correction in corrections
    ]


def pad_with_nan(
    values: Float[np.ndarray, "series steps"], row_count: int, column_count: int
) -> Float32[np.ndarray, "rows columns"]:
    """Extends `values` below and on the right."""
    padded = np.full((row_count, column_count), np.nan, np.float32)
    padded[: len(values), : values.shape[1]] = values
    return padded
