"""The figures of the report, rendered as SVG."""
