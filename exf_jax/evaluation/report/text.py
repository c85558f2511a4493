"""The plain-text summary of an evaluation: its panels, notes, leaderboard and verdict."""

import textwrap

from rich.cells import cell_len

from exf_jax.evaluation.report import tables
from exf_jax.evaluation.results import Results
from exf_jax.evaluation.verdict import INTERVAL_NOTE, NO_RESULTS_MESSAGE
from exf_jax.formatting import escape_control_characters


def format_summary(results: Results) -> str:
    """Returns the summary, with the control characters in users' names escaped."""
    notes = [f"note: {note}" for note in results.notes]
    if results.cells.empty:
        sections = [notes, [NO_RESULTS_MESSAGE]]
    else:
        verdict = [f"Verdict ({INTERVAL_NOTE})"]
        for model, headline, evidence in results.verdicts:
            verdict += [f"{model}: {headline}", *(f"  - {line}" for line in evidence)]
        panels = tables.build_panel_table(results, compact=True)
        leaderboard = tables.build_leaderboard(results, results.summary(), compact=True)
        sections = [_format_table(panels), notes, _format_table(leaderboard), verdict]
    return "\n\n".join(
        "\n".join(map(escape_control_characters, lines)) for lines in sections if lines
    )


def _format_table(table: tables.Table) -> list[str]:
    """Left-aligns the first column and right-aligns the others, by display width."""
    rows = [table.header, *table.rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padding = [" " * (width - cell_len(cell)) for width, cell in zip(widths, row, strict=True)]
        lines.append("  ".join([row[0] + padding[0], *map(str.__add__, padding[1:], row[1:])]))
    lines.insert(1, "-" * cell_len(lines[0]))
    return [*lines, *textwrap.wrap(table.caption, max(cell_len(lines[0]), 80))]
