"""Converts users' tables to a series store, which `corpus.sources` can pretrain on."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float64

from data_gen.sources import get_latest_timestamp, store
from exf_jax.errors import UserError
from exf_jax.files import DirectoryLayout, write_atomically
from exf_jax.tables import Source, Table, expand_sources, load_table, resolve_last_timestamp

STORE_LAYOUT = DirectoryLayout(
    "a series store",
    signatures={store.MANIFEST_NAME: store.FORMAT_NAME.encode()},
    other_files=(store.VALUES_NAME, store.OFFSETS_NAME),
)


@dataclass
class ConversionResult:
    """The content of a new store.

    Attributes:
        series_count: Number of series written.
        value_count: Number of values written, including gaps.
        last_timestamp: The latest time of any value: ISO 8601, or a step number.
        skipped_count: Number of series that were constant or too short.
        warnings: The reader's warnings.
    """

    series_count: int = 0
    value_count: int = 0
    last_timestamp: str | int | None = None
    skipped_count: int = 0
    warnings: list[str] = field(default_factory=list)


def convert_series(
    sources: Sequence[Source],
    output_directory: str | os.PathLike[str],
    *,
    until: Any = None,
    overwrite: bool = False,
    on_progress: Callable[[int, int], object] = lambda *_: None,
    **read_options: Any,
) -> ConversionResult:
    """Writes the series of `sources` to a store, holding one file in memory at a time.

    Args:
        sources: Files, directories, patterns or data frames, as for `read_table`.
        output_directory: The store to write.
        until: The last date or step to include. By default, all are.
        overwrite: Whether to replace an existing store.
        on_progress: Called with the number of files converted, and their total.
        **read_options: The options of `read_table`.

    Returns:
        The store's counts and last timestamp.

    Raises:
        UserError: If a file cannot be read, no series is usable, or the output cannot be written.
    """
    files, result = expand_sources(list(sources)), ConversionResult()

    def iterate_series() -> Iterator[Float64[np.ndarray, " time"]]:
        for index, file in enumerate(files):
            yield from _extract_series(load_table(file, **read_options), until, result)
            on_progress(index + 1, len(files))

    with write_atomically(
        output_directory, overwrite, layouts=[STORE_LAYOUT], inputs=files
    ) as temporary_path:
        store.write_series(temporary_path, iterate_series())
        if result.last_timestamp is None:
            limit = "" if until is None else f" up to --until {until}"
            raise UserError(
                f"no series has {store.MIN_SERIES_LENGTH} values that are not all equal{limit}: "
                "pass more data"
            )
        store.write_manifest(temporary_path, result.last_timestamp)
    return result


def _extract_series(
    table: Table, until: Any, result: ConversionResult
) -> Iterator[Float64[np.ndarray, " time"]]:
    """Yields each usable series from its first to its last observed value, and updates `result`."""
    result.warnings += table.warnings
    timeline = table.series[0].timeline  # The series of one file have one time zone.
    try:
        limit = None if until is None else resolve_last_timestamp(until, timeline)
    except UserError as error:
        raise UserError(f"{table.name}: --until: {error}") from error
    last_timestamps = []
    for series in table.series:
        timestamps = series.timeline.timestamps
        end = None if limit is None else np.searchsorted(timestamps, limit, side="right")
        observed = np.flatnonzero(np.isfinite(series.values[:end]))
        if len(observed) < store.MIN_SERIES_LENGTH or not np.ptp(series.values[observed]):
            result.skipped_count += 1
            continue
        values = series.values[observed[0] : observed[-1] + 1]
        last_timestamps.append(int(timestamps[observed[-1]]))
        result.series_count += 1
        result.value_count += len(values)
        yield values
    if last_timestamps:
        last = max(last_timestamps)
        candidates = (
            result.last_timestamp,
            last if timeline.is_steps else timeline.format_timestamp(last),
        )
        result.last_timestamp = get_latest_timestamp(c for c in candidates if c is not None)
