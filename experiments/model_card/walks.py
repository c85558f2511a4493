"""Bands and barrier probabilities on Gaussian random walks, whose true values are known."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from exf_jax.forecasting import Forecaster
from experiments.markdown import format_table

WALK_COUNT, CONTEXT_LENGTH = 512, 260
TRUE_WIDTH = 2 * ndtri(0.9)
START_LEVEL = 1000  # Near zero, a step would be a large relative move, and be cleaned.
DAILY_VOLATILITY, BARRIER_HORIZON = 0.01, 10
BARRIERS = (-0.01, -0.03, -0.05, -0.08)


def format_tables(model: Forecaster) -> str:
    """Returns the tables of band widths and of barrier probabilities."""
    return f"{_format_band_widths(model)}\n\n{_format_barrier_probabilities(model)}"


def _format_barrier_probabilities(model: Forecaster) -> str:
    rng = np.random.default_rng(0)
    prices = np.exp(DAILY_VOLATILITY * rng.standard_normal((64, CONTEXT_LENGTH)).cumsum(axis=1))
    paths = np.log(model.sample_paths(prices, BARRIER_HORIZON, 4000) / prices[:, -1:])
    walks = DAILY_VOLATILITY * rng.standard_normal((100_000, BARRIER_HORIZON)).cumsum(axis=1)
    rows = (
        (f"{barrier:.0%}", *(f"{np.mean(x.min(axis=-1) <= barrier):.1%}" for x in (paths, walks)))
        for barrier in BARRIERS
    )
    return format_table([f"Barrier within {BARRIER_HORIZON} days", "Sample paths", "True"], rows)


def _format_band_widths(model: Forecaster) -> str:
    """Returns the band's median width in each case, over the true width on a plain walk."""
    rng = np.random.default_rng(0)
    changes = rng.standard_normal((WALK_COUNT, CONTEXT_LENGTH))
    ages = np.arange(CONTEXT_LENGTH)[::-1]
    walks = START_LEVEL + changes.cumsum(axis=1)

    def format_width(series: Float[np.ndarray, "rows time"], step: int = 1) -> str:
        low, high = model.interval(series, step)
        return f"{np.median((high - low)[:, -1]) / (TRUE_WIDTH * step**0.5):.2f}"

    far_step = model.max_horizon or CONTEXT_LENGTH
    volatile_walks = START_LEVEL + np.where(ages < 20, 3 * changes, changes).cumsum(axis=1)
    rows = [
        ("Step 1", format_width(walks)),
        (f"Step {far_step}", format_width(walks, far_step)),
        (f"Step {far_step}, from 10 values", format_width(walks[:, :10], far_step)),
        ("Step 1, after 20 steps of tripled volatility", format_width(volatile_walks)),
        ("Step 1, with the last 7 values missing", format_width(np.where(ages < 7, np.nan, walks))),
    ]
    return format_table(["Gaussian walks of 260 values", "Width of the 80% band"], rows)
