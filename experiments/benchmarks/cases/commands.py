"""Whole processes, from start to exit. An implementation's first call warms the caches."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from experiments.benchmarks.case import (
    Case,
    ComparisonBenchmark,
    Implementation,
    Settings,
    Workload,
)
from experiments.benchmarks.cases.inference import CHRONOS_2
from experiments.benchmarks.inputs import write_price_file

EXF = ("-c", "from exf_jax.cli import main; main()")

File = Callable[[], Path]


def build_headline_cases(settings: Settings) -> list[Case]:
    file = partial(write_price_file, settings, 1, 500, ".csv")
    forecast = partial(_prepare_process, *EXF, "forecast", file, "--horizon", "20")
    script = Path(__file__).parents[1] / "chronos_script.py"
    return [
        ComparisonBenchmark(
            name="forecast-process",
            title="`exf forecast` on one file, a whole process",
            unit="runs",
            implementations=[Implementation("`exf forecast`", forecast, 1)],
            peer=Implementation(
                "a Chronos-2 script",
                partial(_prepare_process, script, _download_chronos, file, "20"),
                1,
            ),
            inputs=[file],
        )
    ]


def build_width_cases(settings: Settings) -> list[Case]:
    large_count, small_count = settings.choose_size(100_000, 30), settings.choose_size(10_000, 30)
    single = partial(write_price_file, settings, 1, 1500, ".csv")
    panel = partial(write_price_file, settings, large_count, 30, ".parquet")

    def make_exf_case(
        name: str, title: str, *arguments: str | File, item_count: int = 1, rounds: int = 0
    ) -> ComparisonBenchmark:
        return _make_process_case(name, title, (*EXF, *arguments), item_count, rounds)

    return [
        _make_process_case("import", "`import exf_jax`", ("-c", "import exf_jax"), 1, rounds=3),
        make_exf_case("help", "`exf --help`", "--help", rounds=3),
        make_exf_case(
            *("exf-forecast", f"`exf forecast`, {large_count:,} series of 30 in Parquet"),
            *("forecast", panel, "--horizon", "7", "--output", "out.parquet"),
            item_count=large_count,
        ),
        make_exf_case(
            "exf-evaluate", "`exf evaluate`, 1,500 days", "evaluate", single, "--output", "out"
        ),
        make_exf_case(
            *("exf-finetune", "`exf finetune`, 1,500 days, 20 steps"),
            *("finetune", single, "--steps", "20", "--output", "out"),
        ),
        make_exf_case(
            "exf-export", "`exf export --to onnx`", "export", "--to", "onnx", "--output", "out"
        ),
        _make_process_case(
            *("data-gen", f"`python -m data_gen`, {small_count:,} series of 300"),
            (
                "-m",
                "data_gen",
                "--output",
                "out.parquet",
                "--series",
                str(small_count),
                "--length",
                "300",
            ),
            small_count,
            rounds=0,
        ),
    ]


def _make_process_case(
    name: str, title: str, arguments: Sequence[str | File], item_count: int, rounds: int
) -> ComparisonBenchmark:
    return ComparisonBenchmark(
        name=name,
        title=title,
        unit="runs" if item_count == 1 else "series",
        implementations=[
            Implementation("a whole process", partial(_prepare_process, *arguments), item_count)
        ],
        inputs=[argument for argument in arguments if callable(argument)],
        rounds=rounds,
    )


def _prepare_process(*arguments: str | Path | File) -> Workload:
    command = [
        sys.executable,
        *(argument() if callable(argument) else argument for argument in arguments),
    ]

    def run_process() -> None:
        with tempfile.TemporaryDirectory() as directory:
            run = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        if run.returncode:
            raise ChildProcessError(run.stderr.strip().rpartition("\n")[2])

    return run_process


def _download_chronos() -> Path:
    """A local directory, so that the script spends no time asking the hub for a newer version."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(CHRONOS_2))
