"""`evaluate`: loads the data and the models, plans the tasks, and scores them."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from exf_jax.errors import UserError
from exf_jax.evaluation.data.loading import PanelLoader
from exf_jax.evaluation.data.planning import Budget, plan_evaluation
from exf_jax.evaluation.data.suite import load_built_in_suite
from exf_jax.evaluation.evaluator import Evaluator
from exf_jax.evaluation.models.interface import Model
from exf_jax.evaluation.models.registry import select_models
from exf_jax.evaluation.models.store import ForecastStore, get_default_directory
from exf_jax.evaluation.report.directory import write_report
from exf_jax.evaluation.report.text import format_summary
from exf_jax.evaluation.results import Results
from exf_jax.progress import ProgressBar

MAX_COST_BPS = 1000


class Evaluation(Results):
    """The `Results` of `evaluate`. Printing it shows the leaderboard and the verdict."""

    def __repr__(self) -> str:
        return format_summary(self)

    def save(self, directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes the HTML report, the Markdown leaderboard and the CSV files.

        Args:
            directory: The output directory.
            overwrite: Whether to replace an earlier report in `directory`.

        Raises:
            UserError: If `directory` is not writable, contains any other file, or contains a report
                and `overwrite` is False.
        """
        write_report(self, directory, overwrite)


def evaluate(
    data: Any = None,
    models: Any = None,
    *,
    bundled: bool = True,
    windows: int | None = None,
    assets: int | None = None,
    weekly: bool = True,
    combine: bool = False,
    cost_bps: float = 0.0,
    asset_class: str | Mapping[str, str] | None = None,
    investable: bool | Mapping[str, bool] | None = None,
    preprocess: bool = True,
    trust_code: bool = False,
    store: str | os.PathLike[str] | bool = True,
    progress: bool = False,
    **options: Any,
) -> Evaluation:
    """Backtests models and the baselines on the same windows.

    Args:
        data: A file, directory, glob pattern, frame or `Panel`, or a list or dict of them. Defaults
            to the built-in suite.
        models: A checkpoint, a `Forecaster`, a peer's name, a `Model`, or a function of
            `(contexts, horizon)` that returns 21 quantiles, 9 deciles or the median. Also a list or
            a dict of them.
        bundled: Whether to score the bundled model too.
        windows: The approximate number of windows per panel and context length. Defaults to 1,000.
        assets: The number of series to sample per panel. Defaults to 25 for 1,000 windows.
        weekly: Whether to score daily panels at weekly frequency too.
        combine: Whether all files and frames form one panel. By default each is its own panel.
        cost_bps: The portfolios' trading cost, in basis points of each purchase and sale.
        asset_class: The scope of all panels, or of each by name. By default it is inferred from the
            panel's name.
        investable: Whether to backtest portfolios on all panels, or on each by name. By default it
            follows from the asset class.
        preprocess: Whether to correct splits, bad ticks and zeros, adapt intraday forecasts to
            sessions, and apply the preprocessing of `Forecaster.predict`.
        trust_code: Whether a checkpoint may import its custom mixers.
        store: The directory of the forecast store. True is the user's cache, and False disables it.
        progress: Whether to write the reading report and the progress to standard error.
        **options: The options of `read_table`, and `group`, `group_by`, `past_covariates` and
            `future_covariates` as for `predict_df`. With any of those four, each checkpoint is
            scored both with and without the added series.

    Returns:
        The results. A model that fails is listed in `failures`, and a skipped panel in `notes`.

    Raises:
        UserError: If an option, a model or an explicitly named source is invalid.
    """
    if not 0 <= cost_bps <= MAX_COST_BPS:
        raise UserError(f"cost_bps is {cost_bps}: choose a value from 0 to {MAX_COST_BPS}")
    with ProgressBar("windows", enabled=progress) as progress_bar:
        loader = PanelLoader(asset_class, investable, options, combine, progress_bar.print_line)
        if data is not None:
            budget = Budget.from_options(windows, assets, weekly)
            panels = [(panel, budget) for panel in loader.load_panels(data)]
        elif (windows, assets, asset_class, investable) == (None,) * 4 and (
            weekly and not combine and not options
        ):
            panels = load_built_in_suite()
        else:
            raise UserError("the built-in suite takes no data options: pass data, or remove them")
        selected = select_models(models, [panel for panel, _ in panels], bundled, trust_code)
        max_horizon = min(model.max_horizon or math.inf for model in selected)
        cutoffs = [model.trained_until for model in selected if model.trained_until is not None]
        plan = plan_evaluation(panels, max_horizon, cutoffs, preprocess)
        evaluator = Evaluator(selected, _open_store(store), cost_bps / 1e4, progress_bar)
        evaluator.run_tasks(plan.tasks)
    return Evaluation(evaluator, [*loader.notes, *_describe_cutoffs(selected), *plan.notes])


def _open_store(store: str | os.PathLike[str] | bool) -> ForecastStore | None:
    if isinstance(store, bool):
        return ForecastStore(get_default_directory()) if store else None
    return ForecastStore(Path(store).expanduser())


def _describe_cutoffs(models: Sequence[Model]) -> list[str]:
    return [
        f"{model.name} was trained on data up to {model.trained_until}, so every model is scored "
        "only after that"
        for model in models
        if model.trained_until is not None and model.ungrouped_name is None
    ]
