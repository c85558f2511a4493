"""The options for reading a table, which several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

# Maps each keyword of `read_table` to its flag, metavar and help text.
_REPEATED = {
    "columns": ("--column", "NAME", "A column to use, or 'all'. Default: the close, or every one."),
    "id_columns": ("--id-column", "NAME", "A column of series ids, or 'none'."),
    "series": ("--series", "ID", "Use only this series."),
    "missing": ("--missing", "TEXT", "Another marker of a missing value."),
    "kind": ("--kind", "[NAME=]KIND", "price, rate, spread, return, volume or level."),
}
_SINGLE = {
    "time_column": ("--time-column", "NAME", "The column of dates or steps, or 'none'."),
    "date_order": ("--date-order", "dmy|mdy|ymd", "How to read 03/04/24."),
    "date_format": ("--date-format", "FORMAT", "A strptime format, such as %d%m%Y."),
    "decimal": ("--decimal", "point|comma|32nds", "The decimal mark, or bond quotes in 32nds."),
    "separator": ("--separator", "CHARACTER", "The field separator, or 'tab'."),
    "encoding": ("--encoding", "NAME", "The text's encoding, such as cp932."),
    "sheet": ("--sheet", "NAME", "The sheet of a workbook, or the file in an archive."),
    "duplicates": ("--duplicates", "first|last|mean", "Resolves two values for one date."),
    "outlying_dates": ("--outlying-dates", "keep|drop", "Resolves a date far from all others."),
    "frequency": (
        "--frequency",
        "NAME",
        "Resample: business, daily, weekly, monthly, quarterly, annual, 15min, 4h, steps.",
    ),
    "calendar": ("--calendar", "EXCHANGE", "Follow an exchange's holidays, such as XNYS."),
    "timezone": ("--timezone", "ZONE", "The zone of the times, such as Asia/Tokyo."),
}


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds these options to `command`, which receives them as one dict named `reading`."""
    signature = inspect.signature(command)
    parameters = [value for name, value in signature.parameters.items() if name != "reading"]
    for options, annotation, suffix in (
        (_REPEATED, list[str] | None, " Repeatable."),
        (_SINGLE, str | None, ""),
    ):
        for name, (flag, metavar, help_text) in options.items():
            option = typer.Option(flag, metavar=metavar, help=help_text + suffix)
            parameters.append(
                inspect.Parameter(
                    name,
                    inspect.Parameter.KEYWORD_ONLY,
                    default=None,
                    annotation=Annotated[annotation, option],
                )
            )

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in (*_REPEATED, *_SINGLE)}
        command(**arguments, reading={name: value for name, value in options.items() if value})

    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {value.name: value.annotation for value in parameters}
    return run_command
