"""Converts a table to model inputs: its series, cut at an origin and aligned with covariates."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from exf_jax.errors import UserError
from exf_jax.formatting import format_list, format_quoted
from exf_jax.tables import (
    Series,
    Source,
    Table,
    Timeline,
    load_table,
    merge_timestamps,
    parse_time_like,
    resolve_last_timestamp,
)
from exf_jax.tables.options import AuxiliaryColumns, to_names
from exf_jax.tables.parsing.frames import get_library
from exf_jax.tables.schema.column_names import BAR_ROLES, get_role
from exf_jax.tables.sheet import Values
from exf_jax.tables.time import zones
from exf_jax.tables.time.zones import Timestamps

_FUTURE_TABLE_OPTIONS = (
    "time_column",
    "date_order",
    "date_format",
    "decimal",
    "missing",
    "timezone",
)


class InputRow(NamedTuple):
    """One row of the model's input.

    Attributes:
        series: The series, on the timeline of its group.
        history: Its values up to the origin.
        group: The index of its group.
        future_timestamps: The times to forecast.
        is_target: Whether the forecast is returned. Other rows are covariates.
        future_values: The table's values at those times: a target's outcome, or a known covariate.
    """

    series: Series
    history: Values
    group: int
    future_timestamps: Timestamps
    is_target: bool
    future_values: Values | None = None


@dataclass
class TableRequest:
    """A table, with the origin, grouping and known covariates to forecast it with."""

    table: Table
    origin: int | None = None
    group: bool = False
    group_by: str | None = None
    future_covariates: Sequence[Series] = ()

    @classmethod
    def from_source(
        cls,
        source: Source,
        *,
        origin: Any = None,
        group: bool = False,
        group_by: str | None = None,
        past_covariates: Any = None,
        future_covariates: Any = None,
        future: Source | None = None,
        **options: Any,
    ) -> "TableRequest":
        """Reads `source`. The arguments are those of `predict_df`."""
        if get_library(future_covariates):
            future, future_covariates = future_covariates, None
        past_names, future_names = to_names(past_covariates), to_names(future_covariates)
        if overlap := set(past_names) & set(future_names):
            name = format_quoted(min(overlap))
            raise UserError(f"{name} is named as both a past and a future covariate")
        future_table = None
        if future is not None:
            shared = {name: options[name] for name in _FUTURE_TABLE_OPTIONS if name in options}
            future_table = load_table(
                future, AuxiliaryColumns(keep_invalid=True), columns=future_names or "all", **shared
            )
            future_names = tuple(dict.fromkeys(series.column for series in future_table.series))
        group_column = None if group_by == "all" else group_by
        auxiliary = AuxiliaryColumns(past_names, future_names, group, group_column)
        table = load_table(source, auxiliary, **options)
        known = table.known if future_table is None else _append_future(table.known, future_table)
        origin_timestamp = None if origin is None else _resolve_origin(table, origin)
        return cls(table, origin_timestamp, group, group_by, known)

    @property
    def is_grouped(self) -> bool:
        return bool(self.group or self.group_by or self.table.past or self.future_covariates)

    def build_rows(self, horizon: int) -> Iterator[InputRow]:
        """Yields each group's targets and then its covariates, all on the same timestamps."""
        past, known = map(_group_by_instrument, (self.table.past, self.future_covariates))
        for group, targets in enumerate(self.group_targets()):
            timeline = _merge_timelines(targets)
            end = self._find_origin_index(targets, timeline.timestamps)
            future = timeline.timestamps[end : end + horizon]
            if count := horizon - len(future):
                extension = timeline.get_next_timestamps(timeline.timestamps[-1], count)
                future = np.append(future, extension) if len(future) else extension
            instruments = dict.fromkeys([*(series.instrument for series in targets), ""])
            members = [
                *(
                    (s, True, None if self.origin is None else s.get_values_at(future))
                    for s in targets
                ),
                *((s, False, None) for name in instruments for s in past[name]),
                *(
                    (s, False, _get_known_values(s, future))
                    for name in instruments
                    for s in known[name]
                ),
            ]
            for series, is_target, future_values in members:
                if series.timeline is not timeline:
                    values = series.get_values_at(timeline.timestamps)
                    series = replace(series, timeline=timeline, values=values)
                yield InputRow(series, series.values[:end], group, future, is_target, future_values)

    def group_targets(self) -> list[list[Series]]:
        """Returns the targets, partitioned into the groups that are forecast together."""
        groups: dict[Hashable, list[Series]] = defaultdict(list)
        for index, series in enumerate(self.table.series):
            if self.group_by is not None:
                # A series with an empty group value is forecast alone.
                groups[self.group_by == "all" or series.group or (index,)].append(series)
            else:
                is_field = series.instrument or get_role(series.column) in BAR_ROLES
                groups[series.instrument if self.group and is_field else (index,)].append(series)
        return list(groups.values())

    def _find_origin_index(self, targets: Sequence[Series], timestamps: Timestamps) -> int:
        """Returns the number of `timestamps` up to and including the origin."""
        if self.origin is not None:
            return int(timestamps.searchsorted(self.origin, side="right"))
        if not self.future_covariates:
            return len(timestamps)
        # The rows after the targets' last value hold the covariates' future.
        last = max(series.timeline.timestamps[~np.isnan(series.values)][-1] for series in targets)
        return int(timestamps.searchsorted(last, side="right"))


def _resolve_origin(table: Table, origin: Any) -> int:
    """Returns the last timestamp that the model may see."""
    timeline = table.series[0].timeline
    bounds = merge_timestamps(table.series)[[0, -1]]
    times = timeline.to_index(bounds)
    timestamp = resolve_last_timestamp(origin, timeline)
    if timestamp < bounds[0] or parse_time_like(origin, times) > times[1]:
        span = " to ".join(map(timeline.format_timestamp, bounds))
        raise UserError(f"--origin {origin} is outside {table.name}: choose one from {span}")
    return timestamp


def _group_by_instrument(covariates: Sequence[Series]) -> dict[str, list[Series]]:
    groups = defaultdict(list)
    for series in covariates:
        groups[series.instrument].append(series)
    return groups


def _merge_timelines(targets: Sequence[Series]) -> Timeline:
    if len(targets) == 1:
        return targets[0].timeline
    examples = {series.frequency: f"{series.id} ({series.frequency})" for series in targets}
    if len(examples) > 1:
        raise UserError(
            f"a group mixes frequencies, as in {format_list(examples.values())}: pass --frequency,"
            " or forecast them separately"
        )
    densest = max(targets, key=lambda series: series.steps_per_year or 0).timeline
    timestamps = merge_timestamps(targets)
    return densest if timestamps is densest.timestamps else replace(densest, timestamps=timestamps)


def _get_known_values(series: Series, timestamps: Timestamps) -> Values:
    values = series.get_values_at(timestamps)
    if np.isnan(values).all():
        raise UserError(
            f"the future covariate {format_quoted(series.id)} has no value from"
            f" {series.timeline.format_timestamp(timestamps[0])} on: add rows that hold it and"
            " leave the target empty, pass --future, or make it a --past-covariate"
        )
    return values


def _append_future(covariates: Sequence[Series], table: Table) -> list[Series]:
    """Extends each covariate with its values in `table`, which may have ids or apply to all."""
    by_key = {(series.instrument, series.column): series for series in table.series}
    extended = []
    for series in covariates:
        future = by_key.get((series.instrument, series.column)) or by_key.get(("", series.column))
        if future is None:
            raise UserError(f"{table.name} has no rows for {format_quoted(series.id)}: add them")
        if future.timeline.is_steps != series.timeline.is_steps:
            raise UserError(f"{table.name} must be dated as the history is: add its time column")
        future_timestamps = future.timeline.timestamps
        if None in (future.timeline.zone, series.timeline.zone):
            wall_times = zones.to_wall_clock(future_timestamps, future.timeline.zone)
            future_timestamps = zones.from_wall_clock(wall_times, series.timeline.zone)
        timestamps = np.union1d(series.timeline.timestamps, future_timestamps)
        values, indices = (
            series.get_values_at(timestamps),
            timestamps.searchsorted(future_timestamps),
        )
        values[indices] = np.where(np.isnan(future.values), values[indices], future.values)
        timeline = replace(series.timeline, timestamps=timestamps)
        extended.append(replace(series, timeline=timeline, values=values))
    return extended
