"""Synthetic series, and streams of training windows. Nothing here imports JAX."""
