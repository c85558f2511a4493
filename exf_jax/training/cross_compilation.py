"""Compiles programs for accelerators that this machine does not have."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from exf_jax.errors import UserError
from exf_jax.training.hardware import get_peak_memory

TARGET_DIRECTORY = Path(__file__).parent / "targets"
GPUS_PER_HOST = 8
# The default of XLA_PYTHON_CLIENT_MEM_FRACTION.
PREALLOCATED_MEMORY_FRACTION = 0.75
# Autotuning and CUB's scratch-size query need a device, and Triton's products need autotuning.
_COMPILER_OPTIONS: dict[str, Any] = {
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_cub_radix_sort": False,
    "xla_gpu_enable_triton_gemm": False,
}
_COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")
_OPCODE = re.compile(r"^\s*(?:ROOT )?%\S+ = .+? ([a-z][a-z-]*?)(?:-start)?\(", re.MULTILINE)


class CompiledProgram(NamedTuple):
    """What the compiler reports for one device. Instructions inside loops count once.

    Attributes:
        hlo: The optimised program.
        memory_bytes: Arguments, outputs and scratch space together.
        scratch_bytes: The scratch space alone.
        fusion_count: Kernels that XLA generates.
        library_call_count: Calls of cuBLAS, cuDNN, cuSOLVER and the like.
        collective_counts: The number of each collective operation.
    """

    hlo: str
    memory_bytes: int
    scratch_bytes: int
    fusion_count: int
    library_call_count: int
    collective_counts: dict[str, int]


def make_target_devices(accelerator: str, device_count: int) -> list[Any]:
    """Creates compile-only devices.

    Args:
        accelerator: The stem of a file in `TARGET_DIRECTORY`, such as "h100".
        device_count: The number of devices. A multiple of 8 is spread over hosts of 8.

    Returns:
        Devices for a mesh that is compiled for and never run.

    Raises:
        UserError: If `accelerator` is unknown, or JAX's CUDA plugin is not installed.
    """
    target = _read_target(accelerator)
    host_count = 1 if device_count % GPUS_PER_HOST else device_count // GPUS_PER_HOST
    jax.devices()  # Loads the plugins.
    try:
        topology = topologies.get_topology_desc(
            platform="cuda",
            target_config=target,
            topology=f"1x{host_count}x{device_count // host_count}",  # Slices, hosts and GPUs.
        )
    except (NotImplementedError, RuntimeError) as error:
        raise UserError(
            f"--accelerator={accelerator} needs JAX's CUDA compiler, though no GPU "
            f"({str(error).splitlines()[0]}): in a clone of exf-jax, run pip install '.[cuda]'"
        ) from error
    return list(topology.devices)


def get_target_memory_limit(accelerator: str) -> int:
    """Returns the bytes that JAX allocates by default on one device of `accelerator`."""
    (size,) = re.findall(r"device_memory_size: (\d+)", _read_target(accelerator))
    return int(PREALLOCATED_MEMORY_FRACTION * int(size))


def compile_for_target(traced: jax.stages.Traced) -> CompiledProgram:
    """Compiles a program whose shardings refer to the result of `make_target_devices`."""
    return summarize_program(traced.lower().compile(_COMPILER_OPTIONS))


def summarize_program(compiled: jax.stages.Compiled) -> CompiledProgram:
    """Reads the memory analysis and counts the instructions of `compiled`."""
    hlo, memory = compiled.as_text() or "", compiled.memory_analysis()
    assert memory is not None
    counts = Counter(_OPCODE.findall(hlo))
    return CompiledProgram(
        hlo,
        memory_bytes=get_peak_memory(compiled),
        scratch_bytes=memory.temp_size_in_bytes,
        fusion_count=counts["fusion"],
        library_call_count=counts["custom-call"],
        collective_counts={name: counts[name] for name in _COLLECTIVES if counts[name]},
    )


def _read_target(accelerator: str) -> str:
    paths = {path.stem: path for path in TARGET_DIRECTORY.glob("*.txtpb")}
    if accelerator.lower() not in paths:
        raise UserError(f"--accelerator is {accelerator!r}: choose {' or '.join(sorted(paths))}")
    return paths[accelerator.lower()].read_text()
