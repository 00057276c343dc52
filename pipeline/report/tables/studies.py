"""The table of a study's cases."""

from dataclasses import asdict

from ...base.paths import STUDY_REPORTS
from ...records.study import CaseResult, StudyRecord
from ..formatting import (
    MISSING_VALUE,
    format_count,
    format_duration,
    format_integer,
    format_milliseconds,
)
from .table import MACRO_METRIC_HEADINGS, Cell, Row, Table, make_number_cell

METRIC_PREFIXES = {"Training": "best_train_", "Validation": "best_val_", "Test": ""}
COST_HEADINGS = ("Parameters", "MACs", "Latency", "Training time")


def build_study_table(name: str, study: StudyRecord, project_split_by: str) -> Table:
    """Return one row per case. A case gets a badge if it is not split by `project_split_by`."""
    rows = [_build_case_row(case, project_split_by) for case in study.cases]
    return Table(STUDY_REPORTS / name / "cases", f"{name}, based on {study.base}", rows)


def _build_case_row(case: CaseResult, project_split_by: str) -> Row:
    seed_count = len(case.seed_results)
    diverged_count = seed_count - len(case.list_finished())
    row = {
        "Case": Cell(
            case.label,
            {"case": case.label, "split_by": case.split_by},
            badge=f"split by {case.split_by}" if case.split_by != project_split_by else "",
        ),
        "Seeds": Cell(
            str(seed_count),
            {"seeds": seed_count, "diverged": diverged_count},
            f"{diverged_count} diverged" if diverged_count else "",
        ),
    }
    for split_title, prefix in METRIC_PREFIXES.items():
        accuracy = _make_mean_cell(case, f"{prefix}accuracy")
        loss = _make_mean_cell(case, f"{prefix}loss", as_percent=False)
        row[f"{split_title} accuracy"] = Cell(
            accuracy.text, {**accuracy.csv_values, **loss.csv_values}, f"loss {loss.text}"
        )
    for metric, heading in MACRO_METRIC_HEADINGS.items():
        row[heading] = _make_mean_cell(case, metric)
    return row | _build_cost_cells(case)


def _build_cost_cells(case: CaseResult) -> Row:
    seconds = case.compute_mean_and_std("train_seconds").mean
    if case.cost is None or seconds is None:
        return dict.fromkeys(COST_HEADINGS, Cell(MISSING_VALUE))
    cells = (
        Cell(format_integer(case.cost.parameters), asdict(case.cost)),  # Sets all cost columns.
        Cell(format_count(case.cost.macs)),
        Cell(format_milliseconds(case.cost.ms_per_photo)),
        Cell(format_duration(seconds), {"train_seconds": seconds}),
    )
    return dict(zip(COST_HEADINGS, cells, strict=True))


def _make_mean_cell(case: CaseResult, metric: str, *, as_percent: bool = True) -> Cell:
    """Show the mean of `metric` over the finished seeds, and its standard deviation if defined."""
    mean, std = case.compute_mean_and_std(metric)
    text = make_number_cell(metric, mean, ".1%" if as_percent else ".3f").text
    if std is not None:
        text += f" ± {100 * std:.1f}" if as_percent else f" ± {std:.3f}"
    return Cell(text, {metric: mean, f"{metric}_std": std})
