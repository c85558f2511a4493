"""The result type that every metric returns."""

from typing import NamedTuple

from exf_jax.evaluation.metrics.bootstrap import Bootstrap, Replicates


class MetricKey(NamedTuple):
    """Identifies a score within a task. Its fields are columns of `cells.csv`.

    Attributes:
        tier: "1", "2", "3" or "distribution".
        metric: The metric's name.
        horizon: The number of steps after the origin.
        change_period: The `p` of Eq. 11.
        top_percent: The percentage of assets that a tier 3 portfolio holds.
    """

    tier: str
    metric: str
    horizon: int
    change_period: int = 0
    top_percent: int = 0


class Score(NamedTuple):
    """One metric of one model on one task, with its bootstrap replicates."""

    key: MetricKey
    replicates: Replicates
    bootstrap: Bootstrap
    observation_count: int
