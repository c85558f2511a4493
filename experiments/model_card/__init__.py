"""Computes the tables of the model card."""
