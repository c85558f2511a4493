"""The configuration of a training corpus: `config.corpus`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any

from data_gen import kernel_synth
from data_gen.financial.parameters import EXTRA_PROPERTIES, PROPERTIES
from data_gen.prior import get_prior
from data_gen.prior.sampling import PriorSampler
from data_gen.shard import Bucket
from data_gen.sources import Source, check_source_config, open_source

PROPERTY_NAMES = (*PROPERTIES, *EXTRA_PROPERTIES)
MIN_CONTEXT_LENGTH = 4
_SHARE_KEYS = ("kernel_synth", "groups", "masked_span", "holes", "trailing_gap", "table_5")


@dataclass(frozen=True)
class Corpus:
    """The distribution of training windows. A share is a fraction of windows, from 0 to 1.

    Attributes:
        buckets: The shapes of a shard, as `(context, horizon, rows, grouped)`. A bucket covers the
            context lengths above those of the next smaller bucket with the same `grouped`.
        futures: Number of continuations of each context.
        kernel_synth: Share of the ungrouped windows that come from KernelSynth.
        groups: Share of a grouped bucket's rows that are in groups.
        masked_span: Share with the span of the report's Eq. 9.
        holes: Share with scattered or weekend gaps.
        trailing_gap: Share with a gap at the end, or a few steps before it.
        table_5: Share of the financial windows that have a frequency and context length of
            Table 5, in the buckets that cover such a length. At 1, it applies to every bucket.
        report_only: Omits what the report does not describe: holes, trailing gaps,
            `EXTRA_PROPERTIES`, and horizons beyond those of Table 5.
        without: Names in `PROPERTY_NAMES` to disable.
        prior: The financial generator's prior: a result of `get_prior`, modified or not.
        sources: The user's sources by name. Each has a `share` of the ungrouped windows, and a
            `function` (with optional `arguments`) or the `path` of a series store. The financial
            generator supplies the share that these and `kernel_synth` leave.

    Raises:
        ValueError: If a value is invalid. The message names its key.
    """

    buckets: tuple[Bucket, ...] = (
        Bucket(16, 32, 48),
        Bucket(64, 64, 32),
        Bucket(128, 32, 18),
        Bucket(272, 272, 14),
        Bucket(512, 272, 10),
    )
    futures: int = 1
    kernel_synth: float = 0.04
    groups: float = 0.9
    masked_span: float = 0.1
    holes: float = 0.08
    trailing_gap: float = 0.07
    table_5: float = 0.45
    report_only: bool = False
    without: tuple[str, ...] = ()
    prior: Mapping[str, Any] = field(default_factory=get_prior, repr=False, hash=False)
    sources: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        try:
            object.__setattr__(self, "buckets", tuple(Bucket(*shape) for shape in self.buckets))
        except TypeError:
            raise ValueError("corpus.buckets must hold (context, horizon, rows, grouped)") from None
        for key in ("without", "prior", "sources"):
            object.__setattr__(self, key, _to_plain_data(getattr(self, key)))
        for key in _SHARE_KEYS:
            share = getattr(self, key)
            if not isinstance(share, Real) or not 0 <= float(share) <= 1:
                raise ValueError(f"corpus.{key} is {share!r}: expected a number from 0 to 1")
        if not isinstance(self.futures, Integral) or self.futures < 1:
            raise ValueError(f"corpus.futures is {self.futures!r}: expected an integer >= 1")
        if not self.buckets:
            raise ValueError("corpus.buckets is empty: expected at least one bucket")
        for name in sorted(set(self.without) - set(PROPERTY_NAMES)):
            raise ValueError(f"corpus.without has {name!r}: expected {', '.join(PROPERTY_NAMES)}")
        for bucket in self.buckets:
            self._check_bucket(bucket)
        self._check_sources()
        _ = self.prior_sampler  # Validates the prior.

    def _check_sources(self) -> None:
        if not isinstance(self.sources, Mapping):
            raise ValueError(f"corpus.sources is {self.sources!r}: expected a dict of sources")
        for name, config in self.sources.items():
            check_source_config(name, config)
        total = self.kernel_synth + sum(config["share"] for config in self.sources.values())
        if total > 1 + 1e-9:
            raise ValueError(
                f"the shares of corpus.sources and corpus.kernel_synth ({self.kernel_synth}) sum "
                f"to {total:g}: expected at most 1"
            )

    def _check_bucket(self, bucket: Bucket) -> None:
        is_integral = all(isinstance(size, Integral) for size in bucket)
        if (
            not is_integral
            or bucket.context < MIN_CONTEXT_LENGTH
            or min(bucket.horizon, bucket.rows) < 1
        ):
            raise ValueError(
                f"corpus.buckets has {bucket}: expected integers with "
                f"context >= {MIN_CONTEXT_LENGTH}, horizon >= 1 and rows >= 1"
            )
        if self.kernel_synth and bucket.context + bucket.horizon > kernel_synth.LENGTH:
            raise ValueError(
                f"corpus.buckets has {bucket}, longer than KernelSynth's {kernel_synth.LENGTH} "
                "points: shorten it, or set corpus.kernel_synth=0"
            )

    @cached_property
    def prior_sampler(self) -> PriorSampler:
        return PriorSampler(self.prior)

    @cached_property
    def opened_sources(self) -> dict[str, Source]:
        """The entries of `sources` with a positive share, sorted by name."""
        entries = sorted(self.sources.items())
        return {name: open_source(name, config) for name, config in entries if config["share"]}

    @property
    def disabled_properties(self) -> tuple[str, ...]:
        return (*self.without, *(EXTRA_PROPERTIES if self.report_only else ()))

    def get_min_context_length(self, bucket: Bucket) -> int:
        """Returns the shortest context length that `bucket` covers."""
        lengths = (other.context for other in self.buckets if other.grouped == bucket.grouped)
        return 1 + max((length for length in lengths if length < bucket.context), default=1)


def _to_plain_data(value: Any) -> Any:
    """Converts nested `ConfigDict`s and JSON lists to dicts and tuples."""
    if hasattr(value, "items"):
        return {key: _to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return tuple(map(_to_plain_data, value))
    return value
