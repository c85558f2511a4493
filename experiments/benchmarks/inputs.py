"""Seeded inputs. Files are written once in a run, by the first case that needs them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from experiments.benchmarks.case import Settings

if TYPE_CHECKING:
    import pandas as pd

    from exf_jax.model import ModelConfig, Params

TINY_SIZES: dict[str, Any] = {
    "d_model": 16,
    "d_ff": 32,
    "num_layers": 1,
    "cnn_channels": 8,
    "mlp_variate_dim": 8,
}


def make_prices(rows: int, length: int) -> Float[np.ndarray, "rows length"]:
    """Random walks in log price, at 1% a step."""
    return 100 * np.exp(0.01 * np.random.default_rng(0).standard_t(5, (rows, length)).cumsum(1))


def make_price_frame(rows: int, length: int) -> "pd.DataFrame":
    """Daily prices in the long layout."""
    import pandas as pd

    days = pd.bdate_range(end="2024-12-31", periods=length)
    ids = np.repeat([f"S{row:06}" for row in range(rows)], length)
    values = make_prices(rows, length).round(4).ravel()
    return pd.DataFrame({"id": ids, "timestamp": np.tile(days, rows), "target": values})


def write_price_file(settings: Settings, rows: int, length: int, suffix: str) -> Path:
    path = settings.scratch_directory / f"prices-{rows}-{length}{suffix}"
    if not path.exists():
        import pyarrow as pa
        from pyarrow import csv, parquet

        schema = pa.schema({"id": pa.string(), "timestamp": pa.date32(), "target": pa.float64()})
        table = pa.table(make_price_frame(rows, length)).cast(schema).replace_schema_metadata()
        if suffix == ".csv":
            csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
        else:
            parquet.write_table(table, path)
    return path


def write_base_checkpoint(settings: Settings) -> Path:
    """The report's 202M network, with random weights."""
    directory = settings.scratch_directory / "base"
    if not directory.exists():
        from exf_jax.export.checkpoint import save_checkpoint
        from exf_jax.model import ModelConfig

        config = ModelConfig(**settings.choose_size({}, TINY_SIZES))
        save_checkpoint(directory, config, make_random_params(config))
    return directory


def make_random_params(config: "ModelConfig") -> "Params":
    """Several times faster than `init_params`. Biases are non-zero, so that errors in them show."""
    import jax

    from exf_jax.model import param_shapes

    rng = np.random.default_rng(0)

    def draw_weight(path: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        noise = rng.random(leaf.shape, np.float32) - 0.5
        if path[-1].key == "kernel":
            return noise * (2 / leaf.shape[0] ** 0.5)
        return 0.1 * noise + (path[-1].key == "scale")

    return jax.tree.map_with_path(draw_weight, param_shapes(config))
