"""MkDocs hook that generates `api.md` and `commands.md`."""

import subprocess
import sys
from collections.abc import Iterator

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from typer.main import get_command
from typer.testing import CliRunner

import exf_jax
from exf_jax.cli import app

SCRIPT_MODULES = ("experiments.train", "data_gen")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    api = [f"::: exf_jax.{name}" for name in exf_jax.__all__ if not name.startswith("_")]
    commands = [f"## `{name}`\n\n```text\n{text}```" for name, text in collect_help_texts()]
    for path, sections in {
        "api.md": ["# API", *api],
        "commands.md": ["# Commands", *commands],
    }.items():
        files.append(File.generated(config, path, content="\n\n".join(sections)))
    return files


def collect_help_texts() -> Iterator[tuple[str, str]]:
    """Yields each command line and the output of its `--help`."""
    for arguments in ([], *([name] for name in get_command(app).commands)):
        result = CliRunner().invoke(
            app, [*arguments, "--help"], catch_exceptions=False, prog_name="exf"
        )
        yield " ".join(["exf", *arguments]), result.output
    for module in SCRIPT_MODULES:
        command = [sys.executable, "-m", module, "--help"]
        yield f"python -m {module}", subprocess.check_output(command, text=True)
