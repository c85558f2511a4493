"""Every failure mode of a run, with real processes. `-m long` runs the long versions."""

import json
import random
import resource
import signal
import time

import numpy as np
import psutil
import pytest

from data_gen import pipeline
from exf_jax.training import locks
from tests.training.processes import (
    BatchHook,
    SendSignal,
    assert_same_run,
    list_saved_steps,
    read_metric,
    read_records,
    read_weights,
)

pytestmark = pytest.mark.slow

MANY_STEPS = "--config.steps=1000000"


@pytest.mark.parametrize("kill_count", [4, pytest.param(50, marks=pytest.mark.long)])
def test_sigkill_at_random_moments_changes_nothing(launcher, tmp_path, kill_count):
    flags = [
        f"--config.steps={6 * kill_count + 30}",
        "--config.checkpoint_every=3",
        "--config.optimizer.name=muon",
        "--config.model.dropout_rate=0.1",
    ]
    uninterrupted, killed = tmp_path / "uninterrupted", tmp_path / "killed"
    launcher.run(uninterrupted, *flags, "--config.checkpoint_every=0").assert_success()

    rng, interrupted_save_count = random.Random(0), 0
    for kill in range(kill_count):
        run = launcher.start(killed, *flags)
        if kill % 4 == 2:  # While it starts, restores or compiles.
            time.sleep(rng.uniform(0, 1.5))
        elif kill % 4 == 1:
            run.wait_for_step(killed, max(read_metric(killed, "step")) + 1)
            run.wait_until(lambda: any(killed.glob("checkpoints/*tmp*")))
        else:
            run.wait_for_step(
                killed, max(read_metric(killed, "step"), default=0) + rng.randint(1, 4)
            )
            time.sleep(rng.uniform(0, 0.05))
        run.kill()
        assert run.exit_code == -signal.SIGKILL, run.output
        interrupted_save_count += any(killed.glob("checkpoints/*tmp*"))
    launcher.run(killed, *flags).assert_success()

    print(f"{interrupted_save_count} of {kill_count} kills left a save unfinished")
    assert interrupted_save_count
    assert_same_run(killed, uninterrupted)
    assert not (killed / "damaged").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_says_how_to_resume(launcher, tmp_path, reference_run, number):
    run = launcher.run(tmp_path, setup=BatchHook([4], SendSignal(number)))
    assert run.exit_code == 128 + number
    (step,) = list_saved_steps(tmp_path)
    assert f"Stopped at step {step} of 20" in run.output
    assert "Run the same command to resume" in run.output
    assert step == read_records(tmp_path)[-1]["step"] < 10
    assert not (tmp_path / "export").exists()

    launcher.run(tmp_path).assert_success()
    assert_same_run(tmp_path, reference_run)


@pytest.mark.parametrize(("devices", "flags"), [(1, []), (4, ["--config.fsdp"])])
def test_soap_resumes_bit_for_bit(launcher, tmp_path, devices, flags):
    # The bases are refreshed at steps 1, 2, 20 and 40, so on both sides of the interruption.
    flags = [*flags, "--config.optimizer.name=soap", "--config.steps=44"]
    flags += ["--config.checkpoint_every=0"]
    uninterrupted, resumed = tmp_path / "uninterrupted", tmp_path / "resumed"
    launcher.run(uninterrupted, *flags, devices=devices).assert_success()
    run = launcher.run(resumed, *flags, devices=devices, setup=BatchHook([24], SendSignal()))
    assert run.exit_code == 143, run.output
    assert "Resuming" in launcher.run(resumed, *flags, devices=devices).assert_success().output
    assert_same_run(resumed, uninterrupted)
    losses = read_metric(resumed, "validation/loss")
    assert losses[-1] < 0.95 * losses[0]


def test_files_added_to_the_export_are_reported_before_training(launcher, finished_run):
    (finished_run / "export/notes.txt").write_text("my notes")
    launcher.start(finished_run, "--config.steps=30").assert_error("notes.txt")
    assert read_metric(finished_run, "step")[-1] == 20
    assert (finished_run / "export/notes.txt").read_text() == "my notes"


def test_a_damaged_checkpoint_is_kept_and_the_one_before_is_used(
    launcher, finished_run, reference_run
):
    newest = finished_run / "checkpoints/20"
    files = {path.relative_to(newest) for path in newest.rglob("*")}
    largest = max(filter(lambda p: p.is_file(), newest.rglob("*")), key=lambda p: p.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:1000])

    run = launcher.run(finished_run).assert_success()
    assert "the checkpoint of step 20 is damaged" in run.output
    assert "using that of step 10" in run.output
    retained = finished_run / "damaged/20"
    assert {path.relative_to(retained) for path in retained.rglob("*")} == files
    assert_same_run(finished_run, reference_run)


class LimitFileSize:
    """Writes fail beyond `size` bytes of any file, as they would on a full disk."""

    def __init__(self, workdir, size):
        self.workdir, self.size = workdir, size

    def __call__(self):
        while list_saved_steps(self.workdir) != [10]:
            time.sleep(0.02)
        resource.setrlimit(resource.RLIMIT_FSIZE, (self.size, self.size))


@pytest.mark.parametrize(
    ("size", "expected_cause"),
    [(20_000, "cannot save step 20"), (4000, "cannot write the metrics")],
)
def test_a_full_disk_is_named_and_preserves_the_last_checkpoint(
    launcher, tmp_path, reference_run, size, expected_cause
):
    run = launcher.run(tmp_path, setup=BatchHook([12], LimitFileSize(tmp_path, size)))
    run.assert_error(expected_cause, "File too large", "free some space")
    assert list_saved_steps(tmp_path) == [10]

    assert "at step 10 of 20" in launcher.run(tmp_path).assert_success().output
    assert_same_run(tmp_path, reference_run)


def list_data_workers(run):
    children = psutil.Process(run.process.pid).children()
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


def test_a_dead_data_worker_ends_the_run(launcher, tmp_path):
    run = launcher.start(tmp_path, MANY_STEPS, "--config.workers=1", "--config.checkpoint_every=0")
    run.wait_for_step(tmp_path, 1)
    (worker,) = list_data_workers(run)
    worker.kill()
    run.assert_error("a data worker failed", "resume")


def test_a_second_run_is_refused_but_a_killed_one_blocks_nothing(launcher, tmp_path):
    first = launcher.start(tmp_path, MANY_STEPS, "--config.workers=1")
    first.wait_for_step(tmp_path, 1)
    launcher.start(tmp_path, MANY_STEPS).assert_error("another run is training in")
    assert first.exit_code is None

    (worker,) = list_data_workers(first)
    first.kill()
    restart = launcher.start(tmp_path, MANY_STEPS)
    restart.wait_for_step(tmp_path, read_records(tmp_path)[-1]["step"] + 1)
    try:
        restart.wait_until(lambda: has_exited(worker), timeout=30)
    finally:
        if not has_exited(worker):
            worker.kill()


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class InjectInfinity:
    """A `setup` that puts an infinity in shard 5 of each batch whose index is in `steps`."""

    def __init__(self, steps):
        self.steps = steps

    def __call__(self):
        stream = pipeline.stream

        def stream_with_infinities(corpus, seed, shards, start_step, workers):
            for step, batch in enumerate(stream(corpus, seed, shards, start_step), start_step):
                if step in self.steps:
                    batch[1].future_covariates[np.equal(shards, 5), 0, 0] = np.inf
                yield batch

        pipeline.stream = stream_with_infinities


def test_a_loss_that_is_not_finite_skips_its_step(launcher, tmp_path):
    run = launcher.run(tmp_path, setup=InjectInfinity([3, 9])).assert_success()
    assert "skipped step 4: the loss of shard(s) [5] is not finite in batch 3" in run.output
    assert [r["step"] for r in read_records(tmp_path) if r["skipped_steps"]] == [4, 10]
    assert np.isfinite(read_weights(tmp_path)).all()


def test_a_loss_that_stays_not_finite_stops_the_run_and_names_the_batch(launcher, tmp_path):
    flag = "--config.max_skipped_steps=4"
    run = launcher.start(tmp_path, flag, setup=InjectInfinity(range(8, 20)))
    run.assert_error("stopped at step 12", "shard(s) [5]", "batch 11 of seed 0")
    assert list_saved_steps(tmp_path) == [10]

    launcher.run(tmp_path, flag).assert_success()
    assert np.isfinite(read_weights(tmp_path)).all()


def test_another_config_is_refused_with_the_difference(launcher, finished_run):
    before = (finished_run / "run.json").read_bytes()
    run = launcher.start(finished_run, "--config.seed=1", "--config.model.d_ff=64")
    run.assert_error("config.seed was 0 and is now 1", "config.model.d_ff was 32 and is now 64")
    assert (finished_run / "run.json").read_bytes() == before


def test_a_finished_run_exits_zero_and_changes_nothing(launcher, finished_run, reference_run):
    assert "Nothing is left to train" in launcher.run(finished_run).assert_success().output
    for name in ("metrics.jsonl", "export/model.safetensors"):
        assert (finished_run / name).read_bytes() == (reference_run / name).read_bytes()
    configs = [(w / "export/config.json").read_text() for w in (finished_run, reference_run)]
    assert json.loads(configs[0]) == json.loads(configs[1])


def test_raising_steps_continues_and_explains_the_schedule(launcher, finished_run):
    run = launcher.run(finished_run, "--config.steps=30").assert_success()
    rate = read_metric(finished_run, "learning_rate")[20]
    assert "config.steps rises from 20 to 30" in run.output
    assert f"the learning rate of step 21 is {rate:.3g} instead of 0," in run.output
    assert read_metric(finished_run, "step") == list(range(1, 31))


class FastLeaseRenewal(BatchHook):
    def __call__(self):
        locks.RENEWAL_SECONDS = 0.1
        super().__call__()


def test_a_killed_run_resumes_from_a_url(launcher, tmp_path, reference_run):
    """A file:// URL uses a bucket's code path: a lease, and uploads of the logs and the export."""
    url = f"file://{tmp_path}"
    flag = "--config.checkpoint_every=4"
    killed = launcher.run(url, flag, setup=FastLeaseRenewal([14], SendSignal(signal.SIGKILL)))
    assert killed.exit_code == -signal.SIGKILL
    assert (tmp_path / "lease").exists()

    assert (
        "Resuming"
        in launcher.run(url, flag, setup=FastLeaseRenewal([], None)).assert_success().output
    )
    assert_same_run(tmp_path, reference_run)
    assert any(tmp_path.glob("tensorboard/events.*"))
    assert not (tmp_path / "lease").exists()


def test_a_run_that_has_lost_its_lease_stops(launcher, tmp_path):
    run = launcher.start(f"file://{tmp_path}", MANY_STEPS, setup=FastLeaseRenewal([], None))
    run.wait_until((tmp_path / "run.json").exists)
    run.wait_until(
        lambda: (tmp_path / "lease").write_text("another owner") and run.exit_code is not None
    )
    run.assert_error("another run has taken over")
