import io
import sys
from types import SimpleNamespace

import pytest

from exf_jax import progress
from exf_jax.progress import ProgressBar


@pytest.fixture
def clock(monkeypatch):
    """Replaces the module's clock with one that the test sets."""
    fake_clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: fake_clock.now))
    return fake_clock


def test_short_job_writes_nothing(clock, capsys):
    with ProgressBar("series") as bar:
        bar.update(5, 10)
        bar.update(10, 10)
    assert capsys.readouterr().err == ""


def test_log_gets_one_line_per_interval_and_a_final_line(clock, capsys):
    with ProgressBar("steps", 2000, completed=1000) as bar:
        for clock.now in (2, 4, 12, 13):
            bar.advance(250, "loss\n1.5")
    assert capsys.readouterr().err.splitlines() == [
        r"1,250/2,000 steps  0:00:06 remaining  loss\n1.5",
        r"1,750/2,000 steps  0:00:04 remaining  loss\n1.5",
        r"2,000/2,000 steps  loss\n1.5",
    ]


def test_disabled_bar_writes_nothing(capsys):
    with ProgressBar("steps", 2, enabled=False, delay_seconds=0) as bar:
        bar.advance(1)
        bar.print_line("message")
    assert capsys.readouterr().err == ""


def test_terminal_bar_shows_markup_literally_and_restores_the_cursor(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with ProgressBar("steps", 2, delay_seconds=0) as bar:
        bar.advance(1, "[bold]")
        bar.print_line("[red]message")
    for expected in ("1/2 steps", "[bold]", "[red]message", "\x1b[?25h"):
        assert expected in terminal.getvalue()
