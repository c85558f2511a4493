"""Assigns each column of a `Sheet` its role: time, id, value or metadata."""
