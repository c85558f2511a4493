"""Formats users' text for messages, terminals and spreadsheets."""

import difflib
import re
from collections.abc import Iterable, Sequence

from exf_jax.errors import UserError

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_FORMULA_PREFIX = re.compile(r"\s*[=+@-]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def escape_control_characters(text: str) -> str:
    """Replaces line breaks, terminal escapes and bidirectional controls with backslash escapes."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_formula(text: str) -> str:
    """Prefixes an apostrophe to a CSV cell that a spreadsheet would evaluate as a formula."""
    is_formula = _FORMULA_PREFIX.match(text) and not _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def format_quoted(text: str, limit: int = 60) -> str:
    """Returns `repr(text)`, truncated to `limit` characters."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def format_list(names: Iterable[str], limit: int = 8) -> str:
    """Joins the first `limit` names with commas, and appends the count of the rest."""
    names = list(names)
    listed = ", ".join(escape_control_characters(name[:60]) for name in names[:limit])
    return listed if len(names) <= limit else f"{listed} and {len(names) - limit:,} more"


def format_count(count: int, noun: str) -> str:
    """Returns `count` with `noun` in the singular or plural, such as "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 or noun.endswith('s') else 's'}"


def make_not_found_error(noun: str, name: str, known: Sequence[str]) -> UserError:
    """Builds the error for an unknown `name`, with the closest match and the `known` names."""
    matches = difflib.get_close_matches(name, known[:5000], n=1)
    hint = f"did you mean {format_quoted(matches[0])}? " if matches else ""
    return UserError(
        f"no {noun} is named {format_quoted(name)}: {hint}choose from {format_list(known, 12)}"
    )
