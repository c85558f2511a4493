"""`exf`: argument parsing and terminal output. Commands import their libraries when they run."""

import gc
from typing import Annotated

import typer

from exf_jax.cli.convert import convert
from exf_jax.cli.evaluate import evaluate
from exf_jax.cli.export import export
from exf_jax.cli.finetune import finetune
from exf_jax.cli.forecast import forecast
from exf_jax.cli.risk import risk
from exf_jax.errors import report_user_errors

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (forecast, risk, evaluate, finetune, export, convert):
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"exf-jax {version('exf-jax')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version and exit.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Forecast financial series, measure their risk, and backtest the forecasts."""


def main() -> None:
    # Garbage collection during the imports and at exit would be a third of a forecast's time.
    gc.set_threshold(200_000, 50, 100)
    try:
        with report_user_errors():
            app()
    finally:
        gc.freeze()
