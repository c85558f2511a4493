"""The network of the report's section 4. Training, forecasting and the exports run this definition.

All batches of a call are packed into one `[tokens, width]` array, which a `Layout` describes.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from exf_jax.model.config import ModelConfig
from exf_jax.model.convolution import convolve_causally
from exf_jax.model.custom_mixers import apply_mixer, import_mixer
from exf_jax.model.elementwise import ACTIVATIONS, apply_dropout, gelu
from exf_jax.model.matmul import MatmulPolicy
from exf_jax.model.packing import Layout, Tokens, find_first_position, pack_grids
from exf_jax.model.padding_cache import has_padding_cache, restore_padding
from exf_jax.model.patches import BatchLike, make_patches, scale_batch, unpatch_quantiles
from exf_jax.model.pooling import GroupIds, project_with_group_mean
from exf_jax.model.scaling import Scale

_KERNEL_INIT = nn.initializers.lecun_normal()


class Prediction(NamedTuple):
    """One batch's unsorted quantiles and its context, both in the space of `scale`."""

    quantiles: Float[Array, "rows levels horizon"]
    scale: Scale
    context: Float[Array, "rows length"]


class Network(nn.Module):
    """Eq. 2: normalise, patch, embed, encode and decode several batches in one pass.

    Attributes:
        config: The sizes.
        dtype: The dtype of the blocks' matrix products. The residual stream and the norms are
            float32, and the embedding and head keep at least 16 significant bits.
        precision: JAX's precision for the blocks' float32 products.
        remat: Whether the backward pass recomputes each block, to save memory.
    """

    config: ModelConfig
    dtype: DTypeLike = jnp.float32
    precision: jax.lax.PrecisionLike = "highest"
    remat: bool = False

    @nn.compact
    def __call__(
        self, batches: Sequence[BatchLike], horizons: Sequence[int], train: bool = False
    ) -> tuple[Prediction, ...]:
        config = self.config
        settings = (config, MatmulPolicy(self.dtype, self.precision), train)

        # Section 4.2: the input pipeline.
        scaled = [scale_batch(config, *pair) for pair in zip(batches, horizons, strict=True)]
        shapes = [(*b.context.shape, h) for b, h in zip(scaled, horizons, strict=True)]
        layout = Layout.from_shapes(config, shapes)
        if has_padding_cache(self):
            layout = layout.replace_padding(0, 0)
        spans = zip(layout.spans, (None, *scaled), strict=True)
        patches = pack_grids([make_patches(config, span, batch) for span, batch in spans])
        x = ResidualMLP(*settings, config.d_model, name="embedding")(patches)
        # Row 0 of the table is never read. It is kept so that checkpoints round-trip.
        shape = (1 + config.use_reg_token, config.d_model)
        register = self.param("register", nn.initializers.normal(1), shape, jnp.float32)
        if config.use_reg_token:
            positions = layout.repeat_over_rows([span.positions[:, None] for span in layout.spans])
            x = jnp.where(positions == config.context_tokens, register[1], x)

        # Sections 4.3 and 4.4: the encoder. Each block prunes the tokens that no later one reads.
        group_ids = [None if b.group_ids is None else jnp.asarray(b.group_ids) for b in batches]
        block = nn.remat(Block) if self.remat else Block
        for index in range(config.num_layers):
            first = find_first_position(config, config.num_layers - 1 - index)
            x = block(*settings, layout, first, name=f"block_{index}")(x, group_ids)
            layout = layout.crop(first)

        # Section 4.6: the head.
        future = layout.crop(config.first_future_token)
        x = nn.RMSNorm(config.layer_norm_epsilon, name="final_norm")(
            layout.select_tokens(x, future)
        )
        features = len(config.quantiles) * config.patch_size
        grids = future.unpack_tokens(ResidualMLP(*settings, features, name="head")(x))
        return tuple(
            Prediction(unpatch_quantiles(config, grid, horizon), batch.scale, batch.context)
            for grid, horizon, batch in zip(grids[1:], horizons, scaled, strict=True)
        )


class Layer(nn.Module):
    """Base module that holds `config`, the matmul policy and the `train` flag."""

    config: ModelConfig
    policy: MatmulPolicy
    train: bool

    @nn.nowrap
    def make_dense(self, features: int, name: str, use_bias: bool = False) -> nn.Dense:
        policy = self.policy
        return nn.Dense(features, use_bias, policy.dtype, dot_general=policy.multiply, name=name)

    @nn.nowrap
    def apply_norm(self, x: Tokens) -> Tokens:
        return nn.RMSNorm(self.config.layer_norm_epsilon, name="norm")(x)

    @nn.nowrap
    def apply_dropout(self, x: Tokens) -> Tokens:
        rate = self.config.dropout_rate
        return apply_dropout(x, rate, self.make_rng("dropout")) if self.train and rate else x


class Block(Layer):
    """Three pre-norm residual layers. Returns the tokens of `layout` from position `first` on."""

    layout: Layout
    first: int

    @nn.compact
    def __call__(self, x: Tokens, group_ids: Sequence[GroupIds]) -> Tokens:
        settings, layout = (self.config, self.policy, self.train), self.layout.crop(self.first)
        mixed = TemporalMixer(*settings, name="temporal")(x, self.layout, self.first)
        x = self.layout.select_tokens(x, layout) + mixed
        x += VariateMixer(*settings, name="variate")(x, layout, group_ids)
        return x + FeedForward(*settings, layout, name="ffn")(x)


class TemporalMixer(Layer):
    """Section 4.3: causal convolutions along time, then a 1×1 convolution (Eq. 6 and 7)."""

    @nn.compact
    def __call__(self, x: Tokens, layout: Layout, first: int) -> Tokens:
        config, x = self.config, self.apply_norm(x)
        if config.temporal_mixer:
            mixer = import_mixer(config.temporal_mixer)(config, self.policy.dtype, name="mixer")
            grids = layout.unpack_tokens(x)[1:]
            return self.apply_dropout(
                pack_grids([apply_mixer(mixer, g, self.train) for g in grids])
            )
        for index in range(config.cnn_num_conv_layers):
            later_layers = config.cnn_num_conv_layers - 1 - index
            output_layout = layout.crop(first - later_layers * (config.cnn_kernel_size - 1))
            x = CausalConv(config, self.policy, name=f"conv_{index}")(x, layout, output_layout)
            x, layout = self.apply_dropout(gelu(x)), output_layout
        return self.apply_dropout(self.make_dense(config.d_model, "proj", use_bias=True)(x))


class VariateMixer(Layer):
    """Section 4.4: an MLP of each row joined with the mean of its group (Eq. 8)."""

    @nn.compact
    def __call__(self, x: Tokens, layout: Layout, group_ids: Sequence[GroupIds]) -> Tokens:
        config, x = self.config, self.apply_norm(x)
        if config.variate_mixer:
            mixer = import_mixer(config.variate_mixer)(config, self.policy.dtype, name="mixer")
            grids = [
                apply_mixer(mixer, g, jnp.arange(g.shape[0]) if ids is None else ids, self.train)
                for g, ids in zip(layout.unpack_tokens(x)[1:], group_ids, strict=True)
            ]
            return self.apply_dropout(pack_grids(grids))
        x = gelu(GroupDense(config, self.policy, name="fc1")(x, layout, group_ids))
        return self.apply_dropout(self.make_dense(config.d_model, "fc2")(x))


class FeedForward(Layer):
    """The two-layer MLP that ends a block. `layout` is for wrappers, such as `int8`."""

    layout: Layout

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        config = self.config
        x = self.make_dense(config.d_ff, "wi")(self.apply_norm(x))
        x = self.apply_dropout(ACTIVATIONS[config.feed_forward_proj](x))
        return self.apply_dropout(self.make_dense(config.d_model, "wo")(x))


class ResidualMLP(Layer):
    """The patch embedding (section 4.2) and the forecasting head (section 4.6)."""

    features: int

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        dense = functools.partial(nn.Dense, dot_general=self.policy.multiply_precisely)
        hidden = dense(self.config.d_ff, name="hidden_layer")(x)
        hidden = ACTIVATIONS[self.config.feed_forward_proj](hidden)
        output = self.apply_dropout(dense(self.features, name="output_layer")(hidden))
        return output + dense(self.features, name="residual_layer")(x)


class CausalConv(nn.Module):
    """A left-padded convolution. Its kernel is stored as the matrix `[taps × inputs, outputs]`."""

    config: ModelConfig
    policy: MatmulPolicy

    @nn.compact
    def __call__(self, x: Tokens, layout: Layout, output_layout: Layout) -> Tokens:
        shape = (self.config.cnn_kernel_size * x.shape[1], self.config.cnn_channels)
        kernel = self.param("kernel", _KERNEL_INIT, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape[1:], jnp.float32)
        x, layout = restore_padding(self, x, layout)
        x = convolve_causally(x, kernel, layout, output_layout, self.policy)
        return x + bias.astype(x.dtype)


class GroupDense(nn.Module):
    """A linear map of `[x ‖ group mean of x]`."""

    config: ModelConfig
    policy: MatmulPolicy

    @nn.compact
    def __call__(self, x: Tokens, layout: Layout, group_ids: Sequence[GroupIds]) -> Tokens:
        shape = (2 * x.shape[1], self.config.mlp_variate_dim)
        kernel = self.param("kernel", _KERNEL_INIT, shape, jnp.float32)
        return project_with_group_mean(x, kernel, group_ids, layout, self.policy)
