"""The prior of the financial generator, as plain data that a config holds and can override."""

import copy
from typing import Any

from data_gen.prior import v1, v2
from data_gen.prior.distributions import lognormal, normal

__all__ = ["PRIOR_NAMES", "get_prior", "lognormal", "normal"]

_PRIORS = {"v1": v1.PRIOR, "v2": v2.PRIOR}
PRIOR_NAMES = tuple(_PRIORS)


def get_prior(name: str = "v1") -> dict[str, Any]:
    """Returns a copy of a built-in prior, for `config.corpus.prior`.

    Args:
        name: "v1", the default of `Corpus`, or the wider "v2".

    Returns:
        A nested dict of strings, numbers and tuples. docs/generator.md lists its keys.

    Raises:
        ValueError: If `name` is not in `PRIOR_NAMES`.
    """
    if name not in _PRIORS:
        raise ValueError(f"unknown prior {name!r}: expected one of {', '.join(PRIOR_NAMES)}")
    return copy.deepcopy(_PRIORS[name])
