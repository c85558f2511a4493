"""Changes the prior: heavier tails for shares, and a new kind of series with frequent crashes.

python -m data_gen --config=experiments/examples/custom_prior.py --kind=crash --plot=crash.png
python -m experiments.train --config=experiments/examples/custom_prior.py --workdir=runs/prior
"""

from ml_collections import ConfigDict

from data_gen.prior import get_prior, lognormal, normal
from experiments.configs import quick


def get_config() -> ConfigDict:
    prior = get_prior("v2")
    prior["kinds"]["equity"]["tail"] = lognormal(1 / 4, 0.2)
    crash = {
        "jump_rate": lognormal(1, 0.3),
        "jump_size": lognormal(1, 0.3),
        "jump_bias": normal(-1),
    }
    prior["kinds"]["crash"] = prior["kinds"]["equity"] | crash
    prior["mixture"]["crash"] = (0, 10, 10, 0, 0, 0)  # From hourly to annual.

    config = quick.get_config()
    config.corpus.prior = prior
    return config
