"""The user's sources in `corpus.sources`: generator functions and stores of real series."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from data_gen.financial.timeline import Timeline
from data_gen.sources.base import Source, SourceError
from data_gen.sources.function import FunctionSource
from data_gen.sources.store import SeriesStore

if TYPE_CHECKING:
    from data_gen.corpus import Corpus

__all__ = [
    "BUILTIN_SOURCES",
    "SeriesStore",
    "Source",
    "SourceError",
    "check_source_config",
    "describe_sources",
    "get_latest_timestamp",
    "open_source",
]

BUILTIN_SOURCES = ("financial", "groups", "bars", "kernel_synth")
_KEY_SETS = ({"share", "path"}, {"share", "function"}, {"share", "function", "arguments"})


def check_source_config(name: str, config: Any) -> None:
    """Validates one entry of `corpus.sources`, without reading files or importing code.

    Args:
        name: The entry's key.
        config: The entry's value.

    Raises:
        SourceError: If the name is reserved, or a key or value is invalid.
    """
    key = f"corpus.sources.{name}"
    if name in BUILTIN_SOURCES:
        raise SourceError(f"{key} has the name of a built-in source: rename it")
    if not isinstance(config, Mapping) or set(config) not in _KEY_SETS:
        raise SourceError(
            f"{key} is {config!r}: expected the keys share and path, or share, function and "
            "optionally arguments"
        )
    share, reference = config["share"], config.get("function", "module:name")
    for field, is_valid, expected in (
        ("share", isinstance(share, int | float) and 0 <= share <= 1, "a number from 0 to 1"),
        ("path", isinstance(config.get("path", ""), str), "a directory name, as a string"),
        (
            "function",
            isinstance(reference, str) and all(reference.rpartition(":")),
            "the string 'FILE.py:NAME' or 'MODULE:NAME'",
        ),
        ("arguments", isinstance(config.get("arguments", {}), Mapping), "a dict"),
    ):
        if not is_valid:
            raise SourceError(f"{key}.{field} is {config[field]!r}: expected {expected}")


def open_source(name: str, config: Mapping[str, Any]) -> Source:
    """Creates the source of a validated entry of `corpus.sources`."""
    key = f"corpus.sources.{name}"
    if "path" in config:
        return SeriesStore(config["path"], key)
    return FunctionSource(key, config["function"], config.get("arguments", {}))


def describe_sources(corpus: "Corpus") -> dict[str, Any]:
    """Verifies the user's sources, and returns their provenance. Call it before training.

    Each function is called twice for each bucket shape, and each store's checksum is computed.

    Args:
        corpus: The corpus.

    Returns:
        A JSON object. `sources` has the `type`, `share` and `fingerprint` of each entry of
        `corpus.sources` with a positive share. `trained_until` is the last timestamp of any real
        series, or None.

    Raises:
        SourceError: If a source is missing, corrupt, not deterministic, or fails.
    """
    timelines = [Timeline(bucket.context, bucket.horizon) for bucket in corpus.buckets]
    sources = {
        name: {"share": corpus.sources[name]["share"], **source.verify(timelines)}
        for name, source in corpus.opened_sources.items()
    }
    timestamps = [entry["last_timestamp"] for entry in sources.values() if entry["type"] == "real"]
    return {"sources": sources, "trained_until": get_latest_timestamp(timestamps)}


def get_latest_timestamp(timestamps: Iterable[str | int]) -> str | int | None:
    """Returns the latest ISO 8601 string, or without one the largest step number, or None."""

    def get_sort_key(timestamp: str | int) -> tuple[bool, float]:
        if isinstance(timestamp, int):
            return False, timestamp
        parsed = datetime.fromisoformat(timestamp)
        return True, parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()

    return max(timestamps, key=get_sort_key, default=None)
