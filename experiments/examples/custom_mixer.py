"""Replaces the report's convolution with causal attention of the same parameter count.

    python -m experiments.train --config=experiments/examples/custom_mixer.py --workdir=runs/mixer
    exf forecast prices.csv --horizon 20 --model runs/mixer --trust-code

The variant `custom_mixer.py:convolution` is the baseline. `mixer_cost.py` plots the cost of each.
"""

import flax.linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from exf_jax.model import ModelConfig
from experiments.configs import quick

Grid = Float[Array, "rows time d_model"]

HEAD_COUNT = 4
MIXERS = {
    "attention": "experiments.examples.custom_mixer:CausalAttention",
    "convolution": "",
    "dense_convolution": "experiments.examples.custom_mixer:DenseConvolution",
}


class CausalAttention(nn.Module):
    """Multi-head self-attention, as wide as the convolutions' parameter count allows."""

    config: ModelConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Grid, train: bool) -> Grid:
        config, width, channels = self.config, self.config.d_model, self.config.cnn_channels
        inputs = width + (config.cnn_num_conv_layers - 1) * channels
        convolution_size = (config.cnn_kernel_size * inputs + width) * channels
        features = HEAD_COUNT * round(convolution_size / (4 * width * HEAD_COUNT))
        attention = nn.MultiHeadAttention(HEAD_COUNT, self.dtype, qkv_features=features)
        return attention(x, mask=nn.make_causal_mask(x[:1, :, 0]))


class DenseConvolution(nn.Module):
    """The report's temporal mixer in stock layers: no shared padding and no pruning."""

    config: ModelConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Grid, train: bool) -> Grid:
        config = self.config
        for _ in range(config.cnn_num_conv_layers):
            shape = (config.cnn_channels, config.cnn_kernel_size)
            x = nn.gelu(nn.Conv(*shape, padding="CAUSAL", dtype=self.dtype)(x), approximate=False)
            x = nn.Dropout(config.dropout_rate, deterministic=not train)(x)
        return nn.Dense(config.d_model, dtype=self.dtype)(x)


def get_config(variant: str = "attention") -> ConfigDict:
    config = quick.get_config()
    config.model.temporal_mixer = MIXERS[variant]
    return config
