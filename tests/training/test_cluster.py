"""`jax.distributed.initialize` is always a mock here, so no cluster detection runs."""

import functools
import importlib.util
import os

import jax
import pytest
from jax._src.clusters import ClusterEnv, K8sCluster

from exf_jax.errors import UserError
from exf_jax.training.cluster import join_cluster
from experiments.train import CLUSTERS

join = functools.partial(join_cluster, heartbeat_seconds=100)


@pytest.fixture(autouse=True)
def initialize_calls(monkeypatch):
    calls = []
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "CUDA_VISIBLE", "JAX_LOCAL")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: calls.append(options))
    return calls


def test_a_cluster_is_detected_only_on_request(initialize_calls):
    join(None, None, None, None)
    assert initialize_calls == []
    join(None, "127.0.0.1:1234", 2, 0)
    join("auto", None, None, None)
    assert [call["cluster_detection_method"] for call in initialize_calls] == ["deactivate", None]
    assert initialize_calls[0]["coordinator_bind_address"] == "127.0.0.1:1234"


@pytest.mark.parametrize("cluster", CLUSTERS[1:])
def test_every_cluster_name_selects_its_detector(initialize_calls, monkeypatch, cluster):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: object())
    join(cluster, None, None, None)
    method = initialize_calls[0]["cluster_detection_method"]
    detector = next(each for each in ClusterEnv._cluster_types if each.name == method)
    assert (detector is K8sCluster) == (cluster == "k8s")


@pytest.mark.parametrize(
    ("tasks_per_node", "task_index", "visible_gpus", "expected"),
    [
        ("1(x4)", 0, "0,1,2,3,4,5,6,7", []),  # An empty list selects every GPU.
        ("1(x4)", 0, "", []),
        ("8(x4)", 5, "0,1,2,3,4,5,6,7", [5]),
        ("8,2(x2)", 1, "0,1,2,3,4,5,6,7", [4, 5, 6, 7]),
        ("8(x4)", 5, "5", []),  # --gpus-per-task=1
        ("8(x4)", 5, "", None),
    ],
)
def test_slurm_tasks_share_all_gpus_of_their_node(
    initialize_calls, monkeypatch, tasks_per_node, task_index, visible_gpus, expected
):
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", tasks_per_node)
    monkeypatch.setenv("SLURM_NODEID", "2")
    monkeypatch.setenv("SLURM_LOCALID", str(task_index))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_gpus)
    join("slurm", None, None, None)
    monkeypatch.setenv("JAX_LOCAL_DEVICE_IDS", "3")
    join("slurm", None, None, None)
    assert [call["local_device_ids"] for call in initialize_calls] == [expected, None]


def test_incomplete_cluster_flags_are_refused(initialize_calls, monkeypatch):
    with pytest.raises(UserError, match="together"):
        join(None, "127.0.0.1:1234", 2, None)
    with pytest.raises(UserError, match="HOST:PORT"):
        join(None, "127.0.0.1", 2, 0)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    with pytest.raises(UserError, match="--cluster=slurm"):
        join(None, None, None, None)
    assert initialize_calls == []
