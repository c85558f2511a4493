import pytest

import exf_jax
from tests.tables.samples import REFERENCE_MODEL


@pytest.fixture(scope="session")
def model():
    return exf_jax.from_pretrained(REFERENCE_MODEL)


@pytest.fixture(scope="session")
def bundled_model():
    return exf_jax.from_pretrained()
