"""Options that override the reader's inference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from exf_jax.errors import UserError

_CHOICES = {
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal": (".", ",", "32nds"),
    "duplicates": ("first", "last", "mean"),
    "outlying_dates": ("keep", "drop"),
    "kind": ("price", "rate", "spread", "return", "volume", "level"),
}
_CHARACTERS = {"comma": ",", "point": ".", "dot": ".", "semicolon": ";", "tab": "\t", "\\t": "\t"}


class AuxiliaryColumns(NamedTuple):
    """The columns that a forecast needs in addition to its targets."""

    past_covariates: Sequence[str] = ()
    future_covariates: Sequence[str] = ()
    include_bars: bool = False
    group_by: str | None = None
    keep_invalid: bool = False  # Keeps series with under two values, as in a table of the future.


@dataclass
class ReadOptions:
    """Each field is also a command-line option: `time_column` is `--time-column`."""

    columns: Sequence[str] = ()
    id_columns: Sequence[str] = ()
    time_column: str | None = None
    series: Sequence[str] = ()
    date_order: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    missing: Sequence[str] = ()
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    duplicates: str | None = None
    outlying_dates: str | None = None
    frequency: str | None = None
    calendar: str | None = None
    timezone: str | None = None
    kind: Any = ()
    kinds: dict[str, str] = field(init=False)  # `kind` by series or column name; "" matches all.

    def __post_init__(self) -> None:
        for name in ("columns", "id_columns", "series", "missing"):
            setattr(self, name, to_names(getattr(self, name)))
        for name in ("decimal", "separator"):
            setattr(self, name, _CHARACTERS.get(getattr(self, name), getattr(self, name)))
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise UserError(f"--separator must be one ASCII character, not {self.separator!r}")
        if isinstance(self.kind, Mapping):
            self.kinds = {str(name): kind for name, kind in self.kind.items()}
        else:
            self.kinds = dict(entry.rpartition("=")[::2] for entry in to_names(self.kind))
        for name, choices in _CHOICES.items():
            for value in self.kinds.values() if name == "kind" else [getattr(self, name)]:
                if value is not None and value not in choices:
                    flag, listed = name.replace("_", "-"), " or ".join(map(repr, choices))
                    raise UserError(f"--{flag} cannot be {value!r}: choose {listed}")


def to_names(names: Any) -> tuple[str, ...]:
    """Converts None, one name or several names to a tuple of strings."""
    if names is None:
        return ()
    return (str(names),) if isinstance(names, str | int | float) else tuple(map(str, names))
