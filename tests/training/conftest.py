import shutil

import pytest

from exf_jax.training.config import load_config
from experiments.train import find_config
from tests.training.processes import Launcher


@pytest.fixture(scope="session")
def _launcher(tmp_path_factory, cache_root):
    return Launcher(tmp_path_factory.mktemp("logs"), cache_root / "training")


@pytest.fixture
def launcher(_launcher):
    yield _launcher
    _launcher.kill_all()


@pytest.fixture(scope="session")
def reference_run(_launcher, tmp_path_factory):
    """The read-only workdir of `nano`, trained without interruption on one device."""
    workdir = tmp_path_factory.mktemp("reference")
    _launcher.run(workdir).assert_success()
    return workdir


@pytest.fixture
def finished_run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "run")


@pytest.fixture
def nano():
    return load_config(find_config("nano"))
