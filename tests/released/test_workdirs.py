"""Workdirs of format version 1 open and resume. Each is `nano` at step 20 of 20."""

import json
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest

import exf_jax
from tests.training.conftest import _launcher, launcher  # noqa: F401
from tests.training.processes import read_metric

WORKDIRS = Path(__file__).parent / "workdirs"

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "soap"])
def test_a_version_1_workdir_opens_and_resumes(launcher, tmp_path, optimizer):  # noqa: F811
    original = WORKDIRS / f"workdir_v1_{optimizer}"
    workdir = shutil.copytree(original, tmp_path / "run")
    flag = f"--config.optimizer.name={optimizer}"
    released_model = exf_jax.from_pretrained(original)

    # The export is rebuilt from the Orbax checkpoint, so equal weights prove that it was read.
    shutil.rmtree(workdir / "export")
    assert "Nothing is left to train" in launcher.run(workdir, flag).assert_success().output
    restored_model = exf_jax.from_pretrained(workdir)
    chex.assert_trees_all_equal(restored_model.params, released_model.params)
    assert restored_model.metadata["scores"] == released_model.metadata["scores"]

    run = launcher.run(workdir, flag, "--config.steps=30").assert_success()
    assert "at step 20 of 30" in run.output
    assert read_metric(workdir, "step") == list(range(1, 31))
    assert read_metric(workdir, "loss")[:20] == read_metric(original, "loss")
    *_, previous_loss, resumed_loss = read_metric(workdir, "validation/loss")
    assert resumed_loss < previous_loss
    assert not (workdir / "damaged").exists()
    assert json.loads((workdir / "run.json").read_text())["format_version"] == 2
    assert np.isfinite(exf_jax.from_pretrained(workdir).predict(np.arange(30.0), 8)).all()
