"""Runs `exf risk`, from its parsed arguments to its output."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from exf_jax.cli import display, risk_display, writing
from exf_jax.files import check_destination, write_atomically
from exf_jax.progress import ProgressBar
from exf_jax.risk.chart import plot_risk_report
from exf_jax.risk.inputs import load_risk_inputs
from exf_jax.risk.report import build_risk_report
from exf_jax.risk.settings import (
    BACKTEST_PATH_COUNT,
    DEFAULT_CONFIDENCE,
    DEFAULT_HORIZONS,
    REPORT_PATH_COUNT,
    make_settings,
    resolve_model,
)
from exf_jax.tables import expand_sources


def run_risk(
    files: list[str],
    *,
    weights: Path | None,
    holdings: Path | None,
    portfolio_value: float | None,
    horizons: Sequence[int],
    confidence: Sequence[float],
    stop_loss: float | None,
    backtest: bool,
    origin_count: int | None,
    model: str | None,
    trust_code: bool,
    output: Path | None,
    plot: Path | None,
    overwrite: bool,
    path_count: int | None,
    quiet: bool,
    simulation_options: dict[str, Any],
    reading_options: dict[str, Any],
) -> None:
    """Computes or backtests the risk of `files`. The arguments are the command's."""
    if path_count is None:
        path_count = BACKTEST_PATH_COUNT if backtest else REPORT_PATH_COUNT
    settings = make_settings(
        horizons or DEFAULT_HORIZONS,
        confidence or DEFAULT_CONFIDENCE,
        path_count,
        **simulation_options,
    )
    writing.check_suffix("--output", output, writing.OUTPUT_FORMATS)
    writing.check_suffix("--plot", plot, display.PLOT_FORMATS)
    paths = [path for path in (output, plot) if path is not None]
    for path in paths:
        check_destination(
            path, overwrite, inputs=[*expand_sources(files), weights, holdings, model]
        )
    with ProgressBar("files", enabled=not quiet) as bar:
        inputs = load_risk_inputs(
            files, weights, holdings, portfolio_value, on_file_read=bar.update, **reading_options
        )
    forecaster = resolve_model(model, trust_code)
    step_name, verdict = inputs.panel.step_name, []
    if backtest:
        from exf_jax.evaluation.risk_backtest.backtest import run_backtest

        with ProgressBar("origins", enabled=not quiet) as bar:
            result = run_backtest(inputs, settings, forecaster, origin_count, bar.update)
        frame, verdict, make_figure = result.summary, result.verdict, partial(result.plot)
    else:
        report = build_risk_report(inputs, settings, forecaster, stop_loss)
        frame, make_figure = report.frame, partial(plot_risk_report, report, step_name)

    # Both files are complete before either is renamed, so a failure leaves neither.
    with ExitStack() as stack:
        if output is not None:
            writing.write_frame(frame, stack.enter_context(write_atomically(output, overwrite)))
        if plot is not None:
            with display.use_plot_fonts():
                make_figure().savefig(stack.enter_context(write_atomically(plot, overwrite)))
    display.print_report([*inputs.describe(), *(f"wrote {path}" for path in paths)], quiet)
    if output is None and not sys.stdout.isatty():
        print(*verdict, sep="\n", end="\n" * bool(verdict), file=sys.stderr)
        writing.write_csv(frame, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    elif backtest:
        risk_display.print_backtest(frame, verdict, step_name)
    else:
        risk_display.print_risk(frame, step_name, inputs.portfolio_value)
