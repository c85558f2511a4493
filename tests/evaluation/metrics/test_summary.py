import numpy as np
import pandas as pd
import pytest

from exf_jax.evaluation.metrics.summary import summarize_cells


def summarize_rows(*rows):
    """Summarises `(panel, metric, value, margin)` rows. A panel's initial is its asset class."""
    cells = pd.DataFrame(rows, columns=["panel", "metric", "value", "margin"])
    cells = cells.assign(model="m", frequency="daily", change_period=0, horizon=5)
    cells["asset_class"] = cells["panel"].str[0]
    return summarize_cells(
        cells.assign(difference=cells["value"], difference_margin=cells["margin"])
    )


def test_only_more_asset_classes_narrow_an_interval():
    one_class = summarize_rows(*[(panel, "ic", 0.1, 0.2) for panel in ("a1", "a1", "a2", "a3")])
    four_classes = summarize_rows(*[(panel, "ic", 0.1, 0.2) for panel in "abcd"])
    assert (one_class["margin"].item(), four_classes["margin"].item()) == pytest.approx((0.2, 0.1))


def test_skills_are_averaged_geometrically_with_equal_panel_weights():
    summary = summarize_rows(*[("a", "skill", 0.5, 0.1)] * 3, ("b", "skill", 2.0, 0.1))
    assert summary["value"].item() == pytest.approx(1)


def test_cell_without_an_interval_is_excluded_if_another_has_one():
    assert summarize_rows(("a", "ic", 0.1, 0.2), ("a", "ic", 0.9, np.nan))["value"].item() == 0.1


def test_cells_without_intervals_give_no_interval():
    summary = summarize_rows(("a", "ic", 0.1, np.nan), ("b", "ic", 0.3, np.nan))
    assert summary["value"].item() == pytest.approx(0.2)
    assert np.isnan(summary["margin"].item())
