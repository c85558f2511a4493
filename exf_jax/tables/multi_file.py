"""Expands directories and patterns to files, and merges the tables of several files into one."""

import glob
import os
import re
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from datetime import UTC
from pathlib import Path

from exf_jax.errors import UserError
from exf_jax.formatting import format_count, format_list
from exf_jax.tables.parsing.sources import TABLE_SUFFIXES, Source, is_table_name
from exf_jax.tables.table import Table
from exf_jax.tables.time.timeline import Timeline
from exf_jax.tables.time.zones import to_wall_clock


def expand_sources(source: Source) -> list[Source]:
    """Lists the individual files and frames of `source`.

    Args:
        source: Anything that `read_table` takes. Only the pattern `**` enters subdirectories.

    Returns:
        The sources in order. Each directory and pattern is replaced by its sorted table files.

    Raises:
        UserError: A directory or pattern has no table file.
    """
    if isinstance(source, list | tuple | Mapping):
        members = source.values() if isinstance(source, Mapping) else source
        return [expanded for member in members for expanded in expand_sources(member)]
    if not isinstance(source, str | os.PathLike):
        return [source]
    if (path := Path(source).expanduser()).is_dir():
        paths = list(path.iterdir())
    elif not path.exists() and any(character in str(path) for character in "*?["):
        paths = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    else:
        return [source]
    if files := sorted(path for path in paths if is_table_name(path.name) and path.is_file()):
        return files
    raise UserError(f"{source} has no table file: pass CSV, Excel, Parquet or JSON files")


def label_sources(source: Source) -> dict[str, tuple[Source, bool]]:
    """Maps a label to each single source, and to whether it was named and not found in a search.

    The label is the file's stem, its path if stems repeat, or "" for one named source alone.
    """
    if isinstance(source, Mapping) and source:
        return {str(label): (member, True) for label, member in source.items()}
    members = source if isinstance(source, list | tuple | Mapping) else [source]
    pairs = [(item, item is member) for member in members for item in expand_sources(member)]
    if not pairs:
        raise UserError("there is no table to read: pass a file, a directory or a data frame")
    if len(pairs) == 1 and pairs[0][1]:
        return {"": pairs[0]}
    paths = {}  # Also removes a file that is listed twice.
    for number, pair in enumerate(pairs, 1):
        is_path = isinstance(pair[0], str | os.PathLike)
        paths[os.path.abspath(pair[0] if is_path else f"table {number}")] = pair  # noqa: PTH100
    root = os.path.commonpath([Path(path).parent for path in paths])
    names = [Path(path).relative_to(root).as_posix() for path in paths]
    stems = [re.sub(rf"(?i)({'|'.join(map(re.escape, TABLE_SUFFIXES))})+$", "", n) for n in names]
    candidates = [stem.rpartition("/")[2] for stem in stems], stems, names
    labels = next(labels for labels in candidates if len(set(labels)) == len(paths))
    return dict(zip(labels, paths.values(), strict=True))


def merge_tables(tables: dict[str, Table]) -> Table:
    """Merges `tables`, given by label. Each series keeps the rows that its own file has."""
    first = next(iter(tables.values()))
    name = format_count(len(tables), "frame" if first.library else "file")
    merged = Table(name, [], library=first.library, time_type=first.time_type)
    id_counts = Counter(series.id for table in tables.values() for series in table.series)
    notes: dict[str, list[str]] = {}
    for label, table in tables.items():
        if any(id_counts[series.id] > 1 for series in table.series):
            for series in table.series + table.past + table.known:
                series.id = f"{label}/{series.id}"
                series.instrument = series.instrument and f"{label}/{series.instrument}"
        for field in ("series", "past", "known", "id_columns", "excluded_columns", "encodings"):
            getattr(merged, field).extend(getattr(table, field))
        merged.time_columns += [" + ".join(table.time_columns)] * bool(table.time_columns)
        for note in table.notes:
            notes.setdefault(note, []).append(label)
    merged.notes = [f"{format_list(labels, 2)}: {note}" for note, labels in notes.items()]
    _unify_zones(merged)
    return merged


def _unify_zones(table: Table) -> None:
    """Converts differing zones to local dates, or to UTC if the series are intraday."""
    all_series = table.series + table.past + table.known
    if len({series.timeline.is_steps for series in all_series}) > 1:
        undated = format_list(series.id for series in table.series if series.timeline.is_steps)
        raise UserError(f"{undated} has no dates, unlike the other files: read it separately")
    zones = {series.timeline.zone for series in all_series}
    is_intraday = any(series.frequency in ("hourly", "intraday") for series in all_series)
    if len(zones) > 1:
        if is_intraday and None in zones:
            raise UserError("only some of the intraday files have a time zone: pass --timezone")
        table.notes.append(f"the time zones differ: used {'UTC' if is_intraday else 'local dates'}")
    shared: dict[Hashable, Timeline] = {}
    for series in all_series:
        timeline = series.timeline
        if len(zones) > 1 and is_intraday:
            timeline = replace(timeline, zone=UTC)
        elif len(zones) > 1:
            wall_times = to_wall_clock(timeline.timestamps, timeline.zone)
            timeline = Timeline(wall_times, timeline.schedule)
        key = timeline.schedule, timeline.schedule_zone, hash(timeline.timestamps.tobytes())
        series.timeline = shared.setdefault(key, timeline)
