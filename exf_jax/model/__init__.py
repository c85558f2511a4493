"""The network of the report's section 4, as pure Flax modules."""

from exf_jax.model.config import ModelConfig
from exf_jax.model.cost import forward_flops
from exf_jax.model.initialization import Params, count_params, init_params, param_shapes
from exf_jax.model.int8 import quantize
from exf_jax.model.network import Network, Prediction
from exf_jax.model.patches import Batch
from exf_jax.model.scaling import Scale

__all__ = [
    "Batch",
    "ModelConfig",
    "Network",
    "Params",
    "Prediction",
    "Scale",
    "count_params",
    "forward_flops",
    "init_params",
    "param_shapes",
    "quantize",
]
