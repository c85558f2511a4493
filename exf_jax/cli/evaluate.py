"""`exf evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from exf_jax.cli.options import TrustCodeOption
from exf_jax.cli.reading import with_reading_options
from exf_jax.errors import UserError


@with_reading_options
def evaluate(
    data: Annotated[
        list[Path] | None,
        typer.Argument(help="Files, directories or patterns. Default: the built-in suite."),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            "-m",
            metavar="[NAME=]MODEL",
            help="A checkpoint, module:function, chronos-2, chronos-bolt-base, chronos-bolt-small, "
            "timesfm-2.5, peers for those four, chronos-3, chronos-3-small or timesfm-3. "
            "Repeatable. The baselines always run.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A directory for the HTML report and the CSV files."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier report.")
    ] = False,
    bundled: Annotated[bool, typer.Option(help="Score the bundled model too.")] = True,
    combine: Annotated[
        bool, typer.Option("--combine", help="Read all files as one panel, not one panel each.")
    ] = False,
    group: Annotated[
        bool, typer.Option("--group", help="Test each security's open, high, low and volume.")
    ] = False,
    group_by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN|all", help="Test grouping the series that share a value."),
    ] = None,
    past_covariate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Test a column known up to the origin. Repeatable."),
    ] = None,
    future_covariate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Test a column known over the horizon. Repeatable."),
    ] = None,
    preprocess: Annotated[
        bool, typer.Option(help="Correct splits, bad ticks and zeros, and adapt to sessions.")
    ] = True,
    windows: Annotated[
        int | None, typer.Option(help="Windows per panel and context length. Default: 1000.")
    ] = None,
    assets: Annotated[
        int | None, typer.Option(help="Series sampled per panel. Default: 25 for 1000 windows.")
    ] = None,
    weekly: Annotated[
        bool, typer.Option(help="Score daily panels at weekly frequency too.")
    ] = True,
    cost_bps: Annotated[float, typer.Option(help="Trading cost, in basis points.")] = 0.0,
    asset_class: Annotated[
        list[str] | None,
        typer.Option(metavar="[PANEL=]CLASS", help="The scope. Default: from the file name."),
    ] = None,
    investable: Annotated[
        bool | None, typer.Option(help="Backtest portfolios. Default: by asset class.")
    ] = None,
    store: Annotated[
        Path | None, typer.Option(help="The forecast store's directory. Default: the user cache.")
    ] = None,
    keep: Annotated[bool, typer.Option(help="Store forecasts, and reuse stored ones.")] = True,
    trust_code: TrustCodeOption = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Backtest models, and report whether they beat the last price."""
    from exf_jax import evaluation
    from exf_jax.evaluation.report.directory import HTML_FILE, check_report_destination

    if output is not None:
        check_report_destination(output, overwrite, inputs=[*(data or ()), *(model or ())])
        if store is not None and store.resolve().is_relative_to(output.resolve()):
            raise UserError(f"--store {store} is inside --output: choose a directory outside it")
    group_options = {
        "group": group,
        "group_by": group_by,
        "past_covariates": past_covariate,
        "future_covariates": future_covariate,
    }
    result = evaluation.evaluate(
        data or None,
        model,
        bundled=bundled,
        windows=windows,
        assets=assets,
        weekly=weekly,
        combine=combine,
        cost_bps=cost_bps,
        asset_class=_parse_asset_classes(asset_class or []),
        investable=investable,
        preprocess=preprocess,
        trust_code=trust_code,
        store=keep and (store or True),
        progress=True,
        **reading | {name: value for name, value in group_options.items() if value},
    )
    typer.echo(str(result))  # Before the report, so that a failed write does not lose the verdict.
    if output is not None:
        result.save(output, overwrite)
        typer.echo(f"\nThe full report is {output / HTML_FILE}")


def _parse_asset_classes(values: list[str]) -> str | dict[str, str] | None:
    classes_by_panel = dict(value.rpartition("=")[::2] for value in values)
    if "" in classes_by_panel and len(values) > 1:
        raise UserError("--asset-class takes one CLASS for all panels, or PANEL=CLASS for each")
    return classes_by_panel.get("", classes_by_panel) or None
