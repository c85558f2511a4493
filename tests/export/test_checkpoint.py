import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import traverse_util
from safetensors.numpy import load_file, save_file

from exf_jax import UserError
from exf_jax.export.checkpoint import (
    check_param_shapes,
    from_tensors,
    load_checkpoint,
    save_checkpoint,
    to_tensors,
)
from exf_jax.model import ModelConfig, param_shapes

REFERENCE = Path(__file__).parents[1] / "reference"
TENSOR = "encoder.block.1.ffn.mlp.wi.weight"
PARAM = "block_1/ffn/wi/kernel"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(REFERENCE / "unusual", tmp_path / "copy", copy_function=shutil.copyfile)


def edit_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def read_tensor_bytes(directory):
    tensors = load_file(directory / "model.safetensors")
    return {name: (tensor.shape, tensor.tobytes()) for name, tensor in tensors.items()}


@pytest.mark.parametrize("name", ["standard", "unusual"])
def test_reference_checkpoint_round_trips_bit_for_bit(tmp_path, name):
    config, params, _ = load_checkpoint(REFERENCE / name)
    params = from_tensors(config, to_tensors(config, params))
    save_checkpoint(tmp_path / "out", config, params, {"last_date": "2024-01-31"})

    assert read_tensor_bytes(tmp_path / "out") == read_tensor_bytes(REFERENCE / name)
    written = json.loads((tmp_path / "out" / "config.json").read_text())
    assert written.pop("exf_jax")["format_version"] == 1
    assert written == json.loads((REFERENCE / name / "config.json").read_text())
    assert load_checkpoint(tmp_path / "out").metadata == {"last_date": "2024-01-31"}
    assert len({path.stat().st_mode for path in (tmp_path / "out").iterdir()}) == 1


def test_load_accepts_the_authors_weight_file_name(directory):
    (directory / "model.safetensors").rename(directory / "exaone-finance-1.0.safetensors")
    assert load_checkpoint(directory).config.d_model == 12


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda t: t.pop(TENSOR), f"{TENSOR} is missing"),
        (lambda t: t.update(extra=t[TENSOR]), "extra is not part"),
        (lambda t: t.update({TENSOR: t[TENSOR].T.copy()}), rf"{TENSOR} has shape \(12, 20\)"),
        (lambda t: t.update({TENSOR: t[TENSOR].astype(np.float16)}), f"{TENSOR} is F16"),
        (lambda t: t.update({TENSOR: t[TENSOR] * np.nan}), f"{TENSOR} contains NaN"),
    ],
)
def test_load_names_an_invalid_tensor(directory, mutate, message):
    tensors = load_file(REFERENCE / "unusual" / "model.safetensors")
    mutate(tensors)
    save_file(tensors, directory / "model.safetensors")
    with pytest.raises(UserError, match=message):
        load_checkpoint(directory)


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda p: p.pop(PARAM), f"{PARAM} is missing"),
        (lambda p: p.update({"block_0/ffn/gate": p[PARAM]}), "block_0/ffn/gate is not part"),
        # The element count is unchanged, so a reshape would accept it.
        (lambda p: p.update({PARAM: p[PARAM].T}), rf"{PARAM} has shape \(20, 12\), not \(12, 20\)"),
        (lambda p: p.update({PARAM: p[PARAM] * np.nan}), f"{PARAM} contains NaN"),
    ],
)
def test_save_names_an_invalid_parameter_and_writes_nothing(tmp_path, mutate, message):
    config, params, _ = load_checkpoint(REFERENCE / "unusual")
    leaves = traverse_util.flatten_dict(jax.device_get(params), sep="/")
    mutate(leaves)
    with pytest.raises(UserError, match=message):
        save_checkpoint(tmp_path / "out", config, traverse_util.unflatten_dict(leaves, sep="/"))
    assert list(tmp_path.iterdir()) == []


def test_check_param_shapes_needs_no_arrays():
    config = ModelConfig(num_layers=1)
    shapes = param_shapes(config)
    check_param_shapes(config, shapes)
    with pytest.raises(UserError, match="parameter gate is not part"):
        check_param_shapes(config, {**shapes, "gate": jax.ShapeDtypeStruct((3,), np.float32)})


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
@pytest.mark.parametrize("end", [0, 100, -5])
def test_load_rejects_a_truncated_file_in_one_line(directory, name, end):
    (directory / name).write_bytes((directory / name).read_bytes()[:end])
    with pytest.raises(UserError, match=rf"{name} is truncated.*again\Z"):
        load_checkpoint(directory)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_load_names_a_missing_file(directory, name):
    (directory / name).unlink()
    with pytest.raises(UserError, match=f"has no {name}"):
        load_checkpoint(directory)


def test_load_rejects_a_newer_format_version(directory):
    edit_config(directory, exf_jax={"format_version": 2}, d_model="new meaning")
    with pytest.raises(UserError, match=r"format version 2.*upgrade"):
        load_checkpoint(directory)


def test_load_rejects_an_invalid_config_with_its_path(directory):
    edit_config(directory, feed_forward_proj="silu")
    with pytest.raises(UserError, match=r"config\.json: feed_forward_proj"):
        load_checkpoint(directory)


def test_save_replaces_an_earlier_checkpoint_only_with_overwrite(tmp_path):
    config, params, _ = load_checkpoint(REFERENCE / "unusual")
    save_checkpoint(tmp_path / "out", config, params)
    with pytest.raises(UserError, match="pass --overwrite"):
        save_checkpoint(tmp_path / "out", config, params)
    save_checkpoint(tmp_path / "out", config, params, {"new": 1}, overwrite=True)
    assert load_checkpoint(tmp_path / "out").metadata == {"new": 1}


def test_save_never_replaces_a_checkpoint_of_another_program(directory):
    (directory / "cases.safetensors").unlink()
    with pytest.raises(UserError, match="not part of a checkpoint written by exf-jax"):
        save_checkpoint(directory, *load_checkpoint(directory), overwrite=True)
