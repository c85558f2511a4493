"""Partitions a bucket's rows into groups, and simulates related processes for their members."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from data_gen.financial import cross_series
from data_gen.financial.compose import Simulation, simulate_series
from data_gen.financial.observation import BAR_FIELDS
from data_gen.financial.parameters import INDEX, ParameterMatrix, Quote
from data_gen.financial.process import Process
from data_gen.financial.timeline import Timeline
from data_gen.prior.sampling import GROUP_TYPES, Indices, PriorSampler

UNGROUPED = -1
FULL_BAR_SHARE = 0.7
NEGATIVE_COVARIATE_SHARE = 0.25
# The share of regression drivers that have their target's kind and parameters.
SAME_KIND_DRIVER_SHARE = 0.5

_FACTOR_TYPES = ("factor", "lead_lag", "cointegrated", "covariate")


class GroupLayout(NamedTuple):
    """The assignment of rows to groups. The rows of a group are consecutive."""

    leader: Int[np.ndarray, " rows"]  # The first row of the row's group.
    group_type: Int[np.ndarray, " rows"]  # An index into `GROUP_TYPES`, or `UNGROUPED`.

    @property
    def position(self) -> Int[np.ndarray, " rows"]:
        """The index of each row within its group."""
        return np.arange(len(self.leader)) - self.leader

    def has_type(self, *names: str) -> Bool[np.ndarray, " rows"]:
        return np.array([*(name in names for name in GROUP_TYPES), False])[self.group_type]

    def select_rows(self, mask: Bool[np.ndarray, " rows"]) -> "GroupLayout":
        """Returns the layout of the rows in `mask`, which must not split a group."""
        return GroupLayout((np.cumsum(mask) - 1)[self.leader[mask]], self.group_type[mask])


def sample_layout(
    rng: np.random.Generator,
    prior: PriorSampler,
    row_count: int,
    copy_count: int,
    grouped_share: float,
    group_types: Sequence[str] = GROUP_TYPES,
) -> GroupLayout:
    """Samples the groups of `copy_count` concatenated buckets. No group spans two buckets.

    Args:
        rng: The random generator.
        prior: Supplies the weight and the size range of each group type.
        row_count: Rows per bucket.
        copy_count: Number of buckets.
        grouped_share: Expected share of rows that are in a group.
        group_types: Restricts the groups to these types.

    Returns:
        The layout of `row_count * copy_count` rows.
    """
    total = row_count * copy_count
    layout = GroupLayout(np.arange(total), np.full(total, UNGROUPED))
    weight, min_size, max_size = prior.groups.T
    weight = weight * [name in group_types for name in GROUP_TYPES]
    if not grouped_share or not weight.any():
        return layout
    types = rng.choice(len(GROUP_TYPES), total, p=weight / weight.sum())
    sizes = np.exp(rng.uniform(np.log(min_size[types]), np.log(max_size[types] + 1))).astype(int)
    is_full_bar = (types == GROUP_TYPES.index("bars")) & (rng.random(total) < FULL_BAR_SHARE)
    sizes[is_full_bar] = len(BAR_FIELDS)
    # A group takes several rows, so it starts with a probability below `grouped_share`.
    probability = grouped_share / (grouped_share + (1 - grouped_share) * sizes.mean())
    candidate_sizes = np.where(rng.random(total) < probability, sizes, 1).tolist()
    row = 0
    while row < total:
        size = min(candidate_sizes[row], row_count - row % row_count)
        if size > 1:
            layout.leader[row : row + size], layout.group_type[row : row + size] = row, types[row]
        row += size
    return layout


def sample_group_parameters(
    rng: np.random.Generator,
    prior: PriorSampler,
    layout: GroupLayout,
    frequency: Indices,
    context_length: Indices | int = 0,
    kind_names: Sequence[str] | None = None,
) -> tuple[Indices, ParameterMatrix]:
    """Samples each row's kind and parameters. Related rows start from those of their leader.

    Args:
        rng: The random generator.
        prior: The prior.
        layout: The groups.
        frequency: Each row's index into `FREQUENCIES`.
        context_length: Each row's context length.
        kind_names: Restricts the kinds to these.

    Returns:
        The indices into `prior.kind_names`, and the parameters.
    """
    kind = prior.sample_kinds(rng, frequency, kind_names, context_length)
    if np.all(layout.group_type == UNGROUPED):
        return kind, prior.sample_parameters(rng, kind, frequency)
    is_bar, is_follower = layout.has_type("bars"), layout.position > 0
    kind[is_bar] = prior.sample_kinds(rng, frequency[is_bar], kind_names or prior.traded_kinds)
    matrix = prior.sample_parameters(rng, kind, frequency)
    matrix[INDEX["averaged"], is_bar], matrix[INDEX["quote"], is_bar] = 0, Quote.EXPONENTIAL

    is_driver = layout.has_type("regression") & is_follower
    is_same_kind = is_driver & (rng.random(len(kind)) < SAME_KIND_DRIVER_SHARE)
    rows = np.flatnonzero(layout.has_type(*_FACTOR_TYPES) | is_same_kind)
    kind[rows], matrix[:, rows] = kind[layout.leader[rows]], matrix[:, layout.leader[rows]]
    matrix[INDEX["volatility"], rows] *= np.exp(0.2 * rng.standard_normal((len(rows), 1)))
    rows = np.flatnonzero(layout.has_type(*_FACTOR_TYPES) | is_driver)
    prior.sample_relations(rng, matrix, rows, layout.group_type[rows])
    matrix[INDEX["lag"], ~is_follower] = 0
    is_negative = rng.random(len(kind)) < NEGATIVE_COVARIATE_SHARE
    matrix[INDEX["loading"], layout.has_type("covariate") & is_follower & is_negative] *= -1
    return kind, matrix


def simulate_groups(
    rng: np.random.Generator, timeline: Timeline, layout: GroupLayout, matrix: ParameterMatrix
) -> Simulation:
    """Simulates every row.

    Args:
        rng: The random generator.
        timeline: The column layout.
        layout: The groups. In one of bars, the rows are the `BAR_FIELDS` of the leader. In a
            regression, the leader is the target and the other rows are its drivers.
        matrix: The parameters.

    Returns:
        The simulation, whose `values` have a row for each row of `layout`.
    """
    process = Process(rng, timeline, matrix)
    simulation = simulate_series(process, layout.leader)
    rows = np.flatnonzero(layout.has_type("bars"))
    if len(rows):
        securities, security_index = np.unique(layout.leader[rows], return_inverse=True)
        bars = simulation.simulate_bars(securities)
        simulation.values[rows] = bars[layout.position[rows], security_index]
    rows = np.flatnonzero(layout.has_type("regression") & (layout.position > 0))
    if len(rows):
        cross_series.add_driver_effects(process, rows, layout.leader[rows], simulation.values)
    return simulation
