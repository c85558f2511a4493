import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "module", ["exf_jax", "exf_jax.cli", "experiments.train", "experiments.benchmarks.__main__"]
)
def test_an_entry_point_imports_no_heavy_library_until_it_runs(module):
    """`--help` and data workers start through these, and so do the benchmarks' peers."""
    code = f"import sys, {module}; print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"jax", "torch", "matplotlib"} & set(result.stdout.split())
