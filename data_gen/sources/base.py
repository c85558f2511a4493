"""The interface of a source of series other than the financial generator."""

from typing import Any, Protocol

import numpy as np
from jaxtyping import Float

from data_gen.financial.timeline import Timeline

Series = Float[np.ndarray, "rows span"]


class SourceError(ValueError):
    """A source is invalid or has failed. The message is one line that names the source."""


class Source(Protocol):
    """A picklable sampler of series."""

    def sample_series(self, rng: np.random.Generator, row_count: int, timeline: Timeline) -> Series:
        """Samples a context and one continuation per row, as a pure function of the arguments."""

    def verify(self, timelines: list[Timeline]) -> dict[str, Any]:
        """Checks that the source can supply `timelines`, and returns its JSON provenance."""
