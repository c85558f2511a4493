import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from exf_jax import UserError

PAGE = Path(__file__).parents[2] / "docs" / "integrations.md"
RESULT_NAMES = {"sktime": "quantiles", "gluonts": "scores", "skfolio": "weights"}


@pytest.mark.slow
@pytest.mark.parametrize("library", RESULT_NAMES)
def test_the_documented_example_runs(library):
    pytest.importorskip(library)
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    (example,) = [text for text in examples if f"integrations.{library} " in text]
    exec(example, namespace := {})
    assert np.isfinite(np.asarray(namespace[RESULT_NAMES[library]])).all()


@pytest.mark.parametrize("library", RESULT_NAMES)
def test_a_missing_library_is_named_with_its_extra(library, monkeypatch):
    monkeypatch.delitem(sys.modules, f"exf_jax.integrations.{library}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UserError, match=rf"pip install '.\[{library}\]'"):
        importlib.import_module(f"exf_jax.integrations.{library}")
