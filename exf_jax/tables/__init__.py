"""Reads users' files and frames into series with calendars."""

from exf_jax.tables.multi_file import expand_sources
from exf_jax.tables.parsing.number_parser import parse_numbers
from exf_jax.tables.parsing.sources import TABLE_SUFFIXES, Source, read_rows
from exf_jax.tables.reader import load_table, read_table
from exf_jax.tables.table import SIGNED_KINDS, Series, Table, merge_timestamps
from exf_jax.tables.time.timeline import Timeline, parse_time_like, resolve_last_timestamp
from exf_jax.tables.time.zones import to_wall_clock

__all__ = [
    "SIGNED_KINDS", "TABLE_SUFFIXES", "Series", "Source", "Table", "Timeline", "expand_sources",
    "load_table", "merge_timestamps", "parse_numbers", "parse_time_like", "read_rows",
    "read_table", "resolve_last_timestamp", "to_wall_clock",
]  # fmt: skip
