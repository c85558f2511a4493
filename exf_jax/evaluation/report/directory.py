"""Writes the report directory atomically: the HTML page, the Markdown page and the CSV files."""

import os
import re
from collections.abc import Iterable

import pandas as pd

from exf_jax.evaluation.report import tables
from exf_jax.evaluation.results import Results
from exf_jax.evaluation.verdict import INTERVAL_NOTE, NO_RESULTS_MESSAGE
from exf_jax.files import DirectoryLayout, check_destination, write_atomically
from exf_jax.formatting import escape_control_characters, escape_formula

HTML_FILE, MARKDOWN_FILE = "report.html", "leaderboard.md"
_HTML_SIGNATURE = {HTML_FILE: b"<title>Forecast evaluation</title>"}
_COMMON_FILES = (
    MARKDOWN_FILE, "cells.csv", "summary.csv", "leaderboard.csv", "value_at_risk.csv", "panels.csv",
)  # fmt: skip
# Reports of release 0.1 lack these two files, so there a file with either name is the user's.
_NEWER_SIGNATURES = {
    "series.csv": b"panel,frequency,asset_class,setting,context,model,series,",
    "corrections.csv": b"panel,frequency,series,timestamp,kind,",
}
LAYOUTS = [
    DirectoryLayout("an evaluation report", signatures, _COMMON_FILES)
    for signatures in (_HTML_SIGNATURE | _NEWER_SIGNATURES, _HTML_SIGNATURE)
]


def check_report_destination(
    directory: str | os.PathLike[str], overwrite: bool, inputs: Iterable[object] = ()
) -> None:
    """Raises `UserError` unless `write_report` can write `directory` and keep all of `inputs`."""
    check_destination(directory, overwrite, layouts=LAYOUTS, inputs=inputs)


def write_report(results: Results, directory: str | os.PathLike[str], overwrite: bool) -> None:
    """Writes the report of `results`. The other arguments are those of `Evaluation.save`."""
    with write_atomically(directory, overwrite, layouts=LAYOUTS) as temporary_path:
        temporary_path.mkdir()
        for name, page in _render_pages(results).items():
            (temporary_path / name).write_text(page, encoding="utf-8")
        for name, frame in _build_frames(results).items():
            _escape_formulas(frame).to_csv(temporary_path / name, index=False, float_format="%.8g")


def _render_pages(results: Results) -> dict[str, str]:
    # Imported here, so that an evaluation without a report does not load matplotlib.
    import jinja2

    from exf_jax.evaluation.report import figures

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["markdown"] = _escape_markdown
    variables = {
        "tables": tables.build_tables(results),
        "series_table": tables.build_series_table(results),
        "figures": figures.build_sections(results),
        "verdicts": results.verdicts,
        "notes": results.notes,
        "interval_note": INTERVAL_NOTE,
        "no_results_message": NO_RESULTS_MESSAGE,
    }
    pages = (HTML_FILE, MARKDOWN_FILE)
    return {name: environment.get_template(name).render(variables) for name in pages}


def _build_frames(results: Results) -> dict[str, pd.DataFrame]:
    standings = results.standings.assign(status="ranked").reset_index()
    failures = [
        {"model": name, "status": f"failed: {message}"}
        for name, message in results.failures.items()
    ]
    return {
        "cells.csv": results.cells,
        "summary.csv": results.summary("panel", "frequency", "setting"),
        "series.csv": results.series,
        "leaderboard.csv": pd.concat([standings, pd.DataFrame(failures)]),
        "value_at_risk.csv": results.value_at_risk,
        "panels.csv": results.panels,
        "corrections.csv": results.corrections,
    }


def _escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    def escape_cell(cell: object) -> object:
        return escape_formula(cell) if isinstance(cell, str) else cell

    text_columns = [name for name in frame if frame[name].dtype.kind == "O"]
    return frame.assign(**{name: frame[name].map(escape_cell) for name in text_columns})


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", escape_control_characters(text))
