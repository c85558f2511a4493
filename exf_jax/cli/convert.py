"""`exf convert`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from exf_jax.cli.reading import with_reading_options


@with_reading_options
def convert(
    files: Annotated[list[str], typer.Argument(help="Files, directories or glob patterns.")],
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory to write.")],
    until: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="The last date to include. Evaluation starts after it."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing series store.")
    ] = False,
    reading: dict[str, Any],
) -> None:
    """Convert real series to a random-access store for pretraining."""
    from exf_jax.formatting import escape_control_characters
    from exf_jax.progress import ProgressBar
    from exf_jax.training.conversion import convert_series

    with ProgressBar("files") as progress:
        result = convert_series(
            files, output, until=until, overwrite=overwrite, on_progress=progress.update, **reading
        )
    for warning in result.warnings:
        typer.echo(f"warning: {escape_control_characters(warning)}", err=True)
    if result.skipped_count:
        typer.echo(f"warning: skipped {result.skipped_count:,} constant or short series", err=True)
    source = {"share": 0.5, "path": str(output)}
    typer.echo(
        f"Wrote {result.series_count:,} series ({result.value_count:,} values, up to "
        f"{result.last_timestamp}) to {output}\n"
        f"To pretrain on them, set config.corpus.sources = {{'real': {source}}}"
    )
