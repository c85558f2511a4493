"""Forecasts of tables: `predict_df`, and the computation behind `exf forecast`."""
