"""Starts JAX's distributed runtime from the command's flags."""

import importlib.util
import os
import re

import jax

from exf_jax.errors import UserError
from exf_jax.training import hosts

# The `cluster_detection_method` for each `--cluster` that JAX names differently. JAX's Kubernetes
# detector inherits the empty name of its base class, so "k8s" would match nothing.
_DETECTION_METHODS = {None: "deactivate", "auto": None, "k8s": ""}


def join_cluster(
    cluster: str | None,
    coordinator: str | None,
    process_count: int | None,
    process_id: int | None,
    heartbeat_seconds: int,
) -> None:
    """Connects to the other processes of the run, if the arguments describe any.

    Args:
        cluster: The kind of cluster to detect, or "auto". With None, nothing is detected.
        coordinator: `HOST:PORT` of process 0.
        process_count: The number of processes.
        process_id: This process's id in the distributed runtime, from 0.
        heartbeat_seconds: The timeout after which a silent process counts as dead.

    Raises:
        UserError: If the arguments are incomplete, or omit a cluster that this process is part of.
    """
    explicit_arguments = (coordinator, process_count, process_id)
    if cluster is None and explicit_arguments == (None, None, None):
        _check_is_single_process()
        return
    if cluster is None and None in explicit_arguments:
        raise UserError("pass --coordinator, --num-processes and --process-id together")
    if coordinator is not None and not coordinator.rpartition(":")[2].isdigit():
        raise UserError(f"--coordinator={coordinator} names no port: write it as HOST:PORT")
    if cluster == "k8s" and importlib.util.find_spec("kubernetes") is None:
        raise UserError("--cluster=k8s needs the Kubernetes client: pip install 'jax[k8s]'")
    is_loopback = coordinator is not None and coordinator.startswith(("127.", "localhost:"))
    # JAX's service would replace the SIGTERM handler of signals.py.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            process_count,
            process_id,
            local_device_ids=_get_local_device_ids(cluster),
            cluster_detection_method=_DETECTION_METHODS.get(cluster, cluster),
            coordinator_bind_address=coordinator if is_loopback else None,
            heartbeat_timeout_seconds=heartbeat_seconds,
        )
    except ValueError as error:
        raise UserError(
            f"cannot join the other hosts: {error} Check --cluster, or else --coordinator, "
            "--num-processes and --process-id"
        ) from error
    hosts.wait_for_all_hosts()


def _get_local_device_ids(cluster: str | None) -> list[int] | None:
    """Divides a node's visible GPUs among its tasks, where JAX would assign one GPU to each.

    Returns:
        The ids for this task. An empty list selects all visible GPUs, and None leaves the choice
        to JAX.
    """
    if "JAX_LOCAL_DEVICE_IDS" in os.environ or (local_task := _get_local_task(cluster)) is None:
        return None
    task_index, task_count = local_task
    gpu_count = len(re.findall(r"[^,]+", os.environ.get("CUDA_VISIBLE_DEVICES", "")))
    # Fewer GPUs than tasks means that the scheduler has already bound GPUs to each task.
    if task_count == 1 or 0 < gpu_count < task_count:
        return []
    gpus_per_task = gpu_count // task_count
    return list(range(task_index * gpus_per_task, (task_index + 1) * gpus_per_task)) or None


def _get_local_task(cluster: str | None) -> tuple[int, int] | None:
    """Returns this task's index on its node and the node's task count, under Open MPI or Slurm."""
    environment = os.environ
    if cluster in ("ompi", "auto") and "OMPI_COMM_WORLD_LOCAL_SIZE" in environment:
        task_index = int(environment["OMPI_COMM_WORLD_LOCAL_RANK"])
        return task_index, int(environment["OMPI_COMM_WORLD_LOCAL_SIZE"])
    if cluster in ("slurm", "auto") and "SLURM_STEP_TASKS_PER_NODE" in environment:
        # "2(x3),1" means three nodes with two tasks each, then one node with one.
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
        task_counts = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
        return int(environment["SLURM_LOCALID"]), task_counts[int(environment["SLURM_NODEID"])]
    return None


def _check_is_single_process() -> None:
    task_count = os.environ.get("SLURM_STEP_NUM_TASKS", "1")
    if task_count != "1":
        raise UserError(f"srun started {task_count} tasks: pass --cluster=slurm to join them")
    if jax.process_count() > 1:  # The hosts of a TPU pod connect without the distributed runtime.
        raise UserError(f"this is one of {jax.process_count()} hosts: pass --cluster=auto on each")
