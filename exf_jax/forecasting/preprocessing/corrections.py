"""The record of one preprocessing decision, and its description."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Literal

CorrectionKind = Literal[
    "zero",
    "bad_tick",
    "split",
    "unit_change",
    "last_value_dropped",
    "last_value_kept",
    "collapse",
    "season",
    "regression",
    "bars",
    "returns",
    "smoothing",
    "extrapolation",
]

_MAX_WARNING_LINES = 10
_TEMPLATES: dict[CorrectionKind, str] = {
    "zero": "treated {zeros} {location} as missing, because a price is never zero",
    "bad_tick": (
        "treated the {values} {location} as missing: {value:g} is {factor:.3g} times the price "
        "before it, and the price returns at once (a bad tick)"
    ),
    "split": (
        "multiplied the prices before the jump {location} by {factor:.4g}, as for a split or a "
        "change of unit"
    ),
    "unit_change": "multiplied the {values} {location} by {factor:g}, as for a change of unit",
    "last_value_dropped": (
        "treated the last {values} {location} as a bad tick: {value:g} is {factor:.3g} times the "
        "price before it. If the move is real, pass {keep_option}"
    ),
    "last_value_kept": (
        "treated the last {values} {location} as real: {value:g} is {factor:.3g} times the price "
        "before it. If it is a bad tick, pass {drop_option}"
    ),
    "collapse": (
        "forecast relative changes from the last price, which is {factor:.3g} times the peak "
        "{location} (a collapse)"
    ),
    "season": "used a seasonal profile with a period of {count} steps",
    "regression": "used a regression on {count} of its known covariates",
    "bars": "forecast alone, as the close of a price bar, and kept between its high and low",
    "returns": "took the band from the cumulative sum, because the values are like returns",
    "smoothing": "smoothed the band after step {count}",
    "extrapolation": "extrapolated the forecast after step {count}, because the history is short",
}
_METHOD_KINDS = ("season", "regression", "bars", "returns", "smoothing", "extrapolation")


class PreprocessingWarning(UserWarning):
    """Preprocessing found a probable error, an ambiguous value or a collapse in a series."""


@dataclasses.dataclass(frozen=True, order=True)
class Correction:
    """One preprocessing decision about one series.

    Attributes:
        series: Index of the series among the inputs.
        index: Index, within that series, of the first affected value. For a split, it is the first
            value after the jump; for a collapse, the peak; for a method, the last value.
        kind: The rule that applied.
        count: Number of affected values. For "season", the period; for "regression", the number
            of covariates; for "smoothing" and "extrapolation", the last unchanged step.
        value: The input value at `index`.
        factor: The multiplier that was applied, or the ratio that triggered the rule.
    """

    series: int
    index: int
    kind: CorrectionKind
    count: int = 1
    value: float = 0.0
    factor: float = 1.0

    @property
    def is_warning(self) -> bool:
        """Whether this concerns suspect data, as opposed to a choice of forecasting method."""
        return self.kind not in _METHOD_KINDS

    def describe(
        self,
        location: str | None = None,
        keep_option: str = "last_value='keep'",
        drop_option: str = "last_value='drop'",
    ) -> str:
        """Describes the correction in one line, without the name of the series.

        Args:
            location: The timestamp of `index`, as text. Defaults to the index itself.
            keep_option: The caller's syntax for treating an ambiguous last value as real.
            drop_option: The caller's syntax for treating it as a bad tick.

        Returns:
            A clause such as "treated 1 zero at 2024-12-17 as missing, because ...".
        """
        is_run = self.count > 1 and self.kind not in ("split", "collapse")
        plural = "s" * (self.count > 1)
        return _TEMPLATES[self.kind].format(
            location=f"{'from' if is_run else 'at'} {location or f'index {self.index}'}",
            values=f"{self.count} values" if plural else "value",
            zeros=f"{self.count} zero{plural}",
            keep_option=keep_option,
            drop_option=drop_option,
            **vars(self),
        )


def warn_of_corrections(
    corrections: Sequence[Correction],
    describe: Callable[[Correction], str] | None = None,
    stacklevel: int = 2,
) -> None:
    """Issues one `PreprocessingWarning` that lists the corrections of suspect data, if any.

    Args:
        corrections: The corrections of one call.
        describe: Formats one line. The default names the series and the value by their indices.
        stacklevel: As for `warnings.warn`, counted from the caller.
    """
    suspect = [correction for correction in corrections if correction.is_warning]
    if not suspect:
        return
    describe = describe or (lambda item: f"series {item.series}: {item.describe()}")
    lines = [describe(correction) for correction in suspect[:_MAX_WARNING_LINES]]
    if len(suspect) > len(lines):
        lines.append(f"and {len(suspect) - len(lines):,} more corrections")
    lines.append("Pass preprocess=False to forecast the values as given.")
    warnings.warn("\n".join(lines), PreprocessingWarning, stacklevel=stacklevel + 1)
