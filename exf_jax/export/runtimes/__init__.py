"""The runtimes that exports include: `exf_TARGET.py`, and a copy of the preprocessing package.

An exported runtime imports nothing from exf-jax. Its one import, of `import_preprocessing`, is
replaced with the source of `loader.py`.
"""

import runpy
from pathlib import Path
from types import ModuleType
from typing import Any

from exf_jax.export.runtimes import loader

_RUNTIME_DIRECTORY = Path(__file__).parent
_PREPROCESSING_DIRECTORY = _RUNTIME_DIRECTORY.parents[1] / "forecasting" / "preprocessing"
_LOADER_IMPORT = f"from {__name__} import import_preprocessing\n"


def import_preprocessing(export_directory: Path | None) -> ModuleType:
    """Returns the installed preprocessing, for a runtime that is imported from this package."""
    from exf_jax.forecasting.preprocessing import standalone

    return standalone


def write_runtime(target: str, directory: Path) -> None:
    """Writes `exf_TARGET.py` and the preprocessing package into `directory`."""
    sources = loader.read_sources(_PREPROCESSING_DIRECTORY)
    loader.write_sources(sources, directory / loader.PACKAGE)
    _, _, loader_source = (_RUNTIME_DIRECTORY / "loader.py").read_text("utf-8").split('"""', 2)
    loader_source = loader_source.replace(
        'SHA256 = ""', f'SHA256 = "{loader.hash_sources(sources)}"'
    )
    runtime = (_RUNTIME_DIRECTORY / f"exf_{target}.py").read_text("utf-8")
    runtime = runtime.replace(_LOADER_IMPORT, loader_source.lstrip() + "\n")
    (directory / f"exf_{target}.py").write_text(runtime, "utf-8")


def load_runtime(target: str, directory: Path) -> Any:
    """Runs the `exf_TARGET.py` in `directory`, and returns the model that it loads from there."""
    namespace = runpy.run_path(str(directory / f"exf_{target}.py"))
    return namespace["ExaoneFinance"].from_pretrained(directory)


def list_support_files() -> list[str]:
    """Returns patterns for the preprocessing package and for the bytecode that Python caches."""
    package = loader.PACKAGE
    return [
        *(f"{package}/{path.name}" for path in _PREPROCESSING_DIRECTORY.glob("*.py")),
        *(package, f"{package}/__pycache__", f"{package}/__pycache__/*.pyc"),
        *("__pycache__", "__pycache__/exf_*.pyc"),
    ]
