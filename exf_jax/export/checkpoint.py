"""The checkpoint directory: `config.json` and `model.safetensors`, in the authors' format.

The format version and the metadata of exf-jax are stored under one extra key of `config.json`.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util
from jaxtyping import Float32

from exf_jax.errors import UserError
from exf_jax.files import DirectoryLayout, write_atomically
from exf_jax.model import ModelConfig, Params, param_shapes

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHT_FILES = ("model.safetensors", "exaone-finance-1.0.safetensors")
_EXTENSION_KEY = "exf_jax"

CHECKPOINT_LAYOUT = DirectoryLayout(
    "a checkpoint written by exf-jax",
    {CONFIG_FILE: f'"{_EXTENSION_KEY}":'.encode()},
    WEIGHT_FILES[:1],
)

Tensor = Float32[np.ndarray, "..."]
Shape = tuple[int, ...]


class Checkpoint(NamedTuple):
    """The contents of a checkpoint directory."""

    config: ModelConfig
    params: Params
    metadata: dict[str, Any]


class _TensorSpec(NamedTuple):
    """One tensor: its name and shape in the file, and its path in the Flax parameters."""

    name: str
    shape: Shape
    param_path: str
    is_transposed: bool = False

    @property
    def param_shape(self) -> Shape:
        if not self.is_transposed:
            return self.shape
        return int(np.prod(self.shape[1:])), self.shape[0]

    def to_param(self, tensor: Tensor) -> Tensor:
        # Reversing the axes maps [out, in, taps] to [taps, in, out].
        return _transpose_tensor(tensor).reshape(self.param_shape) if self.is_transposed else tensor

    def to_tensor(self, param: Tensor) -> Tensor:
        return _transpose_tensor(param.reshape(self.shape[::-1])) if self.is_transposed else param


def save_checkpoint(
    directory: str | os.PathLike[str],
    config: ModelConfig,
    params: Params,
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Writes a checkpoint directory atomically.

    Args:
        directory: The directory to create.
        config: The network's config.
        params: The network's float32 parameters.
        metadata: Any JSON-serializable mapping. `load_checkpoint` returns it.
        overwrite: Whether to replace an earlier checkpoint in `directory`.

    Raises:
        UserError: If a parameter is unknown, missing, misshapen or not finite, or if `directory`
            cannot be written or contains other files.
    """
    with write_atomically(directory, overwrite, layouts=[CHECKPOINT_LAYOUT]) as temporary_path:
        write_checkpoint(temporary_path, config, params, metadata)


def write_checkpoint(
    directory: Path, config: ModelConfig, params: Params, metadata: Mapping[str, Any] | None = None
) -> None:
    """Writes the files of `save_checkpoint`, for callers that use `write_atomically` themselves."""
    tensors = to_tensors(config, params)
    extension = {"format_version": FORMAT_VERSION, "metadata": dict(metadata or {})}
    directory.mkdir(parents=True, exist_ok=True)
    config_path, weights_path = directory / CONFIG_FILE, directory / WEIGHT_FILES[0]
    contents = {**config.to_json(), _EXTENSION_KEY: extension}
    config_path.write_text(json.dumps(contents, indent=1) + "\n")
    try:
        safetensors.numpy.save_file(tensors, weights_path, {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write {weights_path.name}: {error}") from error
    shutil.copymode(config_path, weights_path)  # safetensors creates its file with mode 0600.


def load_checkpoint(directory: str | os.PathLike[str], *, trust_code: bool = False) -> Checkpoint:
    """Loads a checkpoint directory strictly, one tensor at a time.

    Args:
        directory: A directory with `config.json` and `model.safetensors`.
        trust_code: Whether to import the custom mixers that `config.json` names.

    Returns:
        The config, the parameters and the metadata.

    Raises:
        UserError: If a file is missing, corrupt or of a newer format version, if a tensor is
            missing, unknown, misshapen, not float32 or not finite, or if the config names a custom
            mixer and `trust_code` is false.
    """
    directory = Path(directory).expanduser()
    config, metadata = _read_config(directory / CONFIG_FILE)
    check_code_is_trusted(config, directory, trust_code)
    path = next((directory / name for name in WEIGHT_FILES if (directory / name).is_file()), None)
    if path is None:
        raise UserError(
            f"{directory} has no {' or '.join(WEIGHT_FILES)}: copy the complete checkpoint"
        )
    try:
        with safetensors.safe_open(path, "numpy", backend="pread") as file:
            headers = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            _check_tensor_shapes(config, {k: tuple(v.get_shape()) for k, v in headers.items()})
            for name, header in headers.items():
                if header.get_dtype() != "F32":
                    raise UserError(f"tensor {name} is {header.get_dtype()}: save it as float32")
            return Checkpoint(config, _read_params(config, file.get_tensor), metadata)
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is truncated or corrupt ({error}): download or export it again"
        ) from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def check_code_is_trusted(config: ModelConfig, source: Path, trust_code: bool) -> None:
    """Checks that the caller allows `config`'s custom mixers to be imported.

    Raises:
        UserError: If `config`, which was read from `source`, names one and `trust_code` is false.
    """
    if config.has_custom_mixer and not trust_code:
        raise UserError(
            f"{source} needs {describe_custom_mixers(config)}, and importing a mixer runs its "
            "code: if you trust that code, pass trust_code=True or --trust-code"
        )


def describe_custom_mixers(config: ModelConfig) -> str:
    """Returns text such as `temporal_mixer='blocks:Attention'`, or "" if there is none."""
    paths = {"temporal_mixer": config.temporal_mixer, "variate_mixer": config.variate_mixer}
    return " and ".join(f"{field}={path!r}" for field, path in paths.items() if path)


def check_param_shapes(config: ModelConfig, params: Params) -> None:
    """Checks that a checkpoint can store exactly these parameters. It reads only their shapes.

    Args:
        config: The network's config.
        params: A tree of arrays or of `jax.ShapeDtypeStruct`, such as `param_shapes(config)`.

    Raises:
        UserError: If a parameter is unknown, missing or misshapen. The message names it.
    """
    leaves = traverse_util.flatten_dict(params, sep="/")
    mismatch = _find_shape_mismatch(
        {path: tuple(getattr(leaf, "shape", ())) for path, leaf in leaves.items()},
        {spec.param_path: spec.param_shape for spec in _list_tensor_specs(config)},
    )
    if mismatch:
        raise UserError(
            f"cannot save a checkpoint, because parameter {mismatch}: name a changed block in "
            "the config's temporal_mixer or variate_mixer"
        )


def to_tensors(config: ModelConfig, params: Params) -> dict[str, Tensor]:
    """Converts Flax parameters to tensors with the authors' names and PyTorch's layouts.

    Raises:
        UserError: If a parameter is unknown, missing, misshapen or not finite.
    """
    check_param_shapes(config, params)
    leaves = traverse_util.flatten_dict(params, sep="/")
    tensors = {}
    for spec in _list_tensor_specs(config):
        param = np.asarray(leaves[spec.param_path], np.float32, order="C")
        if not np.isfinite(param).all():
            raise UserError(
                f"cannot save a checkpoint, because parameter {spec.param_path} contains NaN or "
                "infinity: save the parameters of an earlier step"
            )
        tensors[spec.name] = spec.to_tensor(param)
    return tensors


def from_tensors(config: ModelConfig, tensors: Mapping[str, Tensor]) -> Params:
    """Converts the result of `to_tensors` back to Flax parameters.

    Raises:
        UserError: If a tensor is unknown, missing, misshapen or not finite.
    """
    _check_tensor_shapes(config, {name: tuple(tensor.shape) for name, tensor in tensors.items()})
    return _read_params(config, lambda name: np.array(tensors[name], np.float32))


def _transpose_tensor(tensor: Tensor) -> Tensor:
    """Returns a contiguous `tensor.T`. Tiles of 16 rows fit in the CPU cache, which is faster."""
    result = np.empty(tensor.shape[::-1], tensor.dtype)
    for start in range(0, len(tensor), 16):
        result[..., start : start + 16] = tensor[start : start + 16].T
    return result


def _read_params(config: ModelConfig, read_tensor: Callable[[str], Tensor]) -> Params:
    leaves = {}
    for spec in _list_tensor_specs(config):
        tensor = read_tensor(spec.name)
        if not np.isfinite(tensor).all():
            raise UserError(f"tensor {spec.name} contains NaN or infinity: use another checkpoint")
        leaves[spec.param_path] = jax.device_put(spec.to_param(tensor))
    return traverse_util.unflatten_dict(leaves, sep="/")


def _check_tensor_shapes(config: ModelConfig, shapes: Mapping[str, Shape]) -> None:
    expected = {spec.name: spec.shape for spec in _list_tensor_specs(config)}
    if mismatch := _find_shape_mismatch(shapes, expected):
        raise UserError(
            f"tensor {mismatch}: use the {CONFIG_FILE} that was saved with these weights"
        )


def _find_shape_mismatch(actual: Mapping[str, Shape], expected: Mapping[str, Shape]) -> str | None:
    """Describes the first difference, starting with the tensor's name."""
    if unknown := actual.keys() - expected.keys():
        return f"{min(unknown)} is not part of the configured network"
    for name, shape in expected.items():
        if name not in actual:
            return f"{name} is missing"
        if actual[name] != shape:
            return f"{name} has shape {actual[name]}, not {shape}"
    return None


def _read_config(path: Path) -> tuple[ModelConfig, dict[str, Any]]:
    if not path.is_file():
        raise UserError(f"{path.parent} has no {path.name}: name a checkpoint directory")
    try:
        contents = dict(json.loads(path.read_bytes()))
        extension = dict(contents.pop(_EXTENSION_KEY, {}))
        version = int(extension.get("format_version", 1))
        metadata = dict(extension.get("metadata", {}))
    except (ValueError, TypeError) as error:
        raise UserError(
            f"{path} is truncated or corrupt ({error}): download or export it again"
        ) from error
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this exf-jax reads up to "
            f"{FORMAT_VERSION}: upgrade exf-jax"
        )
    try:
        return ModelConfig.from_json(contents), metadata
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _list_tensor_specs(config: ModelConfig) -> Iterator[_TensorSpec]:
    width, patch_size = config.d_model, config.patch_size
    yield _TensorSpec("shared.weight", (1 + config.use_reg_token, width), "register")
    yield _TensorSpec("encoder.final_layer_norm.weight", (width,), "final_norm/scale")
    for name, path, input_width, output_width in (
        ("input_patch_embedding", "embedding", 3 * patch_size, width),
        ("output_patch_embedding", "head", width, len(config.quantiles) * patch_size),
    ):
        for layer, shape in (
            ("hidden_layer", (config.d_ff, input_width)),
            ("output_layer", (output_width, config.d_ff)),
            ("residual_layer", (output_width, input_width)),
        ):
            yield from _list_linear_specs(f"{name}.{layer}", shape, f"{path}/{layer}")
    # Only the mixers' own code defines their parameters. This call imports it.
    shapes = param_shapes(config) if config.has_custom_mixer else {}
    for index in range(config.num_layers):
        for spec in _list_block_specs(config, shapes.get(f"block_{index}", {})):
            yield spec._replace(
                name=f"encoder.block.{index}.{spec.name}",
                param_path=f"block_{index}/{spec.param_path}",
            )


def _list_block_specs(config: ModelConfig, block_shapes: Params) -> Iterator[_TensorSpec]:
    width, channels, hidden_width = config.d_model, config.cnn_channels, config.mlp_variate_dim
    for sublayer in ("temporal", "variate", "ffn"):
        yield _TensorSpec(f"{sublayer}.layer_norm.weight", (width,), f"{sublayer}/norm/scale")
    # A custom mixer's parameters keep their Flax names and layouts.
    for path, leaf in traverse_util.flatten_dict(block_shapes).items():
        if path[1] == "mixer":
            yield _TensorSpec(".".join(path), leaf.shape, "/".join(path))
    if not config.temporal_mixer:
        for index in range(config.cnn_num_conv_layers):
            shape = (channels, channels if index else width, config.cnn_kernel_size)
            yield from _list_linear_specs(
                f"temporal.conv_layers.{3 * index}", shape, f"temporal/conv_{index}"
            )
        yield from _list_linear_specs("temporal.proj", (width, channels, 1), "temporal/proj")
    if not config.variate_mixer:
        yield _make_kernel_spec("variate.fc1", (hidden_width, 2 * width), "variate/fc1")
        yield _make_kernel_spec("variate.fc2", (width, hidden_width), "variate/fc2")
    yield _make_kernel_spec("ffn.mlp.wi", (config.d_ff, width), "ffn/wi")
    yield _make_kernel_spec("ffn.mlp.wo", (width, config.d_ff), "ffn/wo")


def _list_linear_specs(name: str, shape: Shape, path: str) -> Iterator[_TensorSpec]:
    yield _make_kernel_spec(name, shape, path)
    yield _TensorSpec(f"{name}.bias", shape[:1], f"{path}/bias")


def _make_kernel_spec(name: str, shape: Shape, path: str) -> _TensorSpec:
    return _TensorSpec(f"{name}.weight", shape, f"{path}/kernel", is_transposed=True)
