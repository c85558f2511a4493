"""`from_pretrained`: resolves a path or a Hugging Face id to a checkpoint, and loads it."""

import os
import re
from pathlib import Path

from exf_jax.errors import UserError
from exf_jax.export.checkpoint import WEIGHT_FILES, load_checkpoint
from exf_jax.export.hub import download_checkpoint
from exf_jax.export.training_checkpoint import is_training_checkpoint, load_training_checkpoint
from exf_jax.forecasting.forecaster import Forecaster, Precision

BUNDLED = Path(__file__).parents[1] / "pretrained"

Source = str | os.PathLike[str] | None

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def from_pretrained(
    source: Source = None,
    *,
    precision: Precision = "float32",
    revision: str | None = None,
    trust_code: bool = False,
) -> Forecaster:
    """Loads a model.

    Args:
        source: A checkpoint directory, a finished run's workdir, `WORKDIR/checkpoints/STEP`, or a
            Hugging Face id such as `owner/name`. Defaults to the bundled model.
        precision: "float32", "bfloat16" or "int8". The last two are less accurate.
        revision: A branch, tag or commit of a Hugging Face repository.
        trust_code: Whether to import the custom mixers that the checkpoint names. Importing runs
            their code.

    Returns:
        The model.

    Raises:
        UserError: If `source` does not exist, cannot be downloaded or is not a valid checkpoint,
            or if it names a custom mixer and `trust_code` is false.
    """
    directory = resolve_checkpoint_directory(source, revision)
    if is_training_checkpoint(directory):
        checkpoint = load_training_checkpoint(
            directory, lambda name: from_pretrained(name).config, trust_code
        )
    else:
        checkpoint = load_checkpoint(directory, trust_code=trust_code)
    return Forecaster(*checkpoint, precision=precision)


def resolve_checkpoint_directory(source: Source = None, revision: str | None = None) -> Path:
    """Returns the local directory that `from_pretrained` reads, downloading it if necessary.

    Raises:
        UserError: If `source` does not exist, cannot be downloaded or contains no checkpoint.
    """
    path = BUNDLED if source is None else Path(source).expanduser()
    # If the directory `runs` exists, `runs/typo` is a mistyped path and is not sent to the Hub.
    if isinstance(source, str) and _HUB_ID.fullmatch(source) and not path.parent.exists():
        return download_checkpoint(source, revision)
    if not path.exists():
        hint = _suggest_saved_steps(path.parent) or (
            "name a checkpoint directory, a training workdir, or a Hugging Face id such as "
            "owner/name"
        )
        raise UserError(f"{path} does not exist: {hint}")
    if revision is not None:
        raise UserError(f"{path} is a local path: omit revision, which is for Hugging Face ids")
    if path.is_file():
        raise UserError(f"{path} is a file: name the checkpoint's directory")
    if is_training_checkpoint(path) or any((path / name).is_file() for name in WEIGHT_FILES):
        return path
    if (path / "export").is_dir():
        return path / "export"
    hint = _suggest_saved_steps(path / "checkpoints") or _suggest_saved_steps(path)
    raise UserError(
        f"{path} has no {WEIGHT_FILES[0]} and no export directory: "
        f"{hint or 'name a checkpoint directory'}, or run the training command again to finish it"
    )


def _suggest_saved_steps(directory: Path) -> str:
    """Returns a hint that names the latest step in `directory`, or "" if there is none."""
    paths = filter(is_training_checkpoint, directory.glob("[0-9]*"))
    steps = [int(path.name) for path in paths if path.name.isdigit()]
    return f"name a saved step, such as {directory / str(max(steps))}" if steps else ""
