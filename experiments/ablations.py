"""Ablations: a grid of short `quick` runs with one change each, scored on real panels.

python -m experiments.ablations PANELS [--seeds N] [--steps N] [--workdir DIR]
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer

from data_gen.gaps import sample_masked_span
from exf_jax.allocator import keep_freed_memory
from exf_jax.evaluation.monitor import PanelScorer
from exf_jax.forecasting import Forecaster
from exf_jax.training.grid import format_grid_table, run_grid
from experiments.train import build_config, handle_training_errors

_NO_OTHER_GAPS = {"corpus.holes": 0.0, "corpus.trailing_gap": 0.0}
VARIANTS: dict[str, dict[str, Any]] = {
    "Nothing": {},
    "No trend": {"corpus.without": ("trend",)},
    "No other temporal dependence": {
        "corpus.without": (
            "seasonality",
            "autocorrelation",
            "mean_reversion",
            "momentum",
            "long_range_dependence",
            "multi_scale",
        )
    },
    "No conditional variance": {"corpus.without": ("volatility_clustering", "heteroskedasticity")},
    "Normal innovations": {"corpus.without": ("fat_tails", "skewness", "non_normality")},
    "No discontinuities or regimes": {
        "corpus.without": ("jumps", "shocks", "regime_switching", "structural_breaks")
    },
    "No KernelSynth": {"corpus.kernel_synth": 0.0},
    "The masked span as the only gap": _NO_OTHER_GAPS,
    "No masked span, and no other gap": _NO_OTHER_GAPS | {"corpus.masked_span": 0.0},
    "Eq. 10 unweighted": {"loss": "pinball"},
    "The adaptive loss": {"loss": "adaptive"},
    "AdamW": {"optimizer.name": "adamw", "optimizer.learning_rate": 2e-3},
}


class MaskingForecaster(Forecaster):
    """Masks one span of Eq. 9 in each context. The last value is never masked."""

    def predict(self, series: Any, *args: Any, **options: Any) -> np.ndarray:
        contexts = np.array(series)
        history = contexts[:, :-1]
        row_count, length = history.shape
        lengths, ages = np.full((row_count, 1), length), np.arange(length)[::-1]
        history[sample_masked_span(np.random.default_rng(0), lengths, ages)] = np.nan
        return super().predict(contexts, *args, **options)


def make_scorer(panels: list[Path], max_horizon: int) -> Callable[[Forecaster], dict[str, float]]:
    """Returns a function that computes a model's skill with complete and with masked contexts."""
    scorer = PanelScorer(panels, max_horizon)
    return lambda model: {
        "skill": scorer(model)["real/skill"],
        "skill with a gap": scorer(MaskingForecaster(model.config, model.params))["real/skill"],
    }


def main(
    panels: list[Path], steps: int = 2500, seeds: int = 3, workdir: str = "runs/ablations"
) -> None:
    """Prints a Markdown table of the skill on PANELS, which are files or directories. Resumes."""
    keep_freed_memory()
    with handle_training_errors():
        config = build_config("quick", [f"--config.steps={steps}", "--config.validation_shards=0"])
        scores = run_grid(config, VARIANTS, seeds, workdir, partial(make_scorer, panels))
    print(format_grid_table(scores))


if __name__ == "__main__":
    typer.run(main)
