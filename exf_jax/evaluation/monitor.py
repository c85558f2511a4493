"""Scores a model on real panels during training. It only forecasts, so no gradient sees them."""

import math
from typing import Any

from exf_jax.errors import UserError
from exf_jax.evaluation.data.loading import PanelLoader
from exf_jax.evaluation.data.planning import Budget, plan_evaluation
from exf_jax.evaluation.evaluator import Evaluator
from exf_jax.evaluation.metrics.summary import summarize_cells
from exf_jax.evaluation.models.checkpoint import wrap_forecaster
from exf_jax.forecasting import Forecaster

METRICS = ("skill", "median_skill", "coverage_80")


class PanelScorer:
    """Scores forecasters on a fixed set of windows, at near horizons only.

    Args:
        data: Anything that `evaluate` takes as data.
        max_horizon: The longest horizon that the forecasters accept.
        windows: The approximate number of windows per panel and context length.

    Raises:
        UserError: If `data` is invalid, or if none of its panels can be scored.
    """

    def __init__(self, data: Any, max_horizon: int | None = None, windows: int = 200) -> None:
        loader = PanelLoader()
        budget = Budget(windows, far_windows=0, backtest_windows=0, weekly=False)
        panels = [(panel, budget) for panel in loader.load_panels(data)]
        self.tasks, notes = plan_evaluation(panels, max_horizon or math.inf)
        if not self.tasks:
            raise UserError(f"no real panel can be scored: {'; '.join(loader.notes + notes)}")

    def __call__(self, forecaster: Forecaster) -> dict[str, float]:
        """Returns the overall `METRICS` and each panel's skill, or NaN if the model diverged."""
        evaluator = Evaluator([wrap_forecaster(forecaster, "model")])
        evaluator.run_tasks(self.tasks)
        cells = evaluator.build_cells()
        overall = summarize_cells(cells).set_index("metric")["value"]
        skills = summarize_cells(cells[cells["metric"] == "skill"], ["panel"])
        skills = skills.set_index("panel")["value"]
        panel_names = dict.fromkeys(task.panel.name for task in self.tasks)
        return {
            **{f"real/{metric}": float(overall.get(metric, math.nan)) for metric in METRICS},
            **{f"real/{name}/skill": float(skills.get(name, math.nan)) for name in panel_names},
        }
