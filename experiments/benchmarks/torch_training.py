"""Our training step in PyTorch, as the baseline: the same loss, clipping and optimisers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_gen.shard import Windows
from exf_jax.export.runtimes.exf_torch import ExaoneFinance

Bucket = dict[str, Tensor]

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_MUON_MOMENTUM, _MUON_RMS, _EPSILON = 0.95, 0.2, 1e-8


def make_bucket(windows: Windows, weights: np.ndarray, device: str) -> Bucket:
    """All shards' windows of one shape, as one batch, with the loss's weight for each target."""
    fields = windows._asdict() | {"weights": weights}
    bucket = {k: torch.tensor(v, device=device) for k, v in fields.items() if v is not None}
    if (ids := bucket.get("group_ids")) is not None:
        bucket["group_ids"] = ids + ids.shape[1] * torch.arange(len(ids), device=device)[:, None]
    return {name: values.flatten(0, 1) for name, values in bucket.items()}


def compile_blocks(model: ExaoneFinance) -> None:
    """As PyTorch advises for repeated blocks: they share one compilation for each shape."""
    for block in model.encoder.block:
        block.compile(dynamic=False, fullgraph=True)


def compute_batch_loss(model: ExaoneFinance, batch: Sequence[Bucket]) -> tuple[Tensor, Tensor]:
    """The sum and the count of the weighted `exf_jax.training.loss.compute_shard_loss`."""
    totals, counts = zip(*(_compute_bucket_loss(model, **bucket) for bucket in batch), strict=True)
    return torch.stack(totals).sum(), torch.stack(counts).sum()


def _compute_bucket_loss(
    model: ExaoneFinance, context: Tensor, target: Tensor, weights: Tensor, **group_inputs: Tensor
) -> tuple[Tensor, Tensor]:
    forecast, scaler = model.compute_scaled_forecast(context, target.shape[2], **group_inputs)
    scaled, scored = (x.reshape(target.shape) for x in scaler.scale(target.flatten(1)))
    level = scaled.new_tensor(model.quantiles)[:, None]
    total = forecast.new_zeros((), dtype=torch.float32)
    for future in range(target.shape[1]):
        excess = forecast - scaled[:, future, None]
        slope = weights[:, future, None] * torch.where(excess > 0, 1 - level, -level)
        total = total + (slope * excess).sum()
    return total, scored.any(dim=2).sum()


def make_optimizer(model: ExaoneFinance, config: Mapping[str, Any]) -> torch.optim.Optimizer:
    matrices = [p for name, p in model.named_parameters() if p.ndim > 1 and name != "shared.weight"]
    others = [p for p in model.parameters() if all(p is not matrix for matrix in matrices)]
    groups: list[dict[str, Any]] = [
        {"params": matrices, "weight_decay": config["weight_decay"], "is_matrix": True},
        {"params": others, "weight_decay": 0.0, "is_matrix": False},
    ]
    defaults = {"lr": config["learning_rate"], "betas": (config["b1"], config["b2"])}
    if config["name"] == "adamw":
        return torch.optim.AdamW(groups, **defaults, fused=True)
    if config["name"] == "muon":
        return Muon(groups, defaults)
    raise ValueError(f"the baseline has no {config['name']} optimiser")


class Muon(torch.optim.Optimizer):
    """`optax.contrib.muon`. PyTorch's own takes no convolution kernel, and works in bfloat16."""

    steps = 0

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        self.steps += 1
        for group in self.param_groups:
            for weight in group["params"]:
                if group["is_matrix"]:
                    update = _orthogonalize(
                        self._compute_nesterov(weight, _MUON_MOMENTUM).flatten(1)
                    )
                    update *= _MUON_RMS * max(update.shape) ** 0.5
                else:
                    update = self._compute_adam(weight, *group["betas"])
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"])

    def _update_average(self, weight: Tensor, name: str, value: Any, decay: float) -> Tensor:
        if name not in self.state[weight]:
            self.state[weight][name] = torch.zeros_like(weight)
        return self.state[weight][name].lerp_(value, 1 - decay)

    def _compute_nesterov(self, weight: Any, decay: float) -> Tensor:
        momentum = self._update_average(weight, "momentum", weight.grad, decay)
        lookahead = momentum * (decay / (1 - decay ** (self.steps + 1)))
        return lookahead.add_(weight.grad, alpha=(1 - decay) / (1 - decay**self.steps))

    def _compute_adam(self, weight: Any, b1: float, b2: float) -> Tensor:
        square = self._update_average(weight, "square", weight.grad.square(), b2) / (
            1 - b2**self.steps
        )
        return self._compute_nesterov(weight, b1) / (square.sqrt() + _EPSILON)


def _orthogonalize(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + _EPSILON)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
