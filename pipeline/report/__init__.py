"""Presents the stored results as an HTML page, tables and figures, and recommends a model."""
