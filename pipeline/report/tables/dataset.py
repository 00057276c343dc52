"""Tables that describe the project's data set and the external test sets."""

import numpy as np

from ...base.paths import COMPARISON
from ...records.split import Split
from ...records.split_summary import BackgroundBias, SplitSummary
from ...records.transfer_set import TransferSet
from ..formatting import MISSING_VALUE, format_integer, format_percent, format_quantity
from ..results import ModelResult
from .table import Cell, Row, Table, make_number_cell, make_percent_cell, make_text_cell

SPLIT_HEADINGS = {"train": "Training photos", "val": "Validation photos", "test": "Test photos"}
BORDER_HEADING = "Recall from border pixels"
TRANSFER_HEADINGS = ("Model", "Test split", "External test set", "External, shared classes only")


def build_image_count_table(split: Split, summary: SplitSummary) -> Table:
    labels, split_names = np.array(split.labels), np.array(split.split_names)
    leaves, groups = np.array(summary.leaves), np.array(split.groups)

    def build_count_cells(class_mask: np.ndarray) -> Row:
        cells = {}
        for split_name, heading in SPLIT_HEADINGS.items():
            mask = class_mask & (split_names == split_name)
            image_count = int(mask.sum())
            leaf_count, group_count = len(set(leaves[mask])), len(set(groups[mask]))
            csv_values = {
                f"{split_name}_photos": image_count,
                f"{split_name}_leaves": leaf_count,
                f"{split_name}_groups": group_count,
            }
            leaf_text = format_quantity(leaf_count, "leaf", "leaves")
            group_text = format_quantity(group_count, "group")
            subtext = f"{leaf_text}, {group_text}" if split.by == "leaf" else ""
            cells[heading] = Cell(format_integer(image_count), csv_values, subtext)
        return cells

    rows = [
        {
            "Class": make_text_cell("class", name),
            **build_count_cells(labels == label),
            BORDER_HEADING: _make_border_cell(summary.background, name),
        }
        for label, name in enumerate(split.classes)
    ]
    footer = {
        "Class": make_text_cell("class", "All"),
        **build_count_cells(np.ones(len(labels), bool)),
        BORDER_HEADING: make_number_cell("border_recall", summary.background.accuracy, ".1%"),
    }
    return Table(COMPARISON / "photos", "Photos by class and split", rows, footer)


def _make_border_cell(background: BackgroundBias, class_name: str) -> Cell:
    recall, precision = background.recall.get(class_name), background.precision.get(class_name)
    return Cell(
        format_percent(recall),
        {"border_recall": recall, "border_precision": precision},
        subtext=f"precision {format_percent(precision)}",
        badge="biased" if class_name in background.biased_classes else "",
    )


def build_transfer_score_table(
    name: str, transfer_set: TransferSet, results: list[ModelResult]
) -> Table:
    rows = [
        _build_transfer_row(
            make_text_cell("model", result.name),
            make_percent_cell("own_accuracy", result.evaluation.overall["accuracy"]),
            make_percent_cell("accuracy", result.transfer[name].accuracy),
            make_percent_cell("among_shared", result.transfer[name].shared_class_accuracy),
        )
        for result in results
    ]
    baseline = transfer_set.compute_majority_baseline()
    footer = _build_transfer_row(
        # The CSV value is a stable row key for users' scripts.
        Cell("Majority-class baseline", {"model": "Always the commonest class"}),
        Cell(""),
        make_number_cell("accuracy", baseline, ".1%"),
        make_number_cell("among_shared", baseline, ".1%"),
    )
    title = f"Accuracy on {transfer_set.origin.name}"
    return Table(COMPARISON / f"transfer_{name}", title, rows, footer)


def _build_transfer_row(*cells: Cell) -> Row:
    return dict(zip(TRANSFER_HEADINGS, cells, strict=True))


def build_class_mapping_table(name: str, transfer_set: TransferSet) -> Table:
    class_pairs = [
        *transfer_set.class_mapping.items(),
        *((external, MISSING_VALUE) for external in transfer_set.external_only_classes),
        *((MISSING_VALUE, project) for project in transfer_set.project_only_classes),
    ]
    rows = [
        {
            "External class": make_text_cell("theirs", external_class),
            "Project class": make_text_cell("ours", project_class),
        }
        for external_class, project_class in class_pairs
    ]
    title = (
        f"Classes: {len(transfer_set.class_mapping)} shared, "
        f"{len(transfer_set.external_only_classes)} only in the external test set, "
        f"{len(transfer_set.project_only_classes)} only in the project"
    )
    return Table(COMPARISON / f"classes_{name}", title, rows, text_column_count=2)
