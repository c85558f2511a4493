import shutil
import threading

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax.checksums import compute_checksums, find_corrupt_array
from exf_jax.errors import UserError
from exf_jax.training import checkpoints
from exf_jax.training.checkpoints import CheckpointStore
from exf_jax.training.workdir import Workdir


def make_state(step):
    return {"weights": jnp.asarray(np.random.default_rng(step).normal(size=2000), jnp.float32)}


def save_steps(directory, steps, keep_count=3):
    store = CheckpointStore(Workdir(directory), keep_count)
    for step in steps:
        store.save(step, make_state(step), {"steps": step})
    store.close()


def restore_latest(directory):
    return CheckpointStore(Workdir(directory), 3).restore(make_state(0))


def flip_bit(path):
    data = bytearray(path.read_bytes() or b"0")
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def list_files(directory):
    return sorted(path.relative_to(directory) for path in directory.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def intact_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("intact")
    save_steps(directory, [1, 2])
    return directory


@pytest.fixture
def run_copy(intact_run, tmp_path):
    return shutil.copytree(intact_run, tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("corrupt", [flip_bit, truncate_file, lambda path: path.unlink()])
def test_corruption_of_any_file_never_gives_a_wrong_state_or_deletes_one(
    intact_run, tmp_path, capsys, corrupt
):
    restored_steps = []
    for index, name in enumerate(list_files(intact_run / "checkpoints/2")):
        directory = shutil.copytree(intact_run, tmp_path / str(index))
        corrupt(directory / "checkpoints/2" / name)
        expected_files = list_files(directory / "checkpoints/2")
        try:
            state, metadata = restore_latest(directory)
        except UserError:
            # Valid JSON with an altered key, which Orbax rejects without a proof of corruption.
            assert corrupt is flip_bit
            assert "METADATA" in name.name or name.parent.name == "array_metadatas"
            assert list_files(directory / "checkpoints/2") == expected_files
            continue
        restored_steps.append(step := metadata["steps"])
        chex.assert_trees_all_equal(state, make_state(step))
        location = "damaged/2" if step == 1 else "checkpoints/2"
        assert list_files(directory / location) == expected_files, name
        assert ("step 2 is damaged" in capsys.readouterr().err) == (step == 1), name
    assert 1 in restored_steps


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        TimeoutError("timed out"),
        PermissionError(13, "Permission denied"),
        ValueError("UNAVAILABLE: 503 from the bucket"),
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory"),
    ],
)
@pytest.mark.parametrize("target", [(checkpoints.ocp, "load"), (Workdir, "read_bytes")])
def test_an_error_that_proves_no_corruption_rolls_nothing_back(
    run_copy, monkeypatch, error, target
):
    def raise_error(*_):
        raise error

    expected_files = list_files(run_copy)
    with monkeypatch.context() as patch:
        patch.setattr(*target, raise_error)
        with pytest.raises(UserError, match=r"cannot load .*/2 .*run the same command again"):
            restore_latest(run_copy)
    assert list_files(run_copy) == expected_files
    assert restore_latest(run_copy)[1]["steps"] == 2


def test_one_faulty_read_is_retried(run_copy, monkeypatch):
    results = [make_state(7), make_state(2)]
    monkeypatch.setattr(checkpoints.ocp, "load", lambda *_: results.pop(0))
    assert restore_latest(run_copy)[1]["steps"] == 2
    assert not (run_copy / "damaged").exists()


def test_altered_metadata_is_corruption(run_copy):
    path = run_copy / "checkpoints/2/_CHECKPOINT_METADATA"
    path.write_text(path.read_text().replace('"steps": 2', '"steps": 3'))
    assert restore_latest(run_copy)[1]["steps"] == 1


@given(st.permutations(range(8)))
def test_the_checksum_detects_any_reordering(order):
    values = np.arange(8, dtype=np.float32)
    metadata = {"crc32": compute_checksums({"a": values[:4], "b": values[4:]})}
    reordered = {"a": values[order[:4]], "b": values[order[4:]]}
    assert (find_corrupt_array(reordered, metadata) is None) == (order == list(range(8)))


def test_without_an_intact_checkpoint_nothing_is_moved_or_restarted(run_copy):
    for name in list_files(run_copy):
        truncate_file(run_copy / name)
    with pytest.raises(UserError, match=r"every checkpoint in .* is damaged"):
        restore_latest(run_copy)
    assert Workdir(run_copy).list_saved_steps() == [1, 2]


@pytest.mark.slow
def test_every_save_happens_leaks_no_thread_and_only_the_newest_remain(tmp_path):
    thread_count = threading.active_count()
    save_steps(tmp_path, range(1, 9), keep_count=2)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["7", "8"]
    assert threading.active_count() < thread_count + 4


def test_a_non_finite_state_is_never_saved(tmp_path):
    store = CheckpointStore(Workdir(tmp_path), 3)
    with pytest.raises(UserError, match="overflowed"):
        store.save(1, {"weights": jnp.array([1, jnp.inf])}, {})
    store.close()
    assert restore_latest(tmp_path) is None
