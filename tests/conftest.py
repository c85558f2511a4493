import os

import pytest
from hypothesis import settings

# Tests run in parallel, where spinning threads make tiny models a hundred times slower.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_root(tmp_path_factory):
    """A temporary cache directory that all xdist workers share, so that a program compiles once."""
    directory = tmp_path_factory.getbasetemp()
    root = (directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory) / "cache"
    os.environ["EXF_JAX_CACHE"] = str(root)
    return root
