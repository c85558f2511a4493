"""Reports the cost of a config's step on devices that need not exist."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
from humanize import metric, naturalsize
from ml_collections import ConfigDict

from data_gen import pipeline
from data_gen.sources import SourceError
from exf_jax.errors import UserError
from exf_jax.files import check_destination, write_atomically
from exf_jax.model.cost import count_matmul_flops, iterate_equations
from exf_jax.training import cross_compilation, hardware, sharding
from exf_jax.training.config import copy_config
from exf_jax.training.cross_compilation import CompiledProgram
from exf_jax.training.packed_step import PackedStep
from exf_jax.training.pretrain import resolve_config

# In a ring collective, each device sends this multiple of (n - 1) / n of the complete array.
_RING_PASSES = {"psum": 2, "all_gather": 1, "reduce_scatter": 1}
# The traced figures describe the program that an accelerator runs.
_PLATFORM = "cuda"


class StepCost(NamedTuple):
    """Figures from the traced step. Bytes are per device, and FLOPs count matrix products."""

    parameter_count: int
    weight_bytes: int
    optimizer_bytes: int
    gradient_bytes: int
    network_flops: int
    optimizer_flops: int
    sent_bytes: int


def trace_step(config: ConfigDict, device_count: int, accelerator: str | None = None) -> PackedStep:
    """Traces the training loop's step.

    Args:
        config: A pretraining config. In a copy, `shards` is rounded up to divide among the devices.
        device_count: The number of devices.
        accelerator: The target to compile for, or None for an abstract mesh.

    Returns:
        The step.

    Raises:
        UserError: If an argument is invalid.
    """
    if device_count < 1:
        raise UserError(f"--devices is {device_count}: it must be at least 1")
    corpus, model, _ = resolve_config(config)
    config = copy_config(config)
    config.shards += -config.shards % (device_count * config.accumulation)
    mesh: sharding.AnyMesh = sharding.make_abstract_mesh(device_count)
    if accelerator is not None:
        mesh = sharding.make_mesh(cross_compilation.make_target_devices(accelerator, device_count))
    try:
        (shard,) = pipeline.make_validation_shards(corpus, 1)
    except SourceError as error:
        raise UserError(f"config.{error}") from error
    return PackedStep(config, model, mesh, shard)


def compute_step_cost(step: PackedStep) -> StepCost:
    """Counts the state's bytes, the FLOPs and the traffic of `step`, without compiling it."""
    program, state = step.traced.jaxpr.jaxpr, step.train_step.abstract_state
    complete_bytes, local_bytes = _count_bytes(state.params), _count_device_bytes(state.params)
    device_flops, device_count = step.count_device_flops(_PLATFORM), step.mesh.size
    ring_bytes = sum(
        repeat_count
        * _RING_PASSES[equation.primitive.name]
        * max(_count_bytes([v.aval for v in side]) for side in (equation.invars, equation.outvars))
        for equation, repeat_count in iterate_equations(program, _PLATFORM)
        if equation.primitive.name in _RING_PASSES
    )
    return StepCost(
        parameter_count=sum(leaf.size for leaf in jax.tree.leaves(state.params)),
        # FSDP gathers a complete copy for the step.
        weight_bytes=local_bytes + (complete_bytes if local_bytes < complete_bytes else 0),
        optimizer_bytes=_count_device_bytes(state.optimizer),
        gradient_bytes=complete_bytes * (1 if step.config.accumulation == 1 else 2),
        network_flops=device_flops * device_count,
        optimizer_flops=count_matmul_flops(program, _PLATFORM) - device_flops,
        sent_bytes=ring_bytes * (device_count - 1) // device_count,
    )


def count_activation_bytes(step: PackedStep) -> int:
    """Counts the residuals that one device keeps for a backward pass, before any fusion."""
    count = 100_003  # A prime that divides no layer's size, so it identifies per-shard residuals.
    shards = jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), step.shard)

    def make_pullback(params: Any, shards: Any) -> Any:
        keys = jax.random.split(jax.random.key(0), count)
        return jax.vjp(
            lambda p: step.train_step.compute_microbatch_loss(p, shards, keys)[0], params
        )[1]

    params = step.train_step.abstract_state.params
    residuals = jax.tree.leaves(jax.eval_shape(make_pullback, params, shards))
    shard_bytes = _count_bytes([leaf for leaf in residuals if leaf.size % count == 0]) // count
    return shard_bytes * step.config.shards // step.mesh.size // step.config.accumulation


def run_dry_run(
    config: ConfigDict,
    device_count: int = 1,
    accelerator: str | None = None,
    hlo_path: Path | None = None,
) -> str:
    """Traces the step and, for an accelerator, compiles it.

    Args:
        config: A pretraining config.
        device_count: The number of devices.
        accelerator: The target to compile for, such as "h100".
        hlo_path: Receives the optimised program. It requires `accelerator`.

    Returns:
        The report, as lines of text.

    Raises:
        UserError: If an argument is invalid, or `hlo_path` is a file other than an earlier dump.
    """
    if hlo_path is not None:
        _check_hlo_path(hlo_path)
    step = trace_step(config, device_count, accelerator)
    cost = compute_step_cost(step)
    rows = {
        "Devices": f"{device_count} {accelerator or ''}".rstrip(),
        "Parameters": f"{cost.parameter_count:,}",
        "Windows a step": f"{step.window_count:,} in {step.config.shards} shard(s)",
    }
    if accelerator is None:
        rows |= _format_estimated_memory(cost, count_activation_bytes(step))
    else:
        program = cross_compilation.compile_for_target(step.traced)
        rows |= _format_program(program, cross_compilation.get_target_memory_limit(accelerator))
        if hlo_path is not None:
            with write_atomically(hlo_path, overwrite=True) as temporary_path:
                temporary_path.write_text(program.hlo)
    rows |= _format_arithmetic(cost, config.fsdp, device_count)
    lines = [f"{name:<26}{value}" for name, value in rows.items()]
    if step.config.shards != config.shards:
        lines.insert(
            0,
            f"config.shards={config.shards} does not divide among {device_count} devices. "
            f"This is for --config.shards={step.config.shards}, which does.\n",
        )
    return "\n".join(lines)


def _check_hlo_path(path: Path) -> None:
    check_destination(path, overwrite=True)
    if path.expanduser().is_file():
        with path.expanduser().open("rb") as file:
            if file.read(9) not in (b"", b"HloModule"):
                raise UserError(f"{path} exists and is not an HLO dump: choose another --dump-hlo")


def _format_estimated_memory(cost: StepCost, activation_bytes: int) -> dict[str, str]:
    total = cost.weight_bytes + cost.optimizer_bytes + cost.gradient_bytes + activation_bytes
    return {
        "Memory per device": f"about {naturalsize(total)}",
        "  weights": naturalsize(cost.weight_bytes),
        "  optimiser state": naturalsize(cost.optimizer_bytes),
        "  gradients": naturalsize(cost.gradient_bytes),
        "  activations": f"{naturalsize(activation_bytes)}, before the compiler fuses any",
    }


def _format_program(program: CompiledProgram, memory_limit: int) -> dict[str, str]:
    usable_bytes = hardware.USABLE_MEMORY_FRACTION * memory_limit
    outcome = (
        "" if program.memory_bytes <= usable_bytes else ": training raises config.accumulation"
    )
    collectives = (f"{count} {name}" for name, count in program.collective_counts.items())
    return {
        "Memory per device": f"{naturalsize(program.memory_bytes)} by the compiler, "
        f"of {naturalsize(usable_bytes)} available{outcome}",
        "  state and batch": naturalsize(program.memory_bytes - program.scratch_bytes),
        "  scratch": naturalsize(program.scratch_bytes),
        "Kernels": f"{program.fusion_count + program.library_call_count:,}: "
        f"{program.fusion_count:,} fusions and {program.library_call_count:,} library calls",
        "Collectives": ", ".join(collectives) or "none",
    }


def _format_arithmetic(cost: StepCost, fsdp: bool, device_count: int) -> dict[str, str]:
    rows = {
        "Arithmetic per step": f"{metric(cost.network_flops, 'FLOP')} in all, "
        f"{metric(cost.network_flops / device_count, 'FLOP')} per device"
    }
    if cost.optimizer_flops:
        location = "shared among the devices" if fsdp else "on every device"
        rows["  optimiser"] = f"{metric(cost.optimizer_flops, 'FLOP')} more, {location}"
    is_optimizer_sharded = fsdp and cost.optimizer_flops and device_count > 1
    rows["Bytes exchanged per step"] = f"{naturalsize(cost.sent_bytes)} sent by each device" + (
        ", besides the optimiser's own" if is_optimizer_sharded else ""
    )
    return rows


def _count_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _count_device_bytes(tree: Any) -> int:
    return sum(
        math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
    )
