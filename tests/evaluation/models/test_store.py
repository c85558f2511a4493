import os
import sqlite3

import numpy as np
import pandas as pd
import pytest

import exf_jax
from exf_jax.evaluation import Model, Panel, Request
from exf_jax.evaluation.models import baselines
from exf_jax.evaluation.models.checkpoint import wrap_forecaster
from exf_jax.evaluation.models.store import ForecastStore, compute_window_keys
from exf_jax.forecasting import preprocessing


class CountingModel:
    """Counts the windows that it forecasts, and is interrupted after `window_limit` of them."""

    def __init__(self, key="counter", window_limit=np.inf):
        self.window_count, self.window_limit = 0, window_limit
        self.model = Model("counter", self.predict, key=key, batch_size=16)

    def predict(self, request):
        if self.window_count >= self.window_limit:
            raise KeyboardInterrupt
        self.window_count += len(request.contexts)
        return baselines.predict_drift(request)


@pytest.fixture
def panel(make_prices):
    return Panel("p", make_prices(24, 5), "weekly")


def make_records(start, count):
    return {str(index).encode(): bytes(1000) for index in range(start, start + count)}


def test_interrupted_run_resumes_without_repeating_a_window(panel, run_evaluation, tmp_path):
    interrupted, resumed, repeated = (
        CountingModel(window_limit=32),
        CountingModel(),
        CountingModel(),
    )
    with pytest.raises(KeyboardInterrupt):
        run_evaluation(panel, interrupted.model, store=tmp_path)
    first = run_evaluation(panel, resumed.model, store=tmp_path)
    second = run_evaluation(panel, repeated.model, store=tmp_path)
    assert interrupted.window_count + resumed.window_count == first.panels["windows"].sum()
    assert repeated.window_count == 0
    pd.testing.assert_frame_equal(first.cells, second.cells)


def test_other_data_or_another_model_is_a_cache_miss(panel, run_evaluation, tmp_path):
    total = run_evaluation(panel, CountingModel().model, store=tmp_path).panels["windows"].sum()
    other_model, other_data = CountingModel("other"), CountingModel()
    run_evaluation(panel, other_model.model, store=tmp_path)
    panel.frame.iloc[0, 0] += 1
    run_evaluation(panel, other_data.model, store=tmp_path)
    assert (other_model.window_count, other_data.window_count) == (total, 1)


def test_window_key_depends_on_the_preprocessing_options():
    requests = [
        Request(np.ones((1, 3)), 1, preprocess=preprocess, may_be_price=may_be_price)
        for preprocess, may_be_price in ((False, False), (True, False), (True, True))
    ]
    assert len({compute_window_keys(request, False)[0] for request in requests}) == 3


def test_checkpoint_key_depends_on_the_weights_and_the_preprocessing_code(monkeypatch, tmp_path):
    model = exf_jax.from_pretrained("tests/reference/standard")
    changed = exf_jax.Forecaster(
        model.config, model.params | {"register": model.params["register"] + 1}
    )
    keys = [wrap_forecaster(forecaster, "m").key for forecaster in (model, model, changed)]
    (tmp_path / "__init__.py").write_text("THRESHOLD = 0.4")
    monkeypatch.setattr(preprocessing, "__file__", str(tmp_path / "__init__.py"))
    assert keys[0] == keys[1]
    assert len({*keys, wrap_forecaster(model, "m").key}) == 3


@pytest.mark.parametrize("fault", ["corrupt file", "unwritable directory", "full disk"])
def test_store_error_is_a_note_and_changes_no_score(
    panel, run_evaluation, tmp_path, monkeypatch, fault
):
    expected = run_evaluation(panel, CountingModel().model, store=tmp_path / "valid").cells
    directory = tmp_path
    (tmp_path / "counter.v1.sqlite").write_text("not a database" * 20)
    if fault == "unwritable directory":
        directory = tmp_path / "counter.v1.sqlite" / "cache"
    elif fault == "full disk":
        directory, connect = tmp_path / "full", sqlite3.connect

        def connect_with_quota(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.execute("PRAGMA max_page_count = 8")
            return connection

        monkeypatch.setattr(sqlite3, "connect", connect_with_quota)
    result = run_evaluation(panel, CountingModel().model, store=directory)
    pd.testing.assert_frame_equal(result.cells, expected)
    assert "forecasts were not stored" in result.notes[-1]


def test_least_recently_used_model_is_evicted_and_other_files_are_kept(tmp_path):
    store, user_file = ForecastStore(tmp_path, max_bytes=300_000), tmp_path / "mine.v1.sqlite"
    user_file.write_bytes(bytes(400_000))
    os.utime(user_file, (0, 0))
    for timestamp, key in enumerate("ab", start=1):
        store.write(key, make_records(0, 100))
        os.utime(tmp_path / f"{key}.v1.sqlite", (timestamp, timestamp))
    assert store.read("a", [b"0"])
    store.write("c", make_records(0, 100))
    assert sorted(path.name.partition(".")[0] for path in tmp_path.iterdir()) == ["a", "c", "mine"]


def test_one_model_stays_within_the_limit_and_keeps_its_newest_records(tmp_path):
    store = ForecastStore(tmp_path, max_bytes=200_000)
    for start in range(0, 500, 50):
        store.write("a", make_records(start, 50))
    assert (tmp_path / "a.v1.sqlite").stat().st_size <= 200_000
    assert list(store.read("a", [b"0", b"499"])) == [b"499"]
