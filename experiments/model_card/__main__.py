"""Prints the tables of the model card, as Markdown. Each option adds a section.

python -m experiments.model_card [--panels DIR] [--prices DIR] [--seasonal DIR] [--peer NAME]
"""

from pathlib import Path

import typer

from exf_jax.errors import report_user_errors
from exf_jax.evaluation.models.registry import resolve_model
from exf_jax.forecasting import from_pretrained
from experiments.model_card import panels as panel_skill
from experiments.model_card import seasons, short_horizons, walks
from experiments.model_card.variants import make_variants


def main(
    model: str | None = None,
    panels: Path | None = None,
    prices: Path | None = None,
    seasonal: Path | None = None,
    peer: list[str] | None = None,
    windows: int = 300,
) -> None:
    """Scores MODEL, or the bundled model, with and without preprocessing.

    PANELS has wide Parquet files with a date column. PRICES has such files of daily prices, named
    NAME_daily.parquet. SEASONAL has files NAME_FREQUENCY.parquet with the columns id and target.
    Each PEER is scored on PANELS and SEASONAL. WINDOWS is the count per panel, or per price series.
    """
    forecaster = from_pretrained(model)
    variants = make_variants(forecaster)
    peers = [resolve_model(name) for name in peer or []]
    print(walks.format_tables(forecaster), end="\n\n", flush=True)
    if prices:
        print(short_horizons.format_tables(variants, prices, windows), end="\n\n", flush=True)
    if seasonal:
        print(seasons.format_tables([*variants, *peers], seasonal, windows), end="\n\n", flush=True)
    if panels:
        print(panel_skill.format_tables([*variants, *peers], panels, windows))


if __name__ == "__main__":
    with report_user_errors():
        typer.run(main)
