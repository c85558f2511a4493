"""Two real processes of two devices each, on loopback."""

import functools
import signal
import sys
import time

import jax
import numpy as np
import pytest
from jax._src import distributed

from data_gen import pipeline
from tests.training.processes import (
    BatchHook,
    SendSignal,
    list_saved_steps,
    read_metric,
    read_weights,
)

pytestmark = pytest.mark.slow


def assert_close_to_reference(workdir, reference):
    assert read_metric(workdir, "step") == list(range(1, 21))
    for name in ("loss", "gradient_norm", "validation/loss", "validation/random_walk"):
        np.testing.assert_allclose(
            read_metric(workdir, name), read_metric(reference, name), rtol=1e-4
        )
    np.testing.assert_allclose(read_weights(workdir), read_weights(reference), atol=1e-4)


def log_generated_shards():
    stream = pipeline.stream

    def stream_with_log(corpus, seed, shards, *arguments):
        print(f"generating shards {shards}", flush=True)
        return stream(corpus, seed, shards, *arguments)

    pipeline.stream = stream_with_log


def test_two_hosts_of_two_devices_match_one_device(launcher, tmp_path, reference_run):
    runs = launcher.start_hosts(tmp_path, setups=[log_generated_shards] * 2)
    first, second = (run.assert_success().output for run in runs)
    assert_close_to_reference(tmp_path, reference_run)
    print("maximum difference", np.abs(read_weights(tmp_path) - read_weights(reference_run)).max())
    assert "generating shards [0, 1, 2, 3]" in first
    assert "generating shards [4, 5, 6, 7]" in second
    assert "platform cpu: 4 devices (cpu), 2 hosts, 0 data workers per host" in first
    assert "Wrote" in first
    assert "Wrote" not in second
    assert "loss" not in second
    assert len(list(tmp_path.glob("tensorboard/*"))) == 1


def test_signals_on_any_host_and_changes_of_layout_continue_one_run(
    launcher, tmp_path, reference_run
):
    def assert_hosts_stop(*flags, setups):
        runs = [run.wait() for run in launcher.start_hosts(tmp_path, *flags, setups=setups)]
        for run in runs:
            assert run.exit_code in (130, 143), run.output
            assert f"Stopped at step {list_saved_steps(tmp_path)[-1]} of 20" in run.output

    assert_hosts_stop(setups=(None, BatchHook([2], SendSignal(signal.SIGINT))))
    assert_hosts_stop("--config.fsdp", setups=(BatchHook([6], SendSignal(signal.SIGTERM)), None))
    with_worker = launcher.run(tmp_path, "--config.workers=1", setup=BatchHook([12], SendSignal()))
    assert with_worker.exit_code == 143, with_worker.output
    for run in launcher.start_hosts(tmp_path, "--config.fsdp"):
        run.assert_success()
    assert_close_to_reference(tmp_path, reference_run)


def swap_process_indices():
    """Makes `jax.process_index()` differ from the distributed id, as on a TPU pod."""
    initialize = jax.distributed.initialize

    def initialize_and_swap(*arguments, **options):
        initialize(*arguments, **options)
        distributed_id = distributed.global_state.process_id
        distributed.global_state.process_id = 1 - distributed_id
        assert jax.process_index() == 1 - distributed_id  # Creates the backend with that index.
        distributed.global_state.process_id = distributed_id

    jax.distributed.initialize = initialize_and_swap


def test_hosts_with_swapped_ids_resume_and_roll_back_together(launcher, tmp_path, reference_run):
    def run_hosts():
        runs = launcher.start_hosts(tmp_path, "--config.fsdp", setups=[swap_process_indices] * 2)
        return [run.assert_success().output for run in runs][1]

    run_hosts()
    for path in tmp_path.glob("checkpoints/20/*/ocdbt.process_1/d/*"):
        path.write_bytes(b"")  # Only one host reads these files.
    output = run_hosts()
    assert "using that of step 10" in output
    assert "at step 10 of 20" in output
    assert_close_to_reference(tmp_path, reference_run)


@pytest.mark.parametrize("killed_host", [0, 1])
def test_a_dead_host_ends_the_other(launcher, tmp_path, killed_host):
    setups = [
        BatchHook([13], SendSignal(signal.SIGKILL)) if i == killed_host else None for i in (0, 1)
    ]
    runs = launcher.start_hosts(tmp_path, "--heartbeat=20", setups=setups)
    assert runs[killed_host].wait().exit_code == -signal.SIGKILL
    other_host = runs[1 - killed_host].wait(timeout=120)
    assert other_host.exit_code != 0
    # The runtime prints the second message if it detects the failure first.
    assert (
        "If another host failed" in other_host.output or "Terminating process" in other_host.output
    )


def block_forever():
    time.sleep(3600)


@pytest.mark.long
def test_a_stuck_host_ends_both(launcher, tmp_path):
    setups = (None, BatchHook([13], block_forever))
    runs = launcher.start_hosts(tmp_path, "--config.stall_seconds=60", setups=setups)
    assert [run.wait().exit_code != 0 for run in runs] == [True, True]
    assert any("Timeout (0:01:00)" in run.output for run in runs)


def add_flag(flag):
    sys.argv.append(flag)


def test_every_host_reports_a_user_error(launcher, finished_run):
    for run in launcher.start_hosts(finished_run, "--config.seed=1"):
        assert run.wait().exit_code == 1
        assert "config.seed was 0 and is now 1" in run.output.splitlines()[-1]


@pytest.mark.parametrize(
    ("flag", "expected"),
    [("--config.log_every=2", "different configs"), ("--workdir={}", "not share")],
)
def test_hosts_that_differ_are_refused(launcher, tmp_path, flag, expected):
    setup = functools.partial(add_flag, flag.format(tmp_path / "another disk"))
    for run in launcher.start_hosts(tmp_path / "run", setups=(None, setup)):
        assert run.wait().exit_code == 1
        assert expected in run.output.splitlines()[-1]
