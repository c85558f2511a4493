"""Runs the examples of docs/export.md as printed, with only their target's runtime importable."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import exf_jax
from exf_jax.cli import app
from tests.isolation import link_requirements, run_isolated

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs" / "export.md").read_text("utf-8")
RECORD_RESULT = "results.append([prices, quantiles.tolist()])\n"
PRINT_RESULTS = """
import importlib.util, json
names = ("exf_jax", "flax", "jax", "torch", "onnx")
print(json.dumps([[name for name in names if importlib.util.find_spec(name)], results]))
"""


def extract_examples(heading, language):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"(?s)```{language}\n(.*?)```", section)


@pytest.mark.parametrize(
    ("heading", "expected_modules"), [("PyTorch", ["torch"]), ("ONNX", []), ("StableHLO", ["jax"])]
)
def test_examples_give_the_bundled_models_forecast(
    heading, expected_modules, tmp_path, monkeypatch
):
    if heading == "PyTorch":
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    (command,) = extract_examples(heading, "bash")
    result = CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
    assert "matches JAX" in result.output

    site = tmp_path / "site"
    site.mkdir()
    link_requirements(re.search(rf"\(#{heading.lower()}\) \|.*?\| `(.*?)`", PAGE)[1].split(), site)
    examples = extract_examples(heading, "python")
    script = "results = []\n" + "".join(x + RECORD_RESULT for x in examples) + PRINT_RESULTS
    modules, results = json.loads(run_isolated(script, site, tmp_path).splitlines()[-1])

    assert modules == expected_modules
    for example, (prices, quantiles) in zip(examples, results, strict=True):
        expected = exf_jax.from_pretrained().predict(
            prices, 20, preprocess="session" not in example
        )
        np.testing.assert_allclose(quantiles, expected, rtol=0, atol=1e-4 * np.ptp(expected))
