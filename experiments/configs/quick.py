"""A useful model in about three minutes on two cores. docs/leaderboard.md has its scores.

python -m experiments.train --config=quick --workdir=runs/quick
"""

from ml_collections import ConfigDict

from exf_jax.training.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.model.update(d_model=64, d_ff=128, num_layers=3, cnn_channels=32, mlp_variate_dim=16)
    config.steps = 3500
    config.optimizer.learning_rate = 5e-3
    config.corpus.futures = 2
    config.corpus.buckets = (
        (16, 32, 48, False),
        (64, 32, 28, False),
        (128, 32, 12, False),
        (272, 272, 16, False),
        (512, 272, 5, False),
    )
    config.validate_every = 1000
    return config
