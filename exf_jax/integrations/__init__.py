"""Adapters for sktime, GluonTS and skfolio. Each module needs the extra of the same name."""
