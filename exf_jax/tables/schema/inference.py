"""Infers the schema of a sheet: its time, id, target and covariate columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from exf_jax.errors import UserError
from exf_jax.formatting import format_count, format_quoted
from exf_jax.tables.options import AuxiliaryColumns, ReadOptions
from exf_jax.tables.parsing.number_parser import is_number, parse_numeric_columns
from exf_jax.tables.schema import value_columns
from exf_jax.tables.schema.column_names import BAR_ROLES, PRICE_ROLES
from exf_jax.tables.schema.id_columns import RowIds, find_row_ids
from exf_jax.tables.schema.time_column import find_times
from exf_jax.tables.schema.value_columns import NumericColumns, is_metadata
from exf_jax.tables.sheet import TEXT, Column, Indices, Sheet
from exf_jax.tables.time.gaps import find_outlying_rows
from exf_jax.tables.time.timestamps import ParsedTimes


class Schema(NamedTuple):
    sheet: Sheet
    times: ParsedTimes  # The sorted, distinct times.
    time_codes: Indices  # Each row's index in `times`.
    time_columns: list[Column]
    ids: RowIds | None
    numeric: NumericColumns
    targets: list[Column]
    past_covariates: list[Column]
    future_covariates: list[Column]
    group_column: Column | None


def infer_schema(sheet: Sheet, options: ReadOptions, auxiliary: AuxiliaryColumns) -> Schema:
    times, time_columns = find_times(sheet, options)
    codes = None
    if times is not None:
        codes, distinct = pd.factorize(times.timestamps, sort=True)
        times = times._replace(timestamps=distinct)
        is_checked = not times.is_steps and options.outlying_dates != "keep"
        if is_checked and (rows := find_outlying_rows(codes, distinct)).size:
            if options.outlying_dates is None:
                problem = "is an outlier: correct it, or pass --outlying-dates drop or keep"
                raise sheet.make_cell_error(rows[0], time_columns[0], problem)
            sheet.notes.append(f"dropped {format_count(len(rows), 'row')} (--outlying-dates)")
            sheet = sheet.take_rows(np.delete(np.arange(len(sheet)), rows))
            return infer_schema(sheet, options, auxiliary)
    group = sheet.find_columns(auxiliary.group_by)[0] if auxiliary.group_by else None
    id_columns = [sheet.find_columns(name)[0] for name in options.id_columns if name != "none"]
    remaining = [column for column in sheet.columns if column not in time_columns + id_columns]
    numeric = parse_numeric_columns(sheet, remaining, options)
    # Integers are labels under the name of an id or an event, such as a stock code or a maturity.
    coded = [c for c in numeric if c.role in ("id", "code", None) and not c.is_anonymous]
    coded = [column for column in coded if is_metadata(column, numeric[column])]
    labels = [column for column in remaining if column not in numeric or column in coded]
    numeric = {c: n for c, n in numeric.items() if c not in coded and c is not group}
    value_columns.name_value_columns(sheet, numeric)
    ids = find_row_ids(sheet, id_columns, [] if options.id_columns else labels, codes)
    if times is None or codes is None:  # Number the rows of each series.
        owners = pd.Series(ids.codes if ids else np.zeros(len(sheet), np.int8))
        codes = owners.groupby(owners).cumcount().to_numpy()
        steps = np.arange(codes.max() + 1) if ids or sheet.step_index is None else sheet.step_index
        times = ParsedTimes(steps, is_steps=True)

    past = _find_values(sheet, auxiliary.past_covariates, numeric)
    future = _find_values(sheet, auxiliary.future_covariates, numeric)
    candidates = {column: numeric[column] for column in numeric if column not in past + future}
    if options.columns == ("all",) and all(column.name != "all" for column in numeric):
        targets = [column for column in candidates if not is_metadata(column, numeric[column])]
        targets = targets or value_columns.select_targets(sheet, candidates, ids)
    elif options.columns:
        targets = _find_values(sheet, options.columns, numeric)
    else:
        # Raises if the price column is not numeric, so that no other column becomes the target.
        roles = ("target", *PRICE_ROLES)
        if numeric and not any(column.role in roles for column in numeric):
            _find_values(sheet, [c.label for c in labels if c.role in roles], numeric)
        targets = value_columns.select_targets(sheet, candidates, ids)
    if overlap := [column for column in targets if column not in candidates]:
        raise UserError(f"{format_quoted(overlap[0].label)} cannot be both target and covariate")
    if auxiliary.include_bars:
        excluded = set(targets)
        past += [c for c in candidates if c.role in BAR_ROLES and c not in excluded]
    return Schema(sheet, times, codes, time_columns, ids, numeric, targets, past, future, group)


def _find_values(sheet: Sheet, names: Sequence[str], numeric: NumericColumns) -> list[Column]:
    by_label = {column.label: [column] for column in numeric}
    columns = [c for name in names for c in by_label.get(name) or sheet.find_columns(name)]
    for column in columns:
        if column not in numeric:
            texts = column.cells[:1000].cast(TEXT).to_pylist()
            row = next((row for row, text in enumerate(texts) if text and not is_number(text)), 0)
            problem = "is not a number: correct it, or choose another column with --column"
            raise sheet.make_cell_error(row, column, problem)
    return list(dict.fromkeys(columns))
