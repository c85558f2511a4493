"""The verdict: what the confidence intervals show about each model, in sentences."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from exf_jax.evaluation.data.window_geometry import PROTOCOLS
from exf_jax.evaluation.metrics.comparison import (
    COMPARISONS,
    Comparison,
    RandomWalkTest,
    compare_skill,
    compare_with_margin,
    select_nearest_horizon,
)
from exf_jax.evaluation.metrics.distribution import EXCEEDANCE_RATES, SKILL_METRICS
from exf_jax.evaluation.metrics.summary import (
    select_longest_context,
    select_primary_frequency,
    summarize_cells,
    summarize_value_at_risk,
)
from exf_jax.evaluation.models.baselines import BASELINES, GARCH, RANDOM_WALK
from exf_jax.formatting import format_count, format_list

# With a wider interval on its coverage, a band counts as untested.
MAX_COVERAGE_MARGIN = 0.08
SMALL_COVERAGE_ERROR = 0.05
MAX_LISTED_PANELS = 6
INTERVAL_NOTE = "± is a 95% interval"
NO_RESULTS_MESSAGE = (
    "Nothing could be scored, so there is no evidence for any model: see the notes."
)
_GROUP_EFFECTS = {
    "better": "help",
    "no better": "make no measurable difference",
    "worse": "do harm",
}


class Verdict(NamedTuple):
    """One model's conclusion, and the figures that support it."""

    model: str
    headline: str
    evidence: list[str]


def build_verdicts(
    cells: pd.DataFrame,
    tests: Mapping[str, RandomWalkTest],
    models: Sequence[str],
    failures: Mapping[str, str],
) -> list[Verdict]:
    """Builds the verdict of each model except the random walk.

    Args:
        cells: `Evaluation.cells`.
        tests: Each model's test against the random walk, which also orders the ranking.
        models: The names of all models.
        failures: The error message of each model that failed.

    Returns:
        The verdicts. The baselines come last, without evidence.
    """
    if not tests:
        return []
    builder, verdicts = _VerdictBuilder(cells, tests), []
    for model in sorted(models, key=lambda name: name in BASELINES):
        if model in failures:
            verdicts.append(Verdict(model, f"Failed, and is not ranked: {failures[model]}.", []))
        elif model not in BASELINES:
            evidence = list(builder.generate_evidence(model))
            verdicts.append(Verdict(model, builder.format_headline(model), evidence))
        elif model != RANDOM_WALK:
            verdicts.append(Verdict(model, builder.format_baseline_headline(model), []))
    return verdicts


def format_with_margin(value: float, margin: float, format_spec: str) -> str:
    """Returns "value ± margin", or only the value if `margin` is NaN."""
    margin_text = "" if math.isnan(margin) else f" ± {margin:{format_spec.lstrip('+')}}"
    return f"{value:{format_spec}}{margin_text}"


class _VerdictBuilder:
    """Holds the summaries from which the sentences are generated."""

    def __init__(self, cells: pd.DataFrame, tests: Mapping[str, RandomWalkTest]) -> None:
        self.tests = tests
        self.overall = _index_rows(summarize_cells(cells))
        panel_cells = cells[cells["metric"].isin(["median_skill", "group_skill", "ic"])]
        self.by_panel = summarize_cells(panel_cells, ["panel"])
        nearest = select_nearest_horizon(
            cells[cells["metric"].isin([*SKILL_METRICS, "coverage_80"])]
        )
        self.nearest = _index_rows(summarize_cells(nearest))
        step_name = PROTOCOLS[nearest["frequency"].iloc[0]].step_name
        self.nearest_label = f"{format_count(nearest['horizon'].iloc[0], step_name)} ahead"
        risk_cells = cells[cells["metric"].isin(EXCEEDANCE_RATES) & (cells["horizon"] == 1)]
        risk_cells = select_longest_context(select_primary_frequency(risk_cells))
        self.risks = _index_rows(summarize_value_at_risk(risk_cells.assign(setting="longest")))
        self.risk_context_length = risk_cells["context"].max()

    def format_baseline_headline(self, model: str) -> str:
        skill, test = self.overall["skill", model], self.tests[model]
        if math.isnan(skill.margin):
            return "Too little data to tell."
        qualifier = f" {self.nearest_label}" if test.is_nearest_only else ""
        interval = _format_row(self.nearest["skill", model] if test.is_nearest_only else skill)
        return f"{test.comparison.capitalize()} than the random walk{qualifier} ({interval})."

    def format_headline(self, model: str) -> str:
        if math.isnan(self.overall["median_skill", model].margin):
            return (
                "Too little data to tell, so do not rely on it yet: evaluate a longer history, "
                "or more series."
            )
        sentences = [self._describe_median(model), self._describe_bands(model)]
        if (test := self.tests[model]).comparison == "worse":
            qualifier = f" {self.nearest_label}" if test.is_nearest_only else ""
            sentences = [
                f"Do not trust it on this data: it is worse than a random walk{qualifier}."
            ]
        if group_skill := self.overall.get(("group_skill", model)):
            sentences.insert(0, f"The added series {_GROUP_EFFECTS[compare_skill(group_skill)]}.")
        return " ".join(filter(None, sentences))

    def _describe_median(self, model: str) -> str:
        comparison = compare_skill(self.overall["median_skill", model])
        if comparison != "better":
            return f"Do not trust its direction: the median is {comparison} than the last value."
        if set(self._compare_panels("median_skill", model).values()) == {"better"}:
            return "Its median beats the last value."
        return "Its median beats the last value on average, but not on every panel."

    def _describe_bands(self, model: str) -> str:
        if ("coverage_80", model) not in self.overall:
            return ""
        coverages = [table["coverage_80", model] for table in (self.overall, self.nearest)]
        for coverage, qualifier in zip(coverages, ("", f" {self.nearest_label}"), strict=True):
            if abs(error := coverage.value - 0.8) > coverage.margin:
                degree = "a little too" if abs(error) < SMALL_COVERAGE_ERROR else "too"
                return f"Its bands are {degree} {'wide' if error > 0 else 'narrow'}{qualifier}."
        for metric, rate in EXCEEDANCE_RATES.items():
            if (risk := self.risks.get((metric, model))) and risk.value - rate > risk.margin:
                return "It understates the risk of large losses."
        if any(coverage.margin <= MAX_COVERAGE_MARGIN for coverage in coverages):
            return "Its bands hold up, and can be used as a guide to risk."
        return "There is too little data to test its bands."

    def generate_evidence(self, model: str) -> Iterator[str]:
        for metric, subject, reference in (
            ("group_skill", "The quantiles are", "those of each series alone"),
            ("median_skill", "The median is", "the random walk's"),
            ("skill", "The quantiles are", "the random walk's"),
        ):
            if row := self.overall.get((metric, model)):
                relation = (
                    "untested against" if math.isnan(row.margin) else f"{compare_skill(row)} than"
                )
                yield (
                    f"{subject} {relation} {reference}: a relative loss of {_format_row(row)} "
                    f"({self.nearest_label}: {_format_row(self.nearest[metric, model])})."
                )
        yield from self._describe_panels("group_skill", model, "The joint forecast")
        yield from self._describe_panels("median_skill", model, "The median")
        if coverage := self.overall.get(("coverage_80", model)):
            nearest = _format_row(self.nearest["coverage_80", model], ".0%")
            yield (
                f"The 80% band held {_format_row(coverage, '.0%')} of outcomes "
                f"({self.nearest_label}: {nearest})."
            )
        yield from self._describe_value_at_risk(model)
        if ic := self.overall.get(("ic", model)):
            comparison = compare_with_margin(ic.value, ic.margin)
            yield f"It orders series {comparison} than chance: IC {_format_row(ic)}."
            yield from self._describe_panels("ic", model, "The ordering")
        if sharpe := self.overall.get(("sharpe", model)):
            gain = sharpe.difference, sharpe.difference_margin
            yield (
                f"Its portfolios are {compare_with_margin(*gain)} than equal weights: Sharpe ratio "
                f"{sharpe.value:.2f}, a difference of {format_with_margin(*gain, '+.2f')}."
            )

    def _describe_value_at_risk(self, model: str) -> Iterator[str]:
        for metric, rate in EXCEEDANCE_RATES.items():
            if risk := self.risks.get((metric, model)):
                yield (
                    f"The {rate:.0%} one-{PROTOCOLS[risk.frequency].step_name} value at risk, at "
                    f"context {self.risk_context_length}, was exceeded {_format_row(risk, '.1%')} "
                    f"of the time; GARCH-t's, {self.risks[metric, GARCH].value:.1%}."
                )

    def _compare_panels(self, metric: str, model: str) -> dict[str, Comparison]:
        rows = self.by_panel[
            (self.by_panel["metric"] == metric) & (self.by_panel["model"] == model)
        ]
        no_skill, sign = (0, 1) if metric == "ic" else (1, -1)
        return {
            row.panel: compare_with_margin(sign * (row.value - no_skill), row.margin)
            for row in rows.itertuples()
        }

    def _describe_panels(self, metric: str, model: str, subject: str) -> Iterator[str]:
        """Lists the panels by comparison, because one trending panel can dominate an average."""
        comparisons, clauses = self._compare_panels(metric, model), []
        for comparison in COMPARISONS:
            if names := [name for name, value in comparisons.items() if value == comparison]:
                is_short = len(names) <= MAX_LISTED_PANELS
                clauses.append(
                    f"{comparison} on {format_list(names) if is_short else f'{len(names)} panels'}"
                )
        if len(comparisons) > 1:
            yield f"{subject} is {'; '.join(clauses)}."


def _index_rows(table: pd.DataFrame) -> dict[tuple[str, str], Any]:
    return {(row.metric, row.model): row for row in table.itertuples()}


def _format_row(row: Any, format_spec: str = ".3f") -> str:
    return format_with_margin(row.value, row.margin, format_spec)
