"""Runs a StableHLO export of EXAONE Finance. It needs only jax, flatbuffers and safetensors.

    model = ExaoneFinance.from_pretrained("path/to/this/directory")
    quantiles = model.predict(prices, horizon=20)  # (levels, horizon)

`model.exported` is the float32 network alone. `predict` runs it inside `exf_preprocessing`.

Part of exf-jax, under the Apache License 2.0.
"""

import json
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from safetensors.numpy import load_file

from exf_jax.export.runtimes import import_preprocessing


class ExaoneFinance:
    """Rows are series, and NaN is a missing value. Each new row count compiles once."""

    def __init__(
        self,
        exported: jax.export.Exported,
        weights: dict[str, Any],
        metadata: dict[str, Any],
        directory: Path | None = None,
    ) -> None:
        self.exported = exported
        self.weights = jax.device_put(weights)
        self.quantiles: list[float] = metadata["quantiles"]
        self.context_length: int = metadata["context_length"]
        self.metadata: dict[str, Any] = metadata["training"]
        *_, context, _, future = exported.in_avals
        self.exported_context: int = context.shape[1]
        self.max_horizon: int = future.shape[1]
        self._call = jax.jit(exported.call)
        self._directory = directory

    @classmethod
    def from_pretrained(cls, directory: str | Path) -> Self:
        """Loads an export.

        Raises:
            RuntimeError: If the installed JAX cannot read `model.jaxexport`.
        """
        directory = Path(directory).resolve()
        metadata = json.loads((directory / "metadata.json").read_bytes())
        serialized = bytearray((directory / "model.jaxexport").read_bytes())
        weights = load_file(directory / "weights.safetensors")
        try:
            model = cls(jax.export.deserialize(serialized), weights, metadata, directory)
            # Lowering parses the StableHLO bytecode, which `deserialize` does not.
            model._call.lower(model.weights, *model._pad_inputs(np.zeros((1, 0)), None, None))
        except Exception as error:  # The type depends on which part of the format has changed.
            cause = _explain_load_failure(metadata.get("jax_version"))
            raise RuntimeError(f"cannot load {directory / 'model.jaxexport'}: {cause}") from error
        return model

    def predict(self, series: Any, horizon: int, *arguments: Any, **options: Any) -> np.ndarray:
        """Forecasts as exf-jax's `predict` does. See `exf_preprocessing.standalone.predict`.

        Returns:
            Sorted float64 quantiles: (levels, horizon) for one series, else (n, levels, horizon).
        """
        return import_preprocessing(self._directory).predict(
            self, self._run_network, series, horizon, *arguments, **options
        )

    def _run_network(self, context: np.ndarray, horizon: int, group_ids: Any, future: Any) -> Any:
        if not np.isnan(context[:, : -self.exported_context]).all():
            raise ValueError(
                f"a series is longer than the exported context of {self.exported_context}: "
                "shorten it, or export again with a larger --context"
            )
        inputs = self._pad_inputs(context[:, -self.exported_context :], group_ids, future)
        return np.asarray(self._call(self.weights, *inputs))[..., :horizon]

    def _pad_inputs(self, context: np.ndarray, group_ids: Any, future: Any) -> list[np.ndarray]:
        """Returns the three inputs of `exported`, padded with NaN to its fixed sizes."""
        row_count, length = context.shape
        padded_context = np.full((row_count, self.exported_context), np.nan, np.float32)
        padded_context[:, self.exported_context - length :] = context
        padded_future = np.full((row_count, self.max_horizon), np.nan, np.float32)
        if future is not None:
            padded_future[:, : future.shape[1]] = future
        group_ids = np.arange(row_count) if group_ids is None else group_ids
        return [padded_context, group_ids.astype(np.int32), padded_future]


def _explain_load_failure(exported_version: str | None) -> str:
    if exported_version == jax.__version__:
        return "the file is truncated or corrupt: copy or export it again"
    installation = f"install jax=={exported_version}, or " if exported_version else ""
    return (
        f"it was exported with JAX {exported_version or '(version not recorded)'}, and this is JAX "
        f"{jax.__version__}. An export is guaranteed to load only in releases from 3 weeks older "
        f"to 6 months newer: {installation}export it again with JAX {jax.__version__}"
    )
