"""A source that calls the user's generator function."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from data_gen.financial.timeline import Timeline
from data_gen.references import import_reference
from data_gen.sources.base import Series, SourceError

VERIFICATION_ROW_COUNT = 7


class FunctionSource:
    """Calls `function(rng, count, length, **arguments)`, which returns a `(count, length)` array.

    Args:
        key: The source's config key, for error messages.
        reference: `FILE.py:NAME` or `MODULE:NAME`. It is imported on first use.
        arguments: Keyword arguments of the function.
    """

    def __init__(self, key: str, reference: str, arguments: Mapping[str, Any]) -> None:
        self._key, self._reference, self._arguments = key, reference, dict(arguments)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Omits the loaded function: each worker process imports it by its reference."""
        return FunctionSource, (self._key, self._reference, self._arguments)

    def sample_series(self, rng: np.random.Generator, row_count: int, timeline: Timeline) -> Series:
        function, shape = self._function, (row_count, timeline.span)
        try:
            result = function(rng, *shape, **self._arguments)
        except Exception as error:
            raise self._make_error(f"raised {_format_exception(error)}") from error
        try:
            values = np.asarray(result)
        except ValueError:
            raise self._make_error(f"returned rows of unequal length: expected {shape}") from None
        if values.dtype.kind not in "biuf":
            raise self._make_error(
                f"returned {type(result).__name__} with dtype {values.dtype}: expected real numbers"
            )
        if values.shape != shape:
            raise self._make_error(
                f"returned shape {values.shape}: expected (count, length) = {shape}"
            )
        if np.isinf(values).any():
            raise self._make_error("returned an infinity: expected finite values, or NaN for a gap")
        return values.astype(np.float64)

    def verify(self, timelines: list[Timeline]) -> dict[str, Any]:
        for timeline in timelines:
            first, second = (
                self.sample_series(np.random.default_rng(0), VERIFICATION_ROW_COUNT, timeline)
                for _ in range(2)
            )
            if np.isnan(first).all():
                raise self._make_error(f"returned only NaN for length {timeline.span}")
            if not np.array_equal(first, second, equal_nan=True):
                raise self._make_error(
                    "returned different values for the same seed: draw only from its rng argument"
                )
        try:
            source_code = inspect.getsource(self._function)
        except (OSError, TypeError):  # A compiled function or a callable object.
            source_code = self._reference
        return {"type": "function", "fingerprint": hashlib.sha256(source_code.encode()).hexdigest()}

    @cached_property
    def _function(self) -> Callable[..., Any]:
        try:
            function = import_reference(self._reference)
        except Exception as error:
            raise self._make_error(f"cannot be imported: {_format_exception(error)}") from error
        if not callable(function):
            raise self._make_error(f"is a {type(function).__name__}: expected a callable")
        return function

    def _make_error(self, problem: str) -> SourceError:
        return SourceError(f"{self._key}: the function {self._reference} {problem}")


def _format_exception(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())
