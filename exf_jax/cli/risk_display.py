"""Prints a risk report or a backtest as tables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from exf_jax.cli.display import print_table
from exf_jax.formatting import escape_control_characters
from exf_jax.risk.inputs import PORTFOLIO_ID

if TYPE_CHECKING:
    from rich.console import Console

_MAX_ROW_COUNT = 25
# Column of the frame: its header, and its format.
_RISK_COLUMNS = {
    "id": ("", ""),
    "weight": ("weight", ".1%"),
    "volatility": ("volatility", ".2%"),
    "value_at_risk": ("VaR", ".2%"),
    "expected_shortfall": ("ES", ".2%"),
    "shortfall_contribution": ("part of ES", ".2%"),
    "stop_loss_probability": ("stop-loss", ".1%"),
}
_BACKTEST_COLUMNS = {
    "method": ("", ""),
    "breach_rate": ("breached", ".2%"),
    "kupiec_p_value": ("Kupiec\np", ".2f"),
    "christoffersen_p_value": ("Christof.\np", ".2f"),
    "traffic_light": ("Basel", ""),
    "shortfall_ratio": ("ES\nratio", ".2f"),
    "shortfall_p_value": ("ES\np", ".2f"),
    "score": ("score minus\nexf's", ""),
}


def print_risk(frame: pd.DataFrame, step_name: str, portfolio_value: float | None) -> None:
    """Prints a table for each horizon and confidence level of a `compute_risk` frame."""
    console = _make_console()
    for (horizon, confidence), rows in frame.groupby(["horizon", "confidence"]):
        title = f"{horizon}-{step_name} {100 * confidence:g}%"
        if portfolio_value is not None:
            losses = portfolio_value * rows.iloc[0][["value_at_risk", "expected_shortfall"]]
            title += ": the portfolio's VaR is {:,.0f}, and its ES {:,.0f}".format(*losses)
        if len(rows) > _MAX_ROW_COUNT:
            sizes = rows.get("shortfall_contribution", rows["expected_shortfall"]).abs()
            sizes = sizes.mask(rows["id"] == PORTFOLIO_ID, float("inf"))
            title += f" (largest {_MAX_ROW_COUNT} of {len(rows):,} rows; --output writes all)"
            rows = rows.loc[sizes.nlargest(_MAX_ROW_COUNT).index]
        _print_rows(console, title, rows, _RISK_COLUMNS)
    console.print(
        "VaR is value at risk and ES expected shortfall, as shares of today's value. "
        "An asset's VaR and ES are those of a long position.",
        style="dim",
    )


def print_backtest(summary: pd.DataFrame, verdict: Sequence[str], step_name: str) -> None:
    """Prints the methods' results on the first id of `summary`, and then `verdict`."""
    console, subject = _make_console(), summary["id"].iloc[0]
    rows = summary[summary["id"] == subject]
    margins = rows["score_difference_high"] - rows["score_difference"]
    scores = [
        f"{difference:+.3f}" + f" ± {margin:.3f}" * (margin > 0) if difference else ""
        for difference, margin in zip(rows["score_difference"], margins, strict=True)
    ]
    for (horizon, confidence), group in rows.assign(score=scores).groupby(
        ["horizon", "confidence"]
    ):
        title = f"{escape_control_characters(subject)}, {horizon}-{step_name} {100 * confidence:g}%"
        _print_rows(console, title, group.dropna(axis=1, how="all"), _BACKTEST_COLUMNS)
    for paragraph in verdict:
        console.print(paragraph, end="\n\n")
    console.print(
        "A lower score is better. --output writes the results of each asset.", style="dim"
    )


def _make_console() -> "Console":
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


def _print_rows(
    console: "Console", title: str, rows: pd.DataFrame, columns: Mapping[str, tuple[str, str]]
) -> None:
    from rich import box
    from rich.table import Table

    columns = {name: column for name, column in columns.items() if name in rows}
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, (header, _) in enumerate(columns.values()):
        table.add_column(header, justify="right" if index else "left", no_wrap=True, max_width=32)
    for row in rows.to_dict("records"):
        table.add_row(*(_format_cell(row[name], spec) for name, (_, spec) in columns.items()))
    console.print(title, style="bold")
    print_table(console, table)


def _format_cell(value: Any, spec: str) -> str:
    if isinstance(value, str):
        return escape_control_characters(value)
    return "" if pd.isna(value) else format(value, f"z{spec}")
