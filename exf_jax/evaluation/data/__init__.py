"""Evaluation data: panels, and the windows that are sampled from them."""
