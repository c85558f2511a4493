"""The report's network, of 202,319,520 parameters, on 2,048 windows a step.

    python -m experiments.train --config=base --workdir=gs://BUCKET/base --cluster=auto

The report gives no optimiser, batch size or step count. These follow Chronos's recipe, and are
untested at this size: no full run has been made, so there is no time or score to expect.

The corpus and the loss are ours. For the report's, exactly as it describes them, add:

    --config.loss=pinball --config.corpus.report_only=true --config.corpus.table_5=1.0
    --config.corpus.groups=0.0 --config.corpus.masked_span=1.0

On H100s, each device needs an estimated 24 shards (768 windows) for the exchange of gradients to
stay under a tenth of a step. The 64 shards suit one or two devices. For 8, add --config.shards=192,
and for 64, --config.shards=1536. docs/scaling.md has the calculation.
"""

from ml_collections import ConfigDict

from exf_jax.training.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.model.dropout_rate = 0.1
    config.corpus.buckets = (
        (16, 32, 8, False),
        (64, 64, 5, False),
        (128, 32, 3, False),
        (272, 272, 5, False),
        (512, 272, 3, False),
        (272, 64, 8, True),
    )
    config.corpus.futures = 1
    config.corpus.kernel_synth = 0.1
    config.shards = 64
    config.steps = 200_000
    config.optimizer.update(name="adamw", learning_rate=1e-3, warmup_steps=2000)
    config.precision = "bfloat16"
    config.validate_every = 2000
    config.validation_shards = 64
    config.checkpoint_every = 1000
    return config
