"""Trains a grid of overrides and seeds, and prints the scores. The same command resumes.

    python -m experiments.grid --config=quick --workdir=runs/grid --seeds=3 \\
        --vary optimizer.name muon soap --vary optimizer.learning_rate 2e-3 5e-3

JAX is imported only inside functions, because each data worker imports this module again.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from exf_jax.allocator import keep_freed_memory
from experiments.train import ConfigArgumentParser, build_config, handle_training_errors

if TYPE_CHECKING:
    from exf_jax.forecasting import Forecaster

REAL_SCORES = ("real/skill", "real/median_skill", "real/coverage_80")


def make_real_scorer(
    paths: Sequence[str], max_horizon: int
) -> Callable[["Forecaster"], dict[str, float]]:
    """Returns a function that computes `REAL_SCORES` on fixed windows of the tables in `paths`."""
    from exf_jax.evaluation.monitor import PanelScorer

    scorer = PanelScorer(list(paths), max_horizon)
    return lambda model: {
        name: value for name, value in scorer(model).items() if name in REAL_SCORES
    }


def main() -> None:
    """Runs the command."""
    parser = ConfigArgumentParser(
        "experiments.grid", "Train every combination of overrides and seeds, and compare them."
    )
    add = parser.add_argument
    add("--workdir", required=True, help="a directory or a gs:// path, for one workdir per run")
    add(
        "--vary",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="a config key and its values; repeat it for more keys",
    )
    add("--seeds", type=int, default=3, metavar="N", help="runs of each combination (default 3)")
    add("--data", nargs="+", metavar="PATH", help="files or directories of series to score on")
    with handle_training_errors():
        flags, overrides = parser.parse_known_args()
        values_by_key = {key.removeprefix("config."): values for key, *values in flags.vary}
        if len(values_by_key) < len(flags.vary) or not all(values_by_key.values()):
            parser.error("write --vary KEY VALUE VALUE ..., once for each key")
        keep_freed_memory()
        config = build_config(flags.config, overrides)
        from exf_jax.training.grid import format_grid_table, make_product, run_grid

        make_scorer = partial(make_real_scorer, flags.data) if flags.data else None
        scores = run_grid(
            config, make_product(values_by_key), flags.seeds, flags.workdir, make_scorer
        )
        print(format_grid_table(scores))


if __name__ == "__main__":
    main()
