"""Runs real training processes, forked from a server that has already imported the libraries."""

import json
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
import portpicker
from safetensors.numpy import load_file

from exf_jax.training.prefetch import BatchPrefetcher
from experiments import train

# Long enough for an overloaded machine. A passing test never reaches it.
TIMEOUT_SECONDS = 600

_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload([__name__, "exf_jax.training.pretrain", "grain"])


class Launcher:
    """Starts processes that share one compilation cache, and kills those that remain."""

    def __init__(self, log_directory, cache_directory):
        self._log_directory, self._cache_directory = log_directory, cache_directory
        self._runs = []

    def start(self, workdir, *flags, devices=1, setup=None, main=train.main):
        """Runs `python -m experiments.train --config=nano`. The process calls `setup` first."""
        arguments = ["--config=nano", f"--workdir={workdir}", *flags]
        log_path = self._log_directory / f"{len(self._runs)}.log"
        log_path.touch()
        process = _forkserver.Process(
            target=_run_main,
            args=(main, arguments, devices, self._cache_directory, log_path, setup),
        )
        process.start()
        self._runs.append(Run(process, log_path))
        return self._runs[-1]

    def run(self, workdir, *flags, **options):
        return self.start(workdir, *flags, **options).wait()

    def start_hosts(self, workdir, *flags, devices=2, setups=(None, None)):
        """Starts two hosts on loopback. An explicit coordinator disables cluster detection."""
        cluster = [f"--coordinator=127.0.0.1:{portpicker.pick_unused_port()}", "--num-processes=2"]
        return [
            self.start(workdir, *flags, *cluster, f"--process-id={i}", devices=devices, setup=setup)
            for i, setup in enumerate(setups)
        ]

    def call(self, function, *arguments, devices):
        """Returns the result of `function` in a process with that many simulated devices."""
        settings = (devices, self._cache_directory)
        with ProcessPoolExecutor(1, _forkserver, _configure_jax, settings) as executor:
            return executor.submit(function, *arguments).result(TIMEOUT_SECONDS)

    def kill_all(self):
        for run in self._runs:
            run.kill()


class Run:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path

    @property
    def output(self):
        return self._log_path.read_text()

    @property
    def exit_code(self):
        return self.process.exitcode

    def wait(self, timeout=TIMEOUT_SECONDS):
        self.process.join(timeout)
        assert self.exit_code is not None, f"still running:\n{self.output}"
        return self

    def assert_success(self):
        assert self.wait().exit_code == 0, self.output
        return self

    def assert_error(self, *expected_parts):
        assert self.wait().exit_code == 1, self.output
        assert "Traceback" not in self.output, self.output
        last_line = self.output.splitlines()[-1]
        assert last_line.startswith("error: "), self.output
        for part in expected_parts:
            assert part in last_line, self.output

    def kill(self):
        self.process.kill()
        self.process.join()

    def wait_until(self, condition, timeout=TIMEOUT_SECONDS):
        deadline = time.monotonic() + timeout
        while not condition():
            assert self.exit_code is None or condition(), f"exited early:\n{self.output}"
            if time.monotonic() > deadline:
                raise TimeoutError(self.output)
            time.sleep(0.02)

    def wait_for_step(self, workdir, step):
        self.wait_until(lambda: any(record["step"] >= step for record in read_records(workdir)))


class BatchHook:
    """A `setup` that calls `action` when the loop requests a batch whose index is in `steps`."""

    def __init__(self, steps, action):
        self.steps, self.action = steps, action

    def __call__(self):
        get_batch = BatchPrefetcher.get_batch

        def get_batch_after_action(prefetcher):
            if prefetcher.next_step in self.steps:
                self.action()
            return get_batch(prefetcher)

        BatchPrefetcher.get_batch = get_batch_after_action


class SendSignal:
    """An action that signals its own process, so that a test controls the timing."""

    def __init__(self, number=signal.SIGTERM):
        self.number = number

    def __call__(self):
        os.kill(os.getpid(), self.number)


def read_records(workdir):
    path = Path(workdir, "metrics.jsonl")
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def read_metric(workdir, name):
    return [record[name] for record in read_records(workdir) if name in record]


def list_saved_steps(workdir):
    names = [path.name for path in Path(workdir, "checkpoints").glob("*")]
    return sorted(int(name) for name in names if name.isdigit())


def read_weights(workdir):
    tensors = load_file(Path(workdir, "export/model.safetensors"))
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def assert_same_run(workdir, reference):
    assert read_weights(workdir).tobytes() == read_weights(reference).tobytes()
    assert read_metric(workdir, "step") == list(range(1, read_records(reference)[-1]["step"] + 1))
    for name in ("loss", "validation/loss"):
        assert read_metric(workdir, name) == read_metric(reference, name)


def _configure_jax(device_count, cache_directory):
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # Halves the compile time.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", device_count)
    jax.config.update("jax_compilation_cache_dir", str(cache_directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _run_main(main, arguments, device_count, cache_directory, log_path, setup):
    with log_path.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    _configure_jax(device_count, cache_directory)
    sys.argv[1:] = arguments
    if setup:
        setup()
    try:
        main()
    finally:  # A forked process skips the interpreter's exit handlers.
        jax.distributed.shutdown()
