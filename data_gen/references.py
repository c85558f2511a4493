"""Imports an object that a config names as `MODULE:NAME` or `FILE.py:NAME`."""

import pkgutil
import runpy
from pathlib import Path
from typing import Any


def import_reference(reference: str) -> Any:
    """Returns the object. A file is run on each call, and its exceptions propagate.

    Raises:
        ImportError: If the module does not exist.
        OSError: If the file cannot be read.
        AttributeError: If the module or the file does not define the name.
    """
    location, _, name = reference.rpartition(":")
    if not location.endswith(".py"):
        return pkgutil.resolve_name(reference)
    namespace = runpy.run_path(str(Path(location).expanduser()))
    if name not in namespace:
        raise AttributeError(f"{location} does not define {name!r}")
    return namespace[name]
