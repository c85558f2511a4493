"""The PyTorch export: a checkpoint directory, and an `nn.Module` that runs it."""

from pathlib import Path

from exf_jax.errors import UserError
from exf_jax.export.checkpoint import describe_custom_mixers, write_checkpoint
from exf_jax.export.runtimes import write_runtime
from exf_jax.forecasting import Forecaster


def write_export(model: Forecaster, directory: Path) -> None:
    """Writes the export's files into `directory`.

    Raises:
        UserError: If the model has a custom mixer.
    """
    if model.config.has_custom_mixer:
        raise UserError(
            f"the torch export cannot express {describe_custom_mixers(model.config)}, because "
            "exf_torch.py has only the report's blocks: export to stablehlo"
        )
    write_checkpoint(directory, model.config, model.params, model.metadata)
    write_runtime("torch", directory)
