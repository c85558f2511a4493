"""A portfolio's positions, from a mapping or from a file."""

import json
import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Float64

from exf_jax.errors import UserError
from exf_jax.formatting import format_list, format_quoted
from exf_jax.tables import parse_numbers, read_rows

Unit = Literal["weight", "quantity", "value"]

# Header names by unit, in order of preference. Bracketed text and "%" are removed first.
_HEADER_PATTERNS: dict[Unit, str] = {
    "weight": (
        r"((portfolio|target|index) )?(weights?|weighting|wt|wgt|allocation)( pct| percent)?|w|pct"
        r"|percent(age)?|share|fraction|of (portfolio|account|net assets|nav)|gewicht(ung)?|poids"
        r"|peso|权重|比率|비중"
    ),
    "quantity": (
        r"quantity|qty|shares( held)?|units|holdings?|position|(number|no) of (shares|units)"
        r"|anzahl|stück(zahl)?|quantité|cantidad|数量|수량"
    ),
    "value": r"((market|current|position|mkt) )?value|notional|exposure",
}
# Weights whose absolute values sum to more than this may have been meant as percentages.
_MAX_PLAUSIBLE_LEVERAGE = 10


@dataclass(frozen=True)
class Positions:
    """Signed amounts by id: shares of the portfolio's value, numbers of units, or market values."""

    amounts: dict[str, float]
    unit: Unit = "weight"
    notes: list[str] = field(default_factory=list)

    def compute_weights(
        self,
        ids: Sequence[str],
        last_prices: Float[np.ndarray, " assets"],
        portfolio_value: float | None = None,
    ) -> tuple[Float64[np.ndarray, " assets"], float | None]:
        """Converts the amounts to shares of the portfolio's value.

        Args:
            ids: The assets. One without a position has the weight 0.
            last_prices: Their prices, in one currency.
            portfolio_value: The portfolio's value, cash included. By default, the net market value
                of the positions.

        Returns:
            The weights, and the portfolio's value if it is known.

        Raises:
            UserError: If the portfolio's value is not positive, or if it is not given and the long
                and short positions nearly cancel.
        """
        if portfolio_value is not None and not 0 < portfolio_value < math.inf:
            raise UserError(f"portfolio_value is {portfolio_value!r}: give a positive number")
        amounts = np.array([self.amounts.get(name, 0.0) for name in ids])
        if self.unit == "weight":
            return amounts, portfolio_value
        values = amounts * last_prices if self.unit == "quantity" else amounts
        if portfolio_value is None:
            portfolio_value, gross_value = float(values.sum()), np.abs(values).sum()
            if portfolio_value * _MAX_PLAUSIBLE_LEVERAGE < gross_value:
                raise UserError(
                    f"the positions have a net value of {portfolio_value:,.2f} and a gross value "
                    f"of {gross_value:,.2f}, so a loss is no meaningful fraction of it: give the "
                    "portfolio's value, cash included, with --portfolio-value"
                )
        return values / portfolio_value, portfolio_value


def resolve_positions(weights: Any, holdings: Any, known_ids: Collection[str]) -> Positions | None:
    """Converts the `weights` and `holdings` arguments of `compute_risk`.

    Args:
        weights: Shares of value, as a mapping or a pandas Series, or a file or frame of positions.
        holdings: Numbers of units, in the same forms.
        known_ids: The ids that have prices.

    Returns:
        The positions, or None if neither argument is given.

    Raises:
        UserError: If both are given, an amount is not a finite number, or all amounts are zero.
    """
    if weights is not None and holdings is not None:
        raise UserError("both weights and holdings are given: pass only one")
    source = holdings if weights is None else weights
    unit: Unit = "quantity" if weights is None else "weight"
    if source is None:
        return None
    if isinstance(source, Mapping | pd.Series):
        positions = Positions(_convert_mapping(source, unit), unit)
    elif isinstance(source, Sequence | np.ndarray) and not isinstance(source, str):
        raise UserError("the positions have no ids: pass a mapping, such as {'AAPL': 0.6}")
    else:
        positions = read_positions(source, known_ids, unit)
    if not any(positions.amounts.values()):
        raise UserError(f"no position has a nonzero {positions.unit}: give at least one")
    return positions


def read_positions(
    source: Any, known_ids: Collection[str] = (), default_unit: Unit = "weight"
) -> Positions:
    """Reads a table of ids and amounts, in any format that `read_table` opens.

    Args:
        source: A path, a stream or a frame. A JSON file may also hold one object of amounts by id.
        known_ids: The ids that have prices. The column with most of them is the id column.
        default_unit: The unit of a table that has no header.

    Returns:
        The positions. Percentages are converted to fractions.

    Raises:
        UserError: If the table cannot be read, an id is repeated, or the amounts are ambiguous.
    """
    name = Path(source).name if isinstance(source, str | os.PathLike) else "the positions"
    try:
        return _parse_rows(_load_rows(source, set(known_ids)), set(known_ids), default_unit)
    except UserError as error:
        raise UserError(f"{format_list([name])}: {error}") from error.__cause__


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class _Layout(NamedTuple):
    rows: list[_Row]
    amount_column: int
    unit: Unit
    width: int
    header: str = ""


def _convert_mapping(source: Mapping[Any, Any] | pd.Series, unit: Unit) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for key, amount in source.items():
        if not isinstance(amount, int | float | np.number) or not math.isfinite(amount):
            raise UserError(f"the {unit} of {str(key)!r} is {amount!r}: give a finite number")
        if str(key) in amounts:
            raise UserError(f"{str(key)!r} has two positions: combine them")
        amounts[str(key)] = float(amount)
    return amounts


def _load_rows(source: Any, known_ids: set[str]) -> list[_Row]:
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".json":
        try:
            content = json.loads(Path(source).expanduser().read_bytes())
        except (OSError, ValueError):
            content = None  # `read_rows` reads JSON Lines, and names any other cause.
        if isinstance(content, dict) and not any(isinstance(v, list) for v in content.values()):
            source = pd.DataFrame({"id": list(content), "weight": list(content.values())})
    rows = [_Row(line, [cell.strip() for cell in cells]) for line, cells in read_rows(source)]
    rows = [row for row in rows if any(row.cells)]
    # Ids across the first row, and amounts across the second.
    is_wide = len(rows) == 2 and not any(map(_is_number, set(rows[0].cells) - known_ids))
    if is_wide and all(map(_is_number, rows[1].cells)) and not any(map(_get_unit, rows[0].cells)):
        pairs = zip(rows[0].cells, rows[1].cells, strict=False)
        return [_Row(rows[1].line, list(pair)) for pair in pairs]
    return rows


def _is_number(text: str) -> bool:
    return any(np.isfinite(parse_numbers([text], decimal=mark)[0]) for mark in ".,")


def _get_width(cells: Sequence[str]) -> int:
    return 1 + max(column for column, cell in enumerate(cells) if cell)


def _get_unit(header: str) -> Unit | None:
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"[(\[].*?[)\]]", "", header).casefold()))
    if header == "%" or ("%" in header and re.fullmatch(_HEADER_PATTERNS["value"], words)):
        return "weight"
    patterns = _HEADER_PATTERNS.items()
    return next((unit for unit, pattern in patterns if re.fullmatch(pattern, words)), None)


def _find_layout(rows: Sequence[_Row], known_ids: set[str], default_unit: Unit) -> _Layout:
    """Finds the header, which is the last row above the first position that names a unit."""
    table_rows = [index for index, row in enumerate(rows) if sum(map(bool, row.cells)) > 1]
    if not table_rows:
        raise UserError("there is no row with an id and an amount: write lines such as AAPL,0.6")
    start = next((i for i in table_rows if known_ids.intersection(rows[i].cells)), len(rows))
    for index in reversed([index for index in table_rows if index < start]):
        cells = rows[index].cells
        units = [_get_unit(cell) for cell in cells]
        if not any(units) or any(map(_is_number, filter(None, cells))):
            continue
        body = [row for row in rows[index + 1 :] if row.cells != cells]
        for unit in dict.fromkeys([default_unit, *_HEADER_PATTERNS]):
            # "Holding" and "Position" also head columns of ids.
            columns = [
                column
                for column in range(len(cells))
                if units[column] == unit
                and not known_ids.intersection(row.get_cell(column) for row in body)
            ]
            if len(columns) > 1:
                names = format_list(cells[column] for column in columns)
                raise UserError(f"the columns {names} each hold a {unit}: remove all but one")
            if columns:
                return _Layout(body, columns[0], unit, _get_width(cells), cells[columns[0]])
    first = rows[table_rows[0]]
    filled_columns = [column for column, cell in enumerate(first.cells) if cell]
    if len(filled_columns) > 2 or not _is_number(first.cells[filled_columns[1]]):
        raise UserError(
            f"line {first.line} ({format_list(filter(None, first.cells))}) does not say what the "
            "amounts are: name their column weight, quantity or value"
        )
    return _Layout(list(rows), filled_columns[1], default_unit, _get_width(first.cells))


def _parse_rows(rows: Sequence[_Row], known_ids: set[str], default_unit: Unit) -> Positions:
    layout = _find_layout(rows, known_ids, default_unit)
    if not any(row.get_cell(layout.amount_column) for row in layout.rows):
        raise UserError(f"the column {format_quoted(layout.header)} is empty: add positions")

    def score_id_column(column: int) -> tuple[int, bool]:
        cells = {row.get_cell(column) for row in layout.rows}
        return len(known_ids & cells), any(cells)

    other_columns = (column for column in range(layout.width) if column != layout.amount_column)
    id_column = max(other_columns, key=score_id_column)
    position_rows, skipped_lines = [], []
    for row in layout.rows:
        name, has_amount = row.get_cell(id_column), bool(row.get_cell(layout.amount_column))
        is_total = any(re.fullmatch(r"(?i)(grand )?(total|sum)s?:?", cell) for cell in row.cells)
        is_note = not name and not _is_number(row.get_cell(layout.amount_column))
        if name in known_ids or (has_amount and not is_total and not is_note):
            position_rows.append(row)
        else:
            skipped_lines.append(f"{row.line} ({format_quoted(max(row.cells, key=len), 20)})")
    amounts = _parse_amounts(position_rows, layout)
    lines: dict[str, int] = {}
    for row in position_rows:
        if not (name := row.get_cell(id_column)):
            raise UserError(f"line {row.line} has a {layout.unit} and no id: add it, or delete it")
        if name in lines:
            raise UserError(
                f"{format_quoted(name)} is on lines {lines[name]} and {row.line}: combine them"
            )
        lines[name] = row.line
    notes = [f"positions are the column {format_quoted(layout.header)}"] if layout.header else []
    if skipped_lines:
        notes.append(f"no position is read from line {format_list(skipped_lines)}")
    return Positions(dict(zip(lines, amounts.tolist(), strict=True)), layout.unit, notes)


def _parse_amounts(rows: Sequence[_Row], layout: _Layout) -> Float64[np.ndarray, " positions"]:
    texts = [row.get_cell(layout.amount_column) for row in rows]
    amounts = parse_numbers(texts)
    for row, text, amount in zip(rows, texts, amounts, strict=True):
        if not math.isfinite(amount):
            raise UserError(
                f"line {row.line}: the {layout.unit} {format_quoted(text)} is not a number: "
                "correct it, or delete the line"
            )
        if any(row.cells[layout.width :]):
            raise UserError(
                f"line {row.line} has more cells than the table has columns: quote a number that "
                "holds a comma"
            )
    is_short = np.array([any(re.fullmatch("[Ss]hort|SHORT", c) for c in row.cells) for row in rows])
    amounts = np.where(is_short, -np.abs(amounts), amounts)
    has_percent_sign = np.array([bool(re.search("[%％]", text)) for text in texts])
    if layout.unit != "weight":
        if has_percent_sign.any():
            raise UserError(f"a {layout.unit} cannot be a percentage: name the column weight")
        return amounts
    unsigned_total = np.abs(amounts[~has_percent_sign]).sum()
    is_percent_column = bool(re.search(r"(?i)%|pct|percent", layout.header))
    is_large = unsigned_total > _MAX_PLAUSIBLE_LEVERAGE
    if unsigned_total and is_percent_column != is_large:
        raise UserError(
            f"the weights sum to {unsigned_total:g} in absolute value, so they may be "
            "percentages or fractions: write 60% or 0.6 under the header weight, or name the "
            "column quantity if they are numbers of units"
        )
    return np.where(has_percent_sign | is_percent_column, amounts / 100, amounts)
