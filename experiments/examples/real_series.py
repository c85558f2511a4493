"""Draws half of the windows from real series, which `exf convert` has written to `series_store`.

exf convert prices.csv more_prices/ --until 2019-12-31 --output series_store
python -m experiments.train --config=experiments/examples/real_series.py --workdir=runs/real
"""

from ml_collections import ConfigDict

from experiments.configs import quick


def get_config() -> ConfigDict:
    config = quick.get_config()
    config.corpus.sources = {"prices": {"share": 0.5, "path": "series_store"}}
    return config
