"""Runs the built wheel outside the checkout, with only its required dependencies importable."""

import json
import re
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest

from tests.isolation import link_requirements, run_isolated

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PACKAGES = ("data_gen", "exf_jax", "experiments")
RUN_COMMANDS = """
import json, sys
from importlib import metadata

def run_command(line):
    sys.argv = line.split()
    try:
        metadata.entry_points(group="console_scripts")["exf"].load()()
    except SystemExit as error:
        return error.code

import exf_jax.evaluation, data_gen.__main__
from arch.data import sp500
sp500.load().to_csv("prices.csv")
lines = [
    "exf forecast prices.csv --horizon 20 --output forecast.csv --plot fan.png",
    "exf finetune prices.csv --output tuned",
    "exf export --to onnx --output onnx",
]
print(json.dumps([exf_jax.__file__, *map(run_command, lines)]))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The site-packages directory of a plain `pip install` of the wheel."""
    dist, site = tmp_path_factory.mktemp("dist"), tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={dist}"]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    link_requirements(metadata.Distribution.at(next(site.glob("*.dist-info"))).requires, site)
    return site


def list_files(root):
    paths = (path for package in PACKAGES for path in (root / package).rglob("[!.]*"))
    return {p.relative_to(root) for p in paths if p.is_file() and "__pycache__" not in p.parts}


def test_wheel_has_every_source_and_data_file(site):
    assert list_files(site) == list_files(ROOT)


def test_readme_example_and_commands_run_without_extras(site, tmp_path):
    example = re.search(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"))[1]
    output = run_isolated(example + RUN_COMMANDS, site, tmp_path)
    module_path, forecast_code, finetune_error, export_error = json.loads(output.splitlines()[-1])

    assert Path(module_path).is_relative_to(site)
    assert not forecast_code
    assert len(pd.read_csv(tmp_path / "forecast.csv")) == 20
    assert (tmp_path / "fan.png").read_bytes().startswith(b"\x89PNG")
    assert "pip install '.[train]'" in finetune_error
    assert "pip install '.[onnx]'" in export_error
