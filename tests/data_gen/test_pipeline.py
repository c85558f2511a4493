import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from data_gen import pipeline
from data_gen.corpus import Corpus
from data_gen.pipeline import (
    get_block_step_count,
    make_shard,
    make_validation_shards,
    stack_shards,
    stream,
)
from data_gen.prior import get_prior

CORPUS = Corpus(buckets=((16, 8, 6), (32, 16, 5, True)), futures=2, prior=get_prior("v2"))


def assert_stream_matches_make_shard(shards, workers):
    start_step = get_block_step_count(CORPUS) - 2
    with closing(stream(CORPUS, 7, shards, start_step, workers)) as batches:
        for step in range(start_step, start_step + 4):
            expected = stack_shards([make_shard(CORPUS, 7, step, shard) for shard in shards])
            np.testing.assert_equal(next(batches), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("shards", "workers"), [((0, 1, 2), 0), ((2,), 0), ((0, 1, 2), 2)])
def test_shard_depends_only_on_seed_step_and_index(shards, workers):
    assert_stream_matches_make_shard(shards, workers)


@pytest.mark.slow
def test_blocks_bypass_shared_memory_when_it_is_too_small(monkeypatch, tmp_path):
    monkeypatch.setattr(pipeline, "SHARED_MEMORY_DIRECTORY", tmp_path)
    monkeypatch.setattr(pipeline.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    array_types = set()

    def record_array_types(blocks, axis):
        array_types.update(type(windows.context) for block in blocks for windows in block)
        return stack_shards(blocks, axis)

    monkeypatch.setattr(pipeline, "stack_shards", record_array_types)
    assert_stream_matches_make_shard((0, 1), workers=1)
    assert array_types == {np.ndarray}  # Not Grain's SharedMemoryArray.


def test_shards_are_distinct():
    keys = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (0, get_block_step_count(CORPUS), 0)]
    shards = [make_shard(CORPUS, *key) for key in keys] + make_validation_shards(CORPUS, 2)
    assert len({shard[0].context.tobytes() for shard in shards}) == len(shards)


@pytest.mark.slow
def test_generator_does_not_import_jax():
    script = (
        "import sys, data_gen.__main__, data_gen.pipeline as p; p.make_shard(p.Corpus(), 0, 0, 0);"
        "assert not {'jax', 'exf_jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
