"""The wider prior: v1 with strong seasons, smooth growth, richer volatility and regressions."""

from data_gen.financial.parameters import Quote
from data_gen.prior import v1
from data_gen.prior.distributions import lognormal, normal

# Volatility factors of days, months and years, and tails that remain after conditioning on them.
MARKET = {
    "differenced": normal(1, 0, 0.07),
    "fast_volatility": lognormal(0.24, 0.3, 0.9),
    "fast_volatility_timescale": lognormal(0.012, 0.6),
    "clustering": lognormal(0.27, 0.3, 0.95),
    "clustering_timescale": lognormal(0.16, 0.6),
    "schedule": lognormal(0.26, 0.35, 0.95),
    "schedule_timescale": lognormal(1.5, 0.8),
    "tail": lognormal(1 / 8.5, 0.35, 0.95),
    "intraday_volatility": lognormal(0.35, 0.4, 0.85),
    "profile_peak": lognormal(3, 0.5, 0.5),
    "overnight": lognormal(0.22, 0.5, 0.75),
    "range_scale": lognormal(0.92, 0.15),
    "range_noise": lognormal(0.22, 0.3),
}

# The drift is that of all listed shares, which is below that of the survivors in a data set.
EQUITY = (
    v1.EQUITY
    | MARKET
    | {
        "volatility": lognormal(0.235, 0.42),
        "drift": normal(0.06, 0.03, 0.95),
        "tail": lognormal(1 / 7.5, 0.35, 0.97),
        "fast_volatility": lognormal(0.28, 0.25, 0.95),
        "leverage": normal(0.6, 0.25, 0.95),
        "skew": normal(-0.04, 0.04, 0.7),
        "jump_rate": lognormal(2.1, 0.6, 0.7),
        "jump_size": lognormal(0.165, 0.4),
        "reversion": lognormal(0.3, 0.6, 0.35),
        "multi_scale": lognormal(0.42, 0.4, 0.45),
    }
)

MACRO = {
    "differenced": normal(1, 0, 0.06),
    "clustering": lognormal(0.48, 0.4, 0.9),
    "schedule": lognormal(0.42, 0.35, 0.95),
    "schedule_timescale": lognormal(5, 0.8),
    "ar": normal(0.25, 0.2, 0.55),
    "outlier_rate": lognormal(0.01, 0.7, 0.15),
    "outlier_size": lognormal(0.9, 0.6),
}

# Sales, arrivals and output of a firm, sector or region: a trend, times or plus a season.
BUSINESS = {
    "quote": normal(Quote.EXPONENTIAL, 0, 0.72),
    "volatility": lognormal(0.06, 0.7),
    "drift": normal(0.055, 0.06, 0.92),
    "drift_timescale": lognormal(14, 0.9, 0.55),
    "averaged": normal(1, 0, 0.3),
    "momentum": lognormal(0.7, 0.7, 0.7),
    "momentum_timescale": lognormal(2.5, 0.9),
    "reversion": lognormal(0.3, 0.9, 0.3),
    "cycle": lognormal(0.8, 0.5, 0.08),
    "cycle_timescale": lognormal(6, 0.4),
    "schedule": lognormal(0.34, 0.4, 0.85),
    "schedule_timescale": lognormal(6, 0.8),
    "tail": lognormal(1 / 6, 0.4, 0.9),
    "shock_rate": lognormal(0.08, 0.6, 0.3),
    "shock_size": lognormal(1.8, 0.6),
    "shock_bias": normal(-0.4),
    "shock_timescale": lognormal(0.7, 0.8),
    "break_rate": lognormal(0.08, 0.6, 0.25),
    "break_drift": lognormal(0.5, 0.6),
    "break_level": lognormal(1.3, 0.8),
    "break_volatility": lognormal(0.2),
    "noise": lognormal(0.8, 0.8, 0.95),
    "noise_ar": normal(0.15, 0.25, 0.4),
    "outlier_rate": lognormal(0.02, 0.7, 0.35),
    "outlier_size": lognormal(1.8, 0.6),
    "profile": lognormal(0.13, 0.85, 0.8),
    "profile_smoothness": normal(0.85, 0.5),
    "profile_sharpness": normal(0.1, 0.5, 0.4),
    "profile_peak": normal(1.5, 3.5, 0.3),
    "profile_drift": lognormal(0.33, 0.55, 0.8),
    "profile_drift_timescale": lognormal(9, 0.7),
    "modulation": lognormal(0.2, 0.5, 0.6),
    "modulation_timescale": lognormal(15, 0.7),
    "long_profile": lognormal(0.35, 0.6, 0.6),
}

# The time unit of the kinds below is one period: a day for hourly data, a week for daily data.
PERIODIC = {
    "period_time": normal(1),
    "custom_period": lognormal(22, 0.9, 0.1),
    "quote": normal(Quote.EXPONENTIAL, 0, 0.65),
    "profile": lognormal(0.2, 0.55),
    "profile_smoothness": normal(2.0, 0.5),
    "profile_sharpness": normal(-0.1, 0.6, 0.6),
    "profile_peak": normal(1, 3, 0.08),
    "profile_drift": lognormal(0.14, 0.6, 0.75),
    "profile_drift_timescale": lognormal(7, 0.9),
    "modulation": lognormal(0.16, 0.55, 0.8),
    "modulation_timescale": lognormal(4, 0.9),
    "long_profile": lognormal(0.5, 0.8, 0.8),
    "weekend_damping": lognormal(0.28, 0.7, 0.75),
    "tail": lognormal(1 / 6, 0.4, 0.9),
    "schedule": lognormal(0.25, 0.5, 0.7),
    "schedule_timescale": lognormal(8, 1),
}

KINDS = {
    **{name: v1.KINDS[name] | MARKET for name in ("bond_fund", "spread")},
    **{name: v1.KINDS[name] for name in ("policy_rate", "peg")},
    **{
        name: v1.KINDS[name] | MACRO for name in ("activity", "price_index", "balance", "indicator")
    },
    "equity": EQUITY,
    # An index diversifies jumps away, and has stronger leverage and clustering than a share.
    "equity_index": EQUITY
    | {
        "volatility": lognormal(0.155, 0.3),
        "drift": normal(0.06, 0.025),
        "leverage": normal(0.85, 0.25),
        "skew": normal(-0.1, 0.05),
        "tail": lognormal(1 / 12, 0.3),
        "clustering": lognormal(0.36, 0.25),
        "clustering_timescale": lognormal(0.13, 0.5),
        "fast_volatility": lognormal(0.21, 0.25),
        "fast_volatility_timescale": lognormal(0.025, 0.5),
        "jump_rate": lognormal(0.7, 0.6, 0.4),
        "jump_size": lognormal(0.13, 0.4),
        "jump_bias": normal(-0.6, 0.2),
        "illiquidity": normal(0),
    },
    "currency": v1.KINDS["currency"]
    | MARKET
    | {
        "clustering": lognormal(0.25, 0.35, 0.95),
        "clustering_timescale": lognormal(0.22, 0.6),
        "fast_volatility": lognormal(0.21, 0.4, 0.9),
        "overnight": lognormal(0.02, 0.8, 0.5),
    },
    "commodity": v1.KINDS["commodity"]
    | MARKET
    | {
        "volatility": lognormal(0.25, 0.4),
        "schedule": lognormal(0.33, 0.35, 0.95),
        "clustering": lognormal(0.34, 0.3, 0.95),
        "clustering_timescale": lognormal(0.17, 0.6),
        "fast_volatility": lognormal(0.21, 0.4, 0.9),
        "leverage": normal(0.15, 0.35),
        "skew": normal(-0.04, 0.06, 0.6),
        "jump_bias": normal(-0.15, 0.2),
        "shock_bias": normal(0.4),
    },
    "crypto": v1.KINDS["crypto"]
    | {key: MARKET[key] for key in ("differenced", "range_scale", "range_noise")}
    | {
        "clustering": lognormal(0.3, 0.3),
        "clustering_timescale": lognormal(0.1, 0.6),
        "fast_volatility": lognormal(0.36, 0.25),
        "fast_volatility_timescale": lognormal(0.012, 0.5),
        "tail": lognormal(1 / 4.5, 0.2),
        "intraday_volatility": lognormal(0.15, 0.4),
        "overnight": normal(0),
    },
    "rate": v1.KINDS["rate"]
    | {key: MARKET[key] for key in ("differenced", "fast_volatility_timescale")}
    | {"fast_volatility": lognormal(0.16, 0.4, 0.8), "tail": lognormal(1 / 8, 0.35, 0.9)},
    "returns": EQUITY | {"differenced": normal(1)},
    "volume": EQUITY | {"quote": normal(Quote.VOLUME), "differenced": normal(0), "tick": normal(0)},
    "nominal_output": v1.KINDS["nominal_output"]
    | {
        "volatility": lognormal(0.06, 0.55),
        "drift": normal(0.062, 0.018),
        "schedule": lognormal(0.42, 0.35, 0.95),
        "schedule_timescale": lognormal(5, 0.8),
    },
    "inflation": v1.KINDS["inflation"]
    | {"clustering": MACRO["clustering"], "schedule": lognormal(0.4, 0.4, 0.9)},
    # Population, real output and capital stocks: the growth rate persists for decades.
    "smooth_growth": v1.COMMON
    | {
        "quote": normal(Quote.EXPONENTIAL, 0, 0.65),
        "differenced": normal(1, 0, 0.04),
        "volatility": lognormal(0.009, 1.0),
        "drift": normal(0.028, 0.022),
        "drift_timescale": lognormal(40, 0.9, 0.4),
        "momentum": lognormal(1.3, 0.8, 0.92),
        "momentum_timescale": lognormal(9, 0.9),
        "ar": normal(0.35, 0.25, 0.55),
        "averaged": normal(1, 0, 0.6),
        "schedule": lognormal(0.35, 0.4, 0.9),
        "schedule_timescale": lognormal(12, 0.7),
        "tail": lognormal(1 / 5, 0.35, 0.95),
        "shock_rate": lognormal(0.06, 0.6, 0.35),
        "shock_size": lognormal(2, 0.6),
        "shock_bias": normal(-0.7),
        "shock_timescale": lognormal(2.5, 0.8),
        "break_rate": lognormal(0.04, 0.6, 0.3),
        "break_drift": lognormal(0.8, 0.6),
        "noise": lognormal(0.25, 0.8, 0.3),
    },
    # Price levels and money stocks under persistent, and sometimes high, inflation.
    "nominal_level": v1.COMMON
    | {
        "volatility": lognormal(0.014, 0.8),
        "drift": lognormal(0.05, 0.65),
        "drift_timescale": lognormal(35, 0.8, 0.35),
        "momentum": lognormal(1.7, 0.5),
        "momentum_timescale": lognormal(4, 0.7),
        "ar": normal(0.4, 0.2, 0.8),
        "averaged": normal(1, 0, 0.7),
        "clustering": lognormal(0.5, 0.4),
        "clustering_timescale": lognormal(2.5, 0.6),
        "leverage": normal(-0.6, 0.3),
        "skew": normal(0.2, 0.15),
        "tail": lognormal(1 / 4.5, 0.3),
        "schedule": lognormal(0.4, 0.4),
        "schedule_timescale": lognormal(10, 0.6),
        "regime_rate": lognormal(0.04, 0.5, 0.5),
        "regime_timescale": lognormal(4, 0.6),
        "regime_drift": lognormal(4, 0.6),
        "regime_volatility": normal(0.7, 0.2),
        "season": lognormal(0.3, 0.7, 0.4),
    },
    "business": BUSINESS,
    # Electricity, gas, water and traffic: a daily shape on a smooth, weather-driven level.
    "load": PERIODIC
    | {
        "volatility": lognormal(0.032, 0.65),
        "reversion": lognormal(0.3, 0.8),
        "ar": normal(0.55, 0.25, 0.8),
        "momentum": lognormal(1.1, 0.7, 0.85),
        "momentum_timescale": lognormal(0.5, 0.9),
        "drift": normal(0, 0.002, 0.4),
        "noise": lognormal(0.15, 1.0, 0.7),
        "outlier_rate": lognormal(0.003, 0.8, 0.15),
        "outlier_size": lognormal(3, 0.6),
        "censoring": normal(0.25, 0.25, 0.06),
    },
    "power_price": PERIODIC
    | {
        "profile": lognormal(0.17, 0.55),
        "profile_smoothness": normal(1.35, 0.35),
        "profile_drift": lognormal(0.35, 0.4, 0.95),
        "modulation": lognormal(0.33, 0.4, 0.95),
        "modulation_timescale": lognormal(2, 0.8),
        "long_profile": lognormal(0.8, 0.5, 0.9),
        "volatility": lognormal(0.17, 0.6),
        "reversion": lognormal(2, 0.6),
        "ar": normal(0.2, 0.2, 0.6),
        "momentum": lognormal(0.8, 0.5, 0.95),
        "momentum_timescale": lognormal(5, 0.9),
        "tail": lognormal(1 / 4, 0.25),
        "clustering": lognormal(0.5, 0.4, 0.8),
        "clustering_timescale": lognormal(0.7, 0.8),
        "shock_rate": lognormal(0.15, 0.8, 0.75),
        "shock_size": lognormal(1.8, 0.5),
        "shock_bias": normal(0.4, 0.5),
        "shock_timescale": lognormal(0.09, 0.6),
    },
    # Trading volume, price ranges, visits and orders: noise is as large as the season.
    "traffic": PERIODIC
    | {
        "quote": normal(Quote.EXPONENTIAL, 0, 0.9),
        "level": normal(4, 2),
        "tick": normal(1, 0, 0.3),
        "profile": lognormal(0.42, 0.5),
        "profile_smoothness": normal(1.35, 0.45),
        "profile_peak": lognormal(4, 0.5, 0.3),
        "volatility": lognormal(0.15, 0.6),
        "reversion": lognormal(0.4, 1.0),
        "noise": lognormal(1.9, 0.5),
        "noise_ar": normal(0.4, 0.2, 0.85),
        "drift": normal(0, 0.004, 0.3),
        "outlier_rate": lognormal(0.012, 0.7, 0.6),
        "outlier_size": lognormal(3, 0.4),
        "outlier_bias": normal(0.5, 0.4),
        "break_rate": lognormal(0.02, 0.7, 0.15),
        "break_level": lognormal(2, 0.6),
        "censoring": normal(0.2, 0.2, 0.08),
    },
    # A stable cycle of any period, with little noise.
    "clean_cycle": PERIODIC
    | {
        "custom_period": lognormal(22, 0.95, 0.25),
        "profile_smoothness": normal(1.8, 0.7),
        "profile_drift": lognormal(0.06, 0.8, 0.35),
        "profile_drift_timescale": lognormal(20, 0.8),
        "modulation": lognormal(0.08, 0.8, 0.4),
        "modulation_timescale": lognormal(15, 0.9),
        "long_profile": lognormal(0.45, 0.8, 0.65),
        "weekend_damping": lognormal(0.2, 0.8, 0.45),
        "volatility": lognormal(0.0045, 1.1),
        "reversion": lognormal(0.2, 1.2, 0.6),
        "momentum": lognormal(0.5, 0.8, 0.4),
        "momentum_timescale": lognormal(4, 1),
        "drift": normal(0, 0.005, 0.45),
        "noise": lognormal(1.3, 0.9, 0.95),
        "noise_ar": normal(0.5, 0.3, 0.5),
        "censoring": normal(0.2, 0.3, 0.05),
    },
    # A regime-switching Ornstein-Uhlenbeck process, on any timescale.
    "switching": {
        "period_time": normal(1),
        "custom_period": lognormal(20, 0.9),
        "quote": normal(Quote.EXPONENTIAL, 0, 0.4),
        "reversion": lognormal(3, 0.8),
        "tail": lognormal(1 / 7, 0.5, 0.7),
        "regime_rate": lognormal(0.25, 0.7, 0.8),
        "regime_timescale": lognormal(3, 0.7),
        "regime_drift": normal(0, 5),
        "regime_volatility": normal(0.3, 0.5),
        "break_rate": lognormal(0.12, 0.7, 0.4),
        "break_level": lognormal(1, 0.6),
        "break_volatility": lognormal(0.3),
        "drift": normal(0, 0.03, 0.3),
        "noise": lognormal(0.2, 0.9, 0.4),
    },
    # The textbook cases: an arithmetic random walk, and a linear trend with noise.
    "random_walk": {
        "period_time": normal(1),
        "custom_period": normal(4),
        "drift": normal(0, 0.12, 0.25),
        "tail": lognormal(1 / 8, 0.5, 0.4),
    },
    "linear_trend": {
        "period_time": normal(1),
        "custom_period": normal(4),
        "volatility": lognormal(0.03, 1.1),
        "drift": normal(0.1, 0.1),
        "noise": lognormal(2, 1.1, 0.85),
        "noise_ar": normal(0.4, 0.3, 0.4),
    },
}

MIXTURE = {
    "equity": (7, 32, 26, 5, 3, 3),
    "equity_index": (4, 11, 9, 2.5, 1.5, 1.5),
    "currency": (7, 15, 11, 4, 3, 2),
    "commodity": (3, 13, 12, 17, 4, 4),
    "crypto": (5, 6, 3, 0.5, 0, 0),
    "bond_fund": (0, 3.5, 3, 1, 1, 0.5),
    "rate": (0.5, 8, 7, 7, 6, 3),
    "policy_rate": (0, 0.6, 0.6, 0.7, 0.5, 0),
    "peg": (0.3, 1.2, 1, 0.5, 0.5, 0.3),
    "spread": (1, 1.8, 3, 3, 4, 1.5),
    "returns": (1, 2, 2, 1, 0.5, 0.5),
    "volume": (1, 2, 1.5, 0.3, 0, 0),
    "activity": (0, 0, 1.5, 16, 24, 7),
    "price_index": (0, 0, 0.5, 9, 12, 3),
    "balance": (0, 0.5, 2, 6, 10, 3),
    "nominal_output": (0, 0, 0, 1, 3, 25),
    "indicator": (0, 0, 2, 10, 10, 4),
    "inflation": (0, 0, 0, 2, 2, 20),
    "smooth_growth": (0, 0.2, 0.7, 3, 5, 13),
    "nominal_level": (0, 0, 0.2, 3, 4, 7),
    "business": (0, 0.15, 3.5, 6, 6, 3.5),
    "load": (6.5, 0.4, 0.5, 0.15, 0.1, 0),
    "power_price": (3.5, 0.15, 0, 0, 0, 0),
    "traffic": (4, 0.55, 0.35, 0.25, 0.1, 0),
    "clean_cycle": (5, 0.35, 0.6, 0.3, 0.2, 0),
    "switching": (3, 1, 1.2, 0.7, 0.6, 0.6),
    "random_walk": (1.5, 1.5, 1.5, 1, 1, 1),
    "linear_trend": (0.7, 0.4, 0.7, 0.6, 0.7, 1),
}

# "hourly" includes every intraday step: 30, 15, 10 and 5 minutes, over a day or a session.
HOURLY_SEASONS = (
    *[(24, 168)] * 14,
    *[(24, 120), (24, 0), (48, 336)] * 2,
    *[(48, 0), (96, 672), (144, 0), (288, 0), (168, 0), (12, 84), (23, 115)],
    *[(7, 35), (8, 0), (13, 0), (17, 0), (26, 0), (39, 0), (78, 0)],
)

PRIOR = v1.PRIOR | {
    "kinds": {name: dict(KINDS[name]) for name in MIXTURE},
    "mixture": MIXTURE,
    "seasons": v1.SEASONS
    | {
        "hourly": HOURLY_SEASONS,
        "daily": ((7, 365.25), (7, 365.25), (7, 0), (7, 30.44), (5, 260), (5, 21), (5, 0)),
        "weekly": ((52.18, 0), (52.18, 0), (52, 0), (52, 0), (52.18, 4.348), (52, 13)),
    },
    "relations": {name: v1.RELATIONS[name] for name in ("factor", "lead_lag", "cointegrated")}
    | {
        # A quarter of the drivers have no effect.
        "regression": {
            "effect": lognormal(1.2, 0.85, 0.75),
            "lag": lognormal(1.5, 0.8, 0.2),
            "event_rate": lognormal(0.13, 0.6, 0.22),
            "event_steps": lognormal(1.5, 0.9),
        },
    },
    "groups": {
        "factor": (1.2, 2, 12),
        "lead_lag": (1.0, 2, 3),
        "cointegrated": (0.7, 2, 3),
        "regression": (7.0, 2, 4),
        "bars": (3.0, 3, 5),
        "unrelated": (1.0, 2, 32),
    },
    "traded_kinds": ("equity", "equity_index", "currency", "commodity", "crypto"),
    "boosted_kinds": ("business", "load", "power_price", "traffic", "clean_cycle"),
    "boost": 8.0,
    "boost_lengths": (48, 21, 105, 24, 12, 13),
    "frequency_weights": (
        (16, 2, 12, 5, 27, 26, 28),
        (32, 2, 11, 5, 21, 28, 33),
        (64, 5, 17, 10, 34, 26, 8),
        (128, 9, 20, 11, 43, 17, 0),
        (256, 20, 43, 13, 22, 2, 0),
        (512, 29, 52, 9, 10, 0, 0),
    ),
    # Without these windows, the far horizons of slow series would be untrained.
    "full_horizon_share": 0.25,
}
