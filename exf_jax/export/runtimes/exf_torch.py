"""EXAONE Finance as a PyTorch module. It needs torch and safetensors, and numpy for `predict`.

    model = ExaoneFinance.from_pretrained("path/to/this/directory")
    quantiles = model.predict(prices, horizon=20)  # (levels, horizon)

    model.train()
    model.loss(context, target).backward()  # (rows, length) and (rows, horizon)

Rows are series, and NaN is a missing value. Every token of every row is computed, padding
included. Attribute names are the tensor names of the checkpoint.

Part of exf-jax, under the Apache License 2.0.
"""

import json
import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from exf_jax.export.runtimes import import_preprocessing

Config = dict[str, Any]

ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "gelu": nn.GELU}
CONSTANT_SERIES_SCALE = 1e-5


class Scaler:
    """Standardizes each row by the observed values of its context, in the context's dtype."""

    def __init__(self, context: Tensor, use_arcsinh: bool) -> None:
        observed = ~context.isnan()
        count = observed.sum(dim=1, keepdim=True).to(context.dtype)
        # Summing from one of the values makes a constant's mean exact, and its deviation zero.
        anchor = context.gather(1, observed.byte().argmax(dim=1, keepdim=True)).nan_to_num()
        self.mean = anchor + (context - anchor).nansum(dim=1, keepdim=True) / count.clamp(min=1)
        centred = torch.where(observed, context - self.mean, 0)
        deviation = centred.norm(dim=1, keepdim=True) / count.clamp(min=1).sqrt()
        deviation = torch.where(deviation == 0, CONSTANT_SERIES_SCALE, deviation)
        self.deviation = torch.where(count == 0, 1, deviation)
        self.use_arcsinh = use_arcsinh

    def scale(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the scaled (rows, steps) values, zero where missing, and the observed mask."""
        observed = ~values.isnan()
        scaled = torch.where(observed, values - self.mean, 0) / self.deviation
        return (scaled.asinh() if self.use_arcsinh else scaled), observed

    def unscale(self, forecast: Tensor) -> Tensor:
        """Converts a (rows, levels, horizon) forecast to the units of the context."""
        forecast = forecast.to(self.mean.dtype)
        forecast = forecast.sinh() if self.use_arcsinh else forecast
        return forecast * self.deviation[:, None] + self.mean[:, None]


class Groups(NamedTuple):
    """The group index of each row, and the row count of each group."""

    indices: Tensor
    sizes: Tensor

    @classmethod
    def from_labels(cls, labels: Tensor) -> Self:
        return cls(*labels.unique(return_inverse=True, return_counts=True)[1:])

    def compute_means(self, states: Tensor) -> Tensor:
        """Replaces each row of (rows, tokens, width) with the mean of its group."""
        sums = states.new_zeros(len(self.sizes), *states.shape[1:])
        return (sums.index_add(0, self.indices, states) / self.sizes[:, None, None])[self.indices]


def make_rms_norm(config: Config) -> nn.Module:
    return nn.RMSNorm(config["d_model"], eps=config["layer_norm_epsilon"])


class ResidualBlock(nn.Module):
    """A two-layer MLP with a linear skip connection: the patch embedding, and the head."""

    def __init__(self, config: Config, in_features: int, out_features: int) -> None:
        super().__init__()
        self.hidden_layer = nn.Linear(in_features, config["d_ff"])
        self.output_layer = nn.Linear(config["d_ff"], out_features)
        self.residual_layer = nn.Linear(in_features, out_features)
        self.activation = ACTIVATIONS[config["feed_forward_proj"]]()
        self.dropout = nn.Dropout(config["dropout_rate"])

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.activation(self.hidden_layer(inputs))
        return self.dropout(self.output_layer(hidden)) + self.residual_layer(inputs)


class CausalConv(nn.Conv1d):
    """A convolution over (rows, channels, tokens) that reads no later token."""

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(functional.pad(inputs, (self.kernel_size[0] - 1, 0)))


class TemporalMixer(nn.Module):
    """Mixes the tokens of each row."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, channels = config["d_model"], config["cnn_channels"]
        self.layer_norm = make_rms_norm(config)
        self.conv_layers = nn.Sequential()
        for in_channels in [width] + [channels] * (config["cnn_num_conv_layers"] - 1):
            self.conv_layers.append(CausalConv(in_channels, channels, config["cnn_kernel_size"]))
            self.conv_layers.append(nn.GELU())
            self.conv_layers.append(nn.Dropout(config["dropout_rate"]))
        self.proj = nn.Conv1d(channels, width, 1)

    def forward(self, states: Tensor) -> Tensor:
        channels_first = self.layer_norm(states).transpose(1, 2)
        return self.proj(self.conv_layers(channels_first)).transpose(1, 2)


class VariateMixer(nn.Module):
    """Mixes the rows of each group, token by token."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.layer_norm = make_rms_norm(config)
        self.fc1 = nn.Linear(2 * config["d_model"], config["mlp_variate_dim"], bias=False)
        self.fc2 = nn.Linear(config["mlp_variate_dim"], config["d_model"], bias=False)

    def forward(self, states: Tensor, groups: Groups | None) -> Tensor:
        normed = self.layer_norm(states)
        pooled = normed if groups is None else groups.compute_means(normed)
        return self.fc2(functional.gelu(self.fc1(torch.cat([normed, pooled], dim=-1))))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.layer_norm = make_rms_norm(config)
        self.mlp = nn.ModuleDict()
        self.mlp["wi"] = nn.Linear(config["d_model"], config["d_ff"], bias=False)
        self.mlp["wo"] = nn.Linear(config["d_ff"], config["d_model"], bias=False)
        self.activation = ACTIVATIONS[config["feed_forward_proj"]]()
        self.dropout = nn.Dropout(config["dropout_rate"])

    def forward(self, states: Tensor) -> Tensor:
        hidden = self.activation(self.mlp["wi"](self.layer_norm(states)))
        return self.mlp["wo"](self.dropout(hidden))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.temporal = TemporalMixer(config)
        self.variate = VariateMixer(config)
        self.ffn = FeedForward(config)
        self.dropout = nn.Dropout(config["dropout_rate"])

    def forward(self, states: Tensor, groups: Groups | None) -> Tensor:
        states = states + self.dropout(self.temporal(states))
        states = states + self.dropout(self.variate(states, groups))
        return states + self.dropout(self.ffn(states))


class Encoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.block = nn.ModuleList(Block(config) for _ in range(config["num_layers"]))
        self.final_layer_norm = make_rms_norm(config)

    def forward(self, states: Tensor, groups: Groups | None) -> Tensor:
        for block in self.block:
            states = block(states, groups)
        return self.final_layer_norm(states)


class ExaoneFinance(nn.Module):
    """The network. `config` is the content of a checkpoint's config.json."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        forecasting = config["forecasting_config"]
        self.config = config
        self.metadata: dict[str, Any] = config.get("exf_jax", {}).get("metadata", {})
        self.directory: Path | None = None
        self.quantiles: list[float] = forecasting["quantiles"]
        self.context_length: int = forecasting["context_length"]
        self.patch_size: int = forecasting["input_patch_size"]
        self.max_horizon: int = forecasting["max_output_patches"] * self.patch_size
        self.time_scale: float = forecasting.get("time_encoding_scale") or self.context_length
        self.use_arcsinh: bool = forecasting["use_arcsinh"]
        self.use_register: bool = forecasting["use_reg_token"]

        width, out_features = config["d_model"], len(self.quantiles) * self.patch_size
        self.shared = nn.Embedding(1 + self.use_register, width)  # Row 1 is the register token.
        self.input_patch_embedding = ResidualBlock(config, 3 * self.patch_size, width)
        self.encoder = Encoder(config)
        self.output_patch_embedding = ResidualBlock(config, width, out_features)

    @classmethod
    def from_pretrained(cls, directory: str | Path) -> Self:
        """Loads a checkpoint directory onto the CPU, in evaluation mode."""
        config = json.loads(Path(directory, "config.json").read_bytes())
        with torch.device("meta"):  # Allocates no weights, because the file replaces them.
            model = cls(config)
        model.load_state_dict(load_file(Path(directory, "model.safetensors")), assign=True)
        model.directory = Path(directory).resolve()
        return model.eval()

    def save_pretrained(self, directory: str | Path) -> None:
        """Writes a new checkpoint directory, which `exf_jax.from_pretrained` also reads.

        safetensors needs NumPy to write.
        """
        directory = Path(directory)
        if directory.exists():
            raise FileExistsError(f"{directory} already exists: choose another path")
        directory.parent.mkdir(parents=True, exist_ok=True)
        tensors = {name: tensor.float() for name, tensor in self.state_dict().items()}
        with tempfile.TemporaryDirectory(dir=directory.parent) as staging_directory:
            (temporary_path := Path(staging_directory, "new")).mkdir()
            save_file(tensors, temporary_path / "model.safetensors", metadata={"format": "pt"})
            (temporary_path / "config.json").write_text(json.dumps(self.config, indent=2))
            temporary_path.rename(directory)

    def forward(
        self,
        context: Tensor,
        horizon: int,
        group_ids: Tensor | None = None,
        future_covariates: Tensor | None = None,
    ) -> Tensor:
        """Maps (rows, any length) to unsorted (rows, levels, horizon), with no preprocessing.

        Rows with equal `group_ids` inform each other. `future_covariates` is (rows, horizon),
        NaN where unknown.
        """
        forecast, scaler = self.compute_scaled_forecast(
            context, horizon, group_ids, future_covariates
        )
        return scaler.unscale(forecast)

    def loss(
        self,
        context: Tensor,
        target: Tensor,
        group_ids: Tensor | None = None,
        future_covariates: Tensor | None = None,
    ) -> Tensor:
        """Returns the pinball loss in the scaled space, summed over levels, per observed target."""
        horizon = target.shape[1]
        forecast, scaler = self.compute_scaled_forecast(
            context, horizon, group_ids, future_covariates
        )
        scaled_target, observed = scaler.scale(target)
        error = scaled_target[:, None] - forecast
        levels = error.new_tensor(self.quantiles)[:, None]
        pinball = torch.maximum(levels * error, (levels - 1) * error)
        return (pinball.sum(dim=1) * observed).sum() / observed.sum().clamp(min=1)

    def compute_scaled_forecast(
        self,
        context: Tensor,
        horizon: int,
        group_ids: Tensor | None = None,
        future_covariates: Tensor | None = None,
    ) -> tuple[Tensor, Scaler]:
        """Returns (rows, levels, horizon) in the scaled space, and the context's scaler."""
        if not 1 <= horizon <= self.max_horizon:
            raise ValueError(f"horizon {horizon} is outside 1 to {self.max_horizon}")
        row_count = len(context)
        if future_covariates is None:
            future_covariates = context.new_full((row_count, horizon), math.nan)
        if future_covariates.shape != (row_count, horizon):
            raise ValueError(f"future_covariates must have the shape {(row_count, horizon)}")

        context = self._select_window(context)
        future = functional.pad(future_covariates, (0, -horizon % self.patch_size), value=math.nan)
        scaler = Scaler(context, self.use_arcsinh)
        past_tokens = self._embed_patches(*scaler.scale(context), first_step=-self.context_length)
        future_tokens = self._embed_patches(*scaler.scale(future), first_step=0)
        register = self.shared.weight[1:].expand(row_count, -1, -1)

        groups = None if group_ids is None else Groups.from_labels(group_ids)
        states = self.encoder(torch.cat([past_tokens, register, future_tokens], dim=1), groups)
        patches = self.output_patch_embedding(states[:, -future_tokens.shape[1] :])
        forecast = patches.unflatten(2, (-1, self.patch_size)).transpose(1, 2).flatten(2)
        return forecast[..., :horizon], scaler

    def _select_window(self, series: Tensor) -> Tensor:
        """Returns the last `context_length` values, padded on the left with NaN."""
        series = series[..., -self.context_length :]
        return functional.pad(series, (self.context_length - series.shape[-1], 0), value=math.nan)

    def _embed_patches(self, values: Tensor, observed: Tensor, first_step: int) -> Tensor:
        """Maps (rows, steps) to (rows, tokens, width)."""
        steps = torch.arange(first_step, first_step + values.shape[1], device=values.device)
        time = (steps / self.time_scale).expand_as(values)
        parts = [part.unflatten(1, (-1, self.patch_size)) for part in (time, values, observed)]
        return self.input_patch_embedding(torch.cat(parts, dim=-1).to(self.shared.weight.dtype))

    @torch.inference_mode()
    def predict(
        self,
        series: Any,
        horizon: int,
        group_ids: Any = None,
        future_covariates: Any = None,
        nonnegative: Any = None,
        batch_size: int = 256,
        **options: Any,
    ) -> Tensor:
        """Forecasts as exf-jax's `predict` does, in batches of about `batch_size` rows.

        `exf_preprocessing.standalone.predict` documents the other arguments.

        Returns:
            Sorted float64 quantiles: (levels, horizon) for one series, else (n, levels, horizon).
        """
        device = self.shared.weight.device

        def run_network(context: Any, horizon: int, group_ids: Any, future: Any) -> Any:
            forecast = torch.empty(len(context), len(self.quantiles), horizon, dtype=torch.float32)
            context, group_ids, future = (
                None if array is None else torch.tensor(array, device=device)
                for array in (context, group_ids, future)
            )
            for rows in _split_batches(len(context), group_ids, batch_size):
                optional = (None if x is None else x[rows] for x in (group_ids, future))
                forecast[rows] = self(context[rows], horizon, *optional).cpu()
            return forecast.numpy()

        series, *optional = map(_move_to_cpu, (series, group_ids, future_covariates, nonnegative))
        forecast = import_preprocessing(self.directory).predict(
            self, run_network, series, horizon, *optional, **options
        )
        return torch.from_numpy(forecast).to(device)


def _move_to_cpu(value: Any) -> Any:
    """Converts a tensor, or each tensor in a list, to NumPy."""
    if isinstance(value, list | tuple):
        return list(map(_move_to_cpu, value))
    if not isinstance(value, Tensor):
        return value
    return (value.double() if value.is_floating_point() else value).numpy(force=True)


def _split_batches(row_count: int, group_ids: Tensor | None, size: int) -> tuple[Tensor, ...]:
    """Returns row indices, in batches of about `size` that split no group."""
    if group_ids is None:
        return torch.arange(row_count).split(size)
    ids, order = group_ids.cpu().sort(stable=True)
    group_starts = torch.searchsorted(ids, ids)
    return order.split((group_starts // size).unique_consecutive(return_counts=True)[1].tolist())
