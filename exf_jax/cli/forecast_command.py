"""Runs `exf forecast`, from its parsed arguments to its output."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from exf_jax.cli import display, writing
from exf_jax.files import check_destination, write_atomically
from exf_jax.forecasting import from_pretrained
from exf_jax.forecasting.frames.forecast import forecast_table
from exf_jax.forecasting.frames.request import TableRequest
from exf_jax.forecasting.frames.result import validate_column_names
from exf_jax.progress import ProgressBar
from exf_jax.tables import expand_sources


def run_forecast(
    files: list[str],
    horizon: int,
    *,
    model: str | None,
    trust_code: bool,
    output: Path | None,
    plot: Path | None,
    overwrite: bool,
    quantiles: Sequence[str] | None,
    nonnegative: bool | None,
    preprocess: bool,
    last_value: Any,
    column_names: Any,
    quiet: bool,
    **options: Any,
) -> None:
    """Forecasts `files`. The arguments are the command's, and `options` those of `predict_df`."""
    validate_column_names(column_names)
    writing.check_suffix("--output", output, writing.OUTPUT_FORMATS)
    writing.check_suffix("--plot", plot, display.PLOT_FORMATS)
    paths = [path for path in (output, plot) if path is not None]
    for path in paths:
        check_destination(
            path, overwrite, inputs=[*expand_sources(files), options["future"], model]
        )
    with ProgressBar("files", enabled=not quiet) as bar:
        request = TableRequest.from_source(files, on_file_read=bar.update, **options)
    with ProgressBar("series", enabled=not quiet) as bar:
        forecast = forecast_table(
            from_pretrained(model, trust_code=trust_code),
            request,
            horizon,
            quantiles=quantiles,
            nonnegative=nonnegative,
            preprocess=preprocess,
            last_value=last_value,
            progress=bar.update,
        )
    # Both files are complete before either is renamed, so a failure leaves neither.
    with ExitStack() as stack:
        if output is not None:
            temporary_path = stack.enter_context(write_atomically(output, overwrite))
            writing.write_frame(forecast.to_frame(column_names), temporary_path)
        if plot is not None:
            display.save_fan_charts(
                forecast, stack.enter_context(write_atomically(plot, overwrite))
            )
    lines = forecast.describe(is_command=True) + [f"wrote {path}" for path in paths]
    if plot is not None and len(forecast.rows) > (count := display.MAX_CHART_COUNT):
        lines.append(f"warning: the chart shows the first {count} series (--series)")
    display.print_report(lines, quiet)
    if output is None and sys.stdout.isatty():
        display.print_forecast(forecast, all_levels=quantiles is not None)
    elif output is None:
        writing.write_csv(forecast.to_frame(column_names), sys.stdout.buffer)
        sys.stdout.buffer.flush()
