"""Synthetic prices, and helpers that read them from text."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from exf_jax.tables import load_table

VENDOR_FILES = Path(__file__).parents[1] / "vendor_files"
MISREAD_FILES = Path(__file__).parents[1] / "misread_files"
DIRTY_PRICES = Path(__file__).parents[1] / "dirty_prices"
REFERENCE_MODEL = Path(__file__).parents[1] / "reference" / "standard"

DAYS = pd.bdate_range("2024-01-18", periods=40)


def make_walk(length, seed=0, level=1230.0):
    return (level * np.exp(np.cumsum(np.random.default_rng(seed).normal(0, 0.01, length)))).round(2)


CLOSE = make_walk(len(DAYS))
WIDE = pd.DataFrame({"A": CLOSE, "B": make_walk(40, 1)}, DAYS.rename("date"))
LONG = WIDE.reset_index().melt("date", var_name="id", value_name="target")


def get_values_by_id(table):
    return {series.id: series.values.tolist() for series in table.series}


def load_text(text, encoding="utf-8", **options):
    return load_table(io.BytesIO(text.encode(encoding)), **options)


def load_series(text, **options):
    (series,) = load_text(text, **options).series
    return series


def make_csv(times, header="date,close"):
    return "\n".join([header, *(f"{time},{100 + row}.5" for row, time in enumerate(times))])


def format_next_times(series, count):
    timeline = series.timeline
    future = timeline.to_index(timeline.get_next_timestamps(timeline.timestamps[-1], count))
    return [time.isoformat().removesuffix("T00:00:00") for time in future]
