"""`Panel`: series on one time axis, with the metadata that the protocol needs."""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped

from data_gen.frequencies import STEPS_PER_YEAR
from exf_jax.errors import UserError
from exf_jax.evaluation.data.groups import Groups
from exf_jax.evaluation.data.window_geometry import INTRADAY_FREQUENCIES, PROTOCOLS, Protocol
from exf_jax.forecasting import Correction
from exf_jax.formatting import make_not_found_error
from exf_jax.tables import SIGNED_KINDS


@dataclass(frozen=True, eq=False)
class Panel:
    """Series that are evaluated at the same origins.

    Attributes:
        name: The panel's name in the results.
        frame: One row per time, oldest first, and one column per series. NaN is missing.
        frequency: "intraday", "hourly", "daily", "weekly", "monthly", "quarterly" or "annual".
        asset_class: The scope in which the panel is ranked.
        investable: Whether tier 3 backtests portfolios on the panel.
        signed: The columns that are rates, spreads or returns, and so have no floor at zero and no
            relative change.
        steps_per_year: The annualisation factor. Defaults to that of `frequency`.
        kinds: The `read_table` kind of any column. Defaults to "price".
        session_positions: For intraday bars, each row's position in its trading session.
        groups: The series and covariates with which each column can be forecast jointly.
        adjusted: Whether `frame` is known to have no split or bad tick, so that every jump is
            scored as a real outcome.
        corrected_frame: `frame` without splits and bad ticks, if `correct_outcomes` found any.
        corrections: The differences between `frame` and `corrected_frame`.

    Raises:
        UserError: If `frequency` is unknown, or `frame` contains an infinity.
    """

    name: str
    frame: pd.DataFrame
    frequency: str
    asset_class: str = "other"
    investable: bool = False
    signed: Collection[str] = ()
    steps_per_year: float | None = None
    kinds: Mapping[str, str] = field(default_factory=dict)
    session_positions: Int[np.ndarray, " time"] | None = None
    groups: Groups | None = None
    adjusted: bool = False
    corrected_frame: pd.DataFrame | None = None
    corrections: Sequence[Correction] = ()

    def __post_init__(self) -> None:
        if self.frequency not in PROTOCOLS:
            raise make_not_found_error("frequency", self.frequency, list(PROTOCOLS))
        if np.isinf(self.frame.to_numpy(float)).any():
            raise UserError(f"the panel {self.name} contains an infinity: replace it with NaN")

    @property
    def protocol(self) -> Protocol:
        return PROTOCOLS[self.frequency]

    @property
    def annualization_factor(self) -> float:
        return self.steps_per_year or STEPS_PER_YEAR.get(self.frequency, STEPS_PER_YEAR["hourly"])

    @functools.cached_property
    def season_length(self) -> int:
        return infer_season_length(self.frequency, self.frame.index)

    @functools.cached_property
    def series_kinds(self) -> Shaped[np.ndarray, " series"]:
        """The kind of each column. A column in `signed` with no signed kind is a "rate"."""
        kinds = np.array([self.kinds.get(name, "price") for name in self.frame.columns])
        is_rate = self.frame.columns.isin(self.signed) & ~np.isin(kinds, SIGNED_KINDS)
        return np.where(is_rate, "rate", kinds)

    @property
    def is_signed(self) -> Bool[np.ndarray, " series"]:
        return np.isin(self.series_kinds, SIGNED_KINDS)

    def resample_weekly(self) -> Self:
        """Returns the panel of the last values of each complete week, which ends on Friday."""

        def resample_frame(frame: pd.DataFrame) -> pd.DataFrame:
            weeks = frame.resample("W-FRI").last()
            return weeks[weeks.index <= frame.index[-1]]

        corrected = self.corrected_frame
        return replace(
            self,
            frame=resample_frame(self.frame),
            frequency="weekly",
            steps_per_year=None,
            corrected_frame=None if corrected is None else resample_frame(corrected),
            corrections=(),
        )


def infer_season_length(frequency: str, times: pd.Index) -> int:
    """Returns the seasonal period in steps. That of intraday data is the bar count of a day."""
    if frequency in INTRADAY_FREQUENCIES and isinstance(times, pd.DatetimeIndex):
        return int(times.tz_localize(None).normalize().value_counts().mode().max())
    return PROTOCOLS[frequency].season_length if frequency in PROTOCOLS else 1


def make_unique_name(name: str, existing_names: Collection[str]) -> str:
    """Returns `name`, with a numeric suffix if it is in `existing_names`."""
    candidates = itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in existing_names)
