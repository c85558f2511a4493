import json

import numpy as np
import pandas as pd
import pytest

from exf_jax import UserError
from exf_jax.tables import load_table
from tests.tables.samples import MISREAD_FILES, format_next_times

EXPECTED = json.loads((MISREAD_FILES / "expected.json").read_text(encoding="utf-8"))["files"]


@pytest.mark.parametrize("name", EXPECTED)
def test_each_file_matches_its_specification(name):
    spec, table = EXPECTED[name], load_table(MISREAD_FILES / name)
    assert table.frequency == spec["frequency"].removeprefix("business_")
    for series, (expected_id, facts) in zip(table.series, spec["series"].items(), strict=True):
        assert series.id in (
            expected_id.removeprefix("Letra Fixa/"),
            *spec.get("also_acceptable", ()),
        )
        assert (len(series.values), series.gap_count) == (facts["rows"], facts["missing"])
        assert series.values[-1] == facts["last_value"]
        times = [*series.times[[0, -1]], pd.Timestamp(format_next_times(series, 1)[0])]
        keys = "first_date", "last_date", "first_forecast_date"
        assert times == [pd.Timestamp(facts[key]) for key in keys]


@pytest.mark.parametrize(
    ("name", "last_values"),
    [
        ("analyst_target.csv", {"Close": 102.24}),
        ("etf_styles.csv", {"Growth": 81.27, "Value": 92.37, "Momentum": 93.37, "Quality": 95.81}),
        ("treasury32.csv", {"Close": 110 + 23.5 / 32}),
        ("stray_cell.xlsx", {"Close": 40.757}),
    ],
)
def test_the_expected_columns_are_selected(name, last_values):
    table = load_table(MISREAD_FILES / name)
    assert {series.id: series.values[-1] for series in table.series} == last_values
    assert all(series.kind in ("price", "level") for series in table.series)


def test_a_mistyped_year_is_rejected_with_its_line_and_date():
    with pytest.raises(UserError, match="line 52: '2042-03-12'"):
        load_table(MISREAD_FILES / "typo_year.csv")


def test_a_hole_of_two_years_is_reported_and_spans_its_weekdays():
    table = load_table(MISREAD_FILES / "two_year_hole.csv")
    assert table.series[0].gap_count == np.busday_count("2024-03-26", "2026-03-24")
    assert "no rows between 2024-03-25 and 2026-03-24" in "\n".join(table.describe())
