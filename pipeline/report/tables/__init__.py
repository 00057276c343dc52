"""The tables of the report, each shown on the page and saved as CSV and LaTeX."""
