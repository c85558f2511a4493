"""Everything between float64 series and the bare network, in both directions.

The package imports only NumPy and itself, through relative imports, so that an export can carry a
copy of the directory under any name.
"""

from .cleaning import LAST_VALUE_READINGS, CleanedPrices, LastValueReading, clean_prices
from .corrections import Correction, CorrectionKind, PreprocessingWarning, warn_of_corrections
from .pipeline import PipelineResult, run_pipeline
from .scaling import Network, standardize_contexts

__all__ = [
    "LAST_VALUE_READINGS",
    "CleanedPrices",
    "Correction",
    "CorrectionKind",
    "LastValueReading",
    "Network",
    "PipelineResult",
    "PreprocessingWarning",
    "clean_prices",
    "run_pipeline",
    "standardize_contexts",
    "warn_of_corrections",
]
