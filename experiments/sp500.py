"""Forecasts the S&P 500 history that `arch` ships, and draws the forecast over what happened."""

from pathlib import Path

import typer
from arch.data import sp500

import exf_jax
from exf_jax.errors import report_user_errors
from exf_jax.files import write_atomically


def main(model: str | None = None, plot: Path = Path("sp500.png"), horizon: int = 65) -> None:
    """Holds back the last HORIZON days, and forecasts them with MODEL or the bundled model."""
    closes = sp500.load()["Adj Close"]
    forecaster = exf_jax.from_pretrained(model)
    history, actual = closes.iloc[:-horizon], closes.iloc[-horizon:]
    forecast = forecaster.predict(history, horizon)
    low, median, high = forecaster.predict(history, horizon, quantiles=(0.1, 0.5, 0.9))[:, -1]
    print(
        f"S&P 500 on {history.index[-1]:%Y-%m-%d}: {history.iloc[-1]:,.0f}. {horizon} days later: "
        f"median {median:,.0f}, 80% band {low:,.0f} to {high:,.0f}, actual {actual.iloc[-1]:,.0f}."
    )
    recent = history.iloc[-260:]
    figure = exf_jax.fan_chart(
        recent.to_numpy(),
        forecast,
        forecaster.quantiles,
        history_times=recent.index,
        forecast_times=actual.index,
        actual=actual.to_numpy(),
        title="S&P 500",
    )
    with write_atomically(plot, overwrite=True) as temporary_path:
        figure.savefig(temporary_path, dpi=110)
    print(f"Drew {plot}")


if __name__ == "__main__":
    with report_user_errors():
        typer.run(main)
