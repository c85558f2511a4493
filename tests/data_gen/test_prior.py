import dataclasses
import hashlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_collections import ConfigDict

from data_gen.corpus import Corpus
from data_gen.financial.parameters import DEFAULTS, INDEX, PROPERTIES
from data_gen.frequencies import FREQUENCIES
from data_gen.pipeline import make_validation_shards
from data_gen.prior import PRIOR_NAMES, get_prior, lognormal, normal
from data_gen.prior.distributions import parse_distribution
from data_gen.prior.sampling import GROUP_TYPES, PriorSampler

ROW_COUNT = 20_000
MONTHLY = np.full(ROW_COUNT, FREQUENCIES.index("monthly"))


@pytest.mark.parametrize(
    ("name", "expected"), [("v1", "8fb79baa897b46bc"), ("v2", "dfa12d0ddd991658")]
)
def test_released_priors_are_frozen(name, expected):
    """A run that resumes with a built-in prior must get the values that it started with."""
    serialised = json.dumps(get_prior(name), sort_keys=True)
    assert hashlib.sha256(serialised.encode()).hexdigest()[:16] == expected


@pytest.mark.parametrize("name", PRIOR_NAMES)
def test_corpus_is_unchanged_by_a_config_and_json_round_trip(name):
    corpus = Corpus(buckets=((16, 8, 30, True),), prior=get_prior(name))
    config = ConfigDict(dataclasses.asdict(corpus))
    recorded = json.loads(json.dumps(config.to_dict(), sort_keys=True))
    for restored in (Corpus(**config), Corpus(**recorded)):
        assert restored == corpus
        np.testing.assert_equal(
            make_validation_shards(restored, 1), make_validation_shards(corpus, 1)
        )


def test_modifying_one_kind_changes_no_other_kind_or_copy():
    prior = get_prior("v2")
    prior["kinds"]["equity"]["volatility"] = 9
    assert [name for name, kind in prior["kinds"].items() if kind.get("volatility") == 9] == [
        "equity"
    ]
    assert get_prior("v2")["kinds"]["equity"]["volatility"] != 9


@pytest.mark.parametrize("name", PRIOR_NAMES)
def test_properties_are_enabled_independently_with_sampled_intensities(name):
    rng, sampler = np.random.default_rng(0), PriorSampler(get_prior(name))
    matrix = sampler.sample_parameters(rng, sampler.sample_kinds(rng, MONTHLY), MONTHLY)
    rows = np.arange(ROW_COUNT)
    sampler.sample_relations(rng, matrix, rows, rows % len(GROUP_TYPES))
    for property_name, (parameter, *_) in PROPERTIES.items():
        assert len(np.unique(matrix[INDEX[parameter]])) > 10, property_name

    equities = sampler.sample_parameters(
        rng, sampler.sample_kinds(rng, MONTHLY, ["equity"]), MONTHLY
    )
    is_enabled = [equities[INDEX[p], :, 0] != DEFAULTS[p] for p, *_ in PROPERTIES.values()]
    varying = np.array([row for row in is_enabled if 0 < row.mean() < 1])
    assert len(varying) >= 14
    assert np.abs(np.corrcoef(varying) - np.eye(len(varying))).max() < 0.03


def test_new_kind_is_sampled_with_its_weight_and_distributions():
    prior = get_prior()
    prior["kinds"]["new"] = {"volatility": lognormal(3, 0.2), "drift": normal(1, 0.1, 0.25)}
    monthly_total = sum(weights[MONTHLY[0]] for weights in prior["mixture"].values())
    prior["mixture"]["new"] = (0, 0, 0, monthly_total, 0, 0)
    rng, sampler = np.random.default_rng(0), PriorSampler(prior)
    kind = sampler.sample_kinds(rng, MONTHLY)
    is_new = kind == sampler.kind_names.index("new")
    matrix = sampler.sample_parameters(rng, kind, MONTHLY)[:, is_new, 0]
    log_volatility, drift = np.log(matrix[INDEX["volatility"]]), matrix[INDEX["drift"]]
    actual = is_new.mean(), log_volatility.mean(), log_volatility.std(), np.mean(drift != 0)
    assert actual == pytest.approx((0.5, np.log(3), 0.2, 0.25), abs=0.015)
    assert drift[drift != 0].mean() == pytest.approx(1, abs=0.01)


@given(st.floats(-1e6, 1e6), st.floats(0, 10), st.floats(0, 1), st.booleans())
def test_formatted_distribution_parses_to_its_arguments(median, deviation, probability, is_log):
    text = (lognormal if is_log else normal)(median, deviation, probability)
    expected = (median, deviation, probability, is_log)
    assert parse_distribution(text, "key") == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("kinds.equity.volatilty", 1, "kinds.equity has the unknown name.*'volatility'"),
        ("kinds.equity.drift", "uniform(0, 1)", "kinds.equity.drift is 'uniform"),
        ("kinds.equity.drift", "normal(0, 1, 2)", "probability from 0 to 1"),
        ("kinds.equity.drift", "nan", "kinds.equity.drift is 'nan'"),
        ("kinds.equity.volatility", "normal(0.1, 0.1)", "every draw must be positive"),
        ("kinds.equity.jump_rate", -1, "no draw may be negative"),
        ("kinds.equity.quote", 7, "kinds.equity.quote is 7"),
        ("kinds.new", {}, "mixture.new is missing"),
        ("kinds", 3, "prior.kinds is 3"),
        ("mixture.equity", (1, 2), "mixture.equity is .* expected 6 numbers"),
        ("seasons.daily", ((0, 0),), "seasons is invalid"),
        ("groups.bars", (1, 2, 9), "groups is invalid"),
        ("relations.factor.loadings", 1, "relations.factor has the unknown name"),
        ("traded_kinds", ("share",), "traded_kinds has the unknown name 'share'"),
        ("full_horizon_share", 2, "full_horizon_share is 2"),
    ],
)
def test_invalid_prior_raises_an_error_that_names_the_key(key, value, message):
    prior = section = get_prior()
    *parents, name = key.split(".")
    for parent in parents:
        section = section[parent]
    section[name] = value
    with pytest.raises(ValueError, match=message):
        Corpus(prior=prior)
