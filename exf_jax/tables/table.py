"""The result of reading: series, and the report of how they were read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from exf_jax.errors import UserError
from exf_jax.formatting import escape_control_characters, format_count, format_list, format_quoted
from exf_jax.tables.sheet import Indices, Values
from exf_jax.tables.time.timeline import Timeline
from exf_jax.tables.time.zones import Timestamps

SIGNED_KINDS = ("rate", "spread", "return")
_MAX_MESSAGES = 10


@dataclass(eq=False, slots=True)
class Series:
    """One series: `values`, oldest first and with NaN in gaps, at the times of `timeline`."""

    id: str
    column: str
    instrument: str  # The security. Empty if no id column, header row or file name states it.
    kind: str
    timeline: Timeline
    values: Values
    group: str = ""  # The value of the `group_by` column.

    @property
    def times(self) -> pd.Index:
        return self.timeline.times

    @property
    def frequency(self) -> str:
        return self.timeline.schedule.frequency

    @property
    def steps_per_year(self) -> float | None:
        return self.timeline.schedule.steps_per_year

    @property
    def gap_count(self) -> int:
        """The number of missing values after the first observed one."""
        is_missing = np.isnan(self.values)
        return int(np.count_nonzero(is_missing) - is_missing.argmin())

    def get_values_at(self, timestamps: Timestamps) -> Values:
        """Returns the values at exactly `timestamps`, with NaN where the series has none."""
        if (series_timestamps := self.timeline.timestamps) is timestamps:
            return self.values
        indices = np.minimum(series_timestamps.searchsorted(timestamps), len(series_timestamps) - 1)
        return np.where(series_timestamps[indices] == timestamps, self.values[indices], np.nan)

    def find_defect(self) -> str | None:
        """Returns the reason why the series cannot be forecast, if there is one."""
        count = np.count_nonzero(np.isfinite(self.values))
        if count < len(self.values) and (is_infinite := np.isinf(self.values)).any():
            time = self.timeline.format_timestamp(self.timeline.timestamps[is_infinite.argmax()])
            return f"has an infinity at {time}: correct it, or pass --missing inf"
        return None if count > 1 else f"has {('no values', 'only one value')[count]}: it needs two"


@dataclass
class Table:
    """The target `series` of a source, its `past` and `known` covariates, and how it was read."""

    name: str
    series: list[Series]
    past: list[Series] = field(default_factory=list)
    known: list[Series] = field(default_factory=list)
    time_columns: list[str] = field(default_factory=list)
    id_columns: list[str] = field(default_factory=list)
    excluded_columns: list[str] = field(default_factory=list)
    encodings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    library: str | None = None  # "pandas", "polars" or "arrow" if the source is a frame.
    time_type: pa.DataType | None = None
    has_integer_ids: bool = False

    @property
    def frequency(self) -> str:
        return Counter(series.frequency for series in self.series).most_common(1)[0][0]

    def repeat_ids(self, ids: Sequence[str], counts: Indices | int) -> pd.Index:
        """Repeats each id `counts` times, as an integer if the source's ids were integers."""
        return pd.Index(list(map(int, ids)) if self.has_integer_ids else ids).repeat(counts)

    def to_long_frame(self) -> pd.DataFrame:
        """Returns the columns `id`, `timestamp` and `target`."""
        lengths = np.array([len(series.values) for series in self.series])
        timestamps = np.concatenate([series.timeline.timestamps for series in self.series])
        ids = self.repeat_ids([series.id for series in self.series], lengths)
        times = self.series[0].timeline.to_index(timestamps)
        values = np.concatenate([series.values for series in self.series])
        return pd.DataFrame({"id": ids, "timestamp": times, "target": values}, copy=False)

    def to_wide_frame(self, series: Sequence[Series] | None = None) -> pd.DataFrame:
        """Returns one column for each of `series` (default: all), on the union of their times."""
        series = self.series if series is None else series
        timestamps = merge_timestamps(series)
        values = np.stack([item.get_values_at(timestamps) for item in series], axis=1)
        index = series[0].timeline.to_index(timestamps)
        return pd.DataFrame(values, index, [item.id for item in series], copy=False)

    def convert_frame(self, frame: pd.DataFrame, report: str = "") -> Any:
        """Converts `frame` to the source's library and time unit, and attaches `report`."""
        names = [name for name in frame if frame[name].dtype.kind == "M"] if self.library else []
        if unit := getattr(self.time_type, "unit", None):
            frame = frame.assign(**{name: frame[name].dt.as_unit(unit) for name in names})
        if self.library in (None, "pandas"):
            frame.attrs["report"] = report
            return frame
        table = pa.Table.from_pandas(frame, preserve_index=False)
        for name in names if self.time_type in (pa.date32(), pa.date64()) else ():
            if (frame[name] == frame[name].dt.normalize()).all():
                index = table.column_names.index(name)
                table = table.set_column(index, name, table[name].cast(self.time_type))
        if self.library == "arrow":
            return table.replace_schema_metadata({"report": report})
        import polars

        return polars.from_arrow(table)

    def describe(self) -> list[str]:
        """Returns the lines of the report, each with the option that overrides the choice."""
        series, timeline = self.series, self.series[0].timeline
        schedules = Counter(str(item.timeline.schedule) for item in series).most_common(4)
        frequency = "; ".join(text + f" ({n:,})" * (n < len(series)) for text, n in schedules)
        ends = np.array([item.timeline.timestamps[[0, -1]] for item in series])
        dates = " to ".join(map(timeline.format_timestamp, (ends.min(), ends.max())))
        lengths = [len(item.values) for item in series]
        dates += f", {' to '.join(f'{n:,}' for n in sorted({min(lengths), max(lengths)}))} rows"
        if count := int(np.count_nonzero(ends[:, 1] < ends.max())):
            dates += f"; {count:,} of the series end earlier"
        counts = {item.id: count for item in series if (count := item.gap_count)}
        gaps = f"{sum(counts.values()):,}, in {format_list(counts, 4)}" if counts else "none"
        if count := sum(bool(np.isnan(item.values[-1])) for item in series):
            gaps += f"; {count:,} of the series end in one"
        ids, times = (format_list(dict.fromkeys(n)) for n in (self.id_columns, self.time_columns))
        encodings = format_list(dict.fromkeys(self.encodings))
        facts = [
            ("series", format_list(s.id for s in series) + (ids and f", by {ids} (--id-column)")),
            ("column", f"{format_list(dict.fromkeys(item.column for item in series))} (--column)"),
            ("time", f"{times or 'none: the rows in order, oldest first'} (--time-column)"),
            ("frequency", f"{frequency} (--frequency, --calendar)"),
            ("dates", dates + (f", in {timeline.zone} (--timezone)" if timeline.zone else "")),
            ("gaps", gaps),
            ("left out", format_list(dict.fromkeys(self.excluded_columns), 12)),
            ("encoding", encodings and f"{encodings} (--encoding)"),
            *(("note", note) for note in self.notes[:_MAX_MESSAGES]),
        ]
        return [
            f"{escape_control_characters(self.name)}: read {format_count(len(series), 'series')}",
            *(f"  {topic:<11}{escape_control_characters(fact)}" for topic, fact in facts if fact),
            *(f"warning: {warning}" for warning in self.warnings),
        ]


def merge_timestamps(series: Sequence[Series]) -> Timestamps:
    """Returns the sorted union of the timestamps of `series`."""
    arrays = [timeline.timestamps for timeline in dict.fromkeys(item.timeline for item in series)]
    return arrays[0] if len(arrays) == 1 else np.sort(pd.unique(np.concatenate(arrays)))


def report_invalid_series(name: str, series: list[Series], reasons: dict[int, str]) -> list[str]:
    """Returns warnings for the indices in `reasons`. Raises `UserError` if no series remains."""
    ids = {series[index].id: reason for index, reason in reasons.items()}
    problems = [(key, f"the series {format_quoted(key)} {reason}") for key, reason in ids.items()]
    if len(reasons) == len(series):
        suffix = ", and no other can be used" if len(series) > 1 else ""
        raise UserError(f"{escape_control_characters(name)}: {problems[0][1]}{suffix}")
    return limit_warnings(problems)


def limit_warnings(problems: list[tuple[str, str]]) -> list[str]:
    """Formats the first `(name, problem)` pairs as warnings, and lists the remaining names."""
    remaining = format_list((name for name, _ in problems[_MAX_MESSAGES:]), 50)
    warnings = [f"{problem}; it is left out" for _, problem in problems[:_MAX_MESSAGES]]
    return warnings + ([f"also left out, for similar reasons: {remaining}"] if remaining else [])
