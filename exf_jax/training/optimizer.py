"""The optimisers: AdamW, Muon and SOAP."""

from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from exf_jax.errors import UserError
from exf_jax.training.soap import scale_by_soap


def make_optimizer(config: ConfigDict) -> optax.GradientTransformation:
    """The named optimiser at a learning rate of one: the step scales its updates.

    Keeping the schedule outside lets one compiled step serve a run of any length.
    """
    match config.name:
        case "adamw":
            return optax.adamw(
                1.0, config.b1, config.b2, weight_decay=config.weight_decay, mask=_mask_kernels
            )
        case "muon":
            return optax.contrib.muon(
                1.0,
                weight_decay=config.weight_decay,
                adam_b1=config.b1,
                adam_b2=config.b2,
                muon_weight_dimension_numbers=_get_muon_dimensions,
                consistent_rms=0.2,
            )
        case "soap":
            return optax.chain(
                scale_by_soap(config.b1, config.b2, _reshape_to_tensors),
                optax.add_decayed_weights(config.weight_decay, _mask_kernels),
                optax.scale_by_learning_rate(1.0),
            )
    raise UserError(f"config.optimizer.name is {config.name!r}: choose adamw, muon or soap")


def _mask_kernels(params: Any) -> Any:
    """True for kernels, and false for biases, norm scales and the register token."""
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)


def _get_muon_dimensions(params: Any) -> Any:
    """The network stores a convolution's kernel as a matrix too, so Muon takes them all."""
    matrix = optax.contrib.MuonDimensionNumbers()
    return jax.tree.map(lambda is_matrix: matrix if is_matrix else None, _mask_kernels(params))


def _reshape_to_tensors(params: Any) -> Any:
    """For SOAP a convolution is (taps, inputs, outputs): three small bases, not one large one."""

    def reshape_leaf(path: Any, leaf: jax.Array) -> jax.Array:
        match [entry.key for entry in path]:
            case [block, "temporal", layer, "kernel"] if layer.startswith("conv"):
                temporal = params[block]["temporal"]
                tap_count = len(temporal["conv_0"]["kernel"]) // temporal["norm"]["scale"].size
                return leaf.reshape(tap_count, -1, leaf.shape[1])
            case [*_, "kernel"]:
                return leaf
        return leaf.ravel()

    return jax.tree.map_with_path(reshape_leaf, params)
