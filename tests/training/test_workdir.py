"""An in-memory file system substitutes for a bucket."""

import json

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given
from hypothesis import strategies as st

from exf_jax.errors import UserError
from exf_jax.training import locks
from exf_jax.training.metrics import MetricsLog
from exf_jax.training.workdir import Workdir
from tests.training.processes import read_metric

URL = "gs://bucket/run"


@pytest.fixture
def bucket(monkeypatch):
    filesystem = MemoryFileSystem()
    monkeypatch.setattr(
        fsspec, "url_to_fs", lambda url, **_: (filesystem, url.removeprefix("gs:/"))
    )
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0.2)
    yield filesystem
    filesystem.rm("/bucket", recursive=True)


def test_files_are_uploaded_and_downloaded(bucket):
    first, second = Workdir(URL), Workdir(f"{URL}/")
    assert first.checkpoint_path == second.checkpoint_path == f"{URL}/checkpoints"
    with first.lock():
        assert first.register({"steps": 5}, {}) is None
        (first.local_path / "metrics.jsonl").write_text("a line\n")
        first.upload()
    with second.lock():
        assert second.register({"steps": 6}, {}) == {"steps": 5}
        assert (second.local_path / "metrics.jsonl").read_text() == "a line\n"
    assert bucket.find("/bucket") == ["/bucket/run/metrics.jsonl", "/bucket/run/run.json"]


@pytest.mark.slow
def test_a_renewed_lease_blocks_and_an_abandoned_one_expires(bucket):
    with Workdir(URL).lock(), pytest.raises(UserError, match="another run is training"):
        Workdir(URL).lock().__enter__()
    bucket.pipe_file("/bucket/run/lease", b"left by a killed run")
    with Workdir(URL).lock():
        assert b"killed run" not in bucket.cat_file("/bucket/run/lease")


def test_changed_data_is_refused_by_the_sources_name(tmp_path):
    Workdir(tmp_path).register({"steps": 5}, {"prices": "a", "rates": "b"})
    Workdir(tmp_path).register({"steps": 5}, {"prices": "a", "rates": "b"})
    with pytest.raises(UserError, match=r"config\.corpus\.sources\.rates has changed"):
        Workdir(tmp_path).register({"steps": 5}, {"prices": "a", "rates": "c"})


def test_a_network_error_is_not_mistaken_for_an_empty_run(bucket, monkeypatch):
    def raise_timeout(_path):
        raise TimeoutError

    bucket.pipe_file("/bucket/run/checkpoints/9/commit_success.txt", b"")
    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(bucket, "info", raise_timeout)
        Workdir(URL).list_saved_steps()


def test_only_committed_checkpoints_count_in_a_bucket(bucket):
    for name in ("9/commit_success.txt", "10/commit_success.txt", "11/state/part"):
        bucket.pipe_file(f"/bucket/run/checkpoints/{name}", b"")
    workdir = Workdir(URL)
    assert workdir.list_saved_steps() == [9, 10]
    assert workdir.quarantine_checkpoint(10) == f"{URL}/damaged/10"
    assert workdir.list_saved_steps() == [9]
    assert bucket.exists("/bucket/run/damaged/10/commit_success.txt")


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (json.dumps({"format_version": 3, "config": {}}), "newer exf-jax"),
        ("[", "not a run's record"),
    ],
)
def test_a_record_that_is_unreadable_is_refused(tmp_path, record, expected):
    (tmp_path / "run.json").write_text(record)
    with pytest.raises(UserError, match=expected):
        Workdir(tmp_path).register({}, {})


@given(st.integers(0, 5), st.sampled_from(["", '{"step": 6, "lo', '{"step": 6}', "\0\0\n"]))
def test_resumed_metrics_repeat_and_miss_no_step(tmp_path_factory, saved, partial_line):
    directory = tmp_path_factory.mktemp("metrics")
    lines = "".join(json.dumps({"step": step}) + "\n" for step in range(1, 6))
    (directory / "metrics.jsonl").write_text(lines + partial_line)
    log = MetricsLog(directory, saved)
    log.write(saved + 1, {"loss": float("nan")})
    log.close()
    assert read_metric(directory, "step") == list(range(1, saved + 2))
    assert read_metric(directory, "loss") == [None]
