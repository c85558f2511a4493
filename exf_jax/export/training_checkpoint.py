"""Reads the parameters from `WORKDIR/checkpoints/STEP`, an Orbax checkpoint of a training run."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from exf_jax.checksums import CRC32_KEY, VERSION_1_KEY, find_corrupt_array
from exf_jax.errors import UserError, require_extra
from exf_jax.export.checkpoint import Checkpoint, check_code_is_trusted, check_param_shapes
from exf_jax.model import ModelConfig

METADATA_FILE = "_CHECKPOINT_METADATA"


def is_training_checkpoint(directory: Path) -> bool:
    """Returns whether Orbax wrote `directory`."""
    return (directory / METADATA_FILE).is_file()


def load_training_checkpoint(
    directory: Path, read_initial_config: Callable[[str], ModelConfig], trust_code: bool = False
) -> Checkpoint:
    """Loads the parameters of one step. It takes no lock, so the run may be in progress.

    Args:
        directory: `WORKDIR/checkpoints/STEP`.
        read_initial_config: Returns the config of the model that `config.init_from` names. Only
            checkpoints of exf-jax 0.1.0 need it, because they do not store their model's config.
        trust_code: Whether to import the custom mixers that the checkpoint names.

    Returns:
        The config, the parameters, and the metadata that an export at this step would have.

    Raises:
        UserError: If Orbax is not installed, if the checkpoint is incomplete or corrupt, or if it
            names a custom mixer and `trust_code` is false.
    """
    require_extra("train", "orbax")
    directory = directory.resolve()  # Orbax rejects relative paths.
    try:
        record = dict(json.loads((directory / METADATA_FILE).read_bytes())["custom_metadata"])
    except (ValueError, KeyError, TypeError) as error:
        raise _make_corruption_error(directory, repr(error)) from error

    if "model_config" in record:
        config, metadata = ModelConfig.from_json(record["model_config"]), record["metadata"]
    else:
        config, metadata = _read_run_config(directory.parents[1] / "run.json", read_initial_config)
        metadata |= {key: value for key, value in record.items() if key != VERSION_1_KEY}
    check_code_is_trusted(config, directory, trust_code)
    # The single checksum of format version 1 covers the optimizer state too.
    state = _restore_state(directory, params_only=CRC32_KEY in record)
    if array_path := find_corrupt_array(state, record):
        raise _make_corruption_error(directory, f"{array_path} does not match its checksum")
    check_param_shapes(config, state["params"])
    return Checkpoint(config, jax.device_put(state["params"]), metadata)


def _restore_state(directory: Path, params_only: bool) -> dict[str, Any]:
    import orbax.checkpoint.experimental.v1 as ocp

    context = ocp.Context()
    context.pytree.loading.partial_load = params_only
    try:
        with context:
            tree: Any = ocp.metadata(directory).metadata
            # NumPy targets make the result independent of the devices that saved the checkpoint.
            target = jax.tree.map(
                lambda leaf: np.empty(leaf.shape, leaf.dtype),
                {"params": tree["params"]} if params_only else tree,
            )
            return ocp.load(directory, target)
    except Exception as error:  # The exception type depends on which file is corrupt.
        raise _make_corruption_error(directory, type(error).__name__) from error


def _read_run_config(
    path: Path, read_initial_config: Callable[[str], ModelConfig]
) -> tuple[ModelConfig, dict[str, Any]]:
    """Derives the model's config and metadata from `run.json`, as exf-jax 0.1.0 did."""
    try:
        run_config = json.loads(path.read_bytes())["config"]
        init_from, model_fields = run_config["init_from"], run_config["model"]
        horizon = max(bucket[1] for bucket in run_config["corpus"]["buckets"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"cannot read the model's config from {path} ({error!r}): load the checkpoint from "
            "inside its workdir"
        ) from error
    config = read_initial_config(init_from) if init_from else ModelConfig(**model_fields)
    config = dataclasses.replace(
        config,
        dropout_rate=model_fields["dropout_rate"],
        max_output_patches=-(-horizon // config.patch_size),
    )
    return config, {"config": run_config, "seed": run_config["seed"]}


def _make_corruption_error(directory: Path, cause: str) -> UserError:
    return UserError(
        f"{directory} is not a complete training checkpoint ({cause}): load another step"
    )
