"""The bundled model, in two stages. Its card, exf_jax/pretrained/README.md, has times and scores.

python -m experiments.train --config=small --workdir=runs/small
python -m experiments.train --config=small:v2 --workdir=runs/small-v2

The second stage continues the first on the wider prior, with more long windows.
"""

from ml_collections import ConfigDict

from data_gen.prior import get_prior
from exf_jax.training.config import default_config

V1_BUCKETS = (
    (16, 32, 76, False),
    (32, 32, 48, False),
    (64, 64, 14, False),
    (128, 32, 44, False),
    (272, 272, 15, False),
    (512, 272, 9, False),
    # Far horizons cost many tokens, and a few rows are enough to learn them.
    (16, 272, 1, False),
    (64, 512, 1, False),
    (272, 512, 1, False),
    (512, 512, 1, False),
    (64, 16, 40, True),
    (272, 32, 12, True),
    (512, 16, 6, True),
)
V2_BUCKETS = (
    (16, 32, 60, False),
    (32, 32, 40, False),
    (64, 32, 28, False),
    (128, 32, 38, False),
    (272, 64, 18, False),
    (272, 272, 14, False),
    # These two teach hourly seasons, and the risk of daily prices at 1 to 20 days.
    (512, 32, 30, False),
    (512, 64, 28, False),
    (512, 272, 11, False),
    (16, 512, 2, False),
    (64, 512, 2, False),
    (272, 512, 1, False),
    (512, 512, 2, False),
    (32, 32, 8, True),
    (128, 32, 24, True),
    (272, 32, 12, True),
    (512, 32, 8, True),
)


def get_config(prior: str = "v1") -> ConfigDict:
    config = default_config()
    config.model.update(d_model=96, d_ff=320, num_layers=5, cnn_channels=64, mlp_variate_dim=48)
    config.steps = 30_000
    config.loss = "adaptive"
    config.optimizer.update(name="soap", learning_rate=2.8e-3, b1=0.95, b2=0.99, warmup_steps=200)
    config.corpus.update(futures=6, buckets=V1_BUCKETS)
    config.corpus.prior = get_prior(prior)
    config.log_every = 50
    config.validate_every = 2000
    if prior == "v2":
        config.update(init_from="runs/small", steps=7000, shards=2, continuity_weight=8.0)
        config.optimizer.learning_rate = 2e-3
        config.corpus.update(futures=4, kernel_synth=0.02, table_5=0.4, buckets=V2_BUCKETS)
    return config
