"""`export_model`: writes an export, verifies it against JAX, and moves it to its destination."""

import enum
import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from exf_jax.allocator import release_freed_memory
from exf_jax.errors import UserError, require_extra
from exf_jax.export.runtimes import list_support_files, load_runtime
from exf_jax.files import DirectoryLayout, check_destination, write_atomically

if TYPE_CHECKING:
    from exf_jax.forecasting import Forecaster


class Target(enum.StrEnum):
    """The runtimes that a model can be exported to."""

    TORCH = "torch"
    ONNX = "onnx"
    STABLEHLO = "stablehlo"


class ExportResult(NamedTuple):
    """A finished export.

    Attributes:
        directory: The export directory.
        files: The names of its entries.
        max_relative_error: The largest difference from JAX, as a fraction of a forecast's range.
    """

    directory: Path
    files: tuple[str, ...]
    max_relative_error: float


class _Backend(NamedTuple):
    """`module` has `write_export(model, directory)`, and is imported only when it is used."""

    module: str
    requirements: tuple[str, ...]
    signatures: dict[str, bytes]
    other_files: tuple[str, ...]


_BACKENDS = {
    Target.TORCH: _Backend(
        "exf_jax.export.pytorch",
        ("torch",),
        {"exf_torch.py": b"Part of exf-jax"},
        ("config.json", "model.safetensors"),
    ),
    Target.ONNX: _Backend(
        "exf_jax.export.onnx",
        ("onnx", "onnxruntime"),
        {"model.onnx": b"exf-jax"},
        ("exf_onnx.py",),
    ),
    Target.STABLEHLO: _Backend(
        "exf_jax.export.stablehlo",
        (),
        {"exf_stablehlo.py": b"Part of exf-jax"},
        ("model.jaxexport", "model.mlirbc", "weights.safetensors", "metadata.json"),
    ),
}


def export_model(
    model: "Forecaster | str | os.PathLike[str] | None",
    to: str,
    output: str | os.PathLike[str],
    *,
    context: int | None = None,
    horizon: int | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> ExportResult:
    """Writes a directory that forecasts without exf-jax. It appears only if it matches JAX.

    Args:
        model: A `Forecaster`, or any source that `from_pretrained` accepts.
        to: "torch", "onnx" or "stablehlo".
        output: The directory to create.
        context: The context length of a StableHLO export. Defaults to the model's.
        horizon: The horizon of a StableHLO export. Defaults to the model's maximum.
        overwrite: Whether to replace an earlier export in `output`.
        trust_code: Whether to import the custom mixers that the checkpoint names.

    Returns:
        The directory, its files and the measured difference from JAX.

    Raises:
        UserError: If an argument is invalid, an extra is missing, `output` cannot be written or
            contains other files, the target cannot express the model, or the result differs from
            JAX.
    """
    target, directory = _parse_target(to), Path(output).expanduser()
    if target != Target.STABLEHLO and (context, horizon) != (None, None):
        raise UserError(f"the {target} export accepts any context and horizon: omit both")
    require_extra(target, *_BACKENDS[target].requirements)
    layouts = [
        DirectoryLayout("an export", each.signatures, (*each.other_files, *list_support_files()))
        for each in _BACKENDS.values()
    ]
    inputs = [model, Path(model, "export")] if isinstance(model, str | os.PathLike) else []
    check_destination(directory, overwrite, layouts=layouts, inputs=inputs)

    from exf_jax.export.self_check import compute_reference_cases, verify_export
    from exf_jax.forecasting import Forecaster, from_pretrained

    if not isinstance(model, Forecaster):
        model = from_pretrained(model, trust_code=trust_code)
    if model.precision != "float32":
        raise UserError(
            f"exports are float32: load the model without precision={model.precision!r}"
        )
    context = _validate_size("context", context, 2, model.context_length)
    horizon = _validate_size("horizon", horizon, 1, model.max_horizon)
    sizes = (context, horizon) if target == Target.STABLEHLO else ()
    backend = importlib.import_module(_BACKENDS[target].module)
    with write_atomically(directory, overwrite, layouts=layouts) as temporary_path:
        temporary_path.mkdir()
        backend.write_export(model, temporary_path, *sizes)
        cases = compute_reference_cases(model, context, horizon)
        del model  # Frees JAX's copy of the weights before the runtime loads its own.
        release_freed_memory()
        error = verify_export(load_runtime(target, temporary_path).predict, cases)
    return ExportResult(directory, tuple(sorted(path.name for path in directory.iterdir())), error)


def _parse_target(name: str) -> Target:
    try:
        return Target(str(name).lower())
    except ValueError:
        raise UserError(f"cannot export to {name!r}: choose {', '.join(Target)}") from None


def _validate_size(name: str, value: int | None, minimum: int, maximum: int) -> int:
    if value is None:
        return maximum
    if value not in range(minimum, maximum + 1):
        raise UserError(f"{name} is {value!r}: this model accepts {minimum} to {maximum}")
    return int(value)
