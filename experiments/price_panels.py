"""Selects floating prices from a directory of daily panels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from exf_jax.errors import UserError
from exf_jax.risk.panel import build_price_panel
from exf_jax.tables import load_table

PATTERN = "*_daily.parquet"
# Bars repeat the shares, and a yield is not a price.
EXCLUDED_PREFIXES = ("ohlcv", "rates")
ASSET_COUNT = 10
MIN_PRICE_COUNT = 1000
# Pegs and cash funds are below it. GARCH degenerates on them, which would flatter any rival.
MIN_DAILY_VOLATILITY = 0.002


def find_panels(
    directory: Path, pattern: str = PATTERN, excluded_prefixes: Sequence[str] = EXCLUDED_PREFIXES
) -> list[Path]:
    """Returns the sorted files that match `pattern`, and raises `UserError` if there are none."""
    paths = sorted(directory.glob(pattern))
    if paths := [path for path in paths if not path.name.startswith(tuple(excluded_prefixes))]:
        return paths
    raise UserError(f"no file in {directory} matches {pattern}")


def draw_assets(path: Path, rng: np.random.Generator) -> Float[np.ndarray, "assets time"]:
    """Returns the prices of up to `ASSET_COUNT` random floating assets of one panel."""
    prices = build_price_panel(load_table(path, kind="price")).prices
    usable = [
        row
        for row, values in enumerate(prices)
        if len(returns := pd.Series(np.log(values)).dropna().diff()) >= MIN_PRICE_COUNT
        and returns.rolling(250).std().min() > MIN_DAILY_VOLATILITY
    ]
    return prices[rng.permutation(usable)[:ASSET_COUNT]]
