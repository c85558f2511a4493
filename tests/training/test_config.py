import re
import runpy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax.errors import UserError
from exf_jax.model import count_params
from exf_jax.training.config import (
    OPEN_SECTIONS,
    RUNTIME_KEYS,
    apply_overrides,
    check_same_run,
    default_config,
    flatten_config,
    load_config,
    to_json_values,
)
from exf_jax.training.pretrain import resolve_config
from experiments.train import build_config, find_config, list_shipped_configs


@pytest.mark.parametrize("name", list_shipped_configs())
def test_every_shipped_config_can_be_trained(name):
    corpus, model, _ = resolve_config(load_config(find_config(name)))
    assert 0 <= model.max_horizon - max(b.horizon for b in corpus.buckets) < model.patch_size


def test_base_is_the_reports_network_and_its_header_gives_the_reports_recipe():
    header = runpy.run_path(find_config("base"))["__doc__"]
    config = build_config("base", re.findall(r"--config\.\S+=\S*\w", header))
    corpus, model, _ = resolve_config(config)
    assert count_params(model) == 202_319_520
    assert (config.loss, model.dropout_rate, corpus.report_only) == ("pinball", 0.1, True)
    assert (corpus.table_5, corpus.groups, corpus.masked_span, corpus.futures) == (1, 0, 1, 1)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("steps", "1e5", 100_000),
        ("steps", "200_000", 200_000),
        ("optimizer.learning_rate", "1", 1.0),
        ("fsdp", "true", True),
        ("fsdp", "FALSE", False),
        ("fsdp", "1", True),
        ("init_from", "2024", "2024"),
        ("real.data", "a.csv, my data/b.csv", ("a.csv", "my data/b.csv")),
        ("real.data", "2024", ("2024",)),
        ("real.data", "", ()),
        ("model.quantiles", "[0.1, 0.5]", (0.1, 0.5)),
        ("model.time_encoding_scale", "64", 64),
        ("corpus.buckets", "((16, 32, 4, False),)", ((16, 32, 4, False),)),
    ],
)
def test_text_is_read_as_the_keys_type(key, text, value):
    actual = flatten_config(apply_overrides(default_config(), {key: text}))[key]
    assert (actual, type(actual)) == (value, type(value))


def test_overrides_take_the_forms_of_config_flags():
    flags = ["--config.fsdp", "--config.remat=true", "--noconfig.remat", "--config.steps", "7"]
    config = build_config(
        "nano", [*flags, "--config.workers=3", "--config.seed=1", "--config.seed=2"]
    )
    assert (config.fsdp, config.remat, config.steps) == (True, False, 7)
    assert (config.workers, config.seed, config.is_locked) == (3, 2, True)


def test_open_sections_take_new_keys_and_other_types():
    flags = ["sources.walks.share=0.25", "sources.walks.function=walks.py:generate"]
    flags += ["prior.kinds.equity.volatility=0.3"]
    corpus, _, _ = resolve_config(
        build_config("nano", [f"--config.corpus.{flag}" for flag in flags])
    )
    assert corpus.sources == {"walks": {"share": 0.25, "function": "walks.py:generate"}}
    assert corpus.prior["kinds"]["equity"]["volatility"] == 0.3


def test_a_variant_is_passed_to_get_config(tmp_path):
    path = tmp_path / "custom.py"
    path.write_text(
        "from ml_collections import ConfigDict\n"
        "def get_config(variant='default'):\n    return ConfigDict({'variant': variant})\n"
    )
    assert build_config(str(path), []).variant == "default"
    assert build_config(f"{path}:wide,a:b", []).variant == "wide,a:b"
    with pytest.raises(UserError, match=r"nano\.py:wide.*takes 0 positional arguments"):
        build_config("nano:wide", [])


OVERRIDABLE_KEYS = flatten_config(default_config(), OPEN_SECTIONS).keys() - {"init_from"}


@pytest.mark.slow
@given(st.sampled_from(sorted(OVERRIDABLE_KEYS)), st.data())
def test_any_override_is_applied_or_refused_in_one_line(key, data):
    edge_cases = [
        "",
        "nan",
        "-1",
        "0",
        "1.5",
        "1e999",
        "None",
        "true",
        "x",
        "(1,)",
        "((1,),)",
        "{}",
        "{1}",
    ]
    for text in [*edge_cases, data.draw(st.text(max_size=6))]:
        try:
            resolve_config(apply_overrides(default_config(), {key: text}))
        except UserError as error:
            assert "\n" not in str(error)
            assert "config." in str(error)


def test_a_network_that_cannot_see_its_context_is_refused(nano):
    nano.corpus.buckets = ((16, 272, 4, False),)
    with pytest.raises(UserError, match=r"reach 272 steps ahead.*would not see the context"):
        resolve_config(nano)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("config.stepz = 5", "stepz"),
        ("config.steps = 'many'", "steps"),
        ("config.unlock().model.width = 5", "there is no config.model.width"),
        ("del config.unlock().seed", "config.seed is missing"),
        ("config = None", "must define get_config"),
    ],
)
def test_an_error_in_a_config_file_is_named(tmp_path, body, expected):
    path = tmp_path / "custom.py"
    path.write_text(
        "from exf_jax.training.config import default_config\n"
        f"def get_config():\n    config = default_config()\n    {body}\n    return config\n"
    )
    with pytest.raises(UserError, match=expected):
        resolve_config(load_config(path))


def test_a_resumed_run_may_change_how_it_runs_but_not_what_it_learns(nano):
    before = to_json_values(nano)
    check_same_run(before, before | dict.fromkeys(RUNTIME_KEYS, 7) | {"steps": 21}, "run")
    for key in before.keys() - RUNTIME_KEYS:
        with pytest.raises(UserError, match=f"config.{key}"):
            check_same_run(before, before | {key: 7}, "run")


def test_a_key_that_the_stored_config_lacks_takes_its_default(nano):
    current, stored = to_json_values(nano), to_json_values(nano)
    del stored["loss"], stored["model"]["temporal_mixer"], stored["corpus"]["prior"]
    check_same_run(stored, current, "run")
    with pytest.raises(UserError, match='loss was "weighted" and is now "pinball"'):
        check_same_run(stored, current | {"loss": "pinball"}, "run")
    current["corpus"]["prior"]["new_key"] = 1
    with pytest.raises(UserError, match=r"corpus\.prior\.new_key was null"):
        check_same_run(stored, current, "run")


def test_the_manual_names_every_key():
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text()
    keys = [
        key for key in flatten_config(default_config()) if not key.startswith(("model.", "corpus."))
    ]
    assert [key for key in keys if f"`{key}`" not in manual] == []
