"""Imports an export's preprocessing package. Each exported runtime contains this source."""

import functools
import hashlib
import importlib.util
import sys
import tempfile
from pathlib import Path
from types import ModuleType

PACKAGE = "exf_preprocessing"
# The hash of the package that was exported together with this file.
PACKAGE_SHA256 = ""


@functools.cache
def import_preprocessing(export_directory: Path | None) -> ModuleType:
    """Imports `exf_preprocessing.standalone` from `sys.path`, or else from `export_directory`.

    A model's directory may be untrusted, so code from it runs only if it has `PACKAGE_SHA256`.

    Raises:
        ImportError: If neither location has the package.
    """
    if importlib.util.find_spec(PACKAGE):
        return importlib.import_module(f"{PACKAGE}.standalone")
    sources = read_sources(export_directory / PACKAGE) if export_directory else {}
    if hash_sources(sources) != PACKAGE_SHA256:
        raise ImportError(f"{PACKAGE} is missing: copy that directory from the export to sys.path")
    name = f"{PACKAGE}_{PACKAGE_SHA256}"
    # The copy holds only the verified files, and no bytecode or extension modules.
    with tempfile.TemporaryDirectory() as parent:
        write_sources(sources, Path(parent, name))
        sys.path.append(parent)
        try:
            return importlib.import_module(f"{name}.standalone")
        finally:
            sys.path.remove(parent)


def read_sources(directory: Path) -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in directory.glob("*.py")}


def write_sources(sources: dict[str, str], directory: Path) -> None:
    directory.mkdir()
    for name, source in sources.items():
        (directory / name).write_text(source, "utf-8")


def hash_sources(sources: dict[str, str]) -> str:
    return hashlib.sha256(ascii(sorted(sources.items())).encode()).hexdigest()
