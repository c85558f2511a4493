import numpy as np
import pandas as pd
import pytest

import exf_jax
from exf_jax.evaluation import Model, Panel
from exf_jax.evaluation.data.tasks import Task
from exf_jax.evaluation.evaluator import Evaluator


@pytest.fixture(scope="session")
def make_prices():
    """Returns a factory of geometric random walks, whose optimal median is the last price."""

    def make_frame(step_count=300, series_count=6, frequency="W-FRI", seed=0):
        returns = np.random.default_rng(seed).normal(0, 0.02, (step_count, series_count))
        index = pd.date_range("2000-01-01", periods=step_count, freq=frequency, name="date")
        return pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), index).add_prefix("S")

    return make_frame


@pytest.fixture(scope="session")
def run_evaluation():
    """Returns `evaluate` without the bundled model and the store."""

    def call_evaluate(data, models=None, **options):
        return exf_jax.evaluate(data, models, **{"bundled": False, "store": False} | options)

    return call_evaluate


@pytest.fixture(scope="session")
def score_rows():
    """Returns a function that scores a model on literal rows, with one origin per row."""

    def compute_cells(predict, rows, context_length, horizons, signed=()):
        panel = Panel("literal", pd.DataFrame(np.array(rows, float).T), "annual", signed=signed)
        columns, origins = np.arange(len(rows)), np.array([context_length - 1])
        evaluator = Evaluator([Model("model", predict)])
        evaluator.run_tasks([Task(panel, "standard", context_length, horizons, columns, origins)])
        return evaluator.build_cells().set_index(["metric", "horizon", "change_period"])["value"]

    return compute_cells
