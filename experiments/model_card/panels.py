"""Skill and value at risk on panels of real series, by the protocol of `exf evaluate`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from exf_jax.errors import UserError
from exf_jax.evaluation import Evaluation, Model, evaluate
from exf_jax.evaluation.metrics.summary import select_primary_frequency
from experiments.markdown import format_table
from experiments.price_panels import find_panels

SETTINGS = ("standard", "long")


def format_tables(models: Sequence[Model], directory: Path, window_count: int) -> str:
    """Returns the skill on each panel of `directory`, and the one-step value at risk."""
    paths = find_panels(directory, "*.parquet", ("ohlcv",))
    evaluation = evaluate(paths, models, bundled=False, windows=window_count, weekly=False)
    for name, message in evaluation.failures.items():
        raise UserError(f"the model {name} failed: {message}")
    names = [model.name for model in models]
    skill = _format_skill(evaluation, [*names, "drift"])
    return f"{skill}\n\n{_format_value_at_risk(evaluation, names[0])}"


def _format_skill(evaluation: Evaluation, names: Sequence[str]) -> str:
    columns = pd.MultiIndex.from_product([SETTINGS, names])

    def tabulate(metric: str, *by: str) -> pd.DataFrame:
        summary = evaluation.summary("setting", *by)
        table = summary[summary["metric"] == metric].pivot(
            index=by or "metric", columns=["setting", "model"], values="value"
        )
        return table.reindex(columns=columns)

    daily = tabulate("skill", "frequency").filter(["daily"], axis=0)
    parts = tabulate("skill", "panel"), tabulate("skill"), daily, tabulate("coverage_80")
    labels = {"skill": "All", "daily": "Daily only", "coverage_80": "Share in the 80% band"}
    table = pd.concat(parts).rename(labels)
    header = ["Panel", *(f"{setting.title()}: {name}" for setting, name in columns)]
    return format_table(header, table.map("{:.3f}".format).itertuples())


def _format_value_at_risk(evaluation: Evaluation, name: str) -> str:
    table = select_primary_frequency(evaluation.value_at_risk)
    table = table[table["model"].isin([name, "garch-t"])]
    rows = (
        (row.model, row.setting, row.metric, f"{row.value:.2%} ± {row.margin:.2%}", row.trials)
        for row in table.itertuples()
    )
    return format_table(["Model", "Context", "Quantile", "Outcomes under it", "Trials"], rows)
