"""Validates a prior, converts it to arrays, and samples kinds and parameters from it."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Float32, Int

from data_gen.financial import variates
from data_gen.financial.observation import BAR_FIELDS
from data_gen.financial.parameters import DEFAULTS, INDEX, ParameterMatrix, Quote
from data_gen.frequencies import FREQUENCIES, STEPS_PER_YEAR
from data_gen.prior import v1
from data_gen.prior.distributions import ParameterPrior, parse_distribution

Indices = Int[np.ndarray, " rows"]
DistributionTable = Float32[np.ndarray, "4 parameters entries"]

GROUP_TYPES = ("factor", "lead_lag", "cointegrated", "covariate", "regression", "bars", "unrelated")
MAX_STANDARD_SCORE = 2.7
INTEGER_PERIOD_SHARE = 0.75

_KEY = "corpus.prior"
_STEP_YEARS = np.array([1 / STEPS_PER_YEAR[name] for name in FREQUENCIES], np.float32)
_DERIVED_PARAMETERS = ("step", "period", "long_period")
_SAMPLED_PARAMETERS = tuple(name for name in INDEX if name not in _DERIVED_PARAMETERS)
# The process divides by these.
_POSITIVE_PARAMETERS = (
    *("volatility", "shock_size", "cointegration_steps"),
    *(name for name, value in DEFAULTS.items() if name.endswith("_timescale") and value),
)
# A negative value of these has no meaning.
_NONNEGATIVE_PARAMETERS = (
    *("reversion", "custom_period", "mixture", "drift_timescale", "shock_onset_timescale"),
    *(name for name in INDEX if name.endswith("_rate")),
)


class PriorSampler:
    """The array form of a prior. Per-frequency arrays follow the order of `FREQUENCIES`.

    Args:
        prior: A dict with the keys of `get_prior()`.

    Raises:
        ValueError: If a key is unknown or missing, or a value is invalid. The message has the key.
    """

    def __init__(self, prior: Mapping[str, Any]) -> None:
        if not isinstance(prior, Mapping):
            raise ValueError(f"{_KEY} is {prior!r}: expected a dict from data_gen.prior.get_prior")
        _check_names(prior, v1.PRIOR, _KEY, require_all=True)
        for key in ("kinds", "mixture", "seasons", "groups", "relations"):
            if not isinstance(prior[key], Mapping):
                raise ValueError(f"{_KEY}.{key} is {prior[key]!r}: expected a dict")
        self.kind_names = tuple(sorted(prior["kinds"]))  # A config does not preserve key order.
        _check_names(prior["mixture"], self.kind_names, f"{_KEY}.mixture", require_all=True)
        _check_names(prior["seasons"], FREQUENCIES, f"{_KEY}.seasons", require_all=True)
        for key in ("groups", "relations"):
            _check_names(prior[key], GROUP_TYPES, f"{_KEY}.{key}")
        for key in ("traded_kinds", "boosted_kinds"):
            _check_names(prior[key], self.kind_names, f"{_KEY}.{key}")

        def read_numbers(
            *path: str, shape: tuple[int, ...], low: float = 0, high: float = 1e9
        ) -> Any:
            value = prior[path[0]] if len(path) == 1 else prior[path[0]][path[1]]
            return _to_array(value, ".".join((_KEY, *path)), shape, low, high)

        per_frequency = (len(FREQUENCIES),)
        self.mixture = np.array(
            [read_numbers("mixture", name, shape=per_frequency) for name in self.kind_names]
        ).T.reshape(len(FREQUENCIES), -1)
        self.seasons = [read_numbers("seasons", name, shape=(-1, 2)) for name in FREQUENCIES]
        self.groups = np.array(
            [
                read_numbers("groups", name, shape=(3,)) if name in prior["groups"] else (0, 2, 2)
                for name in GROUP_TYPES
            ]
        )
        self.traded_kinds = tuple(prior["traded_kinds"])
        is_boosted = np.isin(self.kind_names, list(prior["boosted_kinds"]))
        self.boost = np.where(is_boosted, read_numbers("boost", shape=(), low=1e-9), 1)
        self.boost_lengths = read_numbers("boost_lengths", shape=per_frequency)
        self.frequency_weights = read_numbers("frequency_weights", shape=(-1, 1 + len(FREQUENCIES)))
        self.median_horizons = read_numbers("median_horizons", shape=per_frequency, low=1)
        self.full_horizon_share = float(read_numbers("full_horizon_share", shape=(), high=1))
        self.full_context_share = float(read_numbers("full_context_share", shape=(), high=1))
        self._check_consistency()

        self._kind_table = _tabulate_distributions(prior["kinds"], self.kind_names, "kinds")
        relations = prior["relations"]
        self._relation_table = _tabulate_distributions(relations, GROUP_TYPES, "relations")
        # Whether each relation sets each parameter.
        self._relation_mask = np.array(
            [[name in relations.get(group, ()) for group in GROUP_TYPES] for name in INDEX]
        )

    def _check_consistency(self) -> None:
        lengths, weights = self.frequency_weights[:, 0], self.frequency_weights[:, 1:]
        _, min_size, max_size = self.groups.T
        for key, is_valid, expected in (
            ("mixture", self.mixture.any(), "a positive weight"),
            ("seasons", all(s[:, 0].min() >= 1 for s in self.seasons), "periods of at least 1"),
            (
                "groups",
                np.all((min_size >= 2) & (min_size <= max_size))
                and max_size[GROUP_TYPES.index("bars")] <= len(BAR_FIELDS),
                f"2 <= minimum size <= maximum size, and at most {len(BAR_FIELDS)} for bars",
            ),
            (
                "frequency_weights",
                np.all(np.diff(lengths, prepend=0) > 0) and weights.any(axis=1).all(),
                "increasing context lengths, each with a positive weight",
            ),
        ):
            if not is_valid:
                raise ValueError(f"{_KEY}.{key} is invalid: expected {expected}")

    def sample_kinds(
        self,
        rng: np.random.Generator,
        frequency: Indices,
        allowed_kinds: Sequence[str] | None = None,
        context_length: Indices | int = 0,
    ) -> Indices:
        """Samples an index into `kind_names` for each row.

        Args:
            rng: The random generator.
            frequency: Each row's index into `FREQUENCIES`.
            among: Restricts the mixture to these kinds.
            context_length: From `boost_lengths` on, the boosted kinds are oversampled.

        Returns:
            The indices. Where no allowed kind has weight at a frequency, they are uniform.
        """
        is_allowed = np.isin(self.kind_names, allowed_kinds or self.kind_names)
        mixture = self.mixture * is_allowed
        mixture[~mixture.any(axis=1)] = is_allowed if allowed_kinds else self.mixture.sum(axis=0)
        weights = mixture[frequency]
        weights[context_length >= self.boost_lengths[frequency]] *= self.boost
        return sample_categorical(rng, weights)

    def sample_parameters(
        self, rng: np.random.Generator, kind: Indices, frequency: Indices
    ) -> ParameterMatrix:
        """Samples each parameter independently from its kind, then adapts it to the frequency."""
        matrix = _sample_distributions(rng, self._kind_table.take(kind, axis=2))
        values = dict(zip(INDEX, matrix, strict=True))
        for index, seasons in enumerate(self.seasons):
            rows = np.flatnonzero(frequency == index)
            periods = seasons[rng.integers(len(seasons), size=len(rows))]
            values["period"][rows], values["long_period"][rows] = periods.T
        rows = np.flatnonzero(values["custom_period"])
        period = np.maximum(values["custom_period"][rows], 2)
        is_integer = rng.random(len(rows)) < INTEGER_PERIOD_SHARE
        values["period"][rows] = np.where(is_integer, np.rint(period), period)
        values["long_period"][rows] = 0

        years = _STEP_YEARS[frequency]
        values["step"][:] = np.where(values["period_time"], 1 / values["period"], years)
        values["season"] *= values["period"] > 1
        values["profile"] *= values["period"] > 1
        values["intraday_volatility"] *= frequency == FREQUENCIES.index("hourly")
        # A factor that decays within one step would only add to the tails.
        values["fast_volatility"] *= values["step"] < 3 * values["fast_volatility_timescale"]
        values["averaged"] *= years >= np.float32(1 / 12)
        # A quarterly or annual figure averages the sampling errors of its months.
        for name in ("noise", "outlier_size"):
            values[name] /= np.sqrt(np.maximum(12 * years, 1))
        # A security that trades on few days still trades in most months.
        values["illiquidity"][:] = np.maximum(values["illiquidity"], 0)
        values["illiquidity"] **= np.maximum(260 * years, 1) ** 0.3
        is_differenced = values["differenced"] != 0
        values["quote"][is_differenced], values["tick"][is_differenced] = Quote.RETURN, 0
        return matrix[..., None]

    def sample_relations(
        self, rng: np.random.Generator, matrix: ParameterMatrix, rows: Indices, group_type: Indices
    ) -> None:
        """Sets the parameters of `rows` that the relation of their `group_type` has, in place."""
        parameters = np.flatnonzero(self._relation_mask.any(axis=1))
        table = self._relation_table[:, parameters].take(group_type, axis=2)
        is_set = self._relation_mask[parameters].take(group_type, axis=1)
        index = parameters[:, None], rows, 0
        matrix[index] = np.where(is_set, _sample_distributions(rng, table), matrix[index])
        matrix[INDEX["lag"]] = np.ceil(np.maximum(matrix[INDEX["lag"]], 0))


def sample_categorical(
    rng: np.random.Generator, weights: Float[np.ndarray, "rows categories"]
) -> Indices:
    """Samples a column index for each row, in proportion to `weights`."""
    cumulative = np.cumsum(weights, axis=1)
    return np.sum(cumulative <= rng.random((len(weights), 1)) * cumulative[:, -1:], axis=1)


def _sample_distributions(
    rng: np.random.Generator, table: DistributionTable
) -> Float32[np.ndarray, "parameters entries"]:
    median, deviation, probability, is_lognormal = table
    offset = variates.draw_normal(rng, median.shape)
    np.clip(offset, -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE, out=offset)
    offset *= deviation
    log_factor = offset * is_lognormal
    offset -= log_factor
    offset += median * np.exp(log_factor)
    offset *= variates.draw_uniform(rng, median.shape) < probability
    return offset


def _tabulate_distributions(
    entries: Mapping[str, Mapping[str, Any]], names: Sequence[str], section: str
) -> DistributionTable:
    table = np.empty((len(ParameterPrior._fields), len(INDEX), len(names)), np.float32)
    table[:] = np.array([ParameterPrior(value) for value in DEFAULTS.values()]).T[..., None]
    for column, name in enumerate(names):
        entry, entry_key = entries.get(name, {}), f"{_KEY}.{section}.{name}"
        _check_names(entry, _SAMPLED_PARAMETERS, entry_key)
        for parameter, value in entry.items():
            key = f"{entry_key}.{parameter}"
            table[:, INDEX[parameter], column] = distribution = parse_distribution(value, key)
            median, deviation, probability, is_lognormal = distribution
            minimum = median if is_lognormal else median - MAX_STANDARD_SCORE * deviation
            if parameter in _POSITIVE_PARAMETERS and (minimum <= 0 or probability < 1):
                raise ValueError(f"{key} is {value!r}: every draw must be positive")
            if parameter in _NONNEGATIVE_PARAMETERS and minimum < 0:
                raise ValueError(f"{key} is {value!r}: no draw may be negative")
            if parameter == "quote" and (deviation or median not in list(Quote)):
                raise ValueError(f"{key} is {value!r}: expected an integer from 0 to {max(Quote)}")
    return table


def _check_names(
    names: Collection[str], known: Collection[str], key: str, require_all: bool = False
) -> None:
    if isinstance(names, str) or not isinstance(names, Collection):
        raise ValueError(f"{key} is {names!r}: expected a collection of names")
    for name in sorted(set(names) - set(known)):
        closest = difflib.get_close_matches(name, list(known), n=1)
        hint = f"did you mean {closest[0]!r}?" if closest else f"expected {', '.join(known)}"
        raise ValueError(f"{key} has the unknown name {name!r}: {hint}")
    if require_all and (missing := sorted(set(known) - set(names))):
        raise ValueError(f"{key}.{missing[0]} is missing")


def _to_array(value: Any, key: str, shape: tuple[int, ...], low: float, high: float) -> np.ndarray:
    """Converts `value` to an array of `shape`, in which -1 is any positive length."""
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    has_shape = array.ndim == len(shape) and all(
        expected in (-1, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if not (has_shape and array.size and np.all((array >= low) & (array <= high))):
        count = f"{'rows of ' * (len(shape) - 1)}{shape[-1]} numbers" if shape else "a number"
        raise ValueError(f"{key} is {value!r}: expected {count} from {low:g} to {high:g}")
    return array
