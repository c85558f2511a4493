"""The checkpoint format, and exports to PyTorch, ONNX and StableHLO.

Forecasting imports `checkpoint`, `hub` and `training_checkpoint`, and the other modules import
forecasting. This file therefore imports nothing.
"""
