"""Loads files, directories and frames as panels, and infers each panel's asset class."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from exf_jax.errors import UserError
from exf_jax.evaluation.data.groups import Groups
from exf_jax.evaluation.data.panels import Panel, make_unique_name
from exf_jax.evaluation.data.window_geometry import INTRADAY_FREQUENCIES, MIN_ASSET_COUNT, PROTOCOLS
from exf_jax.forecasting.frames.request import TableRequest
from exf_jax.formatting import make_not_found_error
from exf_jax.tables import SIGNED_KINDS, Series, expand_sources, merge_timestamps

# A panel gets the first class whose pattern matches a word in its name.
ASSET_CLASS_PATTERNS = {
    "fx": "fx|forex|currency|currencies|exchange rates?",
    "crypto": "crypto|cryptocurrency|cryptocurrencies|coins?",
    "rates": "rates?|yields?|spreads?|treasury|treasuries",
    "macro": "macro|gdp|cpi|inflation|economy",
    "commodities": "commodity|commodities|futures",
    "funds": "etfs?|funds?",
    "indices": "index|indexes|indices",
    "equities": "equity|equities|stocks?|shares|ohlcv",
}
INVESTABLE_CLASSES = {"equities", "funds", "fx", "crypto"}
DEFAULT_CLASS = "other"
DEFAULT_NAME = "data"
UNDATED_FREQUENCY = "steps"
# A daily calendar with more steps per year than this includes weekends.
MAX_WEEKDAYS_PER_YEAR = 300


@dataclass
class PanelLoader:
    """Loads panels. `asset_class`, `investable` and `combine` are as for `evaluate`.

    Attributes:
        options: The reading, group and covariate options of `predict_df`.
        log: Receives the report of how each explicitly named source was read.
        notes: The sources and series that were skipped, with the reasons.
    """

    asset_class: str | Mapping[str, str] | None = None
    investable: bool | Mapping[str, bool] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    combine: bool = False
    log: Callable[[str], object] = lambda report: None
    notes: list[str] = field(default_factory=list)

    def load_panels(self, data: Any) -> list[Panel]:
        """Loads `data`, which is anything that `evaluate` takes.

        Returns:
            The panels, with unique names.

        Raises:
            UserError: If an explicitly named source is invalid, or if `asset_class` or `investable`
                names a panel that does not exist.
        """
        panels: dict[str, Panel] = {}
        for panel in self._generate_panels(data):
            name = make_unique_name(panel.name, panels)
            panels[name] = replace(panel, name=name)
        for option in (self.asset_class, self.investable):
            for name in option if isinstance(option, Mapping) else ():
                if name not in panels:
                    raise make_not_found_error("panel", name, list(panels))
        return list(panels.values())

    def _generate_panels(self, data: Any) -> Iterator[Panel]:
        named_sources = _name_sources(data)
        if self.combine:
            if any(isinstance(source, Panel) for _, source in named_sources):
                raise UserError("combine=True takes files and frames, not Panel objects")
            sources = data if isinstance(data, Mapping) else [pair[1] for pair in named_sources]
            yield from self._load_source(_name_combined_panel(named_sources), sources)
            return
        for name, source in named_sources:
            if isinstance(source, Panel):
                yield source
            elif (paths := expand_sources(source))[0] is source:
                yield from self._load_source(name, source)
            else:
                yield from self._load_discovered_files(paths)

    def _load_source(self, name: str, source: Any) -> Iterator[Panel]:
        request = self._read_request(source)
        self.log("\n".join([*request.table.describe(), ""]))
        return self._split_by_calendar(name, request)

    def _load_discovered_files(self, paths: Sequence[Any]) -> Iterator[Panel]:
        for path in paths:
            try:
                request = self._read_request(path)
            except UserError as error:
                self.notes.append(f"{Path(path).stem}: skipped, {error}")
            else:
                yield from self._split_by_calendar(Path(path).stem, request)

    def _read_request(self, source: Any) -> TableRequest:
        source = source.to_frame() if isinstance(source, pd.Series) else source
        try:
            return TableRequest.from_source(source, **self.options)
        except UserError:
            # An undated table cannot be resampled, so there the option only names the frequency.
            if self.options.get("frequency") in PROTOCOLS:
                options = {key: self.options[key] for key in self.options if key != "frequency"}
                request = TableRequest.from_source(source, **options)
                if request.table.frequency == UNDATED_FREQUENCY:
                    return request
            raise

    def _split_by_calendar(self, name: str, request: TableRequest) -> Iterator[Panel]:
        """Yields one panel per frequency and calendar, because windows are counted in rows."""
        self.notes += [f"{name}: {warning}" for warning in request.table.warnings]
        members_by_calendar: dict[tuple[str, object], list[Series]] = {}
        for series in request.table.series:
            frequency, steps_per_year = series.frequency, series.steps_per_year or 0
            if frequency == UNDATED_FREQUENCY:
                frequency = self.options.get("frequency") or frequency
            is_intraday = frequency in INTRADAY_FREQUENCIES
            calendar = (
                round(steps_per_year) if is_intraday else steps_per_year > MAX_WEEKDAYS_PER_YEAR
            )
            members_by_calendar.setdefault((frequency, calendar), []).append(series)
        for (frequency, _), members in members_by_calendar.items():
            if frequency in PROTOCOLS:
                yield self._build_panel(name, request, frequency, members)
            else:
                self.notes.append(
                    f"{name}: skipped, its frequency is '{frequency}': set --frequency to one of "
                    f"{', '.join(list(PROTOCOLS)[1:])}"
                )

    def _build_panel(
        self, name: str, request: TableRequest, frequency: str, members: list[Series]
    ) -> Panel:
        asset_class = _get_option(self.asset_class, name) or _infer_asset_class(name, members)
        are_all_signed = "kind" not in self.options and (
            asset_class == "rates" or _contains_word(name, "inflation")
        )
        signed = [series.id for series in members if are_all_signed or series.kind in SIGNED_KINDS]
        if any(series.kind == "return" for series in members):
            self.notes.append(
                f"{name}: it contains returns, whose last value is a poor forecast, so a gain over "
                "the random walk is not evidence of skill: evaluate the prices"
            )
        investable = _get_option(self.investable, name)
        if investable is None:
            price_count = len(members) - len(signed)
            looks_traded = frequency in ("daily", "weekly") and price_count >= MIN_ASSET_COUNT
            investable = frequency not in INTRADAY_FREQUENCIES and (
                asset_class in INVESTABLE_CLASSES or (asset_class == DEFAULT_CLASS and looks_traded)
            )
        return Panel(
            name,
            request.table.to_wide_frame(members),
            frequency,
            asset_class,
            investable,
            signed,
            members[0].steps_per_year,
            kinds={series.id: series.kind for series in members},
            session_positions=members[0].timeline.get_session_positions(merge_timestamps(members)),
            groups=Groups.from_request(request, members) if request.is_grouped else None,
        )


def _name_sources(data: Any) -> list[tuple[str, Any]]:
    if isinstance(data, Mapping):
        return [(str(name), source) for name, source in data.items()]
    is_frame = isinstance(data, pd.Series) or hasattr(data, "columns")
    is_single = is_frame or isinstance(data, str) or not isinstance(data, Iterable)
    sources = [data] if is_single else list(data)
    if any(isinstance(source, int | float | np.number | np.ndarray | list) for source in sources):
        raise UserError("an array has no frequency: pass a frame with dates, or a Panel")
    return [
        (Path(source).stem if isinstance(source, str | os.PathLike) else DEFAULT_NAME, source)
        for source in sources
    ]


def _name_combined_panel(named_sources: Sequence[tuple[str, Any]]) -> str:
    """Returns the name of the directory that contains all the sources, if there is one."""
    if not all(isinstance(source, str | os.PathLike) for _, source in named_sources):
        return DEFAULT_NAME
    paths = [Path(source).expanduser().resolve() for _, source in named_sources]
    names = {path.name if path.is_dir() else path.parent.name for path in paths}
    return (names.pop() if len(names) == 1 else "") or DEFAULT_NAME


def _get_option(option: Any, panel_name: str) -> Any:
    return option.get(panel_name) if isinstance(option, Mapping) else option


def _contains_word(name: str, pattern: str) -> bool:
    return re.search(rf"\b({pattern})\b", re.sub(r"[^a-z]+", " ", name.lower())) is not None


def _infer_asset_class(name: str, members: list[Series]) -> str:
    for asset_class, pattern in ASSET_CLASS_PATTERNS.items():
        if _contains_word(name, pattern):
            return asset_class
    return (
        "rates" if all(series.kind in ("rate", "spread") for series in members) else DEFAULT_CLASS
    )
