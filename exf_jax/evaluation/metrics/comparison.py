"""The test of each model against the random walk, on which the ranking and the verdict rest."""

from typing import Any, Literal, NamedTuple

import pandas as pd

from exf_jax.evaluation.metrics.summary import select_primary_frequency, summarize_cells

Comparison = Literal["better", "no better", "worse"]
COMPARISONS: tuple[Comparison, ...] = ("better", "no better", "worse")
_ROUNDING_TOLERANCE = 1e-9


class RandomWalkTest(NamedTuple):
    """The result of the test for one model.

    Attributes:
        comparison: The model's loss, compared with the random walk's.
        is_nearest_only: Whether the model is worse at the nearest horizon, but not overall.
    """

    comparison: Comparison
    is_nearest_only: bool = False


def compare_with_margin(gain: float, margin: float) -> Comparison:
    """Returns "no better" unless the interval `gain ± margin` exists and excludes zero."""
    if not abs(gain) > margin + _ROUNDING_TOLERANCE:
        return "no better"
    return "better" if gain > 0 else "worse"


def compare_skill(row: Any) -> Comparison:
    """Compares a loss ratio, which has the attributes `value` and `margin`, with 1."""
    return compare_with_margin(1 - row.value, row.margin)


def select_nearest_horizon(cells: pd.DataFrame) -> pd.DataFrame:
    """Returns the cells of the most powerful test: the first horizon of the highest frequency."""
    cells = select_primary_frequency(cells)
    return cells[cells["horizon"] == cells["horizon"].min()]


def compare_with_random_walk(cells: pd.DataFrame) -> dict[str, RandomWalkTest]:
    """Tests each model's `skill`, or its `median_skill` if it has no deciles.

    Args:
        cells: Rows of `Evaluation.cells`.

    Returns:
        Each model's result. A model is worse if it is so overall or at the nearest horizon.
    """
    has_deciles = cells["model"].isin(cells.loc[cells["metric"] == "skill", "model"])
    cells = cells[cells["metric"] == has_deciles.map({True: "skill", False: "median_skill"})]
    tests = {
        row.model: RandomWalkTest(compare_skill(row)) for row in summarize_cells(cells).itertuples()
    }
    for row in summarize_cells(select_nearest_horizon(cells)).itertuples():
        if compare_skill(row) == "worse" and tests[row.model].comparison != "worse":
            tests[row.model] = RandomWalkTest("worse", is_nearest_only=True)
    return tests
