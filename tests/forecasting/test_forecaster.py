import warnings

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from exf_jax import Forecaster, UserError
from exf_jax.forecasting import PreprocessingWarning, batching, unusable

SERIES = st.lists(st.floats(-1e12, 1e12) | st.just(np.nan), min_size=2, max_size=128).filter(
    lambda values: np.isfinite(values).sum() >= 2
)
pytestmark = pytest.mark.slow

WALK = np.random.default_rng(1).normal(size=60).cumsum()


def test_without_preprocessing_predict_is_the_reference_forecast_sorted(model, reference_directory):
    cases = load_file(reference_directory / "cases.safetensors")
    series, ids = cases["grouped.series"], cases["grouped.group_ids"]
    for name, future in (("grouped", None), ("covariates", cases["covariates.future"])):
        forecast = model.predict(
            series, 19, [f"g{i}" for i in ids], future, False, preprocess=False
        )
        error = np.abs(forecast - np.sort(cases[f"{name}.quantiles"], axis=1))
        assert (error.max(axis=(1, 2)) < 1e-4 * np.nanstd(series, axis=1)).all()


def test_predict_is_predict_fn_sorted(model, walks):
    bare = model.predict_fn(model.params, walks, horizon=8)
    assert_allclose(model.predict(walks, 8), np.sort(bare, axis=1), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::exf_jax.forecasting.PreprocessingWarning")
@given(SERIES)
def test_any_series_with_gaps_gets_finite_quantiles_that_never_cross(model, values):
    forecast = model.predict(values, 8, quantiles=[0.1, 0.11, 0.25, 0.6, 0.9])
    assert np.isfinite(forecast).all()
    assert (np.diff(forecast, axis=0) >= 0).all()
    assert forecast.min() >= 0 or np.nanmin(values) < 0


def test_a_forecast_is_the_same_alone_and_in_any_batch_and_order(model, monkeypatch):
    monkeypatch.setattr(batching, "_SHAPE_COST", 0)  # Each length takes its own shape.
    rng = np.random.default_rng(0)
    series = [rng.normal(size=length).cumsum() for length in rng.permutation([3, 7, 125, 900] * 2)]
    alone = np.array([model.predict(values, 8) for values in series])
    assert_allclose(model.predict(series, 8), alone, atol=1e-4)
    assert_allclose(model.predict(series[::-1], 8, group_ids=range(8)), alone[::-1], atol=1e-4)


def test_a_group_affects_only_its_members(model, walks):
    alone = model.predict(walks, 8)
    mixed = model.predict(walks, 8, ["a", "b", "c", "a"])
    assert_allclose(mixed[1:3], alone[1:3], rtol=1e-5)
    assert np.abs(mixed[0] - alone[0]).max() > 1e-2


def test_a_shorter_horizon_is_the_start_of_a_longer_one(model):
    assert_allclose(model.predict(WALK, 3), model.predict(WALK, 19)[:, :3], atol=1e-4)


@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-8, 0), (1e12, 0), (1e-3, 1e6), (1, -1e9), (1e250, 0), (1e-250, 0)]
)
def test_the_forecast_is_equivariant_to_scale_and_shift(model, scale, shift):
    transformed = model.predict(WALK * scale + shift, 8, nonnegative=False)
    assert_allclose((transformed - shift) / scale, model.predict(WALK, 8), atol=1e-4)


@pytest.mark.parametrize("level", [0.0, 7.8, -0.1, 1e12 / 3])
def test_a_constant_forecasts_that_constant(model, level):
    assert_array_equal(model.predict([level, np.nan, level, level], 8), np.full((5, 8), level))


def test_the_floor_follows_each_series_whole_history_unless_set(model):
    spiky = np.tile([0.0] * 15 + [50.0], 9)
    once_negative = np.r_[-1, spiky[1:]]
    series = [spiky, once_negative]

    def has_negative_quantile(**options):
        return (model.predict(series, 8, preprocess=False, **options).min(axis=(1, 2)) < 0).tolist()

    assert has_negative_quantile() == [False, True]
    assert has_negative_quantile(nonnegative=False) == [True, True]
    assert has_negative_quantile(nonnegative=[False, True]) == [True, False]


def test_levels_are_matched_with_a_tolerance_or_interpolated(model):
    full = model.predict(WALK, 8)
    selected = model.predict(WALK, 8, quantiles=[np.float32(0.9), 1 - 0.9, 0.6])
    assert_array_equal(selected[:2], full[[4, 0]])
    assert_allclose(selected[2], full[2] + 0.3756 * (full[3] - full[2]), atol=1e-3)
    assert_array_equal(model.point(WALK, 8), full[2])
    assert_array_equal(model.interval(WALK, 8), full[[0, 4]])
    assert_array_equal(model.interval([WALK], 8, 0.5), full[[1, 3], None])


def test_every_container_gives_the_same_forecast(model):
    values = np.array([3, 1, np.nan, 4, 9, 5])
    dated = pd.Series(values, pd.date_range("2024", periods=6))
    expected = model.predict(values, 8)
    for single in (
        [3, 1, None, 4, 9, 5],
        np.ma.masked_equal([3, 1, -99, 4, 9, 5], -99),
        values.astype(np.float32),
        jax.numpy.asarray(values),
        dated.astype("Int64"),
        dated[::-1],
    ):
        assert_array_equal(model.predict(single, 8), expected)
    for collection in (
        [dated],
        {"a": values},
        dated[::-1].to_frame(),
        values[None],
        pd.Series([values]),
    ):
        assert_array_equal(model.predict(collection, 8), expected[None])
    assert model.predict(np.empty((0, 9)), 8).shape == (0, 5, 8)


def test_progress_counts_up_to_the_total(model, walks):
    calls = []
    model.predict(np.tile(walks, (3, 1)), 8, progress=lambda *call: calls.append(call))
    assert calls == [(4, 12), (8, 12), (12, 12)]


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        ([1.0], {}, "the series has fewer than two values"),
        ([], {}, "the series has fewer than two values"),
        ([WALK, [np.nan, 1]], {}, "series 1 has fewer than two"),
        ([WALK, []], {"names": ["A", "B"]}, "series 'B' has fewer than two"),
        ([1, 2] + [np.nan] * 128, {}, "in its last 128 steps"),
        (pd.DataFrame({"A": [1, 2], "B": [1, np.inf]}), {}, "series 'B' holds an infinity"),
        ([-np.inf] + [1, 2] * 100, {}, "holds an infinity"),
        (pd.DataFrame({"id": ["x", "x"], "target": [1, 2]}), {}, "'id' is not.*predict_df"),
        (pd.Series(pd.date_range("2024", periods=3)), {}, "datetime64"),
        (np.ones((2, 3, 4)), {}, r"shape \(2, 3, 4\)"),
        (WALK, {"horizon": 513}, "forecasts 1 to 512 steps"),
        (WALK, {"last_value": "real"}, "choose auto, keep, drop"),
        (WALK, {"horizon": 0}, "horizon is 0"),
        (WALK, {"horizon": 2.5}, "whole number"),
        (WALK, {"quantiles": [0.0005]}, "0.0005 is outside.*0.001 to 0.999"),
        (WALK, {"quantiles": [np.nan]}, "nan is outside"),
        ([WALK, WALK], {"group_ids": [1]}, "one label for each of 2"),
        ([WALK, WALK], {"group_ids": [1, None]}, "missing at index 1"),
        ([WALK, WALK], {"nonnegative": [True]}, "nonnegative"),
        ([WALK, WALK], {"names": ["A"]}, "names has 1"),
        (WALK, {"future_covariates": np.ones(7)}, r"must be \(1, 8\)"),
        (WALK, {"future_covariates": np.full(8, np.inf)}, "infinity in future_covariates"),
    ],
)
def test_invalid_input_raises_a_one_line_error(model, series, options, message):
    with pytest.raises(UserError, match=message) as error:
        model.predict(series, **{"horizon": 8, **options})
    assert "\n" not in str(error.value)


def test_a_band_wider_than_the_models_levels_is_rejected(model):
    with pytest.raises(UserError, match=r"up to 0\.998"):
        model.interval(WALK, 8, coverage=0.999)


def test_unusable_lists_all_that_predict_would_reject():
    assert list(unusable([WALK, [1], WALK, [1, np.inf, 2]], 128)) == [1, 3]


def test_weights_that_overflow_raise_an_error(model):
    overflowing = Forecaster(
        model.config, jax.tree.map(lambda w: np.asarray(w) * 1e20, model.params)
    )
    with pytest.raises(UserError, match="overflows"):
        overflowing.predict(WALK, 8)


def test_int8_is_close_to_float32(model):
    quantized = Forecaster(model.config, model.params, precision="int8").predict(WALK, 8)
    assert 0 < np.abs(quantized - model.predict(WALK, 8)).max() < 0.05 * WALK.std()
    with pytest.raises(UserError, match="choose float32"):
        Forecaster(model.config, model.params, precision="int4")


@pytest.mark.parametrize("library", ["arrow", "polars"])
def test_a_frame_of_any_library_has_a_series_in_each_column(model, walks, library):
    make_frame = pa.table if library == "arrow" else pytest.importorskip("polars").DataFrame
    frame = make_frame(dict(zip("abcd", walks, strict=True)))
    assert_array_equal(model.predict(frame, 8), model.predict(walks, 8))
    with pytest.raises(UserError, match="series 'b' has fewer than two"):
        model.predict(make_frame({"a": [1.0, 2.0], "b": [None, 1.0]}), 8)


def test_tail_levels_lie_outside_the_models_own(model):
    forecast = model.predict(WALK, 8, quantiles=[0.001, 0.05, 0.1, 0.9, 0.999])
    assert (np.diff(forecast, axis=0) > 0).all()
    assert_array_equal(model.interval(WALK, 8, coverage=0.998), forecast[[0, 4]])


def test_corrections_index_the_callers_series_and_only_predict_warns(model, walks):
    long = np.r_[np.full(70, 100), walks[1]]
    long[150] *= 100
    series = {"clean": walks[0, -30:], "dirty": long}
    with pytest.warns(PreprocessingWarning, match="series 'dirty': .* at index 150 "):
        expected = model.predict(series, 8)
    with warnings.catch_warnings(action="error"):
        report = model.predict_with_report(series, 8, return_contexts=True)
        unprocessed = model.predict(series, 8, preprocess=False)
        assert_array_equal(model.predict(series, 8, clean=False)[1, -1], unprocessed[1, -1])
    assert_array_equal(report.quantiles, expected)
    assert [(c.series, c.index, c.kind) for c in report.corrections] == [(1, 150, "bad_tick")]
    assert_array_equal(report.contexts[0], np.r_[np.full(98, np.nan), walks[0, -30:]])
    assert_array_equal(report.contexts[1], np.where(long > 1000, np.nan, long)[-128:])


def test_an_embedding_ignores_scale_shift_and_the_rest_of_the_batch(model, walks):
    embeddings = model.embed(walks)
    assert embeddings.shape == (4, model.config.d_model)
    assert_allclose(model.embed(1e6 + 1e-3 * walks[2]), embeddings[2], atol=1e-3)
    assert np.abs(embeddings[0] - embeddings[1]).max() > 1e-2


def test_the_padding_cache_follows_the_current_weights(model, monkeypatch):
    scaled_params = jax.tree.map(lambda weights: 0.9 * weights, model.params)
    expected = Forecaster(model.config, scaled_params).predict(WALK, 8)
    monkeypatch.setattr("exf_jax.forecasting.forecaster.LARGE_MODEL_WEIGHTS", 0)
    large = Forecaster(model.config, model.params)
    large.predict(WALK, 8)
    large.params = scaled_params
    assert_allclose(large.predict(WALK, 8), expected, atol=1e-4)
