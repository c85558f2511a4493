from pathlib import Path

import numpy as np
import pytest

import exf_jax


@pytest.fixture(scope="session")
def reference_directory():
    return Path(__file__).parents[1] / "reference" / "unusual"


@pytest.fixture(scope="session")
def model(reference_directory):
    """Random weights: a context of 128, patches of 8, and levels from 0.1 to 0.9."""
    return exf_jax.from_pretrained(reference_directory)


@pytest.fixture
def walks():
    return 100 + np.random.default_rng(0).normal(size=(4, 128)).cumsum(axis=1)
