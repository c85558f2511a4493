"""The unit of training data: a shard holds one set of windows for each shape bucket."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int32


class Bucket(NamedTuple):
    """A fixed array shape, to which shorter windows are padded with NaN."""

    context: int
    horizon: int
    rows: int
    grouped: bool = False


class Windows(NamedTuple):
    """One bucket's rows. NaN marks a missing value in `context`, and an unscored one in `target`.

    `target` holds one or more continuations of each context, all from the same process.
    Only a grouped bucket has `group_ids`, which lie in [0, rows), and `future_covariates`.
    """

    context: Float32[np.ndarray, "*shards rows context"]
    target: Float32[np.ndarray, "*shards rows futures horizon"]
    group_ids: Int32[np.ndarray, "*shards rows"] | None = None
    future_covariates: Float32[np.ndarray, "*shards rows horizon"] | None = None

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Windows":
        """Applies `function` to each array that is not None."""
        context, target, *optional = self
        mapped = [None if array is None else function(array) for array in optional]
        return Windows(function(context), function(target), *mapped)


Shard = tuple[Windows, ...]
