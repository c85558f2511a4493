import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from jax._src.compilation_cache import compress_executable

from exf_jax.forecasting.cache import enable_compilation_cache, remove_corrupt_entries

SCRIPT = """
import sys, jax, exf_jax
jax.monitoring.register_event_listener(lambda event, **_: print(event))
jax.jit(lambda x: x + 1)(0)  # JAX checks for a cache before `predict` enables it.
exf_jax.from_pretrained(sys.argv[1]).predict([1, 2, 3], 4)
print(*sys.modules, sep="\\n")
"""
HIT, MISS = "/jax/compilation_cache/cache_hits", "/jax/compilation_cache/cache_misses"


@pytest.fixture
def unset_cache_directory():
    previous = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    yield
    jax.config.update("jax_compilation_cache_dir", previous)


def write_entry(directory, key, size=None, has_access_time=True):
    (directory / f"{key}-cache").write_bytes(compress_executable(bytes(range(256)) * 9)[:size])
    if has_access_time:
        (directory / f"{key}-atime").write_bytes(bytes(8))


@pytest.mark.slow
def test_a_second_process_reuses_compilations_and_imports_no_heavy_library(
    reference_directory, tmp_path
):
    environment = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SCRIPT, reference_directory],
            env=environment | {"EXF_JAX_CACHE": str(tmp_path)},
            cwd=Path(__file__).parents[2],
            text=True,
        ).split()
        for _ in range(2)
    )
    assert (first.count(HIT), first.count(MISS)) == (0, 1)
    assert (second.count(HIT), second.count(MISS)) == (1, 0)
    heavy = {"optax", "orbax", "grain", "torch", "pandas", "matplotlib", "huggingface_hub"}
    assert not heavy & set(second)

    (entry,) = (tmp_path / "compiled").glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:1000])
    remove_corrupt_entries(entry.parent)
    assert not entry.exists()


def test_only_incomplete_entries_are_removed(tmp_path):
    write_entry(tmp_path, "complete")
    write_entry(tmp_path, "empty", size=0)
    write_entry(tmp_path, "truncated", size=40)
    write_entry(tmp_path, "unfinished", has_access_time=False)
    remove_corrupt_entries(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*-*")) == [
        "complete-atime",
        "complete-cache",
    ]


def test_the_callers_cache_directory_is_kept(unset_cache_directory, tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    enable_compilation_cache.__wrapped__()
    assert jax.config.jax_compilation_cache_dir == str(tmp_path)


def test_an_unwritable_directory_leaves_the_cache_disabled(
    unset_cache_directory, monkeypatch, tmp_path
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("EXF_JAX_CACHE", str(tmp_path / "file"))
    enable_compilation_cache.__wrapped__()
    assert jax.config.jax_compilation_cache_dir is None
