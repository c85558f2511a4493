"""Options that several commands declare."""

from pathlib import Path
from typing import Annotated

import typer

ModelOption = Annotated[
    str | None,
    typer.Option("--model", "-m", help="A checkpoint or Hugging Face id. Default: bundled."),
]
TrustCodeOption = Annotated[
    bool, typer.Option("--trust-code", help="Import the custom mixers that a model names.")
]
TableOutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", help="A .csv, .parquet or .json to write.")
]
