"""`exf finetune`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from exf_jax.allocator import keep_freed_memory
from exf_jax.cli.options import TrustCodeOption
from exf_jax.cli.reading import with_reading_options


@with_reading_options
def finetune(
    files: Annotated[list[str], typer.Argument(help="Files, or directories of them.")],
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The checkpoint directory to write.")
    ],
    model: Annotated[
        str | None,
        typer.Option("--model", "-m", help="The starting model. Default: the bundled one."),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="The last date to use. The rest remains for evaluation."),
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(min=1, help="Steps ahead to train. Default: by the frequency.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="The maximum number of steps.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The peak learning rate.")] = None,
    synthetic_share: Annotated[
        float | None, typer.Option(help="The share of synthetic windows, against forgetting.")
    ] = None,
    validation_share: Annotated[
        float | None, typer.Option(help="The latest share of the data, which is not trained on.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the sampling of windows.")] = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE[:VARIANT]", help="A copy of experiments/configs/finetune.py."),
    ] = None,
    group: Annotated[
        bool, typer.Option("--group", help="Train with each security's bars, as in exf forecast.")
    ] = False,
    group_by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN|all", help="Train together the series that share a value."),
    ] = None,
    past_covariate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A covariate column with an unknown future. Repeatable."),
    ] = None,
    future_covariate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A covariate column known in advance. Repeatable."),
    ] = None,
    preprocess: Annotated[
        bool, typer.Option(help="Clean splits, bad ticks and zeros from each window's context.")
    ] = True,
    trust_code: TrustCodeOption = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier fine-tuned checkpoint.")
    ] = False,
    reading: dict[str, Any],
) -> None:
    """Train a model further on your series, and keep the result only if it is better."""
    keep_freed_memory()
    from exf_jax import finetuning

    result = finetuning.finetune(
        files,
        output,
        model=model,
        until=until,
        horizon=horizon,
        steps=steps,
        learning_rate=learning_rate,
        synthetic_share=synthetic_share,
        validation_share=validation_share,
        seed=seed,
        config=config,
        group=group,
        group_by=group_by,
        past_covariates=past_covariate,
        future_covariates=future_covariate,
        preprocess=preprocess,
        trust_code=trust_code,
        overwrite=overwrite,
        **reading,
    )
    typer.echo(result.summary())
    typer.echo(
        f"Wrote {output}, which forecasts up to {result.model.max_horizon} steps. exf evaluate"
        f" scores it only after {result.trained_until}"
        + (": pass --until to hold data back." if until is None else ".")
    )
