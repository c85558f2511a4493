"""The synthetic corpus, on one core."""

import dataclasses
import itertools
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from experiments.benchmarks.case import (
    Case,
    ComparisonBenchmark,
    Implementation,
    Settings,
    Workload,
)
from experiments.benchmarks.cases.training import make_small_setup

if TYPE_CHECKING:
    from data_gen.corpus import Corpus


def build_cases(settings: Settings) -> list[Case]:
    setup, fast_count, dense_count = (
        make_small_setup(settings),
        settings.choose_size(2000, 20),
        settings.choose_size(20, 1),
    )
    corpora = {"the default corpus": _make_default_corpus, "`small`'s corpus": setup.build_corpus}
    return [
        ComparisonBenchmark(
            name="windows",
            title="Financial windows on one core",
            unit="windows",
            implementations=[
                Implementation(
                    label, partial(_prepare_windows, corpus), partial(_count_windows, corpus)
                )
                for label, corpus in corpora.items()
            ],
            inputs=[setup.write_files],
            cores=1,
        ),
        ComparisonBenchmark(
            name="kernel-synth",
            title="KernelSynth on one core",
            unit="series",
            implementations=[
                Implementation(
                    "`sample_series`",
                    partial(_prepare_kernel_synth, "sample_series", fast_count),
                    fast_count,
                )
            ],
            peer=Implementation(
                "dense Cholesky",
                partial(_prepare_kernel_synth, "sample_series_dense", dense_count),
                dense_count,
            ),
            cores=1,
        ),
    ]


def _make_default_corpus() -> "Corpus":
    from data_gen.corpus import Corpus

    return Corpus()


def _count_windows(corpus: Callable[[], "Corpus"]) -> int:
    from data_gen import pipeline

    return pipeline.get_block_step_count(corpus()) * sum(bucket.rows for bucket in corpus().buckets)


def _prepare_windows(corpus: Callable[[], "Corpus"]) -> Workload:
    from data_gen import pipeline

    financial, blocks = dataclasses.replace(corpus(), kernel_synth=0.0), itertools.count()
    return lambda: pipeline.make_block(financial, 0, next(blocks), 0)


def _prepare_kernel_synth(sampler: str, count: int) -> Workload:
    from data_gen import kernel_synth

    return partial(getattr(kernel_synth, sampler), np.random.default_rng(0), count)
