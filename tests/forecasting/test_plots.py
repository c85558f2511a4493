import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from exf_jax import UserError, fan_chart
from exf_jax.model import ModelConfig

LEVELS = ModelConfig().quantiles
FORECAST = 10 + np.outer(np.subtract(LEVELS, 0.5), np.arange(1, 6))
HISTORY = np.array([9, np.nan, 11, 10])


def get_artists(figure):
    artists, labels = figure.axes[0].get_legend_handles_labels()
    return dict(zip(labels, artists, strict=True))


def test_bands_are_drawn_at_the_levels_that_they_name():
    artists = get_artists(fan_chart(HISTORY, FORECAST, LEVELS, actual=[10, 12]))
    for label, half_width in (("98% band", 2.45), ("80% band", 2), ("50% band", 1.25)):
        assert artists[label].get_paths()[0].vertices[:, 1].max() == pytest.approx(10 + half_width)
    assert artists["median"].get_xydata().tolist() == [[step, 10] for step in range(6)]
    assert artists["actual"].get_xydata().tolist() == [[1, 10], [2, 12]]


def test_only_bands_within_the_levels_are_get_artists():
    assert list(get_artists(fan_chart(HISTORY, FORECAST[[2, 10, 18]], [0.1, 0.5, 0.9]))) == [
        "history",
        "80% band",
        "50% band",
        "median",
    ]
    assert list(get_artists(fan_chart(HISTORY, FORECAST[:1], [0.01]))) == ["history", "level 0.01"]


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024", periods=4, tz="Asia/Seoul"),
        pd.period_range("2024", periods=4, freq="D"),
    ],
)
def test_a_dated_series_is_drawn_against_its_dates_oldest_first(index):
    artists = get_artists(fan_chart(pd.Series(HISTORY, index)[::-1], FORECAST, LEVELS))
    np.testing.assert_array_equal(artists["history"].get_ydata(), HISTORY)
    assert artists["median"].get_xdata()[-1] == np.datetime64("2024-01-09")


def test_a_title_stays_text_on_the_callers_axes():
    figure = Figure(figsize=(3, 2))
    title = r"US$ \nonsense{ C$"
    assert fan_chart(HISTORY, FORECAST, LEVELS, title=title, ax=figure.add_subplot()) is figure
    figure.savefig(svg := io.StringIO(), format="svg")
    assert title in svg.getvalue()


def test_a_batch_of_forecasts_is_rejected():
    with pytest.raises(UserError, match="one series at a time"):
        fan_chart(HISTORY, FORECAST[None], LEVELS)
