"""The metrics of section 5.2, their confidence intervals, and their aggregation."""
