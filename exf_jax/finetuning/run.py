"""`finetune`: reads and splits the data, trains, selects the weights and writes them."""

import dataclasses
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from data_gen.frequencies import TABLE_5
from exf_jax.errors import UserError
from exf_jax.export.checkpoint import CONFIG_FILE, WEIGHT_FILES, write_checkpoint
from exf_jax.files import DirectoryLayout, check_destination, write_atomically
from exf_jax.finetuning.batches import BatchSource, make_synthetic_corpus
from exf_jax.finetuning.config import check_finetune_config, finetune_config
from exf_jax.finetuning.data import Dataset, load_dataset
from exf_jax.finetuning.model_selection import EarlyStopping, Gain, ValidationSet, estimate_gain
from exf_jax.finetuning.windows import TimeSplit, WindowPool
from exf_jax.forecasting import Forecaster, from_pretrained
from exf_jax.forecasting.cache import enable_compilation_cache
from exf_jax.forecasting.function import validate_horizon
from exf_jax.tables import Source, expand_sources, parse_time_like
from exf_jax.training import hosts, sharding
from exf_jax.training.config import apply_overrides, copy_config, load_config, to_json_values
from exf_jax.training.loop import TrainingJob, train
from exf_jax.training.signals import Interrupted

# For frequencies that the report's Table 5 does not list.
_DEFAULT_HORIZON = 128
# The significance test runs once, so it can afford more windows than early stopping.
_FINAL_WINDOW_FACTOR = 4
_OUTPUT_LAYOUTS = [
    DirectoryLayout("a fine-tuned checkpoint", {CONFIG_FILE: b'"finetuning":'}, WEIGHT_FILES[:1])
]


class Finetuned(NamedTuple):
    """The result of `finetune`. Losses are those of `predict` on the validation period.

    Attributes:
        model: The fine-tuned model if `improved`, and otherwise the starting one.
        improved: Whether the new weights passed both checks.
        before: The loss of the starting model.
        after: That of the selected weights, measured before the refit on the validation period.
        random_walk: The loss of a Gaussian random walk.
        best_gain: The best candidate's gain on the near steps, with its confidence interval.
        best_step: The step of that candidate. 0 means the starting weights.
        validated_from: The first date or step of the validation period.
        trained_until: The last date or step that influenced `model`.
    """

    model: Forecaster
    improved: bool
    before: float
    after: float
    random_walk: float
    best_gain: Gain
    best_step: int
    validated_from: str | int
    trained_until: str | int

    def summary(self) -> str:
        """Formats the losses and the decision for a terminal."""
        losses = {"before": self.before, "after": self.after, "random walk": self.random_walk}
        gain = f"{self.best_gain.share:.1%} ± {self.best_gain.margin:.1%} of the near steps' loss"
        if self.improved:
            decision = f"Kept step {self.best_step}, which saved {gain}."
        elif self.best_step:
            decision = f"Kept the starting weights: the best step saved {gain}, not significant."
        else:
            decision = "Kept the starting weights: no step did better."
        return "\n".join(
            [
                f"Loss from {self.validated_from} to {self.trained_until} (lower is better):",
                *(f"  {name:<13}{loss:.4f}" for name, loss in losses.items()),
                decision,
            ]
        )


def finetune(
    data: Source,
    output: str | os.PathLike[str] | None = None,
    *,
    model: Forecaster | str | os.PathLike[str] | None = None,
    until: Any = None,
    horizon: int | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    synthetic_share: float | None = None,
    validation_share: float | None = None,
    seed: int | None = None,
    config: ConfigDict | str | os.PathLike[str] | None = None,
    group: bool = False,
    group_by: str | None = None,
    past_covariates: Any = None,
    future_covariates: Any = None,
    preprocess: bool = True,
    trust_code: bool = False,
    overwrite: bool = False,
    **reading: Any,
) -> Finetuned:
    """Trains a model further on tables, and keeps the new weights only if they forecast better.

    Args:
        data: Files, directories or frames.
        output: The checkpoint directory to write, if any.
        model: The starting model, or anything that `from_pretrained` accepts.
        until: The last date or step to use. Later values remain unseen, for `evaluate`.
        horizon: Overrides `config.horizon`, the number of steps to train for.
        steps: Overrides `config.steps`, the maximum number of training steps.
        learning_rate: Overrides `config.optimizer.learning_rate`.
        synthetic_share: Overrides `config.synthetic_share`, the share of synthetic windows.
        validation_share: Overrides `config.validation_share`, the latest share of the values.
        seed: Overrides `config.seed`.
        config: A config derived from `finetune_config()`, or its file, as `FILE.py[:VARIANT]`.
        group: As for `predict_df`.
        group_by: As for `predict_df`.
        past_covariates: As for `predict_df`.
        future_covariates: Names of the columns that are known in advance.
        preprocess: Whether each window's context is cleaned, as `predict_df` cleans it.
        trust_code: Passed to `from_pretrained`.
        overwrite: Whether to replace an earlier fine-tuned checkpoint in `output`.
        **reading: The options of `read_table`.

    Returns:
        The selected model and its validation losses.

    Raises:
        UserError: If an argument, the data or `output` is unusable. If `output` becomes unwritable
            during training, the message names the directory that holds the weights instead.
    """
    overrides = {
        "horizon": horizon,
        "steps": steps,
        "optimizer.learning_rate": learning_rate,
        "synthetic_share": synthetic_share,
        "validation_share": validation_share,
        "seed": seed,
    }
    settings = _resolve_config(config, overrides)
    if output is not None:
        inputs = [*expand_sources(data), model, config]
        check_destination(output, overwrite, layouts=_OUTPUT_LAYOUTS, inputs=inputs)
    if not isinstance(model, Forecaster):
        model = from_pretrained(model, trust_code=trust_code)
    if model.precision != "float32":
        raise UserError(f"the model is in {model.precision}: load it in float32 to fine-tune it")
    dataset = load_dataset(
        data,
        until,
        preprocess,
        group=group,
        group_by=group_by,
        past_covariates=past_covariates,
        future_covariates=future_covariates,
        **reading,
    )
    hosts.log_on_primary("\n".join(dataset.table.describe()))
    enable_compilation_cache()
    result = _train_and_select(model, dataset, settings, preprocess)
    if output is not None:
        _write_model(result.model, output, overwrite)
    return result


def _resolve_config(config: Any, overrides: Mapping[str, Any]) -> ConfigDict:
    if config is None or config == "finetune":
        config = finetune_config()
        config.shards = sharding.make_mesh().size
    config = copy_config(config) if isinstance(config, ConfigDict) else load_config(config)
    apply_overrides(config, {key: value for key, value in overrides.items() if value is not None})
    check_finetune_config(config)
    return config


def _train_and_select(
    start: Forecaster, dataset: Dataset, config: ConfigDict, preprocess: bool
) -> Finetuned:
    split = TimeSplit(dataset.groups, config.validation_share, config.rows)
    patch_size, period_length = start.config.patch_size, split.validation.max_horizon
    context = min(
        start.config.count_patches(split.validation.max_length) * patch_size, start.context_length
    )
    horizon = _choose_horizon(start, dataset.table.frequency, split, config.horizon)
    shape = (context, horizon)
    validation, final_validation = (
        ValidationSet(
            split.sample_validation_windows(count, shape), start.config, period_length, preprocess
        )
        for count in (config.validation_windows, _FINAL_WINDOW_FACTOR * config.validation_windows)
    )
    trained_until = _get_trained_until(start, dataset, split)
    hosts.log_on_primary(
        f"Training {horizon} steps ahead on {len(split.training):,} windows before"
        f" {dataset.format_timestamp(split.cutoff)}, and validating from then on."
    )
    before = final_validation.score_model(start)
    best = _train_weights(start, config, [split.training], validation, shape)

    # The methods of `predict`, such as a seasonal profile, may duplicate what the network learnt.
    candidates = [{"forecast_methods": enabled} for enabled in (False, True)]
    results = [
        final_validation.score_model(Forecaster(start.config, best.best_params, c))
        for c in candidates
    ]
    after, methods = min(zip(results, candidates, strict=True), key=lambda pair: pair[0].loss)
    gain = Gain(0.0, 0.0)
    if best.best_step:
        gain = estimate_gain(before.near_losses, after.near_losses, period_length)
    improved = after.loss < (1 - config.min_gain) * before.loss and gain.share > gain.margin

    record: dict[str, Any] = {
        "improved": improved,
        "before": before.loss,
        "after": after.loss if improved else before.loss,
        "random_walk": final_validation.random_walk.loss,
        "best_step": best.best_step,
        "validated_from": dataset.format_timestamp(split.cutoff),
    }
    metadata = {
        "trained_until": trained_until,
        "forecast_methods": start.metadata.get("forecast_methods", True),
        "finetuning": {**record, "config": to_json_values(config)},
        "started_from": start.metadata,
    }
    model = Forecaster(start.config, start.params, metadata)
    if improved:
        params = best.best_params
        if step_count := round(config.refit_share * best.best_step):
            hosts.log_on_primary(f"Refitting for {step_count} steps, with the validation period.")
            refit_config = apply_overrides(copy_config(config), {"steps": step_count})
            selected = Forecaster(start.config, params, start.metadata)
            pools = [split.training, split.validation]
            # The scores are in-sample now. They only guard against divergence.
            params = _train_weights(selected, refit_config, pools, validation, shape).best_params
        # Later steps were neither trained nor validated, so the new model refuses them.
        network = dataclasses.replace(start.config, max_output_patches=horizon // patch_size)
        model = Forecaster(network, params, metadata | methods)
    return Finetuned(model, best_gain=gain, trained_until=trained_until, **record)


def _train_weights(
    start: Forecaster,
    config: ConfigDict,
    pools: Sequence[WindowPool],
    validation: ValidationSet,
    shape: tuple[int, int],
) -> EarlyStopping:
    early_stopping = EarlyStopping(
        lambda params: validation.score_model(
            Forecaster(start.config, params, {"forecast_methods": False})
        ),
        validation.random_walk.loss,
        config.patience,
        config.averaging_decay,
    )
    synthetic_rows = round(config.rows * config.synthetic_share / (1 - config.synthetic_share))
    corpus = make_synthetic_corpus(start.metadata, synthetic_rows, shape)
    source = BatchSource(pools, config.rows, config.mixup_share, shape, corpus, config.seed)
    job = TrainingJob(
        start.config, source.make_stream, params=start.params, validate=early_stopping, export=False
    )
    with tempfile.TemporaryDirectory(prefix="exf-finetune-") as workdir:
        try:
            train(config, workdir, job)
        except Interrupted:
            raise KeyboardInterrupt from None
    return early_stopping


def _choose_horizon(start: Forecaster, frequency: str, split: TimeSplit, requested: int) -> int:
    """Rounds up to whole patches, because the model forecasts all of its last patch."""
    limit = min(split.training.max_horizon, split.validation.max_horizon)
    if requested > limit:
        raise UserError(
            f"--horizon {requested} is longer than the {limit} steps that there are to train"
            " or validate on: shorten it, or give more data"
        )
    usual = max(TABLE_5[frequency].horizons) if frequency in TABLE_5 else _DEFAULT_HORIZON
    horizon = validate_horizon(start.config, requested or min(usual, limit, start.max_horizon))
    return start.config.count_patches(horizon) * start.config.patch_size


def _get_trained_until(start: Forecaster, dataset: Dataset, split: TimeSplit) -> str | int:
    """Includes the validation period, which selects the weights, and the starting model's data."""
    previous = start.metadata.get("trained_until")
    if previous is None:
        return dataset.format_timestamp(dataset.last_timestamp)
    if isinstance(previous, int) != dataset.timeline.is_steps:
        raise UserError(
            f"the model was trained until {previous}, which cannot be compared with these times:"
            " start from a model that was not fine-tuned"
        )
    times = dataset.timeline.to_index(np.array([split.cutoff, dataset.last_timestamp]))
    previous_time = parse_time_like(previous, times)
    if previous_time >= times[0]:
        hosts.log_on_primary(
            f"warning: the model was trained on data up to {previous}, inside the validation"
            " period, so its losses may be too low"
        )
    return (
        previous if previous_time > times[1] else dataset.format_timestamp(dataset.last_timestamp)
    )


def _write_model(model: Forecaster, output: str | os.PathLike[str], overwrite: bool) -> None:
    """Writes to a temporary directory instead if `output` has become unusable during training."""
    try:
        with write_atomically(output, overwrite, layouts=_OUTPUT_LAYOUTS) as temporary_path:
            write_checkpoint(temporary_path, model.config, model.params, model.metadata)
    except (OSError, UserError) as error:
        fallback = Path(tempfile.mkdtemp(prefix="exf-finetuned-"))
        write_checkpoint(fallback, model.config, model.params, model.metadata)
        raise UserError(f"{error}. The weights are saved in {fallback} instead") from error
