"""A table is built once, then shown on the page and saved as CSV and LaTeX."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...io.csv_writer import save_csv
from ...records.scores import Estimate, format_caveats
from ..formatting import MISSING_VALUE, format_percent

MACRO_METRIC_HEADINGS = {
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "macro_f1": "Macro F1",
}
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
    | {"[": "{[}", "*": "{*}"}  # At the start of a row, either would be an argument of `\\`.
    | {"±": r"$\pm$", "×": r"$\times$", "→": r"$\to$", "–": "--", "²": "$^2$"}
    | {"\N{GREEK SMALL LETTER SIGMA}": r"$\sigma$"}
)


@dataclass(frozen=True)
class Cell:
    text: str
    csv_values: Mapping[str, object] = field(default_factory=dict)  # Unrounded, keyed by column.
    subtext: str = ""  # Shown in small type below `text`.
    badge: str = ""  # Highlighted after `text`.


Row = dict[str, Cell]  # Keyed by column heading. The first cell is the row header.


@dataclass(frozen=True)
class Table:
    path_stem: Path  # The output path without a suffix.
    title: str
    rows: list[Row]
    footer: Row | None = None
    text_column_count: int = 1  # The leading, left-aligned columns. The others are numeric.

    def save(self, score_tags: dict[str, str]) -> None:
        """Write the CSV and LaTeX files.

        `score_tags` become the last CSV columns, except where a cell sets the same column, and
        their caveats are appended to the LaTeX caption.
        """
        rows = [*self.rows, self.footer] if self.footer else self.rows
        csv_rows = [
            {column: value for cell in row.values() for column, value in cell.csv_values.items()}
            for row in rows
        ]
        defaults = dict.fromkeys(column for row in csv_rows for column in row) | score_tags
        save_csv(self.path_stem.with_suffix(".csv"), [defaults | row for row in csv_rows])
        latex = self._render_latex(rows, self.title + format_caveats(score_tags))
        self.path_stem.with_suffix(".tex").write_bytes(latex.encode())

    def _render_latex(self, rows: list[Row], caption: str) -> str:
        headings = [Cell(heading) for heading in rows[0]]
        alignment = "l" * self.text_column_count + "r" * (len(headings) - self.text_column_count)
        lines = [
            r"% Needs \usepackage{booktabs,adjustbox}",
            r"\begin{table}",
            rf"\caption{{{caption.translate(LATEX_ESCAPES)}}}",
            r"\centering\begin{adjustbox}{max totalsize={\linewidth}{0.9\textheight}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            _render_latex_row(headings),
            r"\midrule",
            *(_render_latex_row(row.values()) for row in rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{adjustbox}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _render_latex_row(cells: Iterable[Cell]) -> str:
    return " & ".join(map(_render_latex_cell, cells)) + r" \\"


def _render_latex_cell(cell: Cell) -> str:
    latex = (f"{cell.text} ({cell.badge})" if cell.badge else cell.text).translate(LATEX_ESCAPES)
    if cell.subtext:
        latex += rf" {{\scriptsize ({cell.subtext.translate(LATEX_ESCAPES)})}}"
    return latex


def make_text_cell(column: str, value: str) -> Cell:
    return Cell(value, {column: value})


def make_number_cell(column: str, value: float | None, format_spec: str = ",") -> Cell:
    return Cell(_format_number(value, format_spec), {column: value})


def make_percent_cell(column: str, estimate: Estimate) -> Cell:
    """Show `estimate` as a percentage, with its confidence interval as the subtext."""
    interval = _format_interval(estimate, 100, ".1f")
    return Cell(format_percent(estimate.value), estimate.to_dict(column), interval)


def make_decimal_cell(column: str, estimate: Estimate) -> Cell:
    """Show `estimate` to three decimals, with its confidence interval as the subtext."""
    interval = _format_interval(estimate, 1, ".2f")
    return Cell(_format_number(estimate.value, ".3f"), estimate.to_dict(column), interval)


def _format_number(value: float | None, format_spec: str) -> str:
    return MISSING_VALUE if value is None else format(value, format_spec)


def _format_interval(estimate: Estimate, multiplier: int, format_spec: str) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"{multiplier * estimate.low:{format_spec}} – {multiplier * estimate.high:{format_spec}}"
