"""A minimal config that runs in seconds, for tests and setup checks. Its forecasts are poor.

python -m experiments.train --config=nano --workdir=runs/nano
"""

from ml_collections import ConfigDict

from exf_jax.training.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.model.update(
        d_model=16,
        d_ff=32,
        num_layers=1,
        cnn_channels=8,
        cnn_num_conv_layers=1,
        mlp_variate_dim=8,
        context_length=64,
    )
    config.corpus.buckets = ((16, 32, 4, False), (64, 32, 6, True))
    config.shards = 8
    config.steps = 20
    config.optimizer.update(name="adamw", warmup_steps=5)
    config.log_every = 1
    config.validate_every = 10
    config.validation_shards = 2
    config.checkpoint_every = 10
    return config
