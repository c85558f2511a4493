"""JAX to PyTorch to JAX is bit-exact, and its peak memory is about twice the weights' size."""

import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

from exf_jax import from_pretrained
from exf_jax.export import pytorch
from exf_jax.export.checkpoint import load_checkpoint
from experiments.benchmarks.case import Settings
from experiments.benchmarks.inputs import write_base_checkpoint

pytestmark = pytest.mark.slow
ExaoneFinance = pytest.importorskip("exf_jax.export.runtimes.exf_torch").ExaoneFinance

REFERENCE = Path(__file__).parents[1] / "reference"
BASE_BYTES = 4 * 202_319_520

# VmHWM is reset by exec, whereas ru_maxrss would include the parent process's peak.
MEASUREMENT_SCRIPT = """
import re, sys
from pathlib import Path
def read_peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
source, output = sys.argv[1:]
{imports}
before = read_peak_bytes()
{statement}
print(read_peak_bytes() - before)
"""


def measure_peak_bytes(imports, statement, source, output):
    command = [
        sys.executable,
        "-c",
        MEASUREMENT_SCRIPT.format(imports=imports, statement=statement),
        source,
        output,
    ]
    return int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def assert_same_bits(actual, expected):
    assert actual.config == expected.config
    bits = jax.tree.map(lambda x: np.asarray(x).view(np.uint32), [actual.params, expected.params])
    chex.assert_trees_all_equal(*bits)


@pytest.mark.parametrize("name", ["standard", "unusual"])
def test_weights_and_metadata_round_trip_exactly(name, tmp_path):
    model = from_pretrained(REFERENCE / name)
    model.metadata["steps"] = 7
    pytorch.write_export(model, tmp_path / "exported")
    ExaoneFinance.from_pretrained(tmp_path / "exported").save_pretrained(tmp_path / "saved")
    loaded = from_pretrained(tmp_path / "saved")
    assert_same_bits(loaded, model)
    assert loaded.metadata == {"steps": 7}


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_202m_network_round_trips_exactly_in_bounded_memory(tmp_path):
    source, exported, saved = (
        write_base_checkpoint(Settings(tmp_path)),
        tmp_path / "exported",
        tmp_path / "saved",
    )
    export_bytes = measure_peak_bytes(
        "import torch, exf_jax.forecasting",
        "exf_jax.export_model(source, 'torch', output)",
        *(source, exported),
    )
    save_bytes = measure_peak_bytes(
        "sys.path.insert(0, source); from exf_torch import ExaoneFinance",
        "ExaoneFinance.from_pretrained(source).save_pretrained(output)",
        *(exported, saved),
    )
    load_bytes = measure_peak_bytes(
        "import exf_jax.forecasting", "exf_jax.from_pretrained(source)", saved, ""
    )
    assert_same_bits(load_checkpoint(saved), load_checkpoint(source))
    assert max(export_bytes, save_bytes, load_bytes) < 2.4 * BASE_BYTES
