"""Reads sources into series. Every command and function reads through `load_table`."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from exf_jax.errors import UserError
from exf_jax.formatting import escape_control_characters, make_not_found_error
from exf_jax.tables import multi_file
from exf_jax.tables.assembly import TableAssembler
from exf_jax.tables.options import AuxiliaryColumns, ReadOptions
from exf_jax.tables.parsing import frames, reshape
from exf_jax.tables.parsing.layout import find_table
from exf_jax.tables.parsing.sources import Source, get_source_name, open_sheet
from exf_jax.tables.schema.inference import infer_schema
from exf_jax.tables.table import Table, limit_warnings, report_invalid_series


def read_table(source: Source, **options: Any) -> Any:
    """Reads files or frames into one long frame.

    Args:
        source: A path, a directory, a glob pattern, "-" for standard input, a stream, or a pandas,
            polars or Arrow frame; or a list of these, or a dict of them by series name.
        **options: The reading options of the commands, such as `date_order="dmy"`.

    Returns:
        The columns `id`, `timestamp` and `target`, oldest first, with NaN in gaps, in the library
        of `source` (pandas for a file). In pandas, `attrs["report"]` describes what was read.

    Raises:
        UserError: The source is invalid or ambiguous. A skipped series or file is a `UserWarning`.
    """
    table = load_table(source, **options)
    for warning in table.warnings:
        warnings.warn(warning, stacklevel=2)
    return table.convert_frame(table.to_long_frame(), "\n".join(table.describe()))


def load_table(
    source: Source,
    auxiliary: AuxiliaryColumns | None = None,
    on_file_read: Callable[[int, int], object] = lambda *_: None,
    **options: Any,
) -> Table:
    """Reads as `read_table` does, but returns series with their schedule and kind.

    Args:
        source: As for `read_table`.
        auxiliary: The covariate and group columns to read in addition to the targets.
        on_file_read: Called with the number of files read, and their total.
        **options: As for `read_table`.

    Returns:
        The table. Its `warnings` name the series and files that were skipped.

    Raises:
        UserError: The source is invalid or ambiguous, or has no series that can be forecast.
    """
    settings, auxiliary = ReadOptions(**options), auxiliary or AuxiliaryColumns()
    sources = multi_file.label_sources(source)
    tables, errors = {}, list[tuple[str, str]]()
    for label, (member, is_explicit) in sources.items():
        try:
            tables[label] = _read_source(member, label, settings, auxiliary)
        except (UserError, OSError) as error:
            if is_explicit or len(errors) + 1 == len(sources):
                raise
            errors.append((label, str(error)))
        on_file_read(len(tables) + len(errors), len(sources))
    table = tables[""] if "" in tables else multi_file.merge_tables(tables)
    known = {key for item in table.series for key in (item.id, item.instrument, item.column)}
    if unknown := {*settings.series, *filter(None, settings.kinds)} - known:
        raise make_not_found_error("series", min(unknown), [item.id for item in table.series])
    if selected := set(settings.series):
        table.series = [s for s in table.series if selected & {s.id, s.instrument, s.column}]
    reasons = {i: reason for i, item in enumerate(table.series) if (reason := item.find_defect())}
    table.warnings = limit_warnings(errors)
    if not auxiliary.keep_invalid:
        table.warnings += report_invalid_series(table.name, table.series, reasons)
        table.series = [item for index, item in enumerate(table.series) if index not in reasons]
    return table


def _read_source(
    source: Source, label: str, options: ReadOptions, auxiliary: AuxiliaryColumns
) -> Table:
    library, hint = frames.get_library(source), ""
    name = label if label and library else get_source_name(source)
    try:
        sheet = open_sheet(source, options)
        if not (sheet.encoding or "utf").startswith("utf"):
            hint = f" (decoded as {sheet.encoding}: if that is wrong, pass --encoding)"
        sheet = reshape.melt_period_columns(find_table(sheet, options) if sheet.is_grid else sheet)
        schema = infer_schema(reshape.keep_shortest_periods(sheet), options, auxiliary)
        return replace(TableAssembler(schema, options).assemble(name, label), library=library)
    except UserError as error:
        raise UserError(f"{escape_control_characters(name)}: {error}{hint}") from error.__cause__
