"""Tables of the effect of pruning."""

from collections.abc import Callable

from ...base.paths import COMPARISON
from ...records.pruning import BlockRemoval, NetworkMetrics
from ..formatting import format_count, format_milliseconds, format_percent, format_point_difference
from ..results import ModelResult
from .table import MACRO_METRIC_HEADINGS, Cell, Row, Table, make_text_cell

Formatter = Callable[[float], str]

SCORE_HEADINGS = {"accuracy": "Accuracy", **MACRO_METRIC_HEADINGS}
COST_COLUMNS: dict[str, tuple[str, Formatter]] = {  # The heading and formatter of each metric.
    "parameters": ("Parameters", format_count),
    "macs": ("MACs", format_count),
    "ms_per_photo": ("Latency", format_milliseconds),
}


def build_pruning_table(results: list[ModelResult]) -> Table:
    rows = [
        _build_pruning_row(result.pruned_from, result) for result in results if result.pruned_from
    ]
    return Table(COMPARISON / "pruning", "Before and after pruning", rows)


def _build_pruning_row(unpruned: ModelResult, pruned: ModelResult) -> Row:
    before, after = unpruned.get_metrics(), pruned.get_metrics()
    block_counts = (
        ", ".join(map(str, result.training.settings["blocks"])) for result in (unpruned, pruned)
    )
    row = {
        "Model": make_text_cell("model", unpruned.name),
        "Removable blocks": make_text_cell("blocks", " → ".join(block_counts)),
    }
    for metric, heading in SCORE_HEADINGS.items():
        change = format_point_difference(after[metric] - before[metric])
        row[heading] = _make_change_cell(
            metric, before[metric], after[metric], format_percent, change
        )
    for metric, (heading, formatter) in COST_COLUMNS.items():
        change = f"{after[metric] / before[metric] - 1:+.0%}"
        row[heading] = _make_change_cell(metric, before[metric], after[metric], formatter, change)
    return row


def build_removed_block_table(results: list[ModelResult]) -> Table:
    rows = [
        _build_removal_row(result.name, before, removal)
        for result in results
        if result.pruning
        for before, removal in result.pruning.list_steps()
    ]
    title = "Effect of each removed block"
    return Table(COMPARISON / "removed-blocks", title, rows, text_column_count=2)


def _build_removal_row(model_name: str, before: NetworkMetrics, removal: BlockRemoval) -> Row:
    after = removal.after
    macs_saved, parameters_saved = before.macs - after.macs, before.parameters - after.parameters
    return {
        "Model": make_text_cell("model", model_name),
        "Block": make_text_cell("block", f"stage {removal.stage}, block {removal.block}"),
        "MACs saved": Cell(format_count(macs_saved), {"macs_saved": macs_saved}),
        "Parameters saved": Cell(
            format_count(parameters_saved), {"parameters_saved": parameters_saved}
        ),
        "Validation accuracy": _make_change_cell(
            "val_accuracy", before.val_accuracy, after.val_accuracy, format_percent
        ),
        "Validation loss": _make_change_cell(
            "val_loss", before.val_loss, after.val_loss, "{:.3f}".format
        ),
    }


def _make_change_cell(
    metric: str, before: float, after: float, formatter: Formatter, subtext: str = ""
) -> Cell:
    csv_values = {f"{metric}_before": before, f"{metric}_after": after}
    return Cell(f"{formatter(before)} → {formatter(after)}", csv_values, subtext)
