"""The default prior. Runs that record no prior were trained on it, so its values are frozen.

The network learns the posterior of its prior. Market prices must stay close to a random walk with
realistic volatility, or the network extrapolates noise. Macro series must trend.
"""

from data_gen.financial.parameters import Quote
from data_gen.prior.distributions import lognormal, normal

COMMON = {
    "quote": normal(Quote.EXPONENTIAL),
    "level": normal(3.5, 1.2),
    "cycle_timescale": lognormal(6, 0.4),
    "hurst": normal(0.55, 0.15),
    "schedule": lognormal(0.25, 0.4, 0.9),
    "schedule_timescale": lognormal(2, 0.9),
    "tail": lognormal(1 / 6.5, 0.35, 0.9),
    "skew": normal(0, 0.08, 0.4),
    "mixture": lognormal(0.03, 0.6, 0.15),
}

MARKET = COMMON | {
    "ar": normal(0, 0.04, 0.15),
    "ma": normal(-0.01, 0.05, 0.3),
    "momentum_timescale": lognormal(0.4, 0.7),
    "fractional": lognormal(0.4, 0.4, 0.04),
    "multi_scale_timescale": lognormal(0.06, 0.8),
    "clustering": lognormal(0.3, 0.3, 0.92),
    "clustering_timescale": lognormal(0.12, 0.6),
    "jump_rate": lognormal(1, 0.9, 0.5),
    "jump_size": lognormal(0.14, 0.4),
    "regime_rate": lognormal(0.25, 0.6, 0.3),
    "regime_timescale": lognormal(0.25, 0.7),
    "regime_volatility": normal(0.65, 0.25),
    "break_rate": lognormal(0.15, 0.6, 0.06),
    "break_drift": lognormal(0.3),
    "break_volatility": lognormal(0.5),
    "illiquidity": lognormal(0.1, 0.9, 0.05),
    "tick": lognormal(0.01, 0.8, 0.15),
}

EQUITY = MARKET | {
    "volatility": lognormal(0.22, 0.45),
    "drift": normal(0.08, 0.025, 0.95),
    "momentum": lognormal(0.3, 0.5, 0.12),
    "reversion": lognormal(0.35, 0.6, 0.45),
    "multi_scale": lognormal(0.45, 0.4, 0.55),
    "skew": normal(-0.05, 0.05, 0.7),
    "leverage": normal(0.65, 0.3, 0.85),
    "jump_bias": normal(-0.15, 0.15),
    "shock_rate": lognormal(0.15, 0.5, 0.3),
    "shock_size": lognormal(0.45, 0.5),
    "shock_bias": normal(-0.8),
    "shock_timescale": lognormal(0.2, 0.7),
    "regime_drift": normal(-2.0, 1.0),
    "jump_rate": lognormal(1.8, 0.8, 0.7),
    "jump_size": lognormal(0.15, 0.4),
    "shock_onset_timescale": lognormal(0.02, 0.7, 0.8),
}

MACRO = COMMON | {
    "averaged": normal(1, 0, 0.7),
    "ar": normal(0.2, 0.2, 0.35),
    "season": lognormal(1.0, 1.1, 0.15),
    "fractional": lognormal(0.7, 0.5, 0.08),
    "hurst": normal(0.7, 0.15),
    "clustering": lognormal(0.4, 0.4, 0.85),
    "clustering_timescale": lognormal(1.2, 0.7),
    "schedule": lognormal(0.3, 0.4, 0.8),
    "schedule_timescale": lognormal(8, 0.7),
    "jump_rate": lognormal(0.1, 0.8, 0.25),
    "jump_size": lognormal(1.0, 0.6),
    "shock_rate": lognormal(0.07, 0.7, 0.65),
    "shock_size": lognormal(2.8, 0.9),
    "shock_timescale": lognormal(0.5, 0.9),
    "break_rate": lognormal(0.07, 0.6, 0.25),
    "break_drift": lognormal(0.7, 0.6),
    "break_level": lognormal(0.5, 0.8),
    "break_volatility": lognormal(0.25),
    "regime_timescale": lognormal(1.0, 0.4),
    "regime_volatility": normal(0.4, 0.2),
    "tick": lognormal(0.01, 1.0, 0.1),
    "tail": lognormal(1 / 4.5, 0.35, 0.95),
    "shock_onset_timescale": lognormal(0.5, 0.7, 0.55),
}

KINDS = {
    "equity": EQUITY,
    "currency": MARKET
    | {
        "volatility": lognormal(0.09, 0.4),
        "drift": normal(0, 0.02, 0.5),
        "momentum": lognormal(0.45, 0.5, 0.45),
        "reversion": lognormal(0.2, 0.6, 0.3),
        "clustering": lognormal(0.2, 0.35, 0.92),
        "clustering_timescale": lognormal(0.2, 0.6),
        "leverage": normal(0, 0.25),
        "regime_drift": normal(0, 1.5),
        "tick": lognormal(0.002, 0.8, 0.1),
    },
    "commodity": MARKET
    | {
        "volatility": lognormal(0.24, 0.4),
        "drift": normal(0.022, 0.015),
        "averaged": normal(1, 0, 0.95),
        "season": lognormal(0.15, 0.6, 0.08),
        "momentum": lognormal(0.85, 0.5, 0.6),
        "momentum_timescale": lognormal(0.2, 0.7),
        "reversion": lognormal(0.35, 0.7, 0.85),
        "multi_scale": lognormal(0.4, 0.5, 0.12),
        "clustering_timescale": lognormal(0.2, 0.7),
        "leverage": normal(0, 0.3),
        "shock_rate": lognormal(0.2, 0.7, 0.4),
        "shock_size": lognormal(0.6, 0.5),
        "shock_bias": normal(0.6),
        "shock_timescale": lognormal(0.2, 1.1),
        "regime_drift": normal(-0.3, 1.5),
        "illiquidity": lognormal(0.3, 0.8, 0.08),
        "shock_onset_timescale": lognormal(0.1, 1.0, 0.6),
        "clustering": lognormal(0.34, 0.3, 0.95),
    },
    "crypto": MARKET
    | {
        "volatility": lognormal(0.75, 0.35),
        "drift": normal(0.0, 0.2),
        "momentum": lognormal(0.8, 0.5, 0.3),
        "momentum_timescale": lognormal(0.15, 0.6),
        "reversion": lognormal(0.4, 0.7, 0.4),
        "clustering": lognormal(0.4, 0.3),
        "clustering_timescale": lognormal(0.07, 0.6),
        "schedule": lognormal(0.35, 0.3),
        "schedule_timescale": lognormal(0.7, 0.6),
        "tail": lognormal(1 / 4, 0.2),
        "skew": normal(0.06, 0.08),
        "leverage": normal(-0.15, 0.2),
        "regime_rate": lognormal(0.6, 0.5, 0.6),
        "regime_timescale": lognormal(0.15, 0.6),
        "regime_drift": normal(2, 2),
        "shock_rate": lognormal(0.4, 0.5, 0.5),
        "shock_size": lognormal(0.7, 0.5),
        "shock_bias": normal(0.8),
        "shock_timescale": lognormal(0.3, 0.6),
        "shock_onset_timescale": lognormal(0.03, 0.7),
    },
    "bond_fund": MARKET
    | {
        "volatility": lognormal(0.035, 1.0),
        "drift": normal(0.035, 0.018),
        "momentum": lognormal(0.6, 0.6, 0.6),
        "momentum_timescale": lognormal(0.8, 0.8),
        "leverage": normal(0.2, 0.3),
        "regime_drift": normal(-1, 1.5),
    },
    "rate": MARKET
    | {
        "quote": normal(Quote.FLOORED),
        "level": normal(3.5, 3.2),
        "volatility": lognormal(0.75, 0.4),
        "averaged": normal(1, 0, 0.7),
        "momentum": lognormal(0.9, 0.7, 0.75),
        "momentum_timescale": lognormal(0.8, 0.6),
        "reversion": lognormal(0.12, 0.6, 0.8),
        "clustering_timescale": lognormal(0.2, 0.7),
        "schedule": lognormal(0.35, 0.4),
        "regime_drift": normal(-1, 1.5),
        "noise": lognormal(0.012, 0.7, 0.15),
        "tick": normal(0.01, 0, 0.7),
    },
    "policy_rate": COMMON
    | {
        "quote": normal(Quote.FLOORED),
        "level": normal(3.5, 3),
        "volatility": lognormal(0.12, 0.6),
        "momentum": lognormal(7, 0.5),
        "momentum_timescale": lognormal(0.8),
        "reversion": lognormal(0.2),
        "illiquidity": normal(0.9, 0.06, 0.5),
        "tick": normal(0.25, 0, 0.8),
    },
    "peg": MARKET
    | {
        "volatility": lognormal(0.01, 0.8),
        "drift": normal(0, 0.02, 0.25),
        "reversion": lognormal(10, 1.3),
        "schedule": lognormal(0.6),
        "break_rate": lognormal(0.15, 0.7, 0.7),
        "break_level": lognormal(4, 1),
        "break_volatility": lognormal(0.9),
        "illiquidity": lognormal(0.4, 0.6, 0.4),
    },
    "spread": MARKET
    | {
        "volatility": lognormal(0.45, 0.7),
        "averaged": normal(1, 0, 0.6),
        "reversion": lognormal(1.0, 1.2),
        "multi_scale": lognormal(0.6, 0.5, 0.5),
        "skew": normal(0.12, 0.12),
        "leverage": normal(-0.5, 0.4),
        "jump_bias": normal(0.5, 0.3),
        "regime_drift": normal(1.5, 1.5),
        "noise": lognormal(0.04, 1.0, 0.3),
    },
    "returns": EQUITY | {"quote": normal(Quote.RETURN), "tick": normal(0)},
    "volume": EQUITY | {"quote": normal(Quote.VOLUME), "tick": normal(0)},
    "activity": MACRO
    | {
        "volatility": lognormal(0.016, 0.8),
        "drift": normal(0.017, 0.016),
        "drift_walk": lognormal(0.12, 0.6, 0.4),
        "cycle": lognormal(1.2, 0.5, 0.12),
        "momentum": lognormal(1.1, 0.7, 0.85),
        "momentum_timescale": lognormal(1.2, 0.6),
        "reversion": lognormal(0.15, 0.7, 0.5),
        "skew": normal(-0.08, 0.1, 0.6),
        "leverage": normal(0.4, 0.3),
        "shock_bias": normal(-0.7),
        "regime_rate": lognormal(0.13, 0.3, 0.7),
        "regime_drift": lognormal(-3.2, 0.5),
        "noise": lognormal(0.18, 0.8, 0.55),
    },
    "price_index": MACRO
    | {
        "volatility": lognormal(0.01, 0.9),
        "drift": normal(0.028, 0.022),
        "drift_walk": lognormal(0.2, 0.6, 0.4),
        "season": lognormal(0.4, 0.8, 0.25),
        "ar": normal(0.25, 0.2, 0.5),
        "momentum": lognormal(1.1, 0.7, 0.9),
        "momentum_timescale": lognormal(2.5, 0.8),
        "skew": normal(0.05, 0.15, 0.6),
        "shock_size": lognormal(1.2, 0.6),
        "noise": lognormal(0.1, 0.8, 0.3),
    },
    "balance": MACRO
    | {
        "volatility": lognormal(0.016, 0.8),
        "drift": normal(0.048, 0.03),
        "drift_walk": lognormal(0.25, 0.6, 0.4),
        "momentum": lognormal(1.6, 0.7, 0.9),
        "momentum_timescale": lognormal(1.8, 0.7),
        "noise": lognormal(0.12, 0.8, 0.3),
    },
    "nominal_output": MACRO
    | {
        "volatility": lognormal(0.068, 0.45),
        "drift": normal(0.066, 0.013),
        "momentum": lognormal(0.75, 0.4, 0.9),
        "momentum_timescale": lognormal(2, 0.6),
        "reversion": lognormal(0.13, 0.6, 0.8),
        "skew": normal(-0.1, 0.1, 0.6),
        "jump_bias": normal(-0.6),
        "shock_size": lognormal(1.5, 0.5),
        "shock_bias": normal(-0.5),
        "shock_timescale": lognormal(2, 0.6),
        "break_drift": lognormal(0.35, 0.5),
        "ar": normal(0, 0.15, 0.2),
        "averaged": normal(1, 0, 0.4),
        "break_rate": lognormal(0.07, 0.5, 0.5),
        "shock_onset_timescale": lognormal(1, 0.5, 0.6),
        "tail": lognormal(1 / 7, 0.4, 0.9),
    },
    "indicator": MACRO
    | {
        "volatility": lognormal(0.09, 0.7),
        "drift": normal(0, 0.015, 0.5),
        "cycle": lognormal(1.2, 0.5, 0.15),
        "momentum": lognormal(1.3, 0.7, 0.85),
        "momentum_timescale": lognormal(1.0, 0.6),
        "reversion": lognormal(0.25, 0.8, 0.9),
        "regime_rate": lognormal(0.13, 0.3, 0.5),
        "regime_drift": normal(0, 3),
        "noise": lognormal(0.27, 0.9, 0.65),
    },
    "inflation": MACRO
    | {
        "volatility": lognormal(0.28, 0.7),
        "drift_walk": lognormal(0.01, 0.6, 0.2),
        "season": lognormal(0.3, 0.8, 0.1),
        "reversion": lognormal(0.3, 0.7),
        "multi_scale": lognormal(1.1, 0.5, 0.7),
        "multi_scale_timescale": lognormal(0.2, 0.5),
        "skew": normal(0.15, 0.12),
        "leverage": normal(-0.7, 0.4),
        "jump_bias": normal(0.6),
        "shock_rate": lognormal(0.04, 0.5, 0.8),
        "shock_size": lognormal(3.2, 0.6),
        "shock_bias": normal(0.9),
        "shock_timescale": lognormal(2.2, 0.5),
        "break_drift": lognormal(0.03),
        "break_level": lognormal(1.2),
        "drift": normal(-0.02, 0.012),
        "shock_onset_timescale": lognormal(1.5, 0.6, 0.7),
    },
    "seasonal": MACRO
    | {
        "volatility": lognormal(0.04, 0.7),
        "drift": normal(0.04, 0.04),
        "season": lognormal(3, 0.8),
        "momentum": lognormal(0.7, 0.6, 0.6),
        "momentum_timescale": lognormal(1.5, 0.7),
        "multi_scale": lognormal(1.2, 0.8, 0.35),
        "multi_scale_timescale": lognormal(0.02, 1.2),
        "noise": lognormal(0.35, 0.8, 0.95),
    },
}

# The relative weight of each kind at each frequency, from hourly to annual.
MIXTURE = {
    "equity": (30, 42, 38, 7, 4, 5),
    "currency": (18, 14, 11, 4, 3, 2),
    "commodity": (8, 14, 13, 20, 4, 5),
    "crypto": (14, 7, 4, 0.5, 0, 0),
    "bond_fund": (0, 4, 4, 1, 1, 1),
    "rate": (2, 8, 8, 7, 6, 4),
    "policy_rate": (0, 0.7, 0.7, 0.7, 0.5, 0),
    "peg": (1, 1.3, 1, 0.5, 0.5, 0.3),
    "spread": (2, 1.8, 3, 3, 4, 2),
    "returns": (4, 2.5, 2.5, 2, 1, 2),
    "volume": (6, 2.5, 2, 0.5, 0, 0),
    "activity": (0, 0, 1.5, 17, 27, 6),
    "price_index": (0, 0, 0.5, 11, 15, 5),
    "balance": (0, 0.5, 2, 6, 11, 3),
    "nominal_output": (0, 0, 0, 1, 3, 36),
    "indicator": (0, 0, 2, 10, 11, 4),
    "inflation": (0, 0, 0, 2, 2, 29),
    "seasonal": (14, 1.3, 3, 6, 4, 0),
}

# Pairs of `period` and `long_period`, in steps. Each series draws one pair uniformly.
SEASONS = {
    "hourly": ((24, 168), (24, 120), (24, 0), (24, 0), (7, 0)),
    "daily": ((5, 260), (7, 365.25), (7, 0), (5, 21)),
    "weekly": ((52.18, 0), (52.18, 4.348), (52.18, 13.04)),
    "monthly": ((12, 0),),
    "quarterly": ((4, 0),),
    "annual": ((1, 0),),
}

# The cross-series parameters of the members of each group type.
RELATIONS = {
    "factor": {
        "loading": normal(0.65, 0.22),
        "dynamic_correlation": lognormal(0.4, 0.5, 0.5),
    },
    "lead_lag": {"loading": normal(0.93, 0.06), "lag": lognormal(1.5, 0.9)},
    "cointegrated": {
        "cointegration": lognormal(1.3, 0.5),
        "cointegration_steps": lognormal(5, 0.9),
    },
    "covariate": {"loading": normal(0.95, 0.06)},
}

PRIOR = {
    "kinds": {name: dict(kind) for name, kind in KINDS.items()},
    "mixture": MIXTURE,
    "seasons": SEASONS,
    "relations": RELATIONS,
    # Weight, minimum size and maximum size. Unrelated groups show that an id implies no relation.
    "groups": {
        "factor": (1.0, 2, 12),
        "lead_lag": (3.0, 2, 3),
        "cointegrated": (2.0, 2, 3),
        "covariate": (4.0, 2, 3),
        "bars": (2.0, 3, 5),
        "unrelated": (1.5, 2, 32),
    },
    "traded_kinds": ("equity", "currency", "commodity", "crypto"),
    # Seasons are slow to learn, so they are oversampled in contexts long enough to identify them.
    "boosted_kinds": ("seasonal",),
    "boost": 3.5,
    "boost_lengths": (48, 14, 105, 24, 8, 2),
    # A context length, then the weight of each frequency: 300 values are never annual.
    "frequency_weights": (
        (16, 2, 13, 5, 27, 25, 28),
        (32, 2, 14, 6, 20, 26, 32),
        (64, 4, 24, 14, 32, 18, 8),
        (128, 4, 28, 13, 43, 12, 0),
        (256, 5, 67, 14, 12, 2, 0),
        (512, 6, 83, 6, 5, 0, 0),
    ),
    # The median number of scored steps at each frequency.
    "median_horizons": (1000, 1000, 78, 40, 20, 16),
    "full_horizon_share": 0.0,
    # Users pass their whole history, so the longest context is often full.
    "full_context_share": 0.6,
}
