"""`exf export`."""

from pathlib import Path
from typing import Annotated

import typer

from exf_jax.cli.options import TrustCodeOption
from exf_jax.export.exporter import Target, export_model


def export(
    model: Annotated[
        str | None,
        typer.Argument(
            help="A checkpoint directory, a training workdir, WORKDIR/checkpoints/STEP or a "
            "Hugging Face id. Default: the bundled model.",
            show_default=False,
        ),
    ] = None,
    *,
    to: Annotated[Target, typer.Option(help="The target runtime.", case_sensitive=False)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory to create.")],
    context: Annotated[
        int | None, typer.Option(help="StableHLO only: the context length. Default: the model's.")
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(help="StableHLO only: the horizon. Default: the model's maximum.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier export, and nothing else.")
    ] = False,
    trust_code: TrustCodeOption = False,
) -> None:
    """Export a model to PyTorch, ONNX or StableHLO, and check it against JAX."""
    result = export_model(
        model,
        to,
        output,
        context=context,
        horizon=horizon,
        overwrite=overwrite,
        trust_code=trust_code,
    )
    typer.echo(f"Wrote {result.directory}: {', '.join(result.files)}")
    typer.echo(f"It matches JAX to {result.max_relative_error:.1e} of a forecast's range.")
