"""Reads the prices and the positions of a risk report or a backtest, and checks them together."""

import dataclasses
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Float64

from exf_jax.errors import UserError
from exf_jax.forecasting.preprocessing import Correction
from exf_jax.formatting import format_list, format_quoted, make_not_found_error
from exf_jax.risk.panel import PricePanel, build_price_panel
from exf_jax.risk.positions import Positions, resolve_positions
from exf_jax.tables import Table, expand_sources, load_table

PORTFOLIO_ID = "portfolio"

_MAX_CORRECTION_COUNT = 20


@dataclasses.dataclass
class RiskInputs:
    """The prices and the positions, with the notes and warnings about them so far."""

    table: Table
    panel: PricePanel
    positions: Positions | None
    portfolio_value: float | None
    notes: list[str]
    warnings: list[str]

    def compute_weights(
        self, last_prices: Float[np.ndarray, " assets"]
    ) -> Float64[np.ndarray, " assets"] | None:
        """Returns each asset's weight, or None without positions, and notes their totals.

        Raises:
            UserError: If the portfolio's value is undefined.
        """
        if self.positions is None:
            return None
        weights, self.portfolio_value = self.positions.compute_weights(
            self.panel.ids, last_prices, self.portfolio_value
        )
        value = "" if self.portfolio_value is None else f" of {self.portfolio_value:,.2f}"
        long_share, short_share = weights[weights > 0].sum(), np.abs(weights[weights < 0]).sum()
        self.notes.append(f"the portfolio{value} is {long_share:.1%} long, {short_share:.1%} short")
        if unheld_ids := [self.panel.ids[row] for row in np.flatnonzero(weights == 0)]:
            self.notes.append(f"not in the portfolio: {format_list(unheld_ids)}")
        return weights

    def add_corrections(self, corrections: Sequence[Correction]) -> None:
        """Adds a warning for each correction, whose indices are those of `panel.prices`."""
        for correction in corrections[:_MAX_CORRECTION_COUNT]:
            text = correction.describe(
                self.panel.format_time(correction.index), "--last-value keep", "--last-value drop"
            )
            name = format_quoted(self.panel.ids[correction.series])
            self.warnings.append(f"{name}: {text} (--no-preprocess)")
        if remaining := corrections[_MAX_CORRECTION_COUNT:]:
            ids = dict.fromkeys(self.panel.ids[correction.series] for correction in remaining)
            self.warnings.append(f"{len(remaining):,} more corrections, in {format_list(ids, 50)}")

    def issue_warnings(self) -> str:
        """Warns the caller of the calling function, and returns `describe()` as one text."""
        for text in self.table.warnings + self.warnings:
            warnings.warn(text, stacklevel=3)
        return "\n".join(self.describe())

    def describe(self) -> list[str]:
        """Returns the lines that say what was read, assumed and corrected."""
        notes = [f"  {'note':<11}{note}" for note in self.notes]
        lines = [*self.table.describe(), *notes, *(f"warning: {text}" for text in self.warnings)]
        return sorted(lines, key=lambda line: line.startswith("warning"))


def load_risk_inputs(
    prices: Any,
    weights: Any = None,
    holdings: Any = None,
    portfolio_value: float | None = None,
    **reading_options: Any,
) -> RiskInputs:
    """Reads the arguments of `compute_risk` that have the same names.

    Returns:
        The inputs.

    Raises:
        UserError: If a source cannot be read, a position has no prices, or `build_price_panel`
            refuses the prices.
    """
    table = load_table(
        _exclude_file(prices, holdings if weights is None else weights), **reading_options
    )
    ids = [series.id for series in table.series]
    positions = resolve_positions(weights, holdings, ids)
    amounts = {} if positions is None else positions.amounts
    if positions is None and portfolio_value is not None:
        raise UserError("portfolio_value is given without positions: add weights or holdings")
    if positions is not None and PORTFOLIO_ID in ids:
        raise UserError(f"a series has the id {PORTFOLIO_ID!r}, which is reserved: rename it")
    known_ids = set(ids)
    for name in amounts:
        if name not in known_ids:
            raise _make_unknown_id_error(name, table)
    panel = build_price_panel(table, {name for name, amount in amounts.items() if amount})
    notes = panel.notes + ([] if positions is None else positions.notes)
    return RiskInputs(table, panel, positions, portfolio_value, notes, list(panel.warnings))


def _exclude_file(prices: Any, positions: Any) -> Any:
    """Removes the file of positions from the price files, if it lies in their directory."""
    if not isinstance(positions, str | os.PathLike):
        return prices
    sources, excluded = expand_sources(prices), Path(positions).expanduser().resolve()
    retained = [
        source
        for source in sources
        if not isinstance(source, str | os.PathLike) or Path(source).resolve() != excluded
    ]
    return retained if 0 < len(retained) < len(sources) else prices


def _make_unknown_id_error(name: str, table: Table) -> UserError:
    prefix = "a position has no prices"
    for warning in table.warnings:
        if format_quoted(name) in warning or warning.startswith(f"{name}."):
            return UserError(f"{prefix}: {warning}")
    if name.casefold() == "cash":
        return UserError(
            f"{prefix}: {format_quoted(name)}. Cash has no risk, so remove it: weights need not "
            "sum to 1, and --portfolio-value includes cash beside holdings"
        )
    ids = [series.id for series in table.series]
    return UserError(f"{prefix}: {make_not_found_error('series', name, ids)}")
