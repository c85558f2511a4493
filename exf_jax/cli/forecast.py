"""The arguments of `exf forecast`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from exf_jax.cli.options import ModelOption, TableOutputOption, TrustCodeOption
from exf_jax.cli.reading import with_reading_options


@with_reading_options
def forecast(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...",
            help="CSV, Excel, Parquet or JSON files, directories or patterns; - is standard input.",
        ),
    ],
    *,
    horizon: Annotated[int, typer.Option("--horizon", "-n", help="Steps to forecast.")] = 20,
    model: ModelOption = None,
    trust_code: TrustCodeOption = False,
    output: TableOutputOption = None,
    plot: Annotated[Path | None, typer.Option(help="A .png, .svg or .pdf of fan charts.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace those files.")] = False,
    quantiles: Annotated[
        str | None,
        typer.Option(metavar="LEVELS", help="Such as 0.1,0.5,0.9. Default: the model's."),
    ] = None,
    origin: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="Forecast from this earlier date, and add the outcome."),
    ] = None,
    group: Annotated[
        bool, typer.Option("--group", help="Use each security's open, high, low and volume too.")
    ] = False,
    group_by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN|all", help="Forecast together the series that share a value."),
    ] = None,
    past_covariate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A column known only up to the origin. Repeatable."),
    ] = None,
    future_covariate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A column known over the horizon too. Repeatable."),
    ] = None,
    future: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table of the covariates' future values.")
    ] = None,
    floor: Annotated[
        bool | None,
        typer.Option(help="Floor at zero. Default: all but rates, spreads, returns and negatives."),
    ] = None,
    preprocess: Annotated[
        bool, typer.Option(help="Correct splits, bad ticks and zeros, and adapt to sessions.")
    ] = True,
    last_value: Annotated[
        str,
        typer.Option(
            metavar="auto|keep|drop", help="Keep an extreme last move, or drop it as a bad tick."
        ),
    ] = "auto",
    column_names: Annotated[
        str, typer.Option(metavar="default|nixtla", help="The names of the output's columns.")
    ] = "default",
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Report only warnings.")] = False,
    reading: dict[str, Any],
) -> None:
    """Forecast the series in files. Prints a table on a terminal, and CSV when piped."""
    from exf_jax.cli.forecast_command import run_forecast

    run_forecast(
        files,
        horizon,
        model=model,
        trust_code=trust_code,
        output=output,
        plot=plot,
        overwrite=overwrite,
        quantiles=None if quantiles is None else quantiles.replace(",", " ").split(),
        nonnegative=floor,
        preprocess=preprocess,
        last_value=last_value,
        column_names=column_names,
        quiet=quiet,
        origin=origin,
        group=group,
        group_by=group_by,
        past_covariates=past_covariate,
        future_covariates=future_covariate,
        future=future,
        **reading,
    )
