"""`python -m experiments.train`, through its command line."""

import gzip
import json
import re
import struct
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event

import exf_jax
from exf_jax.training.pretrain import resolve_config
from experiments import train
from tests.training.processes import (
    TIMEOUT_SECONDS,
    BatchHook,
    SendSignal,
    read_metric,
    read_records,
    read_weights,
)

pytestmark = pytest.mark.slow


def test_a_run_learns_and_logs_every_step(reference_run):
    assert read_metric(reference_run, "step") == list(range(1, 21))
    early, late = read_metric(reference_run, "validation/loss")
    assert late < early
    assert len(set(read_metric(reference_run, "validation/random_walk"))) == 1
    for record in read_records(reference_run):
        assert min(record["windows_per_second"], record["utilisation"], record["tflops"]) > 0
        assert record["data_wait_seconds"] >= 0


def test_tensorboard_has_the_same_losses(reference_run):
    (path,) = reference_run.glob("tensorboard/events.out.tfevents.*")
    data, losses = path.read_bytes(), []
    while data:  # Records of: length, its CRC, an event, its CRC.
        (size,) = struct.unpack_from("Q", data)
        values = Event.FromString(data[12 : 12 + size]).summary.value
        losses += [value.simple_value for value in values if value.tag == "loss"]
        data = data[16 + size :]
    assert losses == read_metric(reference_run, "loss")


def test_the_export_forecasts_and_records_its_training(reference_run):
    model = exf_jax.from_pretrained(reference_run)
    assert model.max_horizon == 32
    assert np.isfinite(model.predict(np.arange(30.0), 32)).all()
    metadata = model.metadata
    assert (metadata["steps"], metadata["seed"], metadata["config"]["model"]["d_model"]) == (
        20,
        0,
        16,
    )
    assert min(metadata["wall_seconds"], metadata["cpu_seconds"]) > 0


def test_real_panels_and_a_profile_are_recorded_and_change_no_weight(
    launcher, tmp_path, reference_run
):
    prices = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, (900, 2)).cumsum(axis=0))
    dates = pd.bdate_range("2020-01-01", periods=900, name="date")
    pd.DataFrame(prices, dates, ["a", "b"]).to_csv(tmp_path / "prices.csv")
    flags = [f"--config.real.data={tmp_path / 'prices.csv'}", "--config.real.every=8", "--profile"]
    launcher.run(tmp_path, *flags).assert_success()

    assert [r["step"] for r in read_records(tmp_path) if r.get("real/skill")] == [8, 16, 20]
    assert read_weights(tmp_path).tobytes() == read_weights(reference_run).tobytes()
    (trace,) = tmp_path.glob("tensorboard/plugins/profile/*/perfetto_trace.json.gz")
    assert "_step" in json.dumps(json.loads(gzip.decompress(trace.read_bytes())))


def write_documented_config(path, marker):
    """Writes the example of docs/training.md that contains `marker`, with `nano` as its base."""
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text()
    (example,) = (x for x in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if marker in x)
    path.write_text(example.replace("quick", "nano"))
    return path


def test_the_documented_variants_load(tmp_path):
    path = write_documented_config(tmp_path / "sizes.py", "variant")
    assert train.build_config(str(path), []).model.num_layers == 4
    assert train.build_config(f"{path}:deep", []).model.num_layers == 8


def test_the_documented_callback_gets_every_record_and_a_failing_one_only_warns(launcher, tmp_path):
    path = write_documented_config(tmp_path / "tracked.py", "callbacks")
    path.write_text(path.read_text().replace("(log_metrics,)", "(lambda *_: 1 / 0, log_metrics)"))
    output = launcher.run(tmp_path, f"--config={path}").assert_success().output
    assert output.count("raised ZeroDivisionError") == 1
    for record in read_records(tmp_path):
        assert f"tracker: {record['step']} {record['loss']}\n" in output


def test_a_mid_run_checkpoint_loads_as_a_model(reference_run):
    middle, last = (exf_jax.from_pretrained(reference_run / f"checkpoints/{n}") for n in (10, 20))
    exported = exf_jax.from_pretrained(reference_run)
    chex.assert_trees_all_equal(last.params, exported.params)
    assert (middle.metadata["steps"], last.metadata) == (10, exported.metadata)
    assert not np.array_equal(middle.params["register"], last.params["register"])


def test_a_custom_mixer_trains_resumes_and_loads_only_with_trust(launcher, tmp_path):
    flags = ["--config.model.temporal_mixer=experiments.examples.custom_mixer:CausalAttention"]
    flags += ["--config.validation_shards=0"]
    run = launcher.run(tmp_path, *flags, setup=BatchHook([4], SendSignal()))
    assert run.exit_code == 143, run.output
    assert "Resuming" in launcher.run(tmp_path, *flags).assert_success().output
    losses = read_metric(tmp_path, "loss")
    assert np.mean(losses[-5:]) < np.mean(losses[:5])

    model = exf_jax.from_pretrained(tmp_path, trust_code=True)
    assert np.isfinite(model.predict(np.arange(30.0), 8)).all()
    config = train.build_config("nano", [f"--config.init_from={tmp_path}"])
    with pytest.raises(exf_jax.UserError, match="trust"):
        resolve_config(config)
    config.trust_code = True
    assert resolve_config(config)[1].has_custom_mixer


def test_training_starts_from_any_checkpoint(launcher, tmp_path, reference_run):
    flags = [f"--config.init_from={reference_run}", "--config.model.d_model=512"]
    launcher.run(tmp_path, *flags, "--config.optimizer.learning_rate=0").assert_success()
    np.testing.assert_array_equal(read_weights(tmp_path), read_weights(reference_run))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--config.stpes=5"], "there is no config.stpes: did you mean config.steps?"),
        (["--config.learning_rate=1"], "did you mean config.optimizer.learning_rate?"),
        (["--config.steps=many"], "config.steps cannot be 'many'"),
        (["--config.steps", "0"], "config.steps is 0"),
        (["--config.optimizer.name=sgd"], "config.optimizer.name is 'sgd'"),
        (["--config.precision=float16"], "choose float32 or bfloat16"),
        (["--config.accumulation=3"], "config.shards=8 does not divide"),
        (["--config.real.data=absent.csv"], "absent.csv"),
        (["--config.init_from=./absent"], "absent"),
        (["--config=nana"], "there is no config nana"),
        (["--workdir=file/run"], "cannot write to file/run"),
        (["--workdir=file"], "cannot write to file"),
        (["--workdir=ftp://x/run"], "name a directory or a gs:// path"),
        (["--workdir=used"], "contains export but no run.json"),
        (["--steps=5"], "unrecognized arguments: --steps=5"),
        (["--devices=8"], "--devices requires --dry-run"),
        (["--accelerator=h100"], "--accelerator requires --dry-run"),
        (["--dry-run", "--accelerator=h1000"], "choose h100"),
        (["--dry-run", "--dump-hlo=step.hlo"], "--dump-hlo requires --accelerator"),
        (["--config.callbacks=print"], "a tuple of functions"),
    ],
)
def test_a_user_error_is_refused_in_one_line_before_anything_compiles(
    tmp_path, monkeypatch, caplog, flags, expected
):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    Path("used/export").mkdir(parents=True)
    monkeypatch.setattr(train, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["train", "--config=nano", "--workdir=run", *flags])
    with jax.log_compiles(), pytest.raises(SystemExit) as exit_info:
        train.main()
    assert expected in exit_info.value.code
    assert "\n" not in exit_info.value.code
    assert "Compiling" not in caplog.text
    assert not Path("run").exists()


def test_the_module_runs_from_any_directory_with_a_config_file(tmp_path):
    (tmp_path / "custom.py").write_text("from experiments.configs.nano import get_config\n")
    command = [sys.executable, "-m", "experiments.train", "--config", "custom.py", "--dry-run"]
    result = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert (result.returncode, result.stderr) == (0, "")
    for heading in ("Parameters", "Memory per device", "Arithmetic", "Bytes exchanged"):
        assert heading in result.stdout
