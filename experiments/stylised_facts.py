"""Compares statistics of generated series with those of real panels, on equally long windows."""

from pathlib import Path

import numpy as np
import typer
from jaxtyping import Float
from scipy import stats

from data_gen.financial.compose import simulate_series
from data_gen.financial.parameters import INDEX, Quote
from data_gen.financial.process import Process
from data_gen.financial.timeline import Timeline
from data_gen.frequencies import FREQUENCIES, STEPS_PER_YEAR
from data_gen.prior import PRIOR_NAMES, get_prior
from data_gen.prior.sampling import PriorSampler
from exf_jax.errors import UserError, report_user_errors
from exf_jax.tables import load_table

WINDOW_COUNT = 2000
# The window length, and the lag of the variance ratio, in steps.
WINDOW_SHAPES = {
    "daily": (1040, 65),
    "weekly": (260, 13),
    "monthly": (120, 12),
    "quarterly": (60, 4),
    "annual": (30, 5),
}
COLUMNS = ("Drift", "Kurtosis", "Lag 1", "Variance ratio", "Clustering", "Volatility memory")

Windows = Float[np.ndarray, "windows steps"]


def compute_statistics(levels: Windows, frequency: str) -> list[float]:
    """Returns the median over windows of each of `COLUMNS`, on log changes of positive windows."""
    is_positive = (levels > 0).all(axis=1, keepdims=True)
    levels = np.where(is_positive, np.log(np.abs(levels) + 1e-300), levels)
    levels = levels[np.diff(levels).std(axis=1) > 0]
    changes, steps_per_year = np.diff(levels), STEPS_PER_YEAR[frequency]
    lag = WINDOW_SHAPES[frequency][1]
    magnitudes = np.abs(changes - np.median(changes, axis=1, keepdims=True))
    values = (
        changes.mean(axis=1) / changes.std(axis=1) * steps_per_year**0.5,
        stats.kurtosis(changes, axis=1),
        _compute_autocorrelation(changes, 1),
        (levels[:, lag:] - levels[:, :-lag]).var(axis=1) / lag / changes.var(axis=1),
        _compute_autocorrelation(magnitudes, 1),
        _compute_autocorrelation(magnitudes, max(2, steps_per_year // 12)),
    )
    return [float(np.nanmedian(value)) for value in values]


def _compute_autocorrelation(values: Windows, lag: int) -> Float[np.ndarray, " windows"]:
    centred = values - values.mean(axis=1, keepdims=True)
    return (centred[:, lag:] * centred[:, :-lag]).mean(axis=1) / (centred.var(axis=1) + 1e-300)


def _sample_real_windows(rng: np.random.Generator, path: str) -> tuple[Windows, str]:
    table = load_table(path)
    if table.frequency not in WINDOW_SHAPES:
        raise UserError(f"{path} is {table.frequency}: expected {', '.join(WINDOW_SHAPES)}")
    length = WINDOW_SHAPES[table.frequency][0]
    observed = [series.values[np.isfinite(series.values)] for series in table.series]
    observed = [values for values in observed if len(values) >= length]
    if not observed:
        raise UserError(f"{path} has no series of {length} values")
    selected = [observed[index] for index in rng.integers(len(observed), size=WINDOW_COUNT)]
    windows = [values[rng.integers(len(values) - length + 1) :][:length] for values in selected]
    return np.array(windows), table.frequency


def _generate_windows(
    rng: np.random.Generator, sampler: PriorSampler, kind_names: list[str], frequency: str
) -> Windows:
    frequencies = np.full(WINDOW_COUNT, FREQUENCIES.index(frequency))
    kinds = sampler.sample_kinds(rng, frequencies, kind_names)
    matrix = sampler.sample_parameters(rng, kinds, frequencies)
    matrix = matrix[:, matrix[INDEX["quote"], :, 0] != Quote.RETURN]
    process = Process(rng, Timeline(WINDOW_SHAPES[frequency][0]), matrix)
    return simulate_series(process).values.astype(np.float64)


def main(comparisons: list[str], prior: str = "v2") -> None:
    """Prints a Markdown table. Each comparison is FILE=KIND,KIND...: a panel and its kinds."""
    if prior not in PRIOR_NAMES:
        raise UserError(f"--prior is {prior!r}: expected {' or '.join(PRIOR_NAMES)}")
    rng, sampler = np.random.default_rng(0), PriorSampler(get_prior(prior))
    print(f"| Series | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 1)}")
    for comparison in comparisons:
        path, _, kinds = comparison.rpartition("=")
        if not path or not set(kinds.split(",")) <= set(sampler.kind_names):
            raise UserError(
                f"{comparison}: expected FILE=KIND, from {', '.join(sampler.kind_names)}"
            )
        real, frequency = _sample_real_windows(rng, path)
        generated = _generate_windows(rng, sampler, kinds.split(","), frequency)
        statistics = (compute_statistics(windows, frequency) for windows in (real, generated))
        cells = (f"{first:.2f} / {second:.2f}" for first, second in zip(*statistics, strict=True))
        print(f"| {Path(path).stem} | {' | '.join(cells)} |")


if __name__ == "__main__":
    with report_user_errors():
        typer.run(main)
