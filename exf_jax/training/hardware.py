"""Settings that depend on the machine: the worker count and gradient accumulation."""

import itertools
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from humanize import naturalsize
from jax.sharding import Mesh

from data_gen.shard import Shard
from exf_jax.errors import UserError
from exf_jax.formatting import format_count
from exf_jax.training import hosts
from exf_jax.training.config import copy_config
from exf_jax.training.packed_step import PackedStep
from exf_jax.training.prefetch import PREFETCH_DEPTH

# Kernel launches make an accelerator's step at least this long, however small the network.
MIN_STEP_SECONDS = 2e-3
# The training loop and the prefetch thread each need a core.
RESERVED_CORE_COUNT = 2
# The remainder covers prefetched batches, validation windows and fragmentation.
USABLE_MEMORY_FRACTION = 0.95
# NVIDIA's driver on Linux, and AMD's.
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd")


def get_platform(mesh: Mesh) -> str:
    """Returns "cpu", "gpu" or "tpu"."""
    return mesh.devices.flat[0].platform


def format_hardware(mesh: Mesh, worker_count: int) -> str:
    """Returns the start-up line, which names the platform, devices, hosts and workers."""
    devices = f"{format_count(mesh.size, 'device')} ({mesh.devices.flat[0].device_kind})"
    return (
        f"Training on platform {get_platform(mesh)}: {devices}, "
        f"{format_count(jax.process_count(), 'host')}, "
        f"{format_count(worker_count, 'data worker')} per host."
    )


def warn_about_unused_gpu(mesh: Mesh) -> None:
    """Prints a warning if this host has a GPU and `mesh` consists of CPU devices."""
    if get_platform(mesh) != "cpu" or not any(Path(path).exists() for path in _GPU_DEVICE_FILES):
        return
    if platforms := jax.config.values["jax_platforms"]:
        fix = f"unset JAX_PLATFORMS, which is {platforms!r}"
    elif os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        fix = "unset CUDA_VISIBLE_DEVICES"
    else:
        fix = (
            "install JAX's plugin for it (for NVIDIA: pip install '.[cuda]' in a clone of exf-jax)"
        )
    hosts.log_on_primary(
        f"warning: this host has a GPU, but JAX runs on the CPU. To use it, {fix}."
    )


def measure_peak_flops(mesh: Mesh, dtype: str) -> float:
    """Returns the FLOP/s that one device reaches in a large matrix product of `dtype`."""
    size = 768 if get_platform(mesh) == "cpu" else 8192
    # A GPU multiplies constants faster than random numbers, because they draw less power.
    matrix = jnp.asarray(np.random.default_rng(0).standard_normal((size, size), np.float32), dtype)
    square = jax.jit(lambda x: jnp.matmul(x, x, precision="highest"))
    durations = []
    for _ in range(6):
        start_time = time.perf_counter()
        square(matrix).block_until_ready()
        durations.append(time.perf_counter() - start_time)
    return 2 * size**3 / min(durations)


def measure_batch_seconds(stream: Iterator[Shard]) -> float:
    """Returns the mean time to generate one batch of `stream`, over at least a whole block."""
    start_time = time.perf_counter()
    batch_count = sum(1 for _ in itertools.islice(stream, PREFETCH_DEPTH))
    return (time.perf_counter() - start_time) / batch_count


def count_available_cores() -> int:
    """Returns the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def can_spawn_workers() -> bool:
    """Returns False if the main module is a script without a guard, which a worker would rerun."""
    path = Path(getattr(sys.modules["__main__"], "__file__", None) or "")
    return not path.is_file() or b"__main__" in path.read_bytes()


def choose_worker_count(batch_seconds: float, step_seconds: float, core_count: int) -> int:
    """Chooses enough generator processes to supply an accelerator's fastest possible step.

    Surplus workers block on their full buffers, so an overestimate costs only host memory.

    Args:
        batch_seconds: The time that one core takes to generate this host's shards of a batch.
        step_seconds: The duration of the step's arithmetic at the device's peak FLOP/s.
        core_count: The cores available to this process.

    Returns:
        The worker count. It is 0 if the prefetch thread would be idle most of the time.
    """
    required_cores = batch_seconds / max(step_seconds, MIN_STEP_SECONDS)
    if required_cores < 0.25:
        return 0
    return min(math.ceil(required_cores) + 1, max(core_count - RESERVED_CORE_COUNT, 1))


def get_memory_limit(mesh: Mesh) -> int | None:
    """Returns the bytes that JAX may allocate on a local device, or None for a CPU."""
    return (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit")


def get_peak_memory(compiled: jax.stages.Compiled) -> int:
    """Returns the compiler's figure for the bytes that `compiled` needs on each device."""
    memory = compiled.memory_analysis()
    assert memory is not None
    new_output_bytes = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return memory.argument_size_in_bytes + new_output_bytes + memory.temp_size_in_bytes


def compile_within_memory(
    step: PackedStep, memory_limit: int | None
) -> tuple[PackedStep, jax.stages.Compiled]:
    """Compiles `step`, and raises `config.accumulation` until it fits. Every host must call it.

    Args:
        step: The step at the configured accumulation, which is the minimum.
        memory_limit: The bytes available on each device, or None to accept any size.

    Returns:
        The step that fits, and its executable.

    Raises:
        UserError: If one shard per pass does not fit.
    """
    if memory_limit is None:
        return step, step.traced.lower().compile()
    shards_per_device = step.config.shards // step.mesh.size
    while True:
        compiled = _try_compile(step)
        usable_bytes = USABLE_MEMORY_FRACTION * memory_limit
        local_load = get_peak_memory(compiled) / usable_bytes if compiled else 2.0
        load = float(hosts.gather(np.array([local_load], np.float32)).max())
        if compiled and load <= 1:
            return step, compiled

        accumulation = step.config.accumulation
        required = naturalsize(get_peak_memory(compiled)) if compiled else "more memory"
        cause = (
            f"config.accumulation={accumulation} needs {required} per device, "
            f"and {naturalsize(usable_bytes)} is available"
        )
        if accumulation == shards_per_device:
            raise UserError(
                f"{cause}, with one shard per pass: set config.remat, config.fsdp or "
                "config.precision=bfloat16, or put fewer rows in config.corpus.buckets"
            )
        # Memory falls at most in proportion to the pass count, so no smaller divisor can fit.
        first_candidate = min(math.ceil(accumulation * load), shards_per_device)
        config = copy_config(step.config)
        config.accumulation = next(
            count for count in itertools.count(first_candidate) if shards_per_device % count == 0
        )
        hosts.log_on_primary(f"{cause}. Using config.accumulation={config.accumulation}.")
        step = PackedStep(config, step.model, step.mesh, step.shard)


def _try_compile(step: PackedStep) -> jax.stages.Compiled | None:
    """Returns None if the compiler itself rejects the program's size, as it does for a TPU."""
    try:
        return step.traced.lower().compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return None
