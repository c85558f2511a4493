"""A resumable training run, from initialisation to export, on batches from any source."""

import json
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from data_gen.shard import Shard
from exf_jax.errors import UserError
from exf_jax.export.checkpoint import CHECKPOINT_LAYOUT, check_param_shapes, save_checkpoint
from exf_jax.files import check_destination
from exf_jax.model import ModelConfig, Params, param_shapes
from exf_jax.training import hardware, hosts, sharding
from exf_jax.training.checkpoints import CheckpointStore
from exf_jax.training.config import check_config, to_json_values
from exf_jax.training.difference_filters import init_pretraining_params
from exf_jax.training.packed_step import PackedStep, make_step_inputs, unpack_metrics
from exf_jax.training.prefetch import BatchPrefetcher
from exf_jax.training.reporting import Reporter, profile_steps
from exf_jax.training.schedule import LearningRateTable, make_schedule
from exf_jax.training.signals import Interrupted, StopRequest, capture_stop_signals
from exf_jax.training.step import State, StepMetrics, TrainStep
from exf_jax.training.throughput import MetricsAggregator, RunTimer
from exf_jax.training.validation import Validator
from exf_jax.training.workdir import EXPORT, Workdir

Scores = dict[str, float]

# With `checkpoint_every` unset, a save needs both. 500 steps can take an accelerator 2 seconds.
AUTO_CHECKPOINT_STEPS, AUTO_CHECKPOINT_SECONDS = 500, 60


@dataclass(frozen=True)
class TrainingJob:
    """The network and its data. Every host passes the same.

    Attributes:
        model: The network.
        make_stream: Maps shard indices, the first batch's index and a worker count to an infinite
            generator of batches. A batch has fixed shapes, with a leading axis over those shards.
        validation_shards: Shards of one shape, without a leading axis.
        params: The starting weights. None initialises them from `config.seed`.
        validate: Replaces `validation_shards`. Maps the step and the weights to scores and to
            whether the run should end. It also receives the starting weights, as step 0.
        score_real: Scores the weights on the primary host every `config.real.every` steps.
        metadata: Added to the metadata of the export and of each checkpoint.
        data_fingerprints: Identifies each data source's content. A change prevents resuming.
        export: Whether a finished run writes `WORKDIR/export`.
    """

    model: ModelConfig
    make_stream: Callable[[Sequence[int], int, int], Generator[Shard, None, None]]
    validation_shards: Sequence[Shard] = ()
    params: Params | None = None
    validate: Callable[[int, Params], tuple[Scores, bool]] | None = None
    score_real: Callable[[Params], Scores] | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    data_fingerprints: Mapping[str, str] = field(default_factory=dict)
    export: bool = True


class TrainingResult(NamedTuple):
    """The final weights, the number of steps taken, and the export's metadata."""

    params: Params
    step: int
    metadata: dict[str, Any]


def train(
    config: ConfigDict, workdir: str | PathLike[str], job: TrainingJob, profile: bool = False
) -> TrainingResult:
    """Starts a run in `workdir`, or resumes the one that it contains.

    Args:
        config: The training config.
        workdir: A directory or a gs:// URL that all hosts share.
        job: The network and its data.
        profile: Whether to record a profiler trace of five steps.

    Returns:
        The finished run's weights and metadata.

    Raises:
        UserError: If the config is invalid or does not continue the run in `workdir`.
        Interrupted: If a host received SIGTERM or SIGINT. The state has been saved.
    """
    check_config(config)
    check_param_shapes(job.model, param_shapes(job.model))
    mesh = sharding.make_mesh()
    sharding.check_layout(config.shards, config.accumulation, mesh.size)
    directory = Workdir(workdir)
    with ExitStack() as stack:
        previous_config = _acquire_workdir(directory, to_json_values(config), job, stack)
        stop_request = stack.enter_context(capture_stop_signals())
        run = _Run(config, directory, job, mesh, stop_request)
        if previous_config.get("steps", config.steps) != config.steps:
            hosts.log_on_primary(
                _format_schedule_change(config, previous_config["steps"], run.step)
            )
        if not run.is_finished:
            run.train(profile)
        return run.finish()


def _acquire_workdir(
    workdir: Workdir, config: dict[str, Any], job: TrainingJob, stack: ExitStack
) -> dict[str, Any]:
    """Locks `workdir` until `stack` closes. Returns its previous config on the primary host."""
    if not hosts.is_equal_on_all_hosts(json.dumps(config | {"workers": 0}, sort_keys=True)):
        raise UserError("the hosts were given different configs: run the same command on each")
    if not hosts.is_equal_on_all_hosts(json.dumps(job.data_fingerprints, sort_keys=True)):
        raise UserError("the hosts read different data: give each the same config.corpus sources")
    previous_config: dict[str, Any] = {}

    def acquire() -> None:
        stack.enter_context(workdir.lock())
        previous_config.update(workdir.register(config, job.data_fingerprints) or {})
        if job.export:
            check_destination(workdir.local_path / EXPORT, True, layouts=[CHECKPOINT_LAYOUT])

    hosts.run_on_primary(acquire)
    if not hosts.is_equal_on_all_hosts(str(workdir.is_registered())):
        raise UserError(
            f"the hosts do not share {workdir.name}: choose a bucket or a network file system"
        )
    return previous_config


class _Run:
    """The mutable state of one call to `train`."""

    def __init__(
        self,
        config: ConfigDict,
        workdir: Workdir,
        job: TrainingJob,
        mesh: Mesh,
        stop_request: StopRequest,
    ) -> None:
        self.config, self.workdir, self.job, self.mesh = config, workdir, job, mesh
        self.stop_request = stop_request
        self.timer = RunTimer()
        self.learning_rates = LearningRateTable(make_schedule(config.optimizer, config.steps))
        self.train_step = TrainStep(config, job.model, mesh)
        self.checkpoints = CheckpointStore(workdir, config.keep_checkpoints)
        # Saved with each checkpoint, so that a finished run exports the same metadata again.
        self.progress: dict[str, Any] = {"steps": 0, "stopped_early": False, "scores": {}}
        self.step = 0
        self.state = self._restore_state() or self._initialize_state()
        self.validator: Validator | None = None

    @property
    def is_finished(self) -> bool:
        return self.step >= self.config.steps or self.progress["stopped_early"]

    def train(self, profile: bool) -> None:
        config, mesh, job = self.config, self.mesh, self.job
        hardware.warn_about_unused_gpu(mesh)
        shards = sharding.list_local_shards(mesh, config.shards)
        peak = config.peak_tflops * 1e12 or hardware.measure_peak_flops(mesh, config.precision)
        step, worker_count = self._trace_step(shards, peak)
        hosts.log_on_primary(hardware.format_hardware(mesh, worker_count))

        def transfer(batch: Shard) -> jax.Array:
            return sharding.to_global(mesh, step.pack_batch(batch))

        stall_seconds = config.stall_seconds if worker_count or jax.process_count() > 1 else 0
        with ExitStack() as stack:
            reset_watchdog = stack.enter_context(hosts.start_watchdog(stall_seconds))
            # The workers start up while the step compiles.
            stream = job.make_stream(shards, self.step, worker_count)
            prefetcher = stack.enter_context(closing(BatchPrefetcher(stream, transfer, self.step)))
            step, compiled = hardware.compile_within_memory(step, hardware.get_memory_limit(mesh))
            hosts.wait_for_all_hosts()
            if job.validation_shards:
                self.validator = Validator(
                    self.train_step, mesh, config.loss, job.validation_shards
                )
            if self.step == 0 and job.validate:
                self._run_validation()
            self.reporter = stack.enter_context(
                closing(Reporter(self.workdir, self.step, config.steps, config.callbacks))
            )
            update_profiler = stack.enter_context(profile_steps(self.workdir, self.step, profile))
            batch = prefetcher.get_batch()
            flops = step.count_device_flops(hardware.get_platform(mesh)) * mesh.size
            self.aggregator = MetricsAggregator(step.window_count, flops, peak * mesh.size)
            self.last_save_time = time.monotonic()
            for _ in self._run_steps(compiled, batch, prefetcher):
                reset_watchdog()
                update_profiler(self.step)
            self.checkpoints.wait()

    def finish(self) -> TrainingResult:
        self.checkpoints.close()
        if not self.is_finished:
            raise Interrupted(
                f"Stopped at step {self.step} of {self.config.steps}, and saved in "
                f"{self.workdir.name}. Run the same command to resume.",
                self.stop_request.signal_number,
            )
        result = TrainingResult(self._fetch_params(), self.step, self._get_export_metadata())
        if self.job.export:
            hosts.run_on_primary(lambda: self._export(result))
        return result

    def _trace_step(self, shards: Sequence[int], peak_flops: float) -> tuple[PackedStep, int]:
        """Samples one shard's stream, and returns the traced step and the worker count."""
        with closing(self.job.make_stream(shards[:1], self.step, 0)) as sample_stream:
            shard = jax.tree.map(lambda array: array[0], next(sample_stream))
            step = PackedStep(self.config, self.job.model, self.mesh, shard)
            platform = hardware.get_platform(self.mesh)
            # On a CPU the step occupies the cores that workers would use.
            if self.config.workers is not None or platform == "cpu":
                return step, self.config.workers or 0
            if not hardware.can_spawn_workers():
                hosts.log_on_primary(
                    "warning: data workers are off, because they would run this script again. For "
                    'full speed, put its code under if __name__ == "__main__":'
                )
                return step, 0
            return step, hardware.choose_worker_count(
                batch_seconds=hardware.measure_batch_seconds(sample_stream) * len(shards),
                step_seconds=step.count_device_flops(platform) / peak_flops,
                core_count=hardware.count_available_cores(),
            )

    def _run_steps(
        self, compiled: jax.stages.Compiled, batch: jax.Array, prefetcher: BatchPrefetcher
    ) -> Iterator[None]:
        """Yields after each step, until the run is finished or any host requests a stop."""
        config, is_stopping = self.config, False
        stop_flags = [
            sharding.to_global(self.mesh, np.full(len(self.mesh.local_devices), flag, np.float32))
            for flag in (False, True)
        ]
        # Metrics are read one step late, so that the devices never wait for the host.
        pending_metrics: deque[tuple[int, jax.Array]] = deque()
        while not (self.is_finished or is_stopping):
            inputs = make_step_inputs(config.seed, self.step, self.learning_rates[self.step + 1])
            flags = stop_flags[self.stop_request.signal_number is not None]
            self.state, metrics = compiled(self.state, batch, flags, inputs)
            metrics.copy_to_host_async()
            self.step += 1
            pending_metrics.append((self.step, metrics))
            if self.step < config.steps:
                start_time = time.perf_counter()
                batch = prefetcher.get_batch()
                if metrics.is_ready():  # Otherwise the devices were busy during the wait.
                    self.aggregator.data_wait_seconds += time.perf_counter() - start_time

            is_save_due = self._is_save_due()
            needs_state = is_save_due or any(self._get_due_evaluations(self.step))
            while len(pending_metrics) > (0 if needs_state or is_stopping else 1):
                step, packed_metrics = pending_metrics.popleft()
                is_stopping |= self._record_step(step, unpack_metrics(packed_metrics))
            if is_save_due or is_stopping or self.is_finished:
                self._save_checkpoint()
            yield

    def _record_step(self, step: int, metrics: StepMetrics) -> bool:
        """Logs and evaluates where due. Returns whether any host has requested a stop."""
        self.aggregator.add(metrics)
        if metrics.skipped_in_a_row:
            self._report_skipped_step(step, metrics)
        is_validation_due, is_real_due = self._get_due_evaluations(step)
        if is_validation_due or is_real_due or self._is_due(step, self.config.log_every):
            values = {**self.aggregator.flush(), "learning_rate": self.learning_rates[step]}
            scores = self._run_validation() if is_validation_due else {}
            scores |= self._score_real_series() if is_real_due else {}
            self.progress["scores"] |= {k: v for k, v in scores.items() if math.isfinite(v)}
            self.reporter.write_metrics(step, values | scores)
            self.checkpoints.raise_if_failed()
        return bool(metrics.stop)

    def _report_skipped_step(self, step: int, metrics: StepMetrics) -> None:
        shards = np.flatnonzero(~np.isfinite(metrics.shard_totals)).tolist()
        quantity = f"the loss of shard(s) {shards}" if shards else "the gradient"
        cause = f"{quantity} is not finite in batch {step - 1} of seed {self.config.seed}"
        limit = self.config.max_skipped_steps
        if metrics.skipped_in_a_row < limit:
            hosts.log_on_primary(f"warning: skipped step {step}: {cause}")
            return
        self.checkpoints.wait()
        raise UserError(
            f"stopped at step {step}: {cause}. {metrics.skipped_in_a_row:.0f} consecutive steps "
            f"applied no update (config.max_skipped_steps={limit}). Inspect that batch, or lower "
            "config.optimizer.learning_rate"
        )

    def _run_validation(self) -> Scores:
        if self.job.validate:
            scores, should_stop = self.job.validate(self.step, self._fetch_params())
            self.progress["stopped_early"] = bool(should_stop)
            return scores
        return self.validator.compute_scores(self.state.params) if self.validator else {}

    def _score_real_series(self) -> Scores:
        scores: Scores = {}
        if score_params := self.job.score_real:
            params = self._fetch_params()
            hosts.run_on_primary(lambda: scores.update(score_params(params)))
        return scores

    def _save_checkpoint(self) -> None:
        self.reporter.sync()
        self.progress |= {"steps": self.step, **self.timer.get_elapsed()}
        # `from_pretrained` builds a model from these two entries. Resuming ignores them.
        model = {"model_config": self.job.model.to_json(), "metadata": self._get_export_metadata()}
        self.checkpoints.save(self.step, self.state, self.progress | model)
        self.last_save_time = time.monotonic()

    def _restore_state(self) -> State | None:
        restored = self.checkpoints.restore(self.train_step.abstract_state)
        if restored is None:
            return None
        state, metadata = restored
        self.timer.add_elapsed(metadata)
        self.progress = {key: metadata[key] for key in (*self.progress, *self.timer.get_elapsed())}
        self.step = self.progress["steps"]
        status = "Nothing is left to train in" if self.is_finished else "Resuming"
        hosts.log_on_primary(
            f"{status} {self.workdir.name}, at step {self.step} of {self.config.steps}."
        )
        return state

    def _initialize_state(self) -> State:
        key = jax.random.key(self.config.seed)
        return self.train_step.initialize_state(
            self.job.params or init_pretraining_params(self.job.model, key)
        )

    def _export(self, result: TrainingResult) -> None:
        path = self.workdir.local_path / EXPORT
        save_checkpoint(path, self.job.model, result.params, result.metadata, overwrite=True)
        self.workdir.upload()
        hosts.log_on_primary(f"Wrote {self.workdir.name}/{EXPORT}")

    def _get_export_metadata(self) -> dict[str, Any]:
        run = {"config": to_json_values(self.config), "seed": self.config.seed}
        return {**run, **self.progress, **self.job.metadata}

    def _fetch_params(self) -> Params:
        return sharding.to_host(self.mesh, self.state.params)

    def _get_due_evaluations(self, step: int) -> tuple[bool, bool]:
        """Returns whether validation is due at `step`, and whether scoring real series is."""
        is_real_due = bool(self.job.score_real) and self._is_due(step, self.config.real.every)
        return self._is_due(step, self.config.validate_every), is_real_due

    def _is_save_due(self) -> bool:
        if self.config.checkpoint_every is not None:
            return self._is_due(self.step, self.config.checkpoint_every)
        if self.step % AUTO_CHECKPOINT_STEPS:
            return False
        is_due = time.monotonic() - self.last_save_time >= AUTO_CHECKPOINT_SECONDS
        return bool(hosts.gather(np.array([is_due], np.uint32)).any())

    def _is_due(self, step: int, interval: int) -> bool:
        return step == self.config.steps or (interval > 0 and step % interval == 0)


def _format_schedule_change(config: ConfigDict, previous_step_count: int, step: int) -> str:
    previous_rate, rate = (
        float(make_schedule(config.optimizer, count)(float(step + 1))) if step < count else 0.0
        for count in (previous_step_count, config.steps)
    )
    return (
        f"config.steps rises from {previous_step_count} to {config.steps}, which extends the "
        f"schedule: the learning rate of step {step + 1} is {rate:.3g} instead of "
        f"{previous_rate:.3g}, and decays to zero at step {config.steps}."
    )
