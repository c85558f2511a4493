"""Reads the corpus of a training config and its overrides, for `python -m data_gen`."""

import ast
import dataclasses
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data_gen.corpus import Corpus

OVERRIDE_PREFIX = "--config.corpus."
_SHIPPED_CONFIG_DIRECTORY = Path(__file__).parents[1] / "experiments" / "configs"


def load_corpus(config: str | None, overrides: Sequence[str] = ()) -> Corpus:
    """Builds a corpus from command-line arguments.

    Args:
        config: `FILE.py` or the name of a shipped config, with an optional `:VARIANT`. None gives
            the default corpus.
        overrides: Arguments of the form `--config.corpus.KEY=VALUE`.

    Returns:
        The corpus.

    Raises:
        ValueError: If the config fails, or a key or value is invalid.
    """
    values = dataclasses.asdict(_run_config(config) if config else Corpus())
    for argument in overrides:
        key, separator, text = argument.removeprefix(OVERRIDE_PREFIX).partition("=")
        if not argument.startswith(OVERRIDE_PREFIX) or not separator:
            raise ValueError(f"unknown argument {argument}: expected {OVERRIDE_PREFIX}KEY=VALUE")
        *parents, name = key.split(".")
        if key.partition(".")[0] not in values:
            raise ValueError(f"there is no config.corpus.{key}: expected {', '.join(values)}")
        section = values
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise ValueError(f"there is no config.corpus.{key}: {parent} has no keys")
        section[name] = _parse_value(text, section.get(name))
    try:
        return Corpus(**values)
    except TypeError as error:
        raise ValueError(f"a value in {' '.join(overrides)} has the wrong type: {error}") from error


def _run_config(config: str) -> Corpus:
    name, separator, variant = config.rpartition(":")
    if not separator or config.endswith(".py"):
        name, variant = config, ""
    path = Path(name).expanduser()
    if path.suffix != ".py":
        path = _SHIPPED_CONFIG_DIRECTORY / f"{name}.py"
    if not path.is_file():
        raise ValueError(f"--config {name} is neither a Python file nor a shipped config")
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        return Corpus(**(get_config(variant) if variant else get_config()).corpus)
    except Exception as error:
        raise ValueError(f"in the config {config}: {type(error).__name__}: {error}") from error


def _parse_value(text: str, current: Any) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if isinstance(current, bool) else text)
    except (SyntaxError, ValueError):
        if isinstance(current, bool):
            raise ValueError(f"{text!r} is not a boolean: expected true or false") from None
        is_name_list = isinstance(current, tuple)
        return tuple(filter(None, map(str.strip, text.split(",")))) if is_name_list else text
