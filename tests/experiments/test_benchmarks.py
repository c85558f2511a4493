"""The benchmark's harness, tables and command. Nothing here asserts a speed."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax import UserError
from experiments.benchmarks import report
from experiments.benchmarks.case import (
    ComparisonBenchmark,
    Implementation,
    Measurement,
    Settings,
    Timing,
)
from experiments.benchmarks.cases import build_suites
from experiments.benchmarks.harness import OutputMismatchError, run_case

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "speed.md"


def run_benchmarks(*arguments):
    command = [sys.executable, "-m", "experiments.benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def make_constant(values, **options):
    return Implementation("exf-jax", partial(partial, np.array, values), 1, **options)


def make_record(seconds, peer_seconds):
    return {
        "title": "Workload",
        "unit": "series",
        "scaling_axis": None,
        "machine": "a machine",
        "implementations": [Timing("exf-jax", 10, 9.0, seconds, 10**9)._asdict()],
        "peer": Timing("peer", 10, 9.0, peer_seconds, 10**9)._asdict(),
    }


def test_a_comparison_records_each_round_and_the_difference():
    case = ComparisonBenchmark(
        "a", "A", "runs", [make_constant([0, 1.001], tolerance=0.01)], make_constant([0, 1])
    )
    record = run_case(case, rounds=2)
    (timing,) = record["implementations"]
    assert len(timing["seconds"]) == len(record["peer"]["seconds"]) == 2
    assert timing["difference"] == pytest.approx(0.001)


@pytest.mark.parametrize("values", [[0, 1.1], [0, np.nan], [0, 1, 1]])
def test_an_implementation_with_another_output_gets_no_time(values):
    case = ComparisonBenchmark(
        "a", "A", "runs", [make_constant(values, tolerance=0.01)], make_constant([0, 1])
    )
    with pytest.raises(OutputMismatchError):
        run_case(case, rounds=1)


@given(speed_up=st.floats(0.1, 99))
def test_the_speed_up_is_the_ratio_of_the_medians(speed_up):
    table = report.render_tables([make_record([1e-3, 10.0, 50.0], [10 * speed_up] * 3)])
    assert float(table.split("**")[1].removesuffix("×")) == pytest.approx(speed_up, rel=0.01)


def test_measurements_and_failures_appear_in_the_table():
    table = report.render_tables(
        [
            {"machine": "m", "measurements": [Measurement("Data wait", 0.06, ".0%")._asdict()]},
            {"machine": "m", "name": "broken", "error": "MemoryError"},
        ]
    )
    assert "| Data wait | 6% |" in table
    assert "`broken` failed: MemoryError" in table


def test_the_page_holds_the_recorded_results_of_cases_that_exist(tmp_path):
    page, records = PAGE.read_text("utf-8"), json.loads(PAGE.with_suffix(".json").read_bytes())
    for suite in ("headline", "width"):
        recorded = [record for record in records if record["suite"] == suite]
        assert report.replace_section(page, suite, report.render_tables(recorded)) == page
        assert {r["name"] for r in recorded} <= {
            c.name for c in build_suites(Settings(tmp_path))[suite]
        }


def test_a_page_with_no_markers_is_refused():
    with pytest.raises(UserError, match="begin width"):
        report.replace_section("# Speed\n", "width", "a table")


def test_rerunning_one_case_keeps_the_other_results_and_the_prose(tmp_path):
    pytest.importorskip("torch")
    page = tmp_path / "speed.md"
    page.write_text("Before.\n<!-- begin width -->\nstale\n<!-- end width -->\nAfter.\n")
    existing = make_record([1.0], [2.0]) | {"name": "onnx", "suite": "width"}
    page.with_suffix(".json").write_text(json.dumps([existing]))
    assert run_benchmarks("import", "--rounds", 1, "--page", page).returncode == 0
    records = json.loads(page.with_suffix(".json").read_bytes())
    assert [record["name"] for record in records] == ["onnx", "import"]
    tables = f"<!-- begin width -->\n{report.render_tables(records)}\n<!-- end width -->"
    assert page.read_text("utf-8") == f"Before.\n{tables}\nAfter.\n"


@pytest.mark.parametrize(
    ("arguments", "fix"), [(["bsae-12"], "--list"), (["--tiny", "--page", PAGE], "full-size")]
)
def test_a_usage_error_gets_one_line(arguments, fix):
    run = run_benchmarks(*arguments)
    (line,) = run.stderr.splitlines()
    assert run.returncode == 1
    assert fix in line


@pytest.mark.long
@pytest.mark.parametrize("suite", ["headline", "width", "gpu"])
def test_every_case_runs(suite):
    run = run_benchmarks(suite, "--tiny", "--rounds", 1)
    assert run.returncode == 0, run.stderr
