import sys

import pandas as pd
import pytest

from exf_jax.errors import UserError
from exf_jax.training.config import apply_overrides
from exf_jax.training.grid import format_grid_table, make_product, run_grid
from exf_jax.training.pretrain import resolve_config
from experiments import ablations, grid
from experiments.train import build_config
from tests.training.processes import BatchHook, SendSignal, read_metric, read_weights


def test_the_product_has_every_combination():
    assert make_product({"a": [1, 2], "b": ["x"]}) == {
        "a=1, b=x": {"a": 1, "b": "x"},
        "a=2, b=x": {"a": 2, "b": "x"},
    }


def test_the_table_has_students_intervals_and_paired_differences():
    index = pd.MultiIndex.from_product([["b", "a"], range(3)], names=["variant", "seed"])
    table = format_grid_table(pd.DataFrame({"skill": [1, 2, 3, 1.5, 2.5, 3.5]}, index))
    # The 97.5% quantile of Student's t with 2 degrees of freedom is 4.3027.
    assert table.splitlines()[2:] == [
        "| b | 2.0000 ± 2.4841 |  |",
        "| a | 2.5000 ± 2.4841 | +0.5000 ± 0.0000 |",
    ]


@pytest.mark.parametrize(
    ("variants", "expected"),
    [
        ({"valid": {}, "invalid": {"stepz": 1}}, "there is no config.stepz"),
        ({"weighted": {}, "pinball": {"loss": "pinball"}}, "no comparable validation loss"),
    ],
)
def test_an_invalid_grid_is_refused_before_any_training(nano, tmp_path, variants, expected):
    with pytest.raises(UserError, match=expected):
        run_grid(nano, variants, 1, tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_every_ablation_is_a_valid_config():
    for overrides in ablations.VARIANTS.values():
        config = apply_overrides(build_config("quick", []), overrides)
        assert (config == build_config("quick", [])) == (not overrides)
        resolve_config(config)


def run_grid_command():
    sys.stdout.reconfigure(line_buffering=True)
    grid.main()


@pytest.mark.slow
def test_the_command_resumes_and_tabulates_every_run(launcher, tmp_path, reference_run):
    flags = ["--vary", "optimizer.learning_rate", "0.003", "0", "--seeds=2"]
    setup = BatchHook([4], SendSignal())
    assert launcher.run(tmp_path, *flags, main=run_grid_command, setup=setup).exit_code == 143
    output = launcher.run(tmp_path, *flags, main=run_grid_command).assert_success().output

    assert output.count("Resuming") == 1
    workdirs = sorted(tmp_path.glob("*=0.003-*/seed_*"))
    assert read_weights(workdirs[0]).tobytes() == read_weights(reference_run).tobytes()
    losses = [read_metric(workdir, "validation/loss")[-1] for workdir in workdirs]
    assert losses[0] != losses[1]
    assert f"| optimizer.learning_rate=0.003 | {sum(losses) / 2:.4f} ± " in output
    assert output.splitlines()[-1].split(" | ")[-1].startswith("+")
