import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax.errors import UserError
from exf_jax.training import hardware, sharding
from exf_jax.training.hardware import choose_worker_count


@pytest.mark.parametrize(
    ("batch_seconds", "step_seconds", "core_count", "expected"),
    [
        (0.015, 1e-4, 16, 9),  # A small network, whose step is bound by kernel launches.
        (0.015, 1e-4, 8, 6),
        (0.15, 0.06, 16, 4),
        (0.01, 0.5, 16, 0),
        (0.015, 1e-4, 1, 1),
    ],
)
def test_the_worker_count_follows_the_need(batch_seconds, step_seconds, core_count, expected):
    assert choose_worker_count(batch_seconds, step_seconds, core_count) == expected


@given(st.floats(1e-4, 10), st.floats(0, 10), st.integers(3, 256))
def test_workers_keep_up_with_the_step_or_use_all_free_cores(batch_seconds, step_seconds, cores):
    count = choose_worker_count(batch_seconds, step_seconds, cores)
    assert count <= cores - hardware.RESERVED_CORE_COUNT
    keeps_up = batch_seconds / max(count, 1) <= max(step_seconds, hardware.MIN_STEP_SECONDS)
    assert keeps_up or count == cores - hardware.RESERVED_CORE_COUNT


def test_a_script_without_a_main_guard_gets_no_workers(tmp_path, monkeypatch):
    script = tmp_path / "script.py"
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__file__=str(script)))
    script.write_text("pretrain(config, 'run')\n")
    assert not hardware.can_spawn_workers()
    script.write_text("if __name__ == '__main__':\n    pretrain(config, 'run')\n")
    assert hardware.can_spawn_workers()


def test_an_unused_gpu_is_reported(tmp_path, monkeypatch, capsys):
    device_file = tmp_path / "nvidiactl"
    monkeypatch.setattr(hardware, "_GPU_DEVICE_FILES", [device_file])
    monkeypatch.setattr(hardware, "get_platform", lambda _: "cpu")
    hardware.warn_about_unused_gpu(sharding.make_mesh())
    assert capsys.readouterr().err == ""
    device_file.touch()
    hardware.warn_about_unused_gpu(sharding.make_mesh())
    assert "has a GPU, but JAX runs on the CPU" in capsys.readouterr().err


@pytest.fixture
def choose_accumulation(nano, monkeypatch):
    """Uses a compiler whose programs need 100 bytes, plus 100 for each shard of a pass."""

    def make_step(config, model, mesh, shard):
        return SimpleNamespace(config=config, model=model, mesh=mesh, shard=shard)

    monkeypatch.setattr(hardware, "PackedStep", make_step)
    monkeypatch.setattr(hardware, "_try_compile", lambda step: step.config)
    monkeypatch.setattr(hardware, "get_peak_memory", lambda c: 100 + 100 * 12 // c.accumulation)
    nano.shards = 24
    step = make_step(nano, None, SimpleNamespace(size=2), None)
    return lambda limit: hardware.compile_within_memory(step, limit)[0].config.accumulation


@pytest.mark.parametrize(("limit", "expected"), [(1400, 1), (1300, 2), (500, 4), (220, 12)])
def test_accumulation_is_the_smallest_divisor_that_fits(choose_accumulation, nano, limit, expected):
    assert choose_accumulation(limit) == expected
    assert nano.accumulation == 1


def test_a_shard_that_does_not_fit_is_refused_with_the_remedies(choose_accumulation):
    with pytest.raises(UserError, match=r"accumulation=12 needs 200 Bytes.*config\.remat"):
        choose_accumulation(150)
