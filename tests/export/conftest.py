from pathlib import Path

import pytest

from exf_jax import export_model, from_pretrained
from exf_jax.export.runtimes import load_runtime


class LazyDict(dict):
    def __init__(self, compute_value):
        self.compute_value = compute_value

    def __missing__(self, key):
        return self.setdefault(key, self.compute_value(key))


@pytest.fixture(scope="session")
def model():
    """Random weights, with a context of 128, patches of 8 and a maximum horizon of 512."""
    return from_pretrained(Path(__file__).parents[1] / "reference" / "unusual")


@pytest.fixture(scope="session")
def exports(model, tmp_path_factory):
    """Maps a target to its export directory, which is written on first use."""

    def export_target(target):
        if target == "torch":
            pytest.importorskip("torch")
        return export_model(model, target, tmp_path_factory.mktemp(target)).directory

    return LazyDict(export_target)


@pytest.fixture(scope="session")
def runtimes(exports):
    return LazyDict(lambda target: load_runtime(target, exports[target]))
