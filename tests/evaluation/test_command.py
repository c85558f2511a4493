import base64
import re
import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest
from typer.testing import CliRunner

from exf_jax import UserError
from exf_jax.cli import app
from exf_jax.evaluation.report.directory import check_report_destination

pytestmark = pytest.mark.slow
SCRIPT, FORMULA, MARKUP = "<script>alert(1)</script>", "=1+1", r"[bold]$\x$|"


def run_command(*arguments):
    arguments = ["evaluate", "--no-bundled", "--no-keep", *map(str, arguments)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("evaluation") / "report"


@pytest.fixture(scope="module", autouse=True)
def result(make_prices, output_directory):
    path = output_directory.parent / f"{FORMULA}.csv"
    prices = make_prices(120, 5).rename(columns={"S3": "@ticker", "S4": SCRIPT})
    prices.iloc[60, 3] *= 100
    prices.to_csv(path)
    return run_command(
        path,
        *("--model", f"{MARKUP}=drift", "--model", f"{SCRIPT}=math:hypot"),
        *("--asset-class", "@scope", "--investable", "--windows", 100),
        *("--output", output_directory),
    )


def test_standard_output_has_the_panels_the_leaderboard_and_the_verdict(result):
    assert result.exit_code == 0
    assert re.search(r"=1\+1 +weekly +@scope +yes", result.stdout)
    assert re.search(r"random-walk .* 1\.000 +1\.000", result.stdout)
    assert re.search(r"note: .*@ticker: .*2001-03-02.*bad tick", result.stdout)
    assert f"{MARKUP}: Do not trust" in result.stdout
    assert f"{SCRIPT}: Failed, and is not ranked: TypeError" in result.stdout
    assert "read 5 series" in result.stderr


def test_html_report_is_self_contained_and_escapes_names(output_directory):
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt; (=1+1, weekly)" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    for title in ("Calibration", "Equity curves", "Pairwise win rate", "Tier 3", "Skill by series"):
        assert title in page
    images = [base64.b64decode(image) for image in re.findall(r'base64,([^"]*)"', page)]
    assert MARKUP in {text for image in images for text in ElementTree.fromstring(image).itertext()}


def test_csv_files_escape_formulas_but_not_negative_numbers(output_directory):
    cells = pd.read_csv(output_directory / "cells.csv")
    assert set(cells["panel"]) == {"'=1+1"}
    assert set(cells["asset_class"]) == {"'@scope"}
    assert cells["value"].min() < 0
    for name in ("series.csv", "corrections.csv"):
        assert "'@ticker" in set(pd.read_csv(output_directory / name)["series"])
    status = pd.read_csv(output_directory / "leaderboard.csv", index_col="model")["status"]
    assert status[SCRIPT].startswith("failed")


def test_markdown_leaderboard_escapes_names(output_directory):
    text = (output_directory / "leaderboard.md").read_text(encoding="utf-8")
    assert r"| \[bold\]\$\\x\$\| |" in text
    assert r"| \<script\>alert(1)\</script\> | failed |" in text


def test_data_that_cannot_be_scored_is_not_an_error(make_prices, tmp_path):
    make_prices(5, 1, "B").to_csv(tmp_path / "short.csv")
    for overwrite in ([], ["--overwrite"]):
        result = run_command(tmp_path / "short.csv", "--output", tmp_path / "out", *overwrite)
        assert result.exit_code == 0
        assert "needs 270 values, and has 5" in result.stdout
    assert "Nothing could be scored" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_report_is_replaced_only_with_overwrite(output_directory):
    with pytest.raises(UserError, match="already exists"):
        run_command("--output", output_directory)


@pytest.mark.parametrize("name", ["notes.txt", "series.csv", "report.html"])
def test_overwrite_never_replaces_a_users_file(output_directory, tmp_path, name):
    directory = shutil.copytree(output_directory, tmp_path / "report")
    (directory / name).write_text("the user's data")
    with pytest.raises(UserError, match="does not replace"):
        run_command("--output", directory, "--overwrite")
    assert (directory / name).read_text() == "the user's data"


def test_overwrite_replaces_a_report_of_release_0_1_unless_it_is_the_input(
    output_directory, tmp_path
):
    newer_files = shutil.ignore_patterns("series.csv", "corrections.csv")
    directory = shutil.copytree(output_directory, tmp_path / "report", ignore=newer_files)
    check_report_destination(directory, overwrite=True)
    with pytest.raises(UserError, match="contains the input"):
        run_command(directory / "cells.csv", "--output", directory, "--overwrite")
