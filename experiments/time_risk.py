"""Times sample paths, the risk backtest and the adapters, for docs/risk.md.

    python -m experiments.time_risk            # every case, about three minutes on two cores
    python -m experiments.time_risk paths backtest

Each case runs in a new process. Run nothing else at the same time. The cases `arch` and `adapters`
need the dev extra.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

BACKTEST_ORIGIN_COUNT, BACKTEST_ASSET_COUNT = 5 * 252, 30
# `arch` handles one series at a time, so its total is scaled from a few.
ARCH_SERIES_COUNT = 3


def make_prices(asset_count: int, length: int) -> pd.DataFrame:
    """Returns prices with a market factor, fat tails and clustered volatility."""
    rng = np.random.default_rng(0)
    shocks = 0.6 * rng.standard_t(5, (length, 1)) + 0.8 * rng.standard_t(5, (length, asset_count))
    variance, returns = np.ones(asset_count), []
    for shock in shocks * np.sqrt(3 / 5):
        returns.append(value := np.sqrt(variance) * shock)
        variance = 0.03 + (0.03 + 0.08 * (value < 0)) * value**2 + 0.9 * variance
    dates = pd.bdate_range(end="2024-12-31", periods=length, name="date")
    ids = [f"S{index:04}" for index in range(asset_count)]
    return pd.DataFrame(100 * np.exp(0.01 * np.cumsum(returns, axis=0)), dates, ids)


def measure_seconds(function: Callable[[], object]) -> float:
    """Returns the wall time of one call."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_paths(asset_count: int, path_count: int) -> str:
    """Times `sample_paths` for 10 steps from 260 days, once the network is compiled."""
    import exf_jax

    model, prices = exf_jax.from_pretrained(), make_prices(asset_count, 260)
    first_seconds = measure_seconds(lambda: model.predict(prices, 10))
    seconds = measure_seconds(lambda: model.sample_paths(prices, 10, path_count))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return (
        f"{asset_count:,} assets, {path_count:,} paths: {seconds:.2f} s, peak {peak / 1e9:.2f} GB "
        f"(after a first predict of {first_seconds:.2f} s)"
    )


def time_command(*options: str, asset_count: int = BACKTEST_ASSET_COUNT) -> str:
    """Times a whole `exf risk` process on a directory of ticker files."""
    prices = make_prices(asset_count, BACKTEST_ORIGIN_COUNT + 251)
    with tempfile.TemporaryDirectory() as directory:
        (price_directory := Path(directory, "prices")).mkdir()
        for name, column in prices.items():
            column.rename("close").to_csv(price_directory / f"{name}.csv")
        weights_path = Path(directory, "weights.csv")
        pd.Series(1 / asset_count, prices.columns.rename("id"), name="weight").to_csv(weights_path)
        command = [sys.executable, "-c", "from exf_jax.cli import main; main()", "risk"]
        command += [str(price_directory), "--weights", str(weights_path), *options]
        seconds = measure_seconds(partial(subprocess.run, command, check=True, capture_output=True))
    return f"{asset_count} assets: {seconds:.1f} s"


def _make_backtest_returns() -> np.ndarray:
    returns = make_prices(BACKTEST_ASSET_COUNT, BACKTEST_ORIGIN_COUNT + 251).pct_change()[1:]
    return np.log1p(returns.assign(portfolio=returns.mean(axis=1))).to_numpy().T


def time_arch() -> str:
    """Times the backtest's GJR-GARCH forecasts alone, with `arch`: no files, tests or start-up."""
    from arch import arch_model

    def replay(returns: np.ndarray) -> None:
        for start in range(250, len(returns), 250):
            model = arch_model(
                100 * returns[: start + 249], mean="zero", o=1, dist="t", rescale=False
            )
            fit = model.fit(disp="off", last_obs=start, show_warning=False)
            forecast = fit.forecast(
                horizon=10, start=start - 1, method="bootstrap", simulations=4000
            )
            paths = np.asarray(forecast.simulations.values)
            totals = np.stack([paths[..., 0], paths.sum(axis=2)])
            lowest = np.expm1(np.sort(totals)[..., :100] / 100)
            for count in (40, 100):
                np.stack([lowest[..., count - 1], lowest[..., :count].mean(axis=-1)])

    rows = _make_backtest_returns()
    seconds = measure_seconds(lambda: list(map(replay, rows[:ARCH_SERIES_COUNT])))
    return (
        f"{ARCH_SERIES_COUNT} series: {seconds:.1f} s, so {len(rows)} series: "
        f"{seconds * len(rows) / ARCH_SERIES_COUNT:.0f} s"
    )


def time_garch() -> str:
    """Times the work of the case `arch` with the backtest's own GJR-GARCH."""
    from exf_jax.evaluation.risk_backtest.baselines import fit_garch_models

    rows = _make_backtest_returns()
    padded = np.pad(rows, ((0, 0), (510, 0)), constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 511, axis=1)

    def replay() -> None:
        for start in range(250, rows.shape[1], 250):
            for model, returns in zip(fit_garch_models(rows[:, :start]), windows, strict=True):
                assert model is not None
                model.forecast(returns[start - 1 : start + 249], (1, 10), (0.975, 0.99))

    return f"{len(rows)} series: {measure_seconds(replay):.1f} s"


def time_adapters() -> str:
    """Times each adapter on 1,000 series of 512 steps, beside `predict`: the median of 3 calls."""
    import exf_jax
    from exf_jax.integrations.gluonts import ExfPredictor
    from exf_jax.integrations.skfolio import ExfPrior
    from exf_jax.integrations.sktime import ExfForecaster

    model, prices = exf_jax.from_pretrained(), make_prices(1000, 512)
    values, returns = np.ascontiguousarray(prices.to_numpy().T), prices.pct_change()[1:]
    panel = prices.reset_index(drop=True).unstack().to_frame("y")
    dataset = [{"start": pd.Period("2023-01-01", "D"), "target": row} for row in values]
    forecaster = ExfForecaster(model).fit(panel)
    calls: dict[str, Callable[[], object]] = {
        "predict": lambda: model.predict(values, 10),
        "sktime fit": lambda: forecaster.fit(panel),
        "sktime predict_quantiles": lambda: forecaster.predict_quantiles(list(range(1, 11))),
        "GluonTS predict": lambda: list(ExfPredictor(10, model).predict(dataset)),
        "skfolio fit": lambda: ExfPrior(model=model).fit(returns),
    }
    rounds = [[measure_seconds(call) for call in calls.values()] for _ in range(4)]
    medians = np.median(rounds[1:], axis=0)
    return "; ".join(
        f"{name} {seconds:.3f} s ({seconds / medians[0]:.2f}x)"
        for name, seconds in zip(calls, medians, strict=True)
    )


CASES: dict[str, Callable[[], str]] = {
    "paths": partial(time_paths, 500, 10_000),
    "more-paths": partial(time_paths, 500, 100_000),
    "more-assets": partial(time_paths, 5000, 10_000),
    "report": time_command,
    "large-report": partial(time_command, asset_count=500),
    "backtest": partial(time_command, "--backtest"),
    "garch": time_garch,
    "arch": time_arch,
    "adapters": time_adapters,
}


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    names = parser.parse_args().cases
    if unknown := set(names) - set(CASES):
        parser.error(f"no case is named {min(unknown)}")
    if len(names) == 1:
        print(f"{names[0]}: {CASES[names[0]]()}", flush=True)
        return
    for name in names:
        subprocess.run([sys.executable, "-m", "experiments.time_risk", name], check=True)


if __name__ == "__main__":
    main()
