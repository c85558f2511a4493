"""Training windows: their geometry (the report's Table 5, and any other), values and gaps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float32, Int

from data_gen import gaps, groups, kernel_synth
from data_gen.corpus import Corpus
from data_gen.financial.parameters import disable_property
from data_gen.financial.timeline import Paths, Timeline
from data_gen.frequencies import FREQUENCIES, TABLE_5
from data_gen.prior.sampling import GROUP_TYPES, sample_categorical
from data_gen.shard import Bucket, Windows
from data_gen.sources import Source

# In context standard deviations. Clipping there leaves the pinball loss's gradient unchanged.
MAX_TARGET = 1e6
MAX_SOURCE_VALUE = 1e37  # Differences of such values fit in float32.
SHARED_GAPS_SHARE = 0.7

_TABLE_5_FREQUENCY = np.array([FREQUENCIES.index(name) for name in TABLE_5])
_TABLE_5_CONTEXT = np.array([geometry.context for geometry in TABLE_5.values()])
_TABLE_5_HORIZON = np.array([TABLE_5[f].horizons[-1] if f in TABLE_5 else 0 for f in FREQUENCIES])


class RowGeometry(NamedTuple):
    """Each row's index into `FREQUENCIES`, observed steps and scored steps."""

    frequency: Int[np.ndarray, " rows"]
    context_length: Int[np.ndarray, " rows"]
    horizon: Int[np.ndarray, " rows"]


def sample_windows(
    rng: np.random.Generator,
    corpus: Corpus,
    bucket: Bucket,
    copy_count: int = 1,
    group_types: Sequence[str] = GROUP_TYPES,
) -> Windows:
    """Samples the windows of one bucket.

    Args:
        rng: The random generator.
        corpus: The sources, prior and gap rates.
        bucket: The shape, one of `corpus.buckets`.
        copy_count: Number of independent samples of the bucket.
        group_types: Restricts the groups to these types.

    Returns:
        Windows that are standardised by their context, with a leading axis of `copy_count`.

    Raises:
        SourceError: If one of `corpus.sources` fails.
    """
    timeline = Timeline(bucket.context, bucket.horizon, corpus.futures)
    grouped_share = corpus.groups * bucket.grouped
    layout = groups.sample_layout(
        rng, corpus.prior_sampler, bucket.rows, copy_count, grouped_share, group_types
    )
    row_count = len(layout.leader)
    shares = [corpus.kernel_synth, *(corpus.sources[n]["share"] for n in corpus.opened_sources)]
    # 0 is KernelSynth, then come the user's sources, and the last is the financial generator.
    source_index = np.searchsorted(np.cumsum(shares), rng.random(row_count), side="right")
    source_index[layout.group_type != groups.UNGROUPED] = len(shares)
    is_financial, is_kernel_synth = source_index == len(shares), source_index == 0
    geometry = _sample_geometry(rng, corpus, bucket, is_financial)
    geometry.horizon[is_kernel_synth] = rng.integers(1, bucket.horizon + 1, is_kernel_synth.sum())
    geometry = RowGeometry(*(array[layout.leader] for array in geometry))

    values = np.empty((row_count, timeline.column_count), np.float32)
    if is_financial.any():
        financial_geometry = RowGeometry(*(array[is_financial] for array in geometry))
        values[is_financial] = _simulate_financial(
            rng, corpus, timeline, layout.select_rows(is_financial), financial_geometry
        )
    if is_kernel_synth.any():
        values[is_kernel_synth] = _sample_kernel_synth(rng, timeline, int(is_kernel_synth.sum()))
    for index, source in enumerate(corpus.opened_sources.values(), start=1):
        if len(rows := np.flatnonzero(source_index == index)):
            values[rows] = _sample_source(rng, source, timeline, len(rows))

    is_missing = gaps.sample_missing_mask(rng, corpus, geometry.context_length, bucket.context)
    if bucket.grouped:
        # Members of a group usually have the same calendar, and therefore the same gaps.
        shares_gaps = (rng.random(row_count) < SHARED_GAPS_SHARE)[layout.leader]
        shares_gaps |= layout.has_type("bars")
        is_missing[shares_gaps] = is_missing[layout.leader[shares_gaps]]
    context, target = _standardise_windows(timeline, values, is_missing, geometry.horizon)

    windows = Windows(context, target)
    if bucket.grouped:
        covariates = _reveal_covariates(rng, layout, target)
        group_ids = (layout.leader % bucket.rows).astype(np.int32)
        windows = Windows(context, target, group_ids, covariates)
    return windows.map(lambda array: array.reshape(copy_count, bucket.rows, *array.shape[1:]))


def _sample_geometry(
    rng: np.random.Generator,
    corpus: Corpus,
    bucket: Bucket,
    is_financial: Bool[np.ndarray, " rows"],
) -> RowGeometry:
    prior, row_count = corpus.prior_sampler, len(is_financial)
    min_length = corpus.get_min_context_length(bucket)
    length = rng.integers(min_length, bucket.context + 1, row_count)
    if bucket.context == max(other.context for other in corpus.buckets):
        length[rng.random(row_count) < prior.full_context_share] = bucket.context

    anchor_lengths, *anchor_weights = prior.frequency_weights.T
    weights = np.stack(
        [np.interp(np.log(length), np.log(anchor_lengths), w) for w in anchor_weights], axis=1
    )
    # A long horizon goes mostly to the frequencies at which users request one.
    is_full_horizon = rng.random(row_count) < prior.full_horizon_share
    weights[~is_full_horizon] *= np.minimum(1, 4 * prior.median_horizons / bucket.horizon)
    weights *= np.where(prior.mixture.any(axis=1), 1, 1e-30)
    frequency = sample_categorical(rng, weights)

    fitting = np.flatnonzero(bucket.context >= _TABLE_5_CONTEXT)
    in_range = fitting[_TABLE_5_CONTEXT[fitting] >= min_length]
    if len(in_range) or corpus.table_5 == 1:
        rows = np.flatnonzero((rng.random(row_count) < corpus.table_5) & is_financial)
        entry = rng.choice(in_range if len(in_range) else fitting, len(rows))
        frequency[rows], length[rows] = _TABLE_5_FREQUENCY[entry], _TABLE_5_CONTEXT[entry]

    horizon = np.ceil(prior.median_horizons[frequency] * rng.lognormal(0, 0.6, row_count))
    horizon[is_full_horizon] = bucket.horizon
    if corpus.report_only:
        horizon = np.where(_TABLE_5_HORIZON[frequency], _TABLE_5_HORIZON[frequency], horizon)
    horizon[~is_financial] = bucket.horizon
    return RowGeometry(frequency, length, horizon.astype(int))


def _simulate_financial(
    rng: np.random.Generator,
    corpus: Corpus,
    timeline: Timeline,
    layout: groups.GroupLayout,
    geometry: RowGeometry,
) -> Paths:
    _, matrix = groups.sample_group_parameters(
        rng, corpus.prior_sampler, layout, geometry.frequency, geometry.context_length
    )
    for name in corpus.disabled_properties:
        disable_property(matrix, name)
    return groups.simulate_groups(rng, timeline, layout, matrix).values


def _sample_kernel_synth(rng: np.random.Generator, timeline: Timeline, row_count: int) -> Paths:
    start = rng.integers(kernel_synth.LENGTH - timeline.span + 1, size=(row_count, 1))
    return np.take_along_axis(
        kernel_synth.sample_series(rng, row_count), start + timeline.steps, axis=1
    )


def _sample_source(
    rng: np.random.Generator, source: Source, timeline: Timeline, row_count: int
) -> Paths:
    """Subtracts the last context value in float64, so that float32 resolves small changes."""
    series = source.sample_series(rng, row_count, timeline)
    reversed_context = series[:, timeline.context - 1 :: -1]
    last_values = reversed_context[np.arange(row_count), np.isnan(reversed_context).argmin(axis=1)]
    centred = np.clip(series - last_values[:, None], -MAX_SOURCE_VALUE, MAX_SOURCE_VALUE)
    return timeline.repeat_future(centred.astype(np.float32))


def _standardise_windows(
    timeline: Timeline, values: Paths, is_missing: gaps.Mask, horizon: Int[np.ndarray, " rows"]
) -> tuple[Float32[np.ndarray, "rows context"], Float32[np.ndarray, "rows futures horizon"]]:
    """Standardises by the observed context, and sets missing and unscored values to NaN."""
    raw_context, raw_target = timeline.split_paths(values)
    is_missing = is_missing | np.isnan(raw_context)
    context = raw_context.astype(np.float64)  # Squares can overflow float32.
    np.copyto(context, 0, where=is_missing)
    count = np.maximum(timeline.context - np.count_nonzero(is_missing, axis=1, keepdims=True), 1)
    mean = context.sum(axis=1, keepdims=True) / count
    context -= mean
    np.copyto(context, 0, where=is_missing)
    deviation = np.sqrt(np.einsum("rt,rt->r", context, context)[:, None] / count)
    # A constant context has no scale, so its target is not scored.
    is_constant = deviation <= 1e-7 * np.abs(mean) + 1e-30
    scale = 1 / np.where(is_constant, np.inf, deviation)
    context *= scale
    np.copyto(context, np.nan, where=is_missing)

    is_scored = (np.arange(timeline.horizon) < horizon[:, None]) & ~is_constant
    target_scale = np.where(is_scored, scale.astype(np.float32), np.nan)
    target = raw_target - mean.astype(np.float32)[..., None]
    with np.errstate(over="ignore"):
        target *= target_scale[:, None]
    return context.astype(np.float32), np.clip(target, -MAX_TARGET, MAX_TARGET, out=target)


def _reveal_covariates(
    rng: np.random.Generator,
    layout: groups.GroupLayout,
    target: Float[np.ndarray, "rows futures horizon"],
) -> Float[np.ndarray, "rows horizon"]:
    """Moves the futures of some group members from `target` to the known covariates."""
    row_count, _, horizon = target.shape
    has_drivers = layout.has_type("covariate", "regression")
    probability = np.where(has_drivers, 0.9, 0.15 * layout.has_type("unrelated"))
    is_revealed = (rng.random(row_count) < probability)[layout.leader] & (layout.position > 0)
    # Known and past-only drivers can occur in one regression.
    is_revealed &= ~layout.has_type("regression") | (rng.random(row_count) < 0.9)
    is_complete = rng.random(row_count) < 0.7
    known_steps = np.where(is_complete, horizon, rng.integers(1, horizon + 1, row_count))
    is_known = is_revealed[:, None] & (np.arange(horizon) < known_steps[layout.leader, None])
    covariates = np.where(is_known, target[:, 0], np.nan)
    # In a covariate group, only the first future is consistent with the revealed values.
    is_conditioned = np.isin(layout.leader, layout.leader[is_revealed])
    is_conditioned &= layout.has_type("covariate")
    target[is_conditioned] = target[is_conditioned, :1]
    target[is_revealed] = np.nan
    return covariates
