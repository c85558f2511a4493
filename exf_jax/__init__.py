"""EXAONE Finance in JAX. Names load on first use, so that importing the package is instant."""

import importlib
from typing import TYPE_CHECKING, Any

from exf_jax.errors import UserError

if TYPE_CHECKING:
    from exf_jax.evaluation import evaluate, rolling_forecasts
    from exf_jax.evaluation.risk_backtest import backtest_risk
    from exf_jax.export.exporter import export_model
    from exf_jax.finetuning import finetune
    from exf_jax.forecasting import Forecaster, PreprocessingWarning, fan_chart, from_pretrained
    from exf_jax.risk import compute_risk
    from exf_jax.tables import read_table

__all__ = [
    "Forecaster",
    "PreprocessingWarning",
    "UserError",
    "backtest_risk",
    "compute_risk",
    "evaluate",
    "export_model",
    "fan_chart",
    "finetune",
    "from_pretrained",
    "read_table",
    "rolling_forecasts",
]

_MODULE_BY_NAME = {
    "Forecaster": "forecasting",
    "PreprocessingWarning": "forecasting",
    "backtest_risk": "evaluation.risk_backtest",
    "compute_risk": "risk",
    "evaluate": "evaluation",
    "export_model": "export.exporter",
    "fan_chart": "forecasting",
    "finetune": "finetuning",
    "from_pretrained": "forecasting",
    "read_table": "tables",
    "rolling_forecasts": "evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
