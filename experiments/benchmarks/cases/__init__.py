"""The cases, by suite, in the order of the page."""

from experiments.benchmarks.case import Case, Settings
from experiments.benchmarks.cases import (
    commands,
    compilation,
    generator,
    gpu,
    inference,
    interfaces,
    training,
)


def build_suites(settings: Settings) -> dict[str, list[Case]]:
    return {
        "headline": [
            *inference.build_cases(settings),
            *commands.build_headline_cases(settings),
            *training.build_cases(settings),
            *generator.build_cases(settings),
            *compilation.build_headline_cases(settings),
        ],
        "width": [
            *interfaces.build_cases(settings),
            *commands.build_width_cases(settings),
            *compilation.build_width_cases(settings),
        ],
        "gpu": gpu.build_cases(settings),
    }
