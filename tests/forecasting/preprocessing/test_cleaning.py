import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from exf_jax.forecasting.preprocessing import clean_prices
from exf_jax.forecasting.preprocessing.collapse import find_collapses


def make_prices(length=260, volatility=0.01, seed=0):
    log_prices = volatility * np.random.default_rng(seed).normal(size=length).cumsum()
    return 100 * np.exp(log_prices - log_prices[-1])


def multiply(prices, start, stop, factor):
    result = prices.copy()
    result[start:stop] *= factor
    return result


def append_returns(prices, returns):
    return np.r_[prices, prices[-1] * np.exp(np.cumsum(returns))]


def clean(values, **options):
    contexts, corrections = clean_prices(np.array([values], float), **options)
    return contexts[0], [(item.kind, item.index, item.count) for item in corrections]


PRICES = make_prices()


@pytest.mark.parametrize("ratio", [1.5, 2, 3, 4, 5, 10, 100, 1 / 2, 1 / 10, 1 / 100])
@pytest.mark.parametrize(("length", "age"), [(260, 5), (260, 200), (16, 6)])
def test_a_split_is_adjusted_by_its_exact_ratio(ratio, length, age):
    prices = make_prices(length, seed=2)
    cleaned, corrections = clean(multiply(prices, 0, -age, ratio))
    assert corrections == [("split", length - age, length - age)]
    assert_allclose(cleaned, prices, rtol=0.02 if ratio > 4 or ratio < 0.25 else 1e-12)


@given(st.integers(1, 248), st.integers(1, 8), st.sampled_from([1e-3, 0.01, 0.1, 0.5, 3, 100]))
def test_a_run_of_bad_ticks_becomes_missing(start, count, factor):
    cleaned, corrections = clean(multiply(PRICES, start, start + count, factor))
    assert corrections == [("bad_tick", start, count)]
    assert_array_equal(cleaned, multiply(PRICES, start, start + count, np.nan))


@given(st.integers(0, 1000), st.sampled_from([0.05, 0.3, 0.5]), st.sampled_from([100, 0.01, 1e6]))
def test_alternating_units_are_converted_to_the_last_one(seed, share, factor):
    is_other_unit = np.random.default_rng(seed).random(260) < share
    is_other_unit[-5:], is_other_unit[[10, 20]], is_other_unit[[9, 11, 19, 21]] = False, True, False
    cleaned, corrections = clean(PRICES * np.where(is_other_unit, factor, 1))
    assert_allclose(cleaned, PRICES)
    assert {kind for kind, *_ in corrections} == {"unit_change"}


def test_errors_beside_gaps_and_each_other_are_all_corrected():
    dirty = multiply(multiply(PRICES, 0, 200, 2), 100, 101, 100)
    dirty[[99, 101, 197, 198, 199]], dirty[[50, 51, 259]] = np.nan, 0
    cleaned, corrections = clean(dirty)
    assert [item[:2] for item in corrections] == [
        ("zero", 50),
        ("bad_tick", 100),
        ("split", 200),
        ("zero", 259),
    ]
    observed = ~np.isnan(cleaned)
    assert observed.sum() == 251
    assert_allclose(cleaned[observed], PRICES[observed])


@pytest.mark.parametrize(
    ("factor", "reading", "is_dropped"),
    [
        (0.1, "auto", True),
        (100, "auto", True),
        (0.6, "auto", False),
        (0.1, "keep", False),
        (0.6, "drop", True),
    ],
)
def test_an_ambiguous_last_value_is_reported_with_either_reading(factor, reading, is_dropped):
    dirty = multiply(PRICES, -1, None, factor)
    cleaned, corrections = clean(dirty, last_value=reading)
    assert ("last_value_dropped" if is_dropped else "last_value_kept", 259, 1) in corrections
    assert_array_equal(cleaned[-1], np.nan if is_dropped else dirty[-1])


NOISE = np.random.default_rng(1).normal(size=260)
REAL_EVENTS = {
    "crash": append_returns(PRICES, [-0.4, 0.09, -0.11, 0.06, -0.05, 0.04]),
    "halving_with_turbulence": append_returns(PRICES, [-0.69, 0.1, -0.15, 0.12, -0.08, 0.05]),
    "devaluation": append_returns(make_prices(volatility=0.002), [0.4, *0.002 * NOISE[:9]]),
    "peg_abandoned": np.r_[[1507.5] * 100, [15000] * 10],
    "gas_spike": append_returns(make_prices(volatility=0.06), [1.43, -1.4, -0.13, 0.01, -0.06]),
    "policy_steps": np.repeat([0.25, 0.5, 1, 2.5, 0.25, 0], 30),
    "noisy_policy_step": np.repeat([0.25, 0.5], 130) + 0.002 * NOISE,
    "jobless_claims": append_returns(make_prices(96, 0.04), [2.4, 0.69, -0.76, -0.38, -0.07]),
    "rate_reaching_zero": np.r_[PRICES / 70, 1, 0.5, 0.3, 0.12, 0.04, 0.01, 0, 0.01, 0.03],
    "indicator": (NOISE > -1.5) * 1.0,
    "annual_peak": make_prices() * np.where(np.arange(260) % 52 == 40, 1.8, 1),
    "volume": np.exp(10 + NOISE),
    "negative_price": np.r_[PRICES, -37, 10, 12],
}


@pytest.mark.parametrize("name", REAL_EVENTS)
def test_a_real_event_is_unchanged(name):
    cleaned, corrections = clean(REAL_EVENTS[name])
    assert corrections == []
    assert_array_equal(cleaned, REAL_EVENTS[name])


@pytest.mark.parametrize("length", [8, 30, 512])
def test_heavy_tailed_walks_are_unchanged(length):
    prices = np.exp(0.015 * np.random.default_rng(0).standard_t(4, (300, length)).cumsum(axis=1))
    assert clean_prices(prices).corrections == []


def test_cleaning_can_be_disabled_for_one_row():
    dirty = np.tile(multiply(PRICES, 9, 10, 100), (2, 1))
    corrections = clean_prices(dirty, np.array([False, True])).corrections
    assert [(item.series, item.value) for item in corrections] == [(1, dirty[1, 9])]


def test_only_a_sustained_fall_of_a_price_is_a_collapse():
    steps = np.arange(260)
    rows = [
        PRICES * np.exp(np.linspace(3, 0, 260)),
        PRICES * np.where(abs(steps - 100) < 2, 10, 1),
        np.exp(-0.02 * steps),
        PRICES * np.exp(1.5 * np.cos(steps * np.pi / 37)),
    ]
    assert [item.series for item in find_collapses(np.array(rows), np.ones(4, bool))] == [0]
