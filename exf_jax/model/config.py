"""The network's sizes (the report's Table 3), and their form in `config.json`."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

from exf_jax.errors import UserError

REPORT_QUANTILES = (0.01, *(round(0.05 * step, 2) for step in range(1, 20)), 0.99)

_IDENTITY = {"model_type": "t5", "architectures": ["EXAONEFinance"]}
_SECTION = "forecasting_config"
_PATCH_KEYS = ("input_patch_size", "input_patch_stride", "output_patch_size")
_MIXER_KEYS = ("temporal_mixer", "variate_mixer")
_SECTION_KEYS = (
    "context_length",
    "max_output_patches",
    "quantiles",
    "use_reg_token",
    "use_arcsinh",
    "time_encoding_scale",
)
_OPTIONAL_KEYS = (
    "dropout_rate",
    "layer_norm_epsilon",
    "feed_forward_proj",
    "num_groups",
    "time_encoding_scale",
    *_MIXER_KEYS,
)


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """Defaults are the report's 202M network. Names are those of the authors' `config.json`."""

    d_model: int = 1024
    d_ff: int = 4096
    num_layers: int = 12
    dropout_rate: float = 0.1
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    cnn_channels: int = 512
    cnn_kernel_size: int = 7
    cnn_num_conv_layers: int = 2
    mlp_variate_dim: int = 512
    num_groups: int = 16  # Kept for the authors' runtime; any number of groups works.
    context_length: int = 512
    patch_size: int = 16
    max_output_patches: int = 128
    quantiles: tuple[float, ...] = REPORT_QUANTILES
    use_reg_token: bool = True
    use_arcsinh: bool = True
    time_encoding_scale: float | None = None
    # Import paths of custom mixers (see `custom_mixers.py`). Empty selects the report's.
    temporal_mixer: str = ""
    variate_mixer: str = ""
    # Keys of a loaded `config.json` that are not read, to be written back unchanged.
    other_keys: Mapping[str, Any] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type is int:
                self._check_field(
                    field.name, type(value) is int and value > 0, "a positive integer"
                )
            elif field.type is bool:
                self._check_field(field.name, type(value) is bool, "true or false")
            elif field.type is str:
                self._check_field(field.name, type(value) is str, "a string")
        rate, scale = self.dropout_rate, self.time_encoding_scale
        self._check_field("dropout_rate", rate == 0 or _is_between(rate, 0, 1), "in [0, 1)")
        self._check_field("layer_norm_epsilon", _is_between(self.layer_norm_epsilon), "positive")
        self._check_field("time_encoding_scale", scale is None or _is_between(scale), "positive")
        self._check_field(
            "feed_forward_proj", self.feed_forward_proj in ("relu", "gelu"), "'relu' or 'gelu'"
        )
        self._check_field(
            "context_length",
            self.context_length % self.patch_size == 0,
            f"a multiple of the patch size, {self.patch_size}",
        )
        self._check_field("quantiles", _are_levels(self.quantiles), "increasing levels in (0, 1)")
        object.__setattr__(self, "quantiles", tuple(self.quantiles))

    def _check_field(self, name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise UserError(f"{name} is {getattr(self, name)!r}: it must be {expected}")

    @property
    def has_custom_mixer(self) -> bool:
        return bool(self.temporal_mixer or self.variate_mixer)

    @property
    def max_horizon(self) -> int:
        return self.max_output_patches * self.patch_size

    @property
    def time_scale(self) -> float:
        return self.time_encoding_scale or self.context_length

    @property
    def context_tokens(self) -> int:
        return self.context_length // self.patch_size

    @property
    def first_future_token(self) -> int:
        return self.context_tokens + self.use_reg_token

    @property
    def block_receptive_field(self) -> int:
        """The number of earlier tokens that one block reads."""
        return self.cnn_num_conv_layers * (self.cnn_kernel_size - 1)

    def count_patches(self, steps: int) -> int:
        """Returns the number of patches that hold `steps` values."""
        return -(-steps // self.patch_size)

    def check_trainable(self) -> None:
        """Raises `UserError` if the last future token's receptive field excludes the context."""
        receptive_field = self.num_layers * self.block_receptive_field
        limit = receptive_field - self.use_reg_token
        if self.max_output_patches > limit and not self.temporal_mixer:
            raise UserError(
                f"max_output_patches is {self.max_output_patches}, but the receptive field is "
                f"{receptive_field} tokens, so the last would not see the context: "
                f"lower it to {limit}, or raise num_layers or cnn_kernel_size"
            )

    def to_json(self) -> dict[str, Any]:
        """The contents of `config.json`."""
        values = {name: getattr(self, name) for name in _list_top_level_keys()}
        values = {name: value for name, value in values.items() if value or name not in _MIXER_KEYS}
        section = {name: getattr(self, name) for name in _SECTION_KEYS}
        section |= dict.fromkeys(_PATCH_KEYS, self.patch_size)
        section |= {"quantiles": list(self.quantiles), "time_encoding_scale": self.time_scale}
        section |= self.other_keys.get(_SECTION, {})
        return {**_IDENTITY, **values, **self.other_keys, _SECTION: section}

    @classmethod
    def from_json(cls, contents: Mapping[str, Any]) -> "ModelConfig":
        """Reads the contents of `config.json`, and raises `UserError` naming an unsupported key."""
        if not isinstance(contents.get(_SECTION), Mapping):
            raise UserError(f"{_SECTION} is missing: this is not an EXAONE Finance config")
        top_level, section = dict(contents), dict(contents[_SECTION])
        values = _pop_keys(top_level, _list_top_level_keys()) | _pop_keys(section, _SECTION_KEYS)
        patch = _pop_keys(section, _PATCH_KEYS)
        size = patch["input_patch_size"]
        for name, value in patch.items():
            if value != size:
                raise UserError(f"{name} is {value!r}: it must equal input_patch_size, {size!r}")
        return cls(**values, patch_size=size, other_keys={**top_level, _SECTION: section})


def _list_top_level_keys() -> tuple[str, ...]:
    excluded = (*_SECTION_KEYS, "patch_size", "other_keys")
    return tuple(f.name for f in dataclasses.fields(ModelConfig) if f.name not in excluded)


def _pop_keys(source: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    for name in names:
        if name not in source and name not in _OPTIONAL_KEYS:
            raise UserError(f"{name} is missing: add it to the config")
    return {name: source.pop(name) for name in names if name in source}


def _is_between(value: object, low: float = 0, high: float = math.inf) -> bool:
    return isinstance(value, int | float) and low < value < high


def _are_levels(levels: object) -> bool:
    return (
        isinstance(levels, list | tuple)
        and len(levels) > 0
        and all(_is_between(level, 0, 1) for level in levels)
        and all(low < high for low, high in itertools.pairwise(levels))
    )
