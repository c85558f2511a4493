import importlib.util
import subprocess
import sys

import jax
import pytest

from exf_jax.errors import UserError
from exf_jax.model import count_params, forward_flops
from exf_jax.training import cross_compilation
from exf_jax.training.dry_run import (
    compute_step_cost,
    count_activation_bytes,
    run_dry_run,
    trace_step,
)
from exf_jax.training.pretrain import resolve_config
from experiments.train import build_config
from tests.training.processes import TIMEOUT_SECONDS

pytestmark = pytest.mark.slow

HAS_CUDA_PLUGIN = any(importlib.util.find_spec(f"jax_cuda{n}_plugin") for n in (12, 13))


def test_the_cost_agrees_with_independent_counts(nano):
    corpus, model, _ = resolve_config(nano)
    step = trace_step(nano, 4)
    weight_bytes, cost = 4 * count_params(model), compute_step_cost(step)
    assert (cost.parameter_count, step.window_count) == (count_params(model), 80)
    assert cost.weight_bytes == cost.gradient_bytes == weight_bytes
    assert cost.optimizer_bytes == pytest.approx(2 * weight_bytes, rel=0.01)
    assert cost.sent_bytes == pytest.approx(2 * weight_bytes * 3 / 4, rel=0.01)
    shapes = [(b.rows, b.context, b.horizon, b.grouped) for b in corpus.buckets]
    expected_flops = 3 * 8 * forward_flops(model, shapes, "cuda")
    assert cost.network_flops == pytest.approx(expected_flops, rel=0.1)


def test_each_memory_option_reduces_its_own_figure():
    plain, fsdp, accumulated, remat = (
        trace_step(build_config("nano", flags), 4)
        for flags in ([], ["--config.fsdp"], ["--config.accumulation=2"], ["--config.remat"])
    )
    plain_cost, fsdp_cost, accumulated_cost = map(compute_step_cost, (plain, fsdp, accumulated))
    assert fsdp_cost.optimizer_bytes < 0.3 * plain_cost.optimizer_bytes
    assert fsdp_cost.sent_bytes == pytest.approx(plain_cost.sent_bytes, rel=0.01)
    assert accumulated_cost.sent_bytes == plain_cost.sent_bytes
    assert accumulated_cost.network_flops == plain_cost.network_flops
    activation_bytes = count_activation_bytes(plain)
    assert count_activation_bytes(accumulated) == activation_bytes / 2
    assert count_activation_bytes(remat) < activation_bytes


def test_shards_are_rounded_up_to_divide_among_the_devices(nano):
    report = run_dry_run(nano, 256)
    assert "--config.shards=256" in report
    assert "2,560 in 256 shard(s)" in report
    assert nano.shards == 8


def report_on_cpu_devices(hlo_path):
    cross_compilation.make_target_devices = lambda _, count: jax.devices()[:count]
    return run_dry_run(build_config("nano", []), 4, "h100", hlo_path)


def test_a_compiled_report_has_the_compilers_figures(launcher, tmp_path):
    path = tmp_path / "step.hlo"
    path.write_text("HloModule of an earlier run")
    report = launcher.call(report_on_cpu_devices, path, devices=4)
    hlo = path.read_text()
    assert f"{hlo.count(' fusion('):,} fusions" in report
    assert f"{hlo.count(' all-reduce(')} all-reduce" in report
    assert "by the compiler, of 60.5 GB available\n" in report


@pytest.mark.skipif(not HAS_CUDA_PLUGIN, reason="needs the cuda extra")
def test_the_matrix_compiles_for_an_h100():
    command = [sys.executable, "-m", "experiments.compile_matrix", "nano (predict|.*=8 )"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert (result.returncode, result.stdout.count("| nano")) == (0, 5), result.stderr


def test_a_dump_never_replaces_another_file(nano, tmp_path):
    (tmp_path / "notes.txt").write_text("my notes")
    with pytest.raises(UserError, match="is not an HLO dump"):
        run_dry_run(nano, 1, "h100", tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "my notes"


@pytest.mark.parametrize(
    ("name", "device_count", "fsdp"),
    [
        ("nano", 8, True),
        *(
            pytest.param("base", count, fsdp, marks=pytest.mark.long)
            for count, fsdp in [(8, False), (64, False), (256, False), (256, True)]
        ),
    ],
)
def test_the_step_lowers_for_tpu_and_cuda(name, device_count, fsdp):
    step = trace_step(build_config(name, [f"--config.fsdp={fsdp}"]), device_count)
    for platform in ("tpu", "cuda"):
        text = step.traced.lower(lowering_platforms=(platform,)).as_text()
        assert f"mhlo.num_partitions = {device_count}" in text
        assert "stablehlo.all_reduce" in text
        assert ("stablehlo.all_gather" in text) == fsdp
