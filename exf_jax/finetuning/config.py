"""The fine-tuning config: the training loop's keys, and those of the data and model selection."""

from ml_collections import ConfigDict

from exf_jax.training.config import check_config, check_keys, check_ranges, default_config

_RANGES = {
    "horizon": (0, 10**6),
    "rows": (1, 10**5),
    "synthetic_share": (0, 0.95),
    "mixup_share": (0, 1),
    "refit_share": (0, 10),
    "averaging_decay": (0, 0.99),
    "patience": (1, 10**6),
    "validate_every": (1, 10**9),
    "validation_share": (0.01, 0.9),
    "validation_windows": (16, 10**6),
    "min_gain": (0, 1),
}


def finetune_config() -> ConfigDict:
    """Returns every key at its default. `docs/finetuning.md` describes them."""
    config = default_config().unlock()
    for key in ("model", "corpus", "init_from", "trust_code", "validation_shards"):
        del config[key]
    config.steps = 1000
    config.loss = "adaptive"
    config.validate_every = 40
    config.checkpoint_every = 0
    config.workers = 0
    config.optimizer.update(
        name="soap", learning_rate=2e-3, warmup_steps=20, weight_decay=0.0, b1=0.9, b2=0.99
    )

    config.horizon = 0  # 0 selects the longest horizon that is usual at the data's frequency.
    config.rows = 32  # Windows of the user's series in a shard.
    config.synthetic_share = 0.2  # Of a shard's windows. They are added to `rows`.
    config.mixup_share = 0.5  # Of the user's windows, each combined with another.
    config.averaging_decay = 0.5  # Of the weights' moving average, per validation.
    config.validation_share = 0.2  # Of the values, counted from the latest.
    config.validation_windows = 256
    config.patience = 4  # Consecutive validations without a new best that end the run.
    config.min_gain = 0.01  # The relative loss reduction that new weights must exceed.
    config.refit_share = 0.5  # Further steps on all the data, as a share of the best step.
    return config.lock()


def check_finetune_config(config: ConfigDict) -> None:
    """Raises `UserError` if a key is unknown or missing, or a value is invalid."""
    check_keys(config, finetune_config(), "finetune_config")
    check_config(config)
    check_ranges(config, _RANGES)
