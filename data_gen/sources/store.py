"""The series store: real series in a random-access format, and the source that samples it.

A store is a directory of three files. `values.bin` concatenates the series as little-endian
float64, with NaN in gaps. `offsets.bin` has each series' start index, then the total, as
little-endian int64. `manifest.json` has the format, counts, SHA-256 and last timestamp.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Float64, Int64

from data_gen.financial.timeline import Timeline
from data_gen.sources.base import Series, SourceError

FORMAT_NAME, FORMAT_VERSION = "exf-series-store", 1
MANIFEST_NAME, VALUES_NAME, OFFSETS_NAME = "manifest.json", "values.bin", "offsets.bin"
MIN_CONTEXT_LENGTH = 2
MIN_SERIES_LENGTH = MIN_CONTEXT_LENGTH + 1

_VALUE_DTYPE, _OFFSET_DTYPE = np.dtype("<f8"), np.dtype("<i8")
_MANIFEST_KEYS = ("format", "version", "series_count", "value_count", "sha256", "last_timestamp")


def write_series(directory: Path, series: Iterable[Float[np.ndarray, " time"]]) -> None:
    """Writes the data files of a store, holding one series in memory at a time.

    Args:
        directory: A directory that does not exist yet. `write_manifest` completes it.
        series: The values of each series, oldest first, with NaN in gaps.

    Raises:
        ValueError: If a series is not a vector of at least `MIN_SERIES_LENGTH` values, or has an
            infinity.
    """
    directory.mkdir()
    with (
        (directory / VALUES_NAME).open("wb") as values_file,
        (directory / OFFSETS_NAME).open("wb") as offsets_file,
    ):
        offset = np.zeros(1, _OFFSET_DTYPE)
        offsets_file.write(offset.data)
        for index, values in enumerate(series):
            if np.ndim(values) != 1 or len(values) < MIN_SERIES_LENGTH or np.isinf(values).any():
                raise ValueError(
                    f"series {index} is invalid: expected a vector of at least "
                    f"{MIN_SERIES_LENGTH} values, with no infinity"
                )
            values_file.write(np.ascontiguousarray(values, _VALUE_DTYPE).data)
            offset += len(values)
            offsets_file.write(offset.data)


def write_manifest(directory: Path, last_timestamp: str | int) -> dict[str, Any]:
    """Completes the store that `write_series` wrote.

    Args:
        directory: The store.
        last_timestamp: The latest time in any series: ISO 8601, or a step number.

    Returns:
        The manifest.
    """
    manifest = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "series_count": (directory / OFFSETS_NAME).stat().st_size // _OFFSET_DTYPE.itemsize - 1,
        "value_count": (directory / VALUES_NAME).stat().st_size // _VALUE_DTYPE.itemsize,
        "sha256": _compute_checksum(directory),
        "last_timestamp": last_timestamp,
    }
    (directory / MANIFEST_NAME).write_text(json.dumps(manifest, indent=2) + "\n")
    return manifest


class SeriesStore:
    """Reads a store. It is a `Source`, and a random-access data source of series for Grain.

    Args:
        path: The store's directory.
        key: The source's config key, for error messages.

    Raises:
        SourceError: If `path` is not a complete store of `FORMAT_VERSION`.
    """

    def __init__(self, path: str | Path, key: str = "series store") -> None:
        self._directory, self._key = Path(path).expanduser().resolve(), key
        try:
            manifest = json.loads((self._directory / MANIFEST_NAME).read_bytes())
            self.manifest = {name: manifest[name] for name in _MANIFEST_KEYS}
            self._file_states = self._get_file_states()
            expected_sizes = [
                manifest["value_count"] * _VALUE_DTYPE.itemsize,
                (manifest["series_count"] + 1) * _OFFSET_DTYPE.itemsize,
            ]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._make_error("is not a series store: create one with exf convert") from error
        if (manifest["format"], manifest["version"]) != (FORMAT_NAME, FORMAT_VERSION):
            raise self._make_error(
                f"has format {manifest['format']!r} version {manifest['version']!r}: expected "
                f"{FORMAT_NAME!r} version {FORMAT_VERSION}"
            )
        if [size for size, _ in self._file_states] != expected_sizes or not len(self):
            raise self._make_error(f"does not have the size in {MANIFEST_NAME}: convert it again")

    def __len__(self) -> int:
        return self.manifest["series_count"]

    def __getitem__(self, index: int) -> Float64[np.ndarray, " time"]:
        index = range(len(self))[index]
        with self._open_files() as (file, offsets):
            values = np.empty(offsets[index + 1] - offsets[index], _VALUE_DTYPE)
            self._read_values(file, int(offsets[index]), values)
        return values

    def sample_series(self, rng: np.random.Generator, row_count: int, timeline: Timeline) -> Series:
        """Samples forecast origins uniformly over all values, and pads short series with NaN."""
        windows = np.full((row_count, timeline.span), np.nan, _VALUE_DTYPE)
        with self._open_files() as (file, offsets):
            positions = rng.integers(offsets[-1], size=row_count)
            series_index = np.searchsorted(offsets, positions, side="right") - 1
            starts, ends = offsets[series_index], offsets[series_index + 1]
            origins = rng.integers(starts + MIN_CONTEXT_LENGTH, ends)
            firsts = np.maximum(origins - timeline.context, starts)
            lengths = np.minimum(origins + timeline.horizon, ends) - firsts
            columns = timeline.context - (origins - firsts)
            # Explicit reads keep resident memory flat, whereas mapped pages would accumulate.
            for window, first, column, length in zip(
                windows, firsts.tolist(), columns.tolist(), lengths.tolist(), strict=True
            ):
                self._read_values(file, first, window[column : column + length])
        return windows

    def verify(self, timelines: list[Timeline]) -> dict[str, Any]:
        if _compute_checksum(self._directory) != self.manifest["sha256"]:
            raise self._make_error(
                f"does not have the SHA-256 in {MANIFEST_NAME}: convert it again"
            )
        recorded = ("series_count", "value_count", "last_timestamp")
        return {
            "type": "real",
            "fingerprint": self.manifest["sha256"],
            **{name: self.manifest[name] for name in recorded},
        }

    @contextmanager
    def _open_files(self) -> Iterator[tuple[FileIO, Int64[np.ndarray, " offsets"]]]:
        try:
            with (self._directory / VALUES_NAME).open("rb", buffering=0) as file:
                offsets = np.memmap(self._directory / OFFSETS_NAME, _OFFSET_DTYPE, mode="r")
                if self._get_file_states() != self._file_states:
                    raise self._make_error("was modified during the run: restore it")
                yield file, np.asarray(offsets)
        except OSError as error:
            raise self._make_error(f"cannot be read: {error.strerror or error}") from error

    def _read_values(self, file: FileIO, start: int, output: Float64[np.ndarray, " time"]) -> None:
        file.seek(start * _VALUE_DTYPE.itemsize)
        if file.readinto(output.data) != output.nbytes:
            raise self._make_error(f"is truncated at value {start}: restore it")

    def _get_file_states(self) -> list[tuple[int, int]]:
        results = ((self._directory / name).stat() for name in (VALUES_NAME, OFFSETS_NAME))
        return [(result.st_size, result.st_mtime_ns) for result in results]

    def _make_error(self, problem: str) -> SourceError:
        return SourceError(f"{self._key}: {self._directory} {problem}")


def _compute_checksum(directory: Path) -> str:
    checksum = hashlib.sha256()
    for name in (VALUES_NAME, OFFSETS_NAME):
        with (directory / name).open("rb") as file:
            checksum.update(hashlib.file_digest(file, "sha256").digest())
    return checksum.hexdigest()
