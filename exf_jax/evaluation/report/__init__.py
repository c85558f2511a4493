"""Renders `Results` as text, Markdown, CSV and HTML (sections 5.4 and 5.5)."""
