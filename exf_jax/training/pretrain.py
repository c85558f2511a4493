"""Pretraining: the training loop on the configured corpus."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import jax
from ml_collections import ConfigDict

from data_gen import pipeline
from data_gen.corpus import Corpus
from data_gen.sources import SourceError, describe_sources, get_latest_timestamp
from exf_jax.errors import UserError
from exf_jax.forecasting import Forecaster, from_pretrained
from exf_jax.model import ModelConfig, Params
from exf_jax.training import hosts, sharding
from exf_jax.training.config import check_config, check_keys, default_config
from exf_jax.training.loop import Scores, TrainingJob, TrainingResult, train


def pretrain(
    config: ConfigDict, workdir: str | PathLike[str], profile: bool = False
) -> TrainingResult:
    """Trains on `config.corpus`, and writes the checkpoint directory `WORKDIR/export`.

    Args:
        config: A config derived from `default_config()`.
        workdir: A directory or a gs:// URL. A run that it already contains is resumed.
        profile: Whether to record a profiler trace of five steps.

    Returns:
        The final weights, the step count and the export's metadata.

    Raises:
        UserError: If the config or a source is invalid, or differs from that of the existing run.
        Interrupted: If a host received SIGTERM or SIGINT. The state has been saved.
    """
    corpus, model, start = resolve_config(config)
    sharding.check_layout(config.shards, config.accumulation, sharding.make_mesh().size)
    if config.init_from:
        hosts.log_on_primary(
            f"The network is that of {config.init_from}; only config.model.dropout_rate applies."
        )
    try:
        provenance = describe_sources(corpus)
        job = TrainingJob(
            model,
            make_stream=functools.partial(pipeline.stream, corpus, config.seed),
            score_real=_make_real_scorer(config.real.data, model) if config.real.data else None,
            validation_shards=pipeline.make_validation_shards(corpus, config.validation_shards),
            params=start.params if start else None,
            metadata=_make_data_metadata(provenance, start),
            data_fingerprints={k: v["fingerprint"] for k, v in provenance["sources"].items()},
        )
        return train(config, workdir, job, profile)
    except SourceError as error:
        # One host may be alone in this, so the others must not be expected at a barrier.
        error_type = UserError if jax.process_count() == 1 else OSError
        raise error_type(f"config.{error}") from error


def resolve_config(config: ConfigDict) -> tuple[Corpus, ModelConfig, Forecaster | None]:
    """Validates a pretraining config, without compiling anything.

    Args:
        config: A config derived from `default_config()`.

    Returns:
        The corpus, the network, and the model of `config.init_from` if it is set.

    Raises:
        UserError: If a key or a value is invalid.
    """
    check_keys(config, default_config(), "default_config")
    check_config(config)
    try:
        corpus = Corpus(**config.corpus)
    except ValueError as error:
        raise UserError(f"config.{error}") from error

    start = None
    if config.init_from:
        start = from_pretrained(config.init_from, trust_code=config.trust_code)
    try:
        model = start.config if start else ModelConfig(**config.model)
        horizon = max(bucket[1] for bucket in corpus.buckets)
        model = dataclasses.replace(
            model,
            dropout_rate=config.model.dropout_rate,
            max_output_patches=model.count_patches(horizon),
        )
    except UserError as error:
        raise UserError(f"config.model.{error}") from error
    try:
        model.check_trainable()
    except UserError as error:
        raise UserError(f"config.corpus.buckets reach {horizon} steps ahead, so {error}") from error
    return corpus, model, start


def _make_data_metadata(provenance: Mapping[str, Any], start: Forecaster | None) -> dict[str, Any]:
    """Records the user's sources, and the last date of real data in them or behind `start`."""
    metadata = {"sources": provenance["sources"]} if provenance["sources"] else {}
    timestamps = [
        provenance["trained_until"],
        start.metadata.get("trained_until") if start else None,
    ]
    latest = get_latest_timestamp(timestamp for timestamp in timestamps if timestamp is not None)
    return metadata if latest is None else metadata | {"trained_until": latest}


def _make_real_scorer(paths: Sequence[str], model: ModelConfig) -> Callable[[Params], Scores]:
    """Creates a scorer that runs on a copy of the weights, so it cannot affect a gradient."""
    from exf_jax.evaluation.monitor import PanelScorer

    scorer = PanelScorer(list(paths), max_horizon=model.max_horizon)
    return lambda params: scorer(Forecaster(model, params))
