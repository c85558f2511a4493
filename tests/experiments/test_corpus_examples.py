"""Runs the example configs of docs/generator.md from a directory outside the repository."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from data_gen.__main__ import main as run_data_gen
from exf_jax import from_pretrained
from exf_jax.errors import UserError
from exf_jax.training.conversion import convert_series
from exf_jax.training.pretrain import pretrain
from experiments.configs import nano
from experiments.examples import custom_generator, custom_prior, real_series

pytestmark = pytest.mark.slow


def convert_prices(seed):
    log_prices = np.random.default_rng(seed).normal(0, 0.01, (400, 2)).cumsum(axis=0)
    dates = pd.date_range("2019-01-01", periods=400, name="date")
    pd.DataFrame(100 * np.exp(log_prices), dates, ["a", "b"]).to_csv("prices.csv")
    convert_series(["prices.csv"], "series_store", until="2019-12-31", overwrite=True)


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    convert_prices(seed=0)


def generate_series(example, option):
    arguments = ["--output=series.parquet", "--overwrite", "--series=100", "--length=300", option]
    run_data_gen([f"--config={example.__file__}", *arguments])
    return pd.read_parquet("series.parquet").target.to_numpy().reshape(100, 300)


def test_custom_prior_adds_a_kind_with_crashes():
    def compute_crash_share(kind):
        values = generate_series(custom_prior, f"--kind={kind}")
        prices = values[(values > 0).all(axis=1)]  # The other rows are returns.
        return np.mean(np.diff(np.log(prices)).min(axis=1) < -0.2)

    assert compute_crash_share("crash") > 2 * compute_crash_share("equity")


def test_custom_generator_supplies_its_series():
    values = generate_series(custom_generator, "--source=stock")
    assert 0 <= values.min() < values.max() < 1
    assert np.mean(np.diff(values) < 0) > 0.9


def test_real_series_come_from_the_converted_file():
    values = generate_series(real_series, "--source=prices")
    expected = pd.read_csv("prices.csv", index_col="date").loc[:"2019-12-31"].to_numpy()
    observed = values[np.isfinite(values)]
    assert len(observed) > 10_000
    assert np.isin(observed.round(6), expected.round(6)).all()


def test_run_on_all_examples_records_its_corpus_and_refuses_changed_data():
    config = nano.get_config()
    config.update(steps=2, shards=1, validation_shards=0)
    config.corpus.buckets = ((16, 16, 32, False),)
    config.corpus.prior = custom_prior.get_config().corpus.prior
    config.corpus.sources = {
        **custom_generator.get_config().corpus.sources,
        **real_series.get_config().corpus.sources,
    }
    pretrain(config, "run")

    metadata = from_pretrained("run/export").metadata
    assert metadata["trained_until"] == "2019-12-31"
    source_types = {name: source["type"] for name, source in metadata["sources"].items()}
    assert source_types == {"stock": "function", "prices": "real"}
    assert (
        json.dumps(config.corpus.prior.kinds.crash.jump_size)
        in Path("run/export/config.json").read_text()
    )

    convert_prices(seed=1)
    with pytest.raises(UserError, match=r"corpus\.sources\.prices has changed"):
        pretrain(config, "run")
