"""What all exports share: the forecasts of `predict`, the self-check, and safe output."""

import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

from exf_jax import Forecaster, UserError, export_model, from_pretrained
from exf_jax.cli import main
from exf_jax.export import onnx as onnx_export
from exf_jax.export.runtimes import load_runtime
from exf_jax.export.self_check import compute_reference_cases, verify_export

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:series .*:UserWarning")]

REFERENCE = Path(__file__).parents[1] / "reference"
SOURCE = REFERENCE / "unusual"
TARGETS = ("torch", "onnx", "stablehlo")
PRICES = np.array([[3.0, 1.0, np.nan, 4.0, 0.1], [2.0, 7.0, 1.0, 8.0, 2.0]])
INVALID_INPUTS = [
    (PRICES, 513, {}, "1 to 512"),
    (PRICES, 0, {}, "1 to 512"),
    (PRICES[:, :1], 5, {}, "two values"),
    (np.where(PRICES == 8, np.inf, PRICES), 5, {}, "infinity"),
    (PRICES, 5, {"future_covariates": np.zeros((5, 2))}, "future_covariates must"),
    (PRICES, 2, {"future_covariates": np.full((2, 2), np.inf)}, "infinity"),
    (PRICES, 5, {"group_ids": np.zeros(3, int)}, "group_ids"),
]


def assert_same_forecast(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert (np.abs(actual - expected) <= 1e-4 * np.ptp(expected, (-2, -1), keepdims=True)).all()


def run_graph(runtime, context, horizon, **inputs):
    return runtime.session.run(None, {"context": context, "horizon": np.array(horizon), **inputs})[
        0
    ]


def get_command_error(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["exf", "export", *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_info:
        main()
    assert "\n" not in exit_info.value.code
    return exit_info.value.code


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("target", TARGETS)
def test_groups_and_covariates_match_the_sorted_reference(runtimes, target):
    cases = load_file(SOURCE / "cases.safetensors")
    forecast = runtimes[target].predict(
        cases["grouped.series"],
        19,
        cases["grouped.group_ids"],
        cases["covariates.future"],
        nonnegative=False,
        preprocess=False,
    )
    assert_same_forecast(forecast, np.sort(cases["covariates.quantiles"], axis=1))


@given(
    seed=st.integers(0, 2**32 - 1),
    length=st.integers(2, 150),
    horizon=st.integers(1, 70),
    level=st.sampled_from([1e-8, 1.0, 1e12]),
    is_grouped=st.booleans(),
)
def test_targets_agree_on_any_shape(runtimes, seed, length, horizon, level, is_grouped):
    rng = np.random.default_rng(seed)
    series = level * (rng.integers(2) + 1e-3 * rng.normal(size=(8, length)).cumsum(axis=1))
    series[:, :-2][rng.random((8, length - 2)) < rng.random()] = np.nan
    options = {"group_ids": rng.integers(-2, 2, 8) * 2**40} if is_grouped else {}
    expected = runtimes["stablehlo"].predict(series, horizon, **options, preprocess=False)
    assert_same_forecast(run_graph(runtimes["onnx"], series, horizon, **options), expected)
    expected = runtimes["torch"].predict(series, horizon, **options)
    assert_same_forecast(runtimes["onnx"].predict(series, horizon, **options), expected)


@pytest.mark.parametrize("target", TARGETS)
def test_dirty_prices_get_the_forecast_and_the_warning_of_predict(model, runtimes, target):
    prices = 100 * np.exp(0.01 * np.random.default_rng(0).normal(size=(8, 200)).cumsum(axis=1))
    prices[0, :-5] *= 10
    prices[1, -40] *= 100
    prices[2, -1] = 0
    prices[3] *= np.geomspace(1, 1e-3, 200)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same_forecast(runtimes[target].predict(prices, 19), model.predict(prices, 19))
    actual, expected = (str(warning.message) for warning in caught)
    assert actual == expected
    assert "at index 195" in actual


@pytest.mark.parametrize("use_methods", [True, False])
def test_runtime_follows_the_checkpoints_forecast_methods(model, tmp_path, use_methods):
    source = Forecaster(model.config, model.params, {"forecast_methods": use_methods})
    onnx_export.write_export(source, tmp_path)
    noise = 0.1 * np.random.default_rng(0).normal(size=(8, 128))
    seasonal = 50 + 10 * np.sin(np.arange(128) * np.pi / 6) + noise
    actual = load_runtime("onnx", tmp_path).predict(seasonal, 19)
    assert_same_forecast(actual, source.predict(seasonal, 19))
    assert np.allclose(actual, model.predict(seasonal, 19), atol=0.01) == use_methods


def test_onnx_graph_floors_nonnegative_series_and_keeps_constants(runtimes):
    series = np.array([[0.0, 0.0, 0.0, 0.0, 5.0], [0.0, -1.0, 0.0, 0.0, 5.0], [7.8] * 5])
    unfloored = run_graph(runtimes["onnx"], series, 19, nonnegative=np.array(False))
    assert (unfloored[:2].min(axis=(1, 2)) < 0).all()
    expected = [np.maximum(unfloored[0], 0), unfloored[1], np.full_like(unfloored[2], 7.8)]
    np.testing.assert_array_equal(run_graph(runtimes["onnx"], series, 19), expected)


def test_runtimes_accept_ragged_lists_pandas_series_and_tensors(runtimes):
    torch = pytest.importorskip("torch")
    dated = pd.Series([5.0, 6.0, 4.0], pd.date_range("2024-01-01", periods=3))
    tensor = torch.tensor(dated.tolist(), requires_grad=True)
    batch = runtimes["torch"].predict([dated, PRICES[1, ::-1], [1, 2], tensor], 5)
    assert batch.dtype == torch.float64
    assert_same_forecast(batch[0], runtimes["onnx"].predict(dated, 5))
    assert_same_forecast(batch[3], batch[0])


def test_torch_batches_split_no_group(runtimes):
    series, labels = np.random.default_rng(0).normal(size=(9, 30)), list("abcabcdda")
    expected = runtimes["torch"].predict(series, 5, labels)
    assert_same_forecast(runtimes["torch"].predict(series, 5, labels, batch_size=2), expected)


@pytest.mark.parametrize(("series", "horizon", "options", "cause"), INVALID_INPUTS)
def test_invalid_input_is_rejected_with_its_cause(runtimes, series, horizon, options, cause):
    with pytest.raises(ValueError, match=cause):
        runtimes["onnx"].predict(series, horizon, **options)
    with pytest.raises(Exception, match=cause):
        run_graph(runtimes["onnx"], series, horizon, **options)


def test_runtime_copied_alone_runs_only_unmodified_preprocessing(exports, tmp_path):
    directory = shutil.copytree(exports["onnx"], tmp_path / "export")
    assert load_runtime("onnx", directory).predict(PRICES, 5).shape[::2] == (2, 5)
    with (directory / "exf_preprocessing/__init__.py").open("a") as file:
        file.write("raise AssertionError('modified code ran')\n")
    with pytest.raises(ImportError, match="copy that directory"):
        load_runtime("onnx", directory).predict(PRICES, 5)


def test_torch_export_has_the_reference_keys_and_tensors(exports):
    directories = exports["torch"], SOURCE
    actual, expected = (json.loads((path / "config.json").read_text()) for path in directories)
    assert {key: actual[key] for key in expected} == expected
    np.testing.assert_equal(*(load_file(path / "model.safetensors") for path in directories))


def test_onnx_graph_is_valid_and_states_its_limits(exports, model):
    path = exports["onnx"] / "model.onnx"
    onnx.checker.check_model(path, full_check=True)
    properties = {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    assert (properties["context_length"], properties["max_horizon"]) == (128, 512)
    assert tuple(properties["quantiles"]) == model.quantiles


def test_onnx_graph_matches_the_standard_reference(tmp_path):
    onnx_export.write_export(from_pretrained(REFERENCE / "standard"), tmp_path)
    runtime = load_runtime("onnx", tmp_path)
    cases = load_file(REFERENCE / "standard" / "cases.safetensors")
    for name in ("daily", "long", "monthly", "quarterly", "weekly"):
        series, expected = (cases[f"predict.{name}.{key}"] for key in ("series", "quantiles"))
        forecast = run_graph(
            runtime, series.astype(float), expected.shape[2], nonnegative=np.array(False)
        )
        assert_same_forecast(forecast, np.sort(expected, axis=1))


def test_stablehlo_has_a_symbolic_batch_three_platforms_and_full_precision(runtimes):
    exported = runtimes["stablehlo"].exported
    assert exported.platforms == ("cpu", "cuda", "tpu")
    assert jax.export.is_symbolic_dim(exported.out_avals[0].shape[0])
    assert len(exported.module_kept_var_idx) == len(exported.in_avals)
    products = [line for line in exported.mlir_module().splitlines() if "o.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_smaller_stablehlo_export_rejects_longer_inputs(model, tmp_path):
    export_model(model, "stablehlo", tmp_path, context=21, horizon=19)
    runtime = load_runtime("stablehlo", tmp_path)
    with pytest.raises(ValueError, match="longer than the exported context of 21"):
        runtime.predict(np.arange(22.0), 19)
    with pytest.raises(ValueError, match="1 to 19"):
        runtime.predict(np.arange(21.0), 20)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, "truncated or corrupt"),
        ({"jax_version": "99.0"}, rf"JAX 99\.0, and this is JAX {jax.__version__}.*jax==99\.0"),
    ],
)
def test_unreadable_stablehlo_export_names_the_cause(exports, tmp_path, change, cause):
    directory = shutil.copytree(exports["stablehlo"], tmp_path / "export")
    metadata = json.loads((directory / "metadata.json").read_text())
    (directory / "metadata.json").write_text(json.dumps(metadata | change))
    # The container stays valid, and the bytecode in it loses its magic number.
    path = directory / "model.jaxexport"
    path.write_bytes(path.read_bytes().replace(b"ML\xefR", b"ML\xefX"))
    with pytest.raises(RuntimeError, match=cause):
        load_runtime("stablehlo", directory)


@pytest.mark.parametrize(
    "inject_fault",
    [
        lambda predict, x, horizon, **options: predict(np.nan_to_num(x), horizon, **options),
        lambda predict, *args, **options: predict(*args, **options | {"group_ids": None}),
        lambda predict, *args, **options: predict(*args, **options, nonnegative=False),
        lambda predict, *args, **options: predict(*args, **options | {"preprocess": False}),
        lambda predict, *args, **options: predict(*args, **options) * np.nan,
    ],
    ids=["gaps as zeros", "no groups", "no floor", "no preprocessing", "NaN"],
)
def test_self_check_detects_a_fault(inject_fault, model, runtimes):
    def predict(*arguments, **options):
        return inject_fault(runtimes["onnx"].predict, *arguments, **options)

    cases = compute_reference_cases(model, model.context_length, model.max_horizon)
    with pytest.raises(UserError, match="differs from JAX"):
        verify_export(predict, cases)


def test_failed_self_check_keeps_the_earlier_export(model, exports, tmp_path, monkeypatch):
    wrong = Forecaster(model.config, jax.tree.map(lambda w: 1.01 * np.asarray(w), model.params))
    directory, write = shutil.copytree(exports["onnx"], tmp_path / "out"), onnx_export.write_export
    monkeypatch.setattr(onnx_export, "write_export", lambda _, path: write(wrong, path))
    expected = read_tree(tmp_path)
    with pytest.raises(UserError, match="nothing was written"):
        export_model(model, "onnx", directory, overwrite=True)
    assert read_tree(tmp_path) == expected


@pytest.mark.parametrize("target", TARGETS)
def test_overwrite_replaces_an_earlier_export_that_has_been_imported(
    model, exports, target, tmp_path
):
    directory = shutil.copytree(exports[target], tmp_path / "out")
    subprocess.run([sys.executable, "-m", "compileall", "-q", directory], check=True)
    with pytest.raises(UserError, match="pass --overwrite"):
        export_model(model, "onnx", directory)
    result = export_model(model, "ONNX", directory, overwrite=True)
    assert result.files == ("exf_onnx.py", "exf_preprocessing", "model.onnx")


@pytest.mark.parametrize("name", ["notes.txt", "config.json", "exf_preprocessing/custom.py"])
def test_overwrite_never_deletes_a_file_that_the_user_added(exports, tmp_path, monkeypatch, name):
    directory = shutil.copytree(exports["onnx"], tmp_path / "models")
    (directory / name).write_text("user data")
    expected = read_tree(tmp_path)
    arguments = ("--to", "onnx", "--output", directory, "--overwrite")
    assert f"contains {name}" in get_command_error(monkeypatch, *arguments)
    assert read_tree(tmp_path) == expected


def test_overwrite_never_replaces_another_programs_model(model, tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"\x08\x09\x12\x07pytorch")
    with pytest.raises(UserError, match="not part of an export"):
        export_model(model, "onnx", tmp_path, overwrite=True)


def test_workdir_exports_but_is_never_its_own_output(tmp_path, monkeypatch):
    workdir = tmp_path / "run"
    shutil.copytree(SOURCE, workdir / "export")
    assert export_model(workdir, "onnx", workdir / "onnx").max_relative_error < 1e-4
    for output in (workdir, workdir / "export", tmp_path):
        arguments = (workdir, "--to", "onnx", "--output", output, "--overwrite")
        assert "the input" in get_command_error(monkeypatch, *arguments)


def test_truncated_checkpoint_gives_one_line_and_no_output(tmp_path, monkeypatch):
    source = shutil.copytree(SOURCE, tmp_path / "source", copy_function=shutil.copyfile)
    (source / "model.safetensors").write_bytes((SOURCE / "model.safetensors").read_bytes()[:-100])
    arguments = (source, "--to", "onnx", "--output", tmp_path / "out")
    assert "truncated" in get_command_error(monkeypatch, *arguments)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(("target", "package"), [("torch", "torch"), ("onnx", "onnxruntime")])
def test_missing_extra_is_named_with_its_install_command(target, package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    message = get_command_error(monkeypatch, SOURCE, "--to", target, "--output", tmp_path / "out")
    assert f"{package} is not installed" in message
    assert f"[{target}]" in message


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("tflite", {}, "choose torch, onnx, stablehlo"),
        ("onnx", {"horizon": 5}, "omit both"),
        ("stablehlo", {"horizon": 513}, "accepts 1 to 512"),
        ("stablehlo", {"context": 1}, "accepts 2 to 128"),
    ],
)
def test_invalid_option_is_rejected_with_the_fix(model, target, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        export_model(model, target, tmp_path / "out", **options)


def test_importing_the_checkpoint_format_imports_no_exporter():
    script = "import sys, exf_jax.export.checkpoint; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"exf_jax.export.exporter", "exf_jax.forecasting", "torch", "onnx"} & set(modules)
