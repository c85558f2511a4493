"""Parses files and frames into a `Sheet` of named columns."""
