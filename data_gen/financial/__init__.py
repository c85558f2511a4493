"""The financial generator of the report's section 5.1: one module per family of Table 4."""
