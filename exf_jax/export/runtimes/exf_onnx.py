"""Runs an ONNX export of EXAONE Finance with preprocessing. It needs only onnxruntime.

    model = ExaoneFinance.from_pretrained("path/to/this/directory")
    quantiles = model.predict(prices, horizon=20)  # (levels, horizon)

`model.session` is the graph alone. `predict` runs it inside `exf_preprocessing`.

Part of exf-jax, under the Apache License 2.0.
"""

import json
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnxruntime

from exf_jax.export.runtimes import import_preprocessing


class ExaoneFinance:
    """Rows are series, and NaN is a missing value."""

    def __init__(
        self, session: onnxruntime.InferenceSession, directory: Path | None = None
    ) -> None:
        self.session = session
        properties = session.get_modelmeta().custom_metadata_map
        self.quantiles: list[float] = json.loads(properties["quantiles"])
        self.context_length: int = json.loads(properties["context_length"])
        self.max_horizon: int = json.loads(properties["max_horizon"])
        self.metadata: dict[str, Any] = json.loads(properties["training"])
        self._directory = directory

    @classmethod
    def from_pretrained(cls, directory: str | Path, **session_options: Any) -> Self:
        """Loads an export. `session_options` are passed to `onnxruntime.InferenceSession`."""
        directory = Path(directory).resolve()
        session_options.setdefault("providers", ["CPUExecutionProvider"])
        return cls(
            onnxruntime.InferenceSession(directory / "model.onnx", **session_options), directory
        )

    def predict(self, series: Any, horizon: int, *arguments: Any, **options: Any) -> np.ndarray:
        """Forecasts as exf-jax's `predict` does. See `exf_preprocessing.standalone.predict`.

        Returns:
            Sorted float64 quantiles: (levels, horizon) for one series, else (n, levels, horizon).
        """
        return import_preprocessing(self._directory).predict(
            self, self._run_network, series, horizon, *arguments, **options
        )

    def _run_network(self, context: np.ndarray, horizon: int, group_ids: Any, future: Any) -> Any:
        inputs = {
            "context": context.astype(np.float64),
            "horizon": np.array(horizon, np.int64),
            "nonnegative": np.array(False),
        }
        if group_ids is not None:
            inputs["group_ids"] = group_ids.astype(np.int64)
        if future is not None:
            inputs["future_covariates"] = future.astype(np.float64)
        return self.session.run(None, inputs)[0]
