"""The arguments of `exf risk`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from exf_jax.cli.options import TableOutputOption, TrustCodeOption
from exf_jax.cli.reading import with_reading_options
from exf_jax.errors import UserError


@with_reading_options
def risk(
    files: Annotated[
        list[str],
        typer.Argument(help="Price files, directories or patterns; - for standard input."),
    ],
    *,
    weights: Annotated[
        Path | None,
        typer.Option("--weights", "-w", help="A table of ids and a weight, quantity or value."),
    ] = None,
    holdings: Annotated[
        Path | None, typer.Option(help="As --weights, but amounts with no header are quantities.")
    ] = None,
    portfolio_value: Annotated[
        float | None, typer.Option(help="With cash. Default: the net value of the holdings.")
    ] = None,
    horizon: Annotated[
        list[str] | None,
        typer.Option("--horizon", "-n", metavar="STEPS", help="Such as 1,5,20. Default: 1,10."),
    ] = None,
    confidence: Annotated[
        list[str] | None, typer.Option(metavar="LEVELS", help="Such as 95%. Default: 0.975,0.99.")
    ] = None,
    stop_loss: Annotated[
        str | None, typer.Option(metavar="LOSS", help="Add the probability of touching it: 5%.")
    ] = None,
    backtest: Annotated[
        bool, typer.Option("--backtest", help="Replay the past, beside three standard methods.")
    ] = False,
    origin_count: Annotated[
        int | None, typer.Option(help="Backtest only this many recent steps. Default: all.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model", "-m", help="A checkpoint or Hugging Face id. Default: the bundled."
        ),
    ] = None,
    trust_code: TrustCodeOption = False,
    output: TableOutputOption = None,
    plot: Annotated[Path | None, typer.Option(help="A .png, .svg or .pdf to write.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace those files.")] = False,
    path_count: Annotated[
        int | None, typer.Option(help="Simulated paths. Default: 20,000, or 2,000 in a backtest.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Seed of the simulation.")] = 0,
    preprocess: Annotated[bool, typer.Option(help="Correct splits and bad ticks.")] = True,
    last_value: Annotated[
        str, typer.Option(metavar="auto|keep|drop", help="Whether an extreme last move is real.")
    ] = "auto",
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Report only warnings.")] = False,
    reading: dict[str, Any],
) -> None:
    """Compute value at risk and expected shortfall, for each asset and for a portfolio."""
    if backtest and stop_loss is not None:
        raise UserError(
            "--stop-loss is not backtested: leave out one of --stop-loss and --backtest"
        )
    if origin_count is not None and not backtest:
        raise UserError("--origin-count applies to a backtest: add --backtest")
    horizons = _parse_list("--horizon", horizon, int, "1,10")
    levels = _parse_list("--confidence", confidence, _parse_fraction, "0.95,0.99")
    losses = _parse_list("--stop-loss", [stop_loss] if stop_loss else None, _parse_fraction, "5%")
    if len(losses) > 1:
        raise UserError(f"--stop-loss is {stop_loss!r}: give one loss, such as 5% or 0.05")

    from exf_jax.cli.risk_command import run_risk

    run_risk(
        files,
        weights=weights,
        holdings=holdings,
        portfolio_value=portfolio_value,
        horizons=horizons,
        confidence=levels,
        stop_loss=losses[0] if losses else None,
        backtest=backtest,
        origin_count=origin_count,
        model=model,
        trust_code=trust_code,
        output=output,
        plot=plot,
        overwrite=overwrite,
        path_count=path_count,
        quiet=quiet,
        simulation_options={"seed": seed, "preprocess": preprocess, "last_value": last_value},
        reading_options=reading,
    )


def _parse_fraction(text: str) -> float:
    return round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)


def _parse_list(
    flag: str, texts: list[str] | None, parse: Callable[[str], Any], example: str
) -> list[Any]:
    text = ",".join(texts or ())
    try:
        return [parse(item) for item in text.replace(",", " ").split()]
    except ValueError as error:
        raise UserError(f"{flag} is {text!r}: write it as in {flag} {example}") from error
