"""The built-in suite: real series from the arch, skfolio and statsmodels packages."""

from dataclasses import replace

import pandas as pd

from exf_jax.errors import require_extra
from exf_jax.evaluation.data.panels import Panel
from exf_jax.evaluation.data.planning import Budget


def load_built_in_suite() -> list[tuple[Panel, Budget]]:
    """Loads the suite from the installed packages, with no download.

    Returns:
        Each panel with its budget. The total is about 10,000 windows, which one CPU core forecasts
        with the four default peers in under an hour.

    Raises:
        UserError: If the extra `skfolio` is not installed.
    """
    require_extra("skfolio", "skfolio")
    panels = [*_load_market_panels(), *_load_economic_panels()]
    return [(replace(panel, adjusted=True), budget) for panel, budget in panels]


def _make_budget(near_windows: int, far_windows: int = 0, backtest_windows: int = 0) -> Budget:
    return Budget(near_windows, far_windows, backtest_windows, reduced=True)


def _load_market_panels() -> list[tuple[Panel, Budget]]:
    from arch.data import nasdaq, sp500, vix, wti
    from skfolio.datasets import load_factors_dataset, load_sp500_dataset

    indices = pd.DataFrame({"S&P 500": sp500.load()["Close"], "Nasdaq": nasdaq.load()["Close"]})
    return [
        (
            Panel("US stocks", load_sp500_dataset(), "daily", "equities", investable=True),
            _make_budget(720, far_windows=100, backtest_windows=1200),
        ),
        (
            Panel("Factor ETFs", load_factors_dataset(), "daily", "funds", investable=True),
            _make_budget(150, backtest_windows=250),
        ),
        (Panel("US indices", indices, "daily", "indices"), _make_budget(160)),
        (Panel("VIX", vix.load().dropna(), "daily", "indices"), _make_budget(40)),
        (Panel("WTI", wti.load().dropna(), "daily", "commodities"), _make_budget(100)),
    ]


def _load_economic_panels() -> list[tuple[Panel, Budget]]:
    from arch.data import core_cpi, crude, default
    from statsmodels.datasets import macrodata

    quarterly = macrodata.load_pandas().data.drop(columns=["year", "quarter"])
    quarterly.index = pd.date_range("1959-01-01", periods=len(quarterly), freq="QS")
    annual = quarterly[:"2008"].resample("YS").mean()
    rates, ratings = ("tbilrate", "unemp", "infl", "realint"), ("AAA", "BAA")
    yields = default.load()
    return [
        (Panel("Crude oil", crude.load(), "monthly", "commodities"), _make_budget(160)),
        (Panel("Bond yields", yields, "monthly", "rates", signed=ratings), _make_budget(200)),
        (Panel("Core CPI", core_cpi.load(), "monthly", "macro"), _make_budget(100)),
        (Panel("US macro", quarterly, "quarterly", "macro", signed=rates), _make_budget(420)),
        (Panel("US macro", annual, "annual", "macro", signed=rates), _make_budget(240)),
    ]
