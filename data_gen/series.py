"""Complete series with ids and timestamps, as long tables, for use outside training."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from data_gen import groups, kernel_synth
from data_gen.corpus import Corpus
from data_gen.financial.observation import BAR_FIELDS
from data_gen.financial.parameters import disable_property
from data_gen.financial.timeline import Timeline
from data_gen.frequencies import FREQUENCIES
from data_gen.prior.sampling import GROUP_TYPES
from data_gen.sources import BUILTIN_SOURCES

MAX_LENGTH = 100_000
POINTS_PER_TABLE = 1_000_000

_PANDAS_FREQUENCIES = dict(zip(FREQUENCIES, ("h", "B", "W-FRI", "ME", "QE", "YE"), strict=True))
_RELATED_GROUP_TYPES = ("factor", "lead_lag", "cointegrated")


def generate_tables(
    corpus: Corpus,
    source: str,
    frequency: str,
    series_count: int,
    length: int,
    seed: int,
    kind_names: Sequence[str] | None = None,
) -> Iterator[pa.Table]:
    """Generates series in tables of bounded size.

    Args:
        corpus: Supplies the prior and the disabled properties.
        source: One of `BUILTIN_SOURCES`, or a key of `corpus.sources`.
        frequency: One of `FREQUENCIES`.
        series_count: Number of series.
        length: Steps per series.
        seed: The random seed.
        kind_names: Restricts the financial generator to these kinds.

    Yields:
        Tables with the columns `id`, `timestamp` and `target`. For bars, `open`, `high`, `low`,
        `close` and `volume` replace `target`.

    Raises:
        ValueError: If `series_count`, `length` or `seed` is out of range, or a name is unknown.
    """
    for option, names, known in (
        ("--source", [source], (*BUILTIN_SOURCES, *corpus.opened_sources)),
        ("--kind", kind_names or (), corpus.prior_sampler.kind_names),
    ):
        for name in sorted(set(names) - set(known)):
            raise ValueError(f"{option} is {name!r}: expected one of {', '.join(known)}")
    max_length = kernel_synth.LENGTH if source == "kernel_synth" else MAX_LENGTH
    if series_count < 1 or not 2 <= length <= max_length or seed < 0:
        raise ValueError(
            f"expected --series >= 1, --length from 2 to {max_length:,} and --seed >= 0"
        )
    timestamps = pd.date_range(
        "2000-01-01", periods=length, freq=_PANDAS_FREQUENCIES[frequency], unit="s"
    )
    rows_per_table = POINTS_PER_TABLE // length
    for first_row in range(0, series_count, rows_per_table):
        rng = np.random.default_rng([seed, first_row])
        row_count = min(rows_per_table, series_count - first_row)
        columns = {
            "id": _format_ids("series", first_row + np.arange(row_count), series_count),
            "timestamp": np.tile(timestamps.to_numpy(), (row_count, 1)),
        }
        if source == "kernel_synth":
            columns["target"] = kernel_synth.sample_series(rng, row_count)[:, :length]
        elif source in corpus.opened_sources:
            timeline = Timeline(length - 1, horizon=1)
            columns["target"] = corpus.opened_sources[source].sample_series(
                rng, row_count, timeline
            )
        else:
            grouped_share = float(source == "groups")
            layout = groups.sample_layout(
                rng, corpus.prior_sampler, row_count, 1, grouped_share, _RELATED_GROUP_TYPES
            )
            columns |= _simulate_columns(
                rng, corpus, layout, source == "bars", frequency, length, kind_names
            )
            if source == "groups":
                columns["group"] = _format_ids("group", first_row + layout.leader, series_count)
        yield pa.table({name: _to_long_column(values, length) for name, values in columns.items()})


def _simulate_columns(
    rng: np.random.Generator,
    corpus: Corpus,
    layout: groups.GroupLayout,
    as_bars: bool,
    frequency: str,
    length: int,
    kind_names: Sequence[str] | None,
) -> dict[str, np.ndarray]:
    prior, row_count = corpus.prior_sampler, len(layout.leader)
    if as_bars:
        layout.group_type[:] = GROUP_TYPES.index("bars")
    frequencies = np.full(row_count, FREQUENCIES.index(frequency))
    kind, matrix = groups.sample_group_parameters(
        rng, prior, layout, frequencies, length, kind_names
    )
    for name in corpus.disabled_properties:
        disable_property(matrix, name)
    simulation = groups.simulate_groups(rng, Timeline(length), layout, matrix)
    columns = {"target": simulation.values}
    if as_bars:
        fields = dict(zip(BAR_FIELDS, simulation.simulate_bars(np.arange(row_count)), strict=True))
        columns = {name: fields[name] for name in ("open", "high", "low", "close", "volume")}
    return columns | {"kind": np.array(prior.kind_names)[kind]}


def _format_ids(prefix: str, numbers: np.ndarray, count: int) -> np.ndarray:
    return np.array([f"{prefix}_{number:0{len(str(count))}}" for number in numbers])


def _to_long_column(values: np.ndarray, length: int) -> pa.Array:
    """Flattens one value per step, or repeats one label per series."""
    if values.ndim == 1:
        return pa.array(values).take(np.repeat(np.arange(len(values)), length))
    if values.dtype == np.float32:
        values = values.astype(np.float64)
    return pa.array(values.ravel(), from_pandas=True)
