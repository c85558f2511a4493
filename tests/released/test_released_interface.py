"""A program that follows the docs of release 0.1.0 keeps working."""

import importlib.util
import inspect
import json
import pkgutil
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main
from typer.testing import CliRunner

from exf_jax.cli import app
from experiments.configs import quick

NAMES = json.loads((Path(__file__).parent / "names.json").read_text("utf-8"))
_, *SECTIONS = (Path(__file__).parent / "examples.md").read_text("utf-8").split("\n## ")
EXAMPLES = dict(section.split("\n", 1) for section in SECTIONS)


@pytest.mark.parametrize(("name", "parameters"), NAMES["parameters"].items())
def test_a_released_name_exists_with_its_documented_parameters(name, parameters):
    value = pkgutil.resolve_name(name)
    if parameters:
        assert set(parameters) <= set(inspect.signature(value).parameters)


@pytest.mark.parametrize(("command", "options"), NAMES["options"].items())
def test_a_released_command_keeps_its_options(command, options):
    parameters = typer.main.get_command(app).commands[command].params
    assert set(options) <= {name for p in parameters for name in (*p.opts, *p.secondary_opts)}


def test_released_config_keys_and_scripts_exist():
    config = quick.get_config()
    assert [key for key in NAMES["config_keys"] if config.get(key, KeyError) is KeyError] == []
    assert [name for name in NAMES["modules"] if not importlib.util.find_spec(name)] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_released_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    closes = 100 * np.exp(0.01 * np.random.default_rng(0).normal(size=330).cumsum())
    dates = pd.bdate_range("2020-01-01", periods=len(closes))
    pd.DataFrame({"Date": dates, "Close": closes}).to_csv("prices.csv", index=False)

    namespace, blocks = {}, re.findall(r"(?s)```(\w+)\n(.*?)```", EXAMPLES[page])
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, namespace)
        else:
            result = CliRunner().invoke(app, shlex.split(code)[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
