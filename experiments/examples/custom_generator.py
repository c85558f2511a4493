"""Draws 30% of the windows from a generator function.

python -m data_gen --config=experiments/examples/custom_generator.py --source=stock --plot=stock.png
python -m experiments.train --config=experiments/examples/custom_generator.py --workdir=runs/stock
"""

import numpy as np
from ml_collections import ConfigDict

from experiments.configs import quick


def generate_inventory(rng: np.random.Generator, count: int, length: int) -> np.ndarray:
    """Returns stock levels that fall with random demand, and are refilled when empty."""
    demand = rng.gamma(2.0, rng.uniform(0.01, 0.05, (count, 1)), (count, length))
    return (rng.random((count, 1)) - demand.cumsum(axis=1)) % 1


def get_config() -> ConfigDict:
    config = quick.get_config()
    config.corpus.sources = {"stock": {"share": 0.3, "function": f"{__file__}:generate_inventory"}}
    return config
