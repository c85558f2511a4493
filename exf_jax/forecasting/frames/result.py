"""The forecast of a table, as a frame and as a report."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import pandas as pd
from jaxtyping import Float64

from exf_jax.errors import UserError
from exf_jax.forecasting.frames.request import InputRow, TableRequest
from exf_jax.formatting import escape_control_characters, format_count, format_list
from exf_jax.tables import SIGNED_KINDS

if TYPE_CHECKING:
    from exf_jax.forecasting import Correction

ColumnNames = Literal["default", "nixtla"]
_NIXTLA_MODEL_NAME = "Exf"


@dataclass
class TableForecast:
    """The quantiles of a table's targets.

    Attributes:
        request: What was forecast.
        inputs: Every row of the model's input, covariates included.
        rows: The targets among `inputs`. Their histories are as cleaned.
        levels: The quantile levels.
        quantiles: The forecast of each of `rows`.
        floored: Whether each of `rows` is floored at zero.
        warnings: One line for each series or covariate that was left out or is incomplete.
        corrections: The preprocessing decisions. They index `inputs` and their whole histories.
        session_count: The number of targets whose spread follows the trading sessions.
    """

    request: TableRequest
    inputs: list[InputRow]
    rows: list[InputRow]
    levels: Sequence[float]
    quantiles: Float64[np.ndarray, "series levels horizon"]
    floored: list[bool]
    warnings: list[str] = field(default_factory=list)
    corrections: list["Correction"] = field(default_factory=list)
    session_count: int = 0

    def to_frame(self, column_names: ColumnNames = "default") -> pd.DataFrame:
        """Returns one row per series and step, with the columns that `predict_df` documents."""
        is_nixtla = column_names == "nixtla"
        names = ("unique_id", "ds", "y") if is_nixtla else ("id", "timestamp", "actual")
        ids = [row.series.id for row in self.rows]
        timestamps = np.concatenate([row.future_timestamps for row in self.rows])
        columns = {
            names[0]: self.request.table.repeat_ids(ids, self.quantiles.shape[2]),
            names[1]: self.rows[0].series.timeline.to_index(timestamps),
        }
        for index, level in enumerate(self.levels):
            name = _format_nixtla_name(level) if is_nixtla else f"{level:g}"
            columns[name] = self.quantiles[:, index].ravel()
        if self.request.origin is not None:
            columns[names[2]] = self._stack_outcomes().ravel()
        return pd.DataFrame(columns, copy=False)

    def describe(self, is_command: bool = False) -> list[str]:
        """Returns the report's lines. `is_command` selects the syntax of the options in them."""
        request = self.request
        facts = [("floor", f"{self._describe_floor()} (--floor, --no-floor, --kind)")]
        if request.is_grouped:
            facts.append(
                ("groups", f"{len({row.group for row in self.rows}):,} (--group, --group-by)")
            )
        for topic, covariates in (
            ("past only", request.table.past),
            ("known", request.future_covariates),
        ):
            if covariates:
                facts.append((topic, format_list(dict.fromkeys(s.column for s in covariates))))
        if self.session_count:
            count = format_count(self.session_count, "series")
            facts.append(
                ("sessions", f"{count}: the band follows the overnight gap and the time of day")
            )
        methods = defaultdict(list)
        for correction in self.corrections:
            if not correction.is_warning and self.inputs[correction.series].is_target:
                methods[correction.describe()].append(self.inputs[correction.series].series.id)
        facts += [("method", f"{format_list(ids, 4)}: {text}") for text, ids in methods.items()]
        if request.origin is not None:
            facts.append(("origin", self._describe_outcome()))
        suspect = [
            self.describe_correction(c, is_command) for c in self.corrections if c.is_warning
        ]
        if suspect:
            option = "--no-preprocess" if is_command else "preprocess=False"
            facts.append(("cleaning", f"{format_count(len(suspect), 'warning')} below ({option})"))
        lines = [*request.table.describe(), *(f"  {topic:<11}{fact}" for topic, fact in facts)]
        lines += [f"warning: {warning}" for warning in self.warnings + suspect]
        return sorted(lines, key=lambda line: line.startswith("warning"))

    def describe_correction(self, correction: "Correction", is_command: bool = False) -> str:
        """Returns one line that names the series, the date, and what was changed."""
        series = self.inputs[correction.series].series
        time = series.timeline.format_timestamp(series.timeline.timestamps[correction.index])
        location = f"step {time}" if series.timeline.is_steps else time
        options = ("--last-value keep", "--last-value drop") if is_command else ()
        return f"{escape_control_characters(series.id)}: {correction.describe(location, *options)}"

    def _describe_floor(self) -> str:
        rows = [row for row, floored in zip(self.rows, self.floored, strict=True) if not floored]
        if not rows:
            return "zero"
        names = format_list((f"{row.series.id} ({_explain_no_floor(row)})" for row in rows), 4)
        return f"none for {names}" + ("; zero for the rest" if len(rows) < len(self.rows) else "")

    def _stack_outcomes(self) -> Float64[np.ndarray, "series horizon"]:
        return np.array([row.future_values for row in self.rows])

    def _describe_outcome(self) -> str:
        outcomes, timeline = self._stack_outcomes(), self.rows[0].series.timeline
        origin = timeline.format_timestamp(timeline.timestamps[len(self.rows[0].history) - 1])
        if not (count := int(np.isfinite(outcomes).sum())) or len(self.levels) < 2:
            return origin
        low, high = (int(np.abs(np.subtract(self.levels, level)).argmin()) for level in (0.1, 0.9))
        is_covered = (self.quantiles[:, low] <= outcomes) & (outcomes <= self.quantiles[:, high])
        return (
            f"{origin}; {is_covered.sum():,} of {format_count(count, 'later value')} lay between"
            f" the levels {self.levels[low]:g} and {self.levels[high]:g}"
        )


def validate_column_names(column_names: str) -> None:
    """Raises `UserError` unless `column_names` is a known naming scheme."""
    if column_names not in get_args(ColumnNames):
        raise UserError(f"column_names is {column_names!r}: choose 'default' or 'nixtla'")


def _format_nixtla_name(level: float) -> str:
    """Names a level as a bound of the central interval, such as "Exf-lo-80" for 0.1."""
    coverage = round(200 * abs(level - 0.5), 4)
    side = "lo" if level < 0.5 else "hi"
    return f"{_NIXTLA_MODEL_NAME}-{side}-{coverage:g}" if coverage else _NIXTLA_MODEL_NAME


def _explain_no_floor(row: InputRow) -> str:
    if row.series.kind in SIGNED_KINDS:
        return f"a {row.series.kind}"
    return "has negative values" if (row.history < 0).any() else "as requested"
