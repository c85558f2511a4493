import json
import shutil
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

from exf_jax import UserError, from_pretrained
from exf_jax.checksums import compute_checksums

REFERENCE = Path(__file__).parents[1] / "reference" / "unusual"


@pytest.fixture(scope="module")
def model():
    return from_pretrained(REFERENCE)


def compute_version_1_checksum(tree):
    return sum(int(leaf.view("u4").sum()) for leaf in jax.tree.leaves(tree)) % 2**32


@pytest.fixture(scope="module")
def workdir(model, tmp_path_factory):
    """An unfinished run. Step 10 has the metadata of exf-jax 0.1.0, and step 20 today's."""
    import orbax.checkpoint.experimental.v1 as ocp

    workdir = tmp_path_factory.mktemp("run")
    state = {"params": jax.device_get(model.params), "optimizer": [np.ones(3, np.float32)]}
    record = {"checksum": compute_version_1_checksum(state), "steps": 10}
    ocp.save(workdir / "checkpoints/10", state, custom_metadata=record)
    record = {
        "steps": 20,
        "model_config": model.config.to_json(),
        "metadata": {"steps": 20, "trained_until": "2020-01-31"},
        "crc32": compute_checksums(state),
    }
    ocp.save(workdir / "checkpoints/20", state, custom_metadata=record)
    run_config = {
        "seed": 3,
        "init_from": str(REFERENCE),
        "model": {"dropout_rate": 0.0},
        "corpus": {"buckets": [[16, 17, 4, False]]},
    }
    (workdir / "run.json").write_text(json.dumps({"format_version": 1, "config": run_config}))
    return workdir


def test_training_checkpoint_loads_by_a_relative_path(model, workdir, monkeypatch):
    monkeypatch.chdir(workdir)
    loaded = from_pretrained("checkpoints/20")
    chex.assert_trees_all_equal(loaded.params, model.params)
    assert loaded.config == model.config
    assert loaded.metadata == {"steps": 20, "trained_until": "2020-01-31"}


def test_training_checkpoint_without_a_model_config_uses_the_run_config(model, workdir):
    loaded = from_pretrained(workdir / "checkpoints/10")
    chex.assert_trees_all_equal(loaded.params, model.params)
    assert (loaded.max_horizon, loaded.metadata["steps"], loaded.metadata["seed"]) == (24, 10, 3)


@pytest.mark.parametrize(("step", "change"), [(10, {"checksum": 0}), (20, {"crc32": {}})])
def test_training_checkpoint_with_a_wrong_checksum_is_rejected(workdir, tmp_path, step, change):
    directory = shutil.copytree(workdir, tmp_path / "run") / f"checkpoints/{step}"
    contents = json.loads((directory / "_CHECKPOINT_METADATA").read_text())
    contents["custom_metadata"] |= change
    (directory / "_CHECKPOINT_METADATA").write_text(json.dumps(contents))
    with pytest.raises(UserError, match="does not match its checksum"):
        from_pretrained(directory)


def test_truncated_training_checkpoint_is_rejected(workdir, tmp_path):
    directory = shutil.copytree(workdir / "checkpoints/20", tmp_path / "20")
    for path in directory.rglob("manifest.ocdbt"):
        path.write_bytes(path.read_bytes()[:10])
    with pytest.raises(UserError, match=r"not a complete training checkpoint.*another step\Z"):
        from_pretrained(directory)


@pytest.mark.parametrize("relative_path", [".", "checkpoints", "checkpoints/30"])
def test_error_for_an_unfinished_run_names_its_latest_step(workdir, relative_path):
    with pytest.raises(UserError, match=r"such as .*checkpoints/20"):
        from_pretrained(workdir / relative_path)


def test_workdir_resolves_to_its_export_even_if_it_looks_like_a_hub_id(tmp_path, monkeypatch):
    shutil.copytree(REFERENCE, tmp_path / "runs/a/export", copy_function=shutil.copyfile)
    (tmp_path / "runs/a/config.json").write_text("{}")
    monkeypatch.chdir(tmp_path)
    model = from_pretrained("runs/a")
    assert (model.context_length, model.max_horizon, model.quantiles[-1]) == (128, 512, 0.9)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("runs/typo", {}, "does not exist"),
        ("runs", {}, "run the training command again"),
        ("runs/weights", {}, "is a file"),
        ("runs", {"revision": "v1"}, "omit revision"),
    ],
)
def test_invalid_path_is_rejected(tmp_path, monkeypatch, source, options, message):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/weights").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)  # A request would raise ImportError.
    with pytest.raises(UserError, match=message):
        from_pretrained(source, **options)
