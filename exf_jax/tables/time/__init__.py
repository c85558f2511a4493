"""Parses dates and time zones, infers schedules, and extends them into the future."""
