"""Compiles every shipped config's step, and `predict_fn`, for H100s. It needs [cuda], not a GPU.

python -m experiments.compile_matrix [PATTERN]
"""

import itertools
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, get_args

import jax
import jax.numpy as jnp
import typer
from humanize import naturalsize
from jax.sharding import SingleDeviceSharding

from exf_jax.errors import UserError, report_user_errors
from exf_jax.forecasting.forecaster import Precision
from exf_jax.forecasting.function import make_predict_fn
from exf_jax.model import param_shapes, quantize
from exf_jax.training.cross_compilation import compile_for_target, make_target_devices
from exf_jax.training.dry_run import trace_step
from exf_jax.training.pretrain import resolve_config
from experiments.train import build_config, list_shipped_configs

ACCELERATOR = "h100"
DEVICE_COUNTS = (1, 8, 64)
PREDICT_ROW_COUNT = 64


def iterate_cases() -> Iterator[tuple[str, Callable[[], jax.stages.Traced]]]:
    """Yields each case's name, and a function that traces its program."""
    for name in list_shipped_configs():
        for device_count, fsdp in itertools.product(DEVICE_COUNTS, (False, True)):
            label = f"{name} train devices={device_count} fsdp={fsdp}"
            yield label, partial(_trace_training, name, device_count, fsdp)
        for precision in get_args(Precision):
            yield f"{name} predict {precision}", partial(_trace_prediction, name, precision)


def _trace_training(name: str, device_count: int, fsdp: bool) -> jax.stages.Traced:
    config = build_config(name, [f"--config.fsdp={fsdp}"])
    return trace_step(config, device_count, ACCELERATOR).traced


def _trace_prediction(name: str, precision: str) -> jax.stages.Traced:
    _, model, _ = resolve_config(build_config(name, []))
    (device,) = make_target_devices(ACCELERATOR, 1)
    make_shape = partial(jax.ShapeDtypeStruct, sharding=SingleDeviceSharding(device))
    shapes = param_shapes(model)
    if precision == "int8":
        shapes = quantize(jax.tree.map(lambda leaf: jnp.ones(leaf.shape, leaf.dtype), shapes))
    predict_fn = make_predict_fn(model, jnp.bfloat16 if precision == "bfloat16" else jnp.float32)
    return predict_fn.trace(  # type: ignore[attr-defined]
        jax.tree.map(lambda leaf: make_shape(leaf.shape, leaf.dtype), shapes),
        make_shape((PREDICT_ROW_COUNT, model.context_length), jnp.float32),
        model.max_horizon,
        make_shape((PREDICT_ROW_COUNT,), jnp.int32),
        make_shape((PREDICT_ROW_COUNT, model.max_horizon), jnp.float32),
    )


def main(
    pattern: Annotated[str, typer.Argument(help="A regular expression for the case names.")] = "",
) -> None:
    """Prints a Markdown row for each case, and exits with 1 if any fails to compile."""
    jax.config.update("jax_platforms", "cpu")
    cases = [(name, trace) for name, trace in iterate_cases() if re.search(pattern, name)]
    if not cases:
        raise UserError(f"no case matches {pattern!r}: they are named as in 'nano predict int8'")
    print("| Case | Memory | Kernels | Collectives | Seconds |\n|---|--:|--:|--:|--:|")
    failure_count = 0
    for name, trace in cases:
        start_time = time.monotonic()
        try:
            program = compile_for_target(trace())
        except (jax.errors.JaxRuntimeError, NotImplementedError) as error:
            failure_count += 1
            print(f"| {name} | failed: {str(error).splitlines()[0]} | | | |", flush=True)
            continue
        print(
            f"| {name} | {naturalsize(program.memory_bytes)} "
            f"| {program.fusion_count + program.library_call_count:,} "
            f"| {sum(program.collective_counts.values())} | {time.monotonic() - start_time:.0f} |",
            flush=True,
        )
    raise typer.Exit(1 if failure_count else 0)


if __name__ == "__main__":
    with report_user_errors():
        typer.run(main)
