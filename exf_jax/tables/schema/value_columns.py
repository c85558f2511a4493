"""Names the numeric columns, selects the default targets, and infers the kind of each."""

import re
from collections import Counter, defaultdict

import numpy as np

from exf_jax.errors import UserError
from exf_jax.formatting import format_list
from exf_jax.tables.parsing.number_parser import ParsedNumbers
from exf_jax.tables.schema import column_names
from exf_jax.tables.schema.column_names import BAR_ROLES, PRICE_ROLES, infer_kind, normalize_name
from exf_jax.tables.schema.id_columns import RowIds
from exf_jax.tables.sheet import Column, Sheet, Values
from exf_jax.tables.time.timestamps import parse_numeric_dates

NumericColumns = dict[Column, ParsedNumbers]
_FIELD = r"(?P<field>adj(?:usted)?[ ._]?close|adjusted|open|high|low|close|volume)"
_AFFIXED_FIELDS = rf"(?i)(?P<owner>.+?)[ ._:-]*{_FIELD}", rf"(?i){_FIELD}[ ._:-]+(?P<owner>.+)"


def _sample_values(numbers: ParsedNumbers) -> Values:
    values = numbers.values[:5000]
    return values[np.isfinite(values)]


def is_metadata(column: Column, numbers: ParsedNumbers) -> bool:
    """Detects codes, flags, counters and extra times. The prices of the ticker DAY are not."""
    is_named = column.role in {"id", "code", "flag", *column_names.TIME_ROLES}
    is_event = column_names.is_other_event_name(column.name) or "date" in column.name.lower()
    is_generic = column.role == "row" or column.is_anonymous or numbers.values[0] > 1e9
    if not (is_named or is_event or is_generic):
        return False
    steps = np.diff(values := _sample_values(numbers))
    step = np.median(steps) if steps.size else 0
    if (values % 1).any():  # A decimal year, such as 2024.25.
        return bool(step and 1500 < values.min() < values.max() < 2200 and np.ptp(steps) < 0.03)
    if is_named or not values.size:
        return is_named or column.role == "row"
    # Counters and epoch times advance by one constant step, except over weekends.
    is_counter = (abs(step) == 1 or (step and values[0] > 1e9)) and (steps == step).mean() >= 0.7
    is_date = is_event and values.min() > 1e5 and parse_numeric_dates(values, is_named=False)
    return bool(is_date or (is_generic and is_counter))


def name_value_columns(sheet: Sheet, numeric: NumericColumns) -> None:
    """Names unnamed columns and bars, splits names such as AAPL.Close, and numbers duplicates."""
    columns = list(numeric)
    if len(columns) < 30 and all(column.is_anonymous for column in columns):
        _name_bars({c: numbers for c, numbers in numeric.items() if not is_metadata(c, numbers)})
    for position, column in enumerate(sheet.columns, 1):
        if not column.name and column in numeric:
            column.name = "target" if len(columns) == 1 else f"column {position}"
    initials = {"o": "open", "h": "high", "l": "low", "c": "close", "v": "volume"}
    has_initials = set("ohlc") <= {column.name for column in columns}
    fields: dict[str, dict[Column, str]] = defaultdict(dict)
    for column in columns:
        column.name = initials.get(column.name, column.name) if has_initials else column.name
        for pattern in _AFFIXED_FIELDS if not column.instrument and column.role is None else ():
            if match := re.fullmatch(pattern, column.name):
                fields[match["owner"]][column] = match["field"]
    for owner, names in fields.items():
        if len(names) >= 3 and not normalize_name(owner).startswith(("adj", "split", "unadj")):
            for column, name in names.items():
                column.name, column.instrument = name, owner
    counts: Counter[str] = Counter()
    for column in columns:
        counts[label := column.label] += 1
        column.name += f" ({counts[label]})" if counts[label] > 1 else ""


def _name_bars(numeric: NumericColumns) -> None:
    """Names four adjacent columns as bars if one is always the highest and one the lowest."""
    for start in range(len(numeric) - 3):
        columns = list(numeric)[start : start + 5]
        values = np.stack([numeric[column].values[:5000] for column in columns[:4]])
        if (values := values[:, np.isfinite(values).all(axis=0)]).shape[1] < 2:
            continue
        is_high, is_low = (values == values.max(0)).mean(1), (values == values.min(0)).mean(1)
        high, low = int(is_high.argmax()), int(is_low.argmax())
        if high == low or min(is_high[high], is_low[low]) < 0.98:
            continue
        open_, close = (index for index in range(4) if index not in (high, low))
        # Unlike four related series, bars rise and fall, and span about one step's change.
        is_narrow = np.ptp(values, axis=0).mean() < 10 * np.abs(np.diff(values[close])).mean()
        if is_narrow and 0.05 < (values[close] > values[open_]).mean() < 0.95:
            names = {open_: "open", high: "high", low: "low", close: "close", 4: "volume"}
            for index, column in enumerate(columns):
                column.name = names[index]
            return


def select_targets(sheet: Sheet, numeric: NumericColumns, ids: RowIds | None) -> list[Column]:
    """Selects each security's preferred column if it has one, and else all its columns."""
    usable = [column for column in numeric if not is_metadata(column, numeric[column])]
    usable = usable or [column for column in numeric if column.is_anonymous]
    non_empty = {column for column in usable if not np.isnan(numeric[column].values).all()}
    if not non_empty:
        names = format_list((column.label for column in sheet.columns), 12)
        fix = "check the file, or pass --separator"
        raise UserError(f"there is no numeric column with values to forecast among {names}: {fix}")
    by_instrument: dict[str, NumericColumns] = defaultdict(dict)
    for column in usable:
        by_instrument[column.instrument][column] = numeric[column]
    has_library_schema = any(column.name in ("ds", "timestamp") for column in sheet.columns)
    selected: set[Column] = set()
    for columns in by_instrument.values():
        # An empty column is selected, and then reported by name, unless another price replaces it.
        for candidates in ({c: columns[c] for c in columns if c in non_empty}, columns):
            if preferred := _select_preferred(candidates, has_library_schema, ids is None):
                break
        selected.update(preferred or columns)
    targets = [column for column in usable if column in selected]
    if ids is None or len(targets) == 1:
        return targets
    # A column that is constant for each id is an attribute, such as an industry code or a coupon.
    rows = np.empty(len(ids.names), np.int64)
    rows[ids.codes] = np.arange(len(sheet))
    values = {column: numeric[column].values for column in targets}
    return [c for c in targets if (values[c] != values[c][rows[ids.codes]]).any()] or targets


def _select_preferred(numeric: NumericColumns, has_schema: bool, is_wide: bool) -> list[Column]:
    roles = {column.role for column in numeric}
    ticker_count = sum(column.name.isupper() and not column.role for column in numeric)
    has_tickers = is_wide and ticker_count >= 2 and not {"open", "high"} <= roles
    by_role: dict[str | None, list[Column]] = defaultdict(list)
    for column in numeric:
        if not (has_tickers and re.fullmatch("[A-Z]{1,3}", column.name)):
            by_role[column.role].append(column)
    prices = next((by_role[role] for role in PRICE_ROLES if by_role[role]), [])
    # Forecasting libraries write `target` or `y`. Next to a quote, it may be an analyst's target.
    if targets := [column for column in by_role["target"] if column.name.islower()]:
        is_varying = _is_varying(numeric[targets[0]])
        if not prices or (is_varying and (has_schema or prices[0].role == "price")):
            return targets
    if prices or not (generic := by_role["target"] or by_role["value"]):
        return prices
    # "Value" is one series among others if another varies smoothly or at a similar magnitude.
    reference = np.abs(_sample_values(numeric[generic[0]])).max(initial=0)
    for column in numeric:
        if column not in generic and _is_varying(numeric[column]):
            size = np.abs(values := _sample_values(numeric[column])).mean()
            if reference / 30 < size < reference * 30 or np.abs(np.diff(values)).mean() < size / 20:
                return []
    return generic


def _is_varying(numbers: ParsedNumbers) -> bool:
    return int(np.count_nonzero(steps := np.diff(_sample_values(numbers)))) > 0.2 * len(steps)


def infer_column_kinds(numeric: NumericColumns) -> dict[Column, str | None]:
    """Returns the kind that each column's name, unit or cells state, if any."""
    is_factor_table = len(numeric) < 20 and any(normalize_name(c.name) == "mktrf" for c in numeric)
    has_tickers = sum(column.role in BAR_ROLES for column in numeric) < len(numeric) / 11
    kinds: dict[Column, str | None] = {}
    for column, numbers in numeric.items():
        kind = infer_kind(column.name) or infer_kind(column.description.strip())
        is_ticker = has_tickers and kind != "rate" and re.fullmatch("[A-Z]{1,4}", column.name)
        is_fund = "growth" in column.name.lower() and np.fmin.reduce(numbers.values) > 20
        if numbers.is_percent and kind not in ("return", "spread"):
            kind = "rate"
        elif (is_ticker or is_fund) and not numbers.is_percent:
            kind = None
        kinds[column] = "return" if is_factor_table else kind
    return kinds
