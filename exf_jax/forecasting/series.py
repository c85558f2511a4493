"""Converts the inputs of `predict` to float64 contexts, with errors that name the series."""

import dataclasses
import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float64, Int

from exf_jax.errors import UserError

Values = Float[np.ndarray, " length"]
Indices = Int[np.ndarray, " rows"]

_STATISTICS_BLOCK_SIZE = 256


class SeriesStatistics(NamedTuple):
    """What `predict` needs to know about every series before it forecasts any.

    Attributes:
        context_lengths: Steps from the first observed value of the context to its end.
        has_negative: Whether the whole history holds a negative value.
        errors: For the index of each series that cannot be forecast, the reason.
    """

    context_lengths: Int[np.ndarray, " series"]
    has_negative: Bool[np.ndarray, " series"]
    errors: dict[int, str]


@dataclasses.dataclass(frozen=True)
class Panel:
    """Series of any lengths, oldest value first. Float arrays are not copied.

    Attributes:
        rows: The values of each series.
        names: The name of each series, or its index.
        sources: The objects that the rows were converted from, which may have timestamps.
        is_single: Whether the input was one series, as opposed to a collection.
    """

    rows: Float[np.ndarray, "series length"] | list[Values]
    names: Sequence[Any]
    sources: Sequence[Any] = ()
    is_single: bool = False

    @classmethod
    def from_input(cls, series: Any, names: Iterable[Any] | None = None) -> "Panel":
        """Converts one series, a matrix, a list or dict of series, or the columns of a frame."""
        if (columns := _get_columns(series)) is not None:
            names = [name for name, _ in columns] if names is None else names
            series = [column for _, column in columns]
        is_ragged = _contains_series(series)
        values = list(series) if is_ragged else convert_to_floats(series, "series")
        is_single = isinstance(values, np.ndarray) and values.ndim == 1
        if isinstance(values, np.ndarray) and values.ndim not in (1, 2):
            raise UserError(f"series has shape {values.shape}: pass one series, or a row for each")
        count = 1 if is_single else len(values)
        labels = range(count) if names is None else list(names)
        if len(labels) != count:
            raise UserError(f"names has {len(labels)} entries: pass one for each of {count} series")
        if isinstance(values, list):
            return cls(list(map(_convert_series, values, labels)), labels, values)
        return cls(np.atleast_2d(values), labels, [series] if is_single else (), is_single)

    def __len__(self) -> int:
        return len(self.rows)

    def format_name(self, series_index: int) -> str:
        """Returns the phrase that identifies a series in a message."""
        if self.is_single and isinstance(self.names, range):
            return "the series"
        return _format_name(self.names[series_index])

    def format_timestamp(self, series_index: int, index: int) -> str | None:
        """Returns the timestamp of one value as text, or None if its series has no timestamps."""
        if not self.sources or not has_time_index(source := self.sources[series_index]):
            return None
        return str(sort_by_time(source).index[index]).removesuffix(" 00:00:00")

    def make_error(self, series_index: int, reason: str) -> UserError:
        """Returns an error whose message is the name of the series followed by `reason`."""
        return UserError(f"{self.format_name(series_index)} {reason}")

    def gather_contexts(self, indices: Indices, length: int) -> Float64[np.ndarray, "rows length"]:
        """Returns the last `length` values of the series at `indices`, left-padded with NaN."""
        contexts = np.full((len(indices), length), np.nan)
        if isinstance(self.rows, np.ndarray):
            recent = self.rows[indices, -length:]
            contexts[:, length - recent.shape[1] :] = recent
        else:
            for context, index in zip(contexts, indices.tolist(), strict=True):
                recent = self.rows[index][-length:]
                context[length - len(recent) :] = recent
        return contexts

    def compute_statistics(self, context_length: int) -> SeriesStatistics:
        """Scans all series in blocks, so that memory does not grow with their number."""
        sizes = np.fromiter(map(len, self.rows), int, len(self))
        counts, lengths = np.empty((2, len(self)), int)
        lows, highs = np.empty((2, len(self)))
        for start in range(0, len(self), _STATISTICS_BLOCK_SIZE):
            block = np.arange(start, min(start + _STATISTICS_BLOCK_SIZE, len(self)))
            contexts = self.gather_contexts(block, min(sizes[block].max(initial=1), context_length))
            observed = ~np.isnan(contexts)
            counts[block] = observed.sum(axis=1)
            lengths[block] = contexts.shape[1] - observed.argmax(axis=1)
            lows[block], highs[block] = np.fmin.reduce(contexts, 1), np.fmax.reduce(contexts, 1)
        for index in np.flatnonzero(sizes > context_length).tolist():
            row = self.rows[index]
            lows[index], highs[index] = np.fmin.reduce(row), np.fmax.reduce(row)

        infinite = np.isinf(lows) | np.isinf(highs)
        errors = {}
        for index in np.flatnonzero(infinite | (counts < 2)).tolist():
            scope = f" in its last {context_length} steps" if sizes[index] > context_length else ""
            errors[index] = (
                "holds an infinity: replace it with a number, or leave it missing"
                if infinite[index]
                else f"has fewer than two values{scope}: give it more history"
            )
        return SeriesStatistics(lengths, lows < 0, errors)


def unusable(series: Any, context_length: int) -> dict[int, str]:
    """Finds the series that `predict` would reject.

    Args:
        series: Any input of `Forecaster.predict`.
        context_length: The model's context length.

    Returns:
        For the index of each such series, the error message without the name of the series.

    Raises:
        UserError: If `series` is not numeric, or has more than two dimensions.
    """
    return Panel.from_input(series).compute_statistics(context_length).errors


def convert_to_floats(values: Any, name: str) -> Float[np.ndarray, "..."]:
    """Returns a float array with NaN for every kind of missing value. Errors mention `name`."""
    if type(values) is np.ndarray and values.dtype.kind == "f":
        return values
    try:
        if _is_instance(values, "pandas", "Series"):
            values = sort_by_time(values)
            if values.dtype.kind not in "mMc":
                return values.to_numpy(np.float64, na_value=np.nan)
            raise TypeError(f"its type is {values.dtype}")
        array = np.asanyarray(values)
        if array.dtype.kind in "mMc":
            raise TypeError(f"its type is {array.dtype}")
        return np.asarray(np.ma.filled(array.astype(np.float64), np.nan))
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{name} is not an array of numbers ({error}): pass only numbers, "
            "or use predict_df for a table with dates and ids"
        ) from error


def encode_group_ids(group_ids: Any, series_count: int) -> Int[np.ndarray, " series"]:
    """Maps hashable labels to consecutive integers from zero."""
    if np.ndim(group_ids) != 1 or len(group_ids) != series_count:
        raise UserError(
            f"group_ids has shape {np.shape(group_ids)}: "
            f"pass one label for each of {series_count} series"
        )
    labels = np.asarray(group_ids).tolist() if hasattr(group_ids, "__array__") else group_ids
    codes: dict[Any, int] = {}
    for index, label in enumerate(labels):
        if label is None or _is_instance(label, "pandas", "api.typing.NAType") or label != label:
            raise UserError(f"group_ids is missing at index {index}: label every series")
        codes.setdefault(label, len(codes))
    return np.array([codes[label] for label in labels], int)


def convert_future_covariates(
    covariates: Any, panel: Panel, horizon: int
) -> Float[np.ndarray, "series horizon"]:
    """Converts and validates `future_covariates`. A frame has a column for each series."""
    if (columns := _get_columns(covariates)) is not None:
        covariates = [convert_to_floats(column, "future_covariates") for _, column in columns]
    known = np.atleast_2d(convert_to_floats(covariates, "future_covariates"))
    if known.shape != (len(panel), horizon):
        raise UserError(
            f"future_covariates has shape {known.shape}: it must be {(len(panel), horizon)}, "
            "with NaN where a value is unknown"
        )
    for index in np.flatnonzero(np.isinf(known).any(axis=1)).tolist():
        raise panel.make_error(index, "has an infinity in future_covariates: use NaN for unknown")
    return known


def broadcast_flags(flags: Any, name: str, series_count: int) -> Bool[np.ndarray, " series"]:
    """Converts the argument `name`, which is one boolean or one for each series."""
    array = np.asarray(flags)
    if array.dtype.kind not in "bi" or array.shape not in ((), (series_count,)):
        raise UserError(f"{name} must be True or False, once or for each of {series_count} series")
    return np.broadcast_to(array.astype(bool), series_count)


def has_time_index(data: Any) -> bool:
    """Returns whether `data` is a pandas object indexed by dates."""
    has_index = _is_instance(data, "pandas", "Series") or _is_instance(data, "pandas", "DataFrame")
    return has_index and data.index.inferred_type in ("datetime64", "datetime", "date", "period")


def sort_by_time(data: Any) -> Any:
    """Sorts a pandas object that is indexed by dates, and returns anything else unchanged."""
    return data.sort_index(kind="stable") if has_time_index(data) else data


def _get_columns(data: Any) -> list[tuple[Any, Any]] | None:
    """Returns the named columns of a mapping or of any library's frame, and otherwise None."""
    if isinstance(data, Mapping) or _is_instance(data, "pandas", "DataFrame"):
        return list(data.items())
    if _is_instance(data, "polars", "LazyFrame"):
        data = data.collect()
    if hasattr(data, "column_names"):  # An Arrow table or record batch.
        return list(zip(data.column_names, data.columns, strict=True))
    if hasattr(data, "columns"):
        return [(name, data[name]) for name in data.columns]
    return None


def _contains_series(series: Any) -> bool:
    """Returns whether the elements of `series` are series, as opposed to numbers."""
    is_object_array = getattr(getattr(series, "dtype", None), "kind", "") == "O"
    is_list = isinstance(series, list | tuple) or (is_object_array and series.ndim == 1)
    return is_list and len(series) > 0 and np.ndim(next(iter(series))) > 0


def _convert_series(values: Any, name: Any) -> Values:
    array = convert_to_floats(values, _format_name(name))
    if array.ndim != 1:
        raise UserError(
            f"{_format_name(name)} has shape {array.shape}: each series must be one-dimensional"
        )
    return array


def _format_name(name: Any) -> str:
    return f"series {str(name)!r}" if isinstance(name, str) else f"series {name}"


def _is_instance(value: Any, module_name: str, class_name: str) -> bool:
    """An `isinstance` that never imports: an instance exists only if its module is loaded."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(value, operator.attrgetter(class_name)(module))
