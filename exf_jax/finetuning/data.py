"""Reads users' tables into groups of aligned series."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from exf_jax.errors import UserError
from exf_jax.finetuning.windows import SeriesGroup
from exf_jax.forecasting.frames.request import InputRow, TableRequest
from exf_jax.tables import Source, Table, Timeline, resolve_last_timestamp


class Dataset(NamedTuple):
    """The series to fine-tune on. `timeline` formats the timestamps of all `groups`."""

    table: Table
    groups: list[SeriesGroup]
    timeline: Timeline

    @property
    def last_timestamp(self) -> int:
        return int(max(group.timestamps[-1] for group in self.groups))

    def format_timestamp(self, timestamp: int) -> str | int:
        """Returns an ISO date, or the step number for data without dates."""
        return timestamp if self.timeline.is_steps else self.timeline.format_timestamp(timestamp)


def load_dataset(source: Source, until: Any, preprocess: bool, **options: Any) -> Dataset:
    """Reads and groups series exactly as `predict_df` does.

    Args:
        source: Anything that `read_table` accepts.
        until: The last date or step to keep, or None for all.
        preprocess: Whether prices are marked for cleaning.
        **options: The grouping, covariate and reading options of `predict_df`.

    Returns:
        The groups in which some target varies up to `until`.

    Raises:
        UserError: If the source is unreadable, or no target varies.
    """
    request = TableRequest.from_source(source, **options)
    table, timeline = request.table, request.table.series[0].timeline
    last = np.iinfo(np.int64).max if until is None else resolve_last_timestamp(until, timeline)
    # A window takes a known covariate's future from the history, so it needs no later values.
    known_columns = {series.column for series in table.known}
    request = replace(
        request, table=replace(table, past=table.past + table.known), future_covariates=()
    )
    groups = [
        group
        for _, rows in itertools.groupby(request.build_rows(1), key=lambda row: row.group)
        if (group := _make_group(list(rows), last, known_columns, preprocess))
    ]
    if not groups:
        period = "" if until is None else f" up to --until {until}"
        raise UserError(f"no series moves{period}, so there is nothing to learn: give more data")
    return Dataset(table, groups, timeline)


def _make_group(
    rows: list[InputRow], last_timestamp: int, known_columns: set[str], preprocess: bool
) -> SeriesGroup | None:
    timestamps = rows[0].series.timeline.timestamps
    end = timestamps.searchsorted(last_timestamp, side="right")
    values = np.stack([row.history[:end] for row in rows])
    is_target = np.array([row.is_target for row in rows])
    targets = values[is_target]
    observed = np.flatnonzero(~np.isnan(targets).all(axis=0))
    if not len(observed) or not (np.fmax.reduce(targets, 1) > np.fmin.reduce(targets, 1)).any():
        return None
    span = slice(observed[0], observed[-1] + 1)
    is_known = np.array([row.series.column in known_columns for row in rows]) & ~is_target
    # Cleaning would put a known covariate's context in another unit than its future.
    is_price = np.array([row.series.kind in ("price", "level") for row in rows]) & ~is_known
    return SeriesGroup(
        timestamps[span], values[:, span], is_target, is_known, is_price & preprocess
    )
