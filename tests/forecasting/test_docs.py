import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


pytestmark = pytest.mark.slow


def run_examples(page):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(examples), {})


def test_the_python_examples_draw_a_chart_and_report_the_split(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_examples("python.md")
    assert (tmp_path / "fan.png").stat().st_size > 0
    assert capsys.readouterr().out.startswith("1 255 split ")


def test_the_network_example_forecasts_both_batches(capsys):
    run_examples("network.md")
    assert capsys.readouterr().out == "[(8, 21, 6), (4, 21, 20)]\n"
