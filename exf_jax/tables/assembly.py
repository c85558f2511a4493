"""Splits a sheet into series according to its schema."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from exf_jax.errors import UserError
from exf_jax.formatting import format_count, format_quoted
from exf_jax.tables.options import ReadOptions
from exf_jax.tables.schema.column_names import BAR_ROLES, infer_kind
from exf_jax.tables.schema.id_columns import encode_ids
from exf_jax.tables.schema.inference import Schema
from exf_jax.tables.schema.value_columns import infer_column_kinds
from exf_jax.tables.sheet import Column, Values
from exf_jax.tables.table import Series, Table
from exf_jax.tables.time.gaps import TimelineBuilder
from exf_jax.tables.time.resampling import resample

_DESCRIPTION = re.compile(r"(?i)indicator|unit|uom|title|measure|series|单位|単位|단위")


class TableAssembler:
    """Sorts the rows by id and time, merges duplicates, and builds one series per id and column."""

    def __init__(self, schema: Schema, options: ReadOptions) -> None:
        self.schema, self.options, self.kinds = schema, options, infer_column_kinds(schema.numeric)
        times, ids = schema.times.timestamps, schema.ids
        keys = schema.time_codes + (ids.codes * np.int64(len(times)) if ids else 0)
        # `order` sorts the rows, and `starts` marks each run of equal keys. None is the identity.
        self.order = self.starts = None
        if not (keys[1:] > keys[:-1]).all():
            self.order = np.argsort(keys, kind="stable")
            keys = keys[self.order]
            if not (is_new := keys[1:] != keys[:-1]).all():
                self.starts = np.flatnonzero(np.append(True, is_new))
                keys = keys[self.starts]
        self.duplicate_count = len(schema.sheet) - len(keys)
        bounds = keys.searchsorted(np.arange(keys[-1] // len(times) + 2) * len(times))
        self.slices = [slice(*pair) for pair in pairwise(bounds.tolist())]
        rows = bounds[:-1] if self.starts is None else self.starts[bounds[:-1]]
        self.first_rows = rows if self.order is None else self.order[rows]
        self.builder = TimelineBuilder(schema.times, options.calendar)
        codes = np.remainder(keys, len(times), out=keys)
        self.timelines = [self.builder.get_timeline(times[codes[rows]]) for rows in self.slices]

    def assemble(self, name: str, label: str) -> Table:
        """Builds the table. `label` names the security of a file that is one of several."""
        schema, builder, frequency = self.schema, self.builder, self.options.frequency
        owners = schema.ids.names if schema.ids else [""]
        groups = schema.targets, schema.past_covariates, schema.future_covariates
        columns = [column for group in groups for column in group]
        is_bars = not schema.ids and all(column.role in BAR_ROLES for column in schema.targets)
        is_single = len(owners) == len({column.instrument for column in columns}) == 1
        if not (is_single and (len(schema.targets) == 1 or is_bars or any(groups[1:]))):
            label = ""
        targets, past, future = (self._split(group, owners, label) for group in groups)
        series = targets + past + future
        timed = [builder.drop_closed_rows(item.timeline, item.values) for item in series]
        timed = timed if frequency else builder.insert_missing_times(timed)
        for item, pair in zip(series, timed, strict=True):
            pair = resample(pair, frequency, item.kind, builder) if frequency else pair
            item.timeline, item.values = pair

        notes = [*schema.sheet.notes, schema.times.note, *(schema.numeric[c].note for c in columns)]
        if self.duplicate_count:
            notes.append(f"merged {format_count(self.duplicate_count, 'duplicate')} (--duplicates)")
        if builder.holes:
            start, end = map(self.timelines[0].format_timestamp, max(builder.holes)[1:])
            notes.append(f"no rows between {start} and {end}: the steps in between are gaps")
        id_columns = schema.ids.columns if schema.ids and not label else []
        used = {*columns, *schema.time_columns, *id_columns, schema.group_column}
        return Table(
            name, targets, past, future,
            time_columns=[column.name or "an unnamed column" for column in schema.time_columns],
            id_columns=[column.name for column in id_columns],
            excluded_columns=[c.name for c in schema.sheet.columns if c.name and c not in used],
            notes=list(dict.fromkeys(filter(None, notes))),
            encodings=list(filter(None, [schema.sheet.encoding])),
            time_type=schema.time_columns[0].cells.type if len(schema.time_columns) == 1 else None,
            has_integer_ids=[pa.types.is_integer(c.cells.type) for c in id_columns] == [True]
            and all(item.id.lstrip("-").isdigit() for item in targets),
        )  # fmt: skip

    def _split(self, columns: list[Column], owners: list[str], label: str) -> list[Series]:
        schema, overrides, series = self.schema, self.options.kinds, []
        arrays = list(map(self._sort_values, columns))
        # Columns such as "Indicator Name" and "Unit" describe each id.
        texts = [c for c in schema.sheet.columns[:40] if c.is_text and _DESCRIPTION.search(c.name)]
        descriptions = [column.cells.take(self.first_rows).to_pylist() for column in texts]
        groups = encode_ids(schema.group_column) if schema.group_column and columns else None
        counts = Counter(column.instrument for column in columns if columns is schema.targets)
        for index, owner in enumerate(owners if columns else ()):
            group = groups.names[groups.codes[self.first_rows[index]]] if groups else ""
            description = " ".join(cells[index] or "" for cells in descriptions)
            for column, values in zip(columns, arrays, strict=True):
                instrument = "/".join(filter(None, (owner, column.instrument)))
                kind = self.kinds[column] or infer_kind(description, False)
                kind = kind or infer_kind(instrument or label, False) or "level"
                if kind == "price" and not instrument.isalpha():  # "US 10Y", but not a ticker RATE.
                    kind = infer_kind(instrument, False) or kind
                name = instrument = label or instrument
                if not instrument or counts[column.instrument] != 1:
                    name = "/".join(filter(None, (instrument, column.name)))
                kind = next((overrides[k] for k in (name, column.name, "") if k in overrides), kind)
                timeline, values = self.timelines[index], values[self.slices[index]]
                series.append(Series(name, column.name, instrument, kind, timeline, values, group))
        return series

    def _sort_values(self, column: Column) -> Values:
        """Returns the values of `column` in sorted order, with one value per id and time."""
        values, error, *_ = self.schema.numeric[column]
        if error:
            raise error
        if self.order is None or self.starts is None:
            return values if self.order is None else values[self.order]
        values = values[self.order]
        low, high = np.fmin.reduceat(values, self.starts), np.fmax.reduceat(values, self.starts)
        if not (low < high).any():
            return low
        runs = np.repeat(np.arange(len(low)), np.diff(self.starts, append=len(values)))
        if self.options.duplicates:
            return pd.Series(values).groupby(runs).agg(self.options.duplicates).to_numpy()
        rows = np.flatnonzero(runs == np.argmax(low < high))
        rows = np.sort(rows[[np.nanargmin(values[rows]), np.nanargmax(values[rows])]])
        sheet, ids, row = self.schema.sheet, self.schema.ids, self.order[rows[0]]
        cells = (f"{values[i]:.12g} on {sheet.format_location(self.order[i])}" for i in rows)
        time = self.schema.times.timestamps[self.schema.time_codes[row]]
        owner = f" of {format_quoted(ids.names[ids.codes[row]])}" if ids else ""
        fix = "pass --id-column" if self.duplicate_count > len(values) / 4 else "delete one"
        raise UserError(
            f"{self.timelines[0].format_timestamp(time)}{owner} is duplicated with different"
            f" values, {' and '.join(cells)}: {fix}, or pass --duplicates first, last or mean"
        )
