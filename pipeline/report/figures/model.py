"""Figures of one model's training history and test predictions."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ...evaluation.calibration import compute_reliability_bins
from ..results import ModelResult
from .style import (
    COLORS,
    add_legend,
    create_axes,
    format_epoch_axes,
    get_series_style,
    render_svg,
    truncate_middle,
)

LINE_STYLES = ("-", "--", "-.", ":")
MAX_CLASS_NAME_LENGTH = 50


def render_model_figures(result: ModelResult) -> dict[str, str]:
    """Return SVG text, keyed by file stem."""
    plots: dict[str, Callable[[ModelResult], Axes]] = {
        "training-accuracy": partial(_plot_training_curves, metric="accuracy"),
        "training-loss": partial(_plot_training_curves, metric="loss"),
        "reliability": _plot_reliability_diagram,
        "roc": partial(_plot_threshold_curves, curve_name="roc"),
        "precision-recall": partial(_plot_threshold_curves, curve_name="precision_recall"),
        "accuracy-and-share-answered": _plot_accuracy_vs_coverage,
        "confusion-matrix": _plot_confusion_matrix,
        "t-sne": _plot_embedding,
    }
    return {
        name: render_svg(partial(plot, result), result.name, result.get_score_tags())
        for name, plot in plots.items()
    }


def _plot_training_curves(result: ModelResult, metric: str) -> Axes:
    axes, history = create_axes(), result.training.history
    for split_name, line_format, color in (("train", ".--", COLORS[0]), ("val", ".-", COLORS[1])):
        values = [getattr(epoch, f"{split_name}_{metric}") for epoch in history]
        axes.plot([epoch.epoch for epoch in history], values, line_format, color=color)
    axes.axvline(result.training.best_epoch, color="#999", linewidth=0.8)
    axes.set_title(metric.capitalize())
    format_epoch_axes(axes, metric)
    return add_legend(axes, ["training", "validation", "best epoch"])


def _plot_reliability_diagram(result: ModelResult) -> Axes:
    axes, evaluation = create_axes(), result.evaluation
    confidences, accuracies, image_counts = np.transpose(
        compute_reliability_bins(np.array(evaluation.confidences), evaluation.correct)
    )
    marker_sizes = 8 + 120 * np.sqrt(image_counts / image_counts.sum())
    axes.plot([0, 1], [0, 1], "--", color="#999", linewidth=0.8)
    axes.scatter(confidences, accuracies, marker_sizes, COLORS[0], clip_on=False)
    _format_percent_axes(
        axes,
        title=f"Calibration error: {evaluation.float32.calibration_error:.1%}",
        x_label="Confidence (larger dots have more photos)",
    )
    return add_legend(axes, ["perfect calibration"])


def _plot_accuracy_vs_coverage(result: ModelResult) -> Axes:
    axes, evaluation = create_axes(), result.evaluation
    correct = evaluation.correct[np.argsort(np.negative(evaluation.confidences), kind="stable")]
    image_count = len(correct)
    accepted_counts = np.unique(np.linspace(image_count / 20, image_count, 96).astype(int).clip(1))
    accuracies = correct.cumsum()[accepted_counts - 1] / accepted_counts
    axes.plot(accepted_counts / image_count, accuracies, color=COLORS[0])
    operating_point = np.array(
        [evaluation.float32.coverage, evaluation.float32.selective_accuracy.value], float
    )
    axes.plot(*operating_point, "D", color=COLORS[1])
    _format_percent_axes(axes, title="Selective accuracy", x_label="Coverage of the test photos")
    return add_legend(axes, ["confidence threshold", "exported abstention rule"])


def _format_percent_axes(axes: Axes, title: str, x_label: str) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.set(title=title, xlabel=x_label, ylabel="Accuracy")


def _plot_threshold_curves(result: ModelResult, curve_name: str) -> Axes:
    """Plot the `ClassScores` field `curve_name` of each tested class.

    Only the classes with the lowest average precision get a color and a legend entry.
    """
    axes, classes = create_axes(), result.evaluation.classes
    class_names = [name for name, class_scores in classes.items() if class_scores.roc]
    class_names.sort(key=lambda name: classes[name].scores["average_precision"].value or 0)
    for rank, name in enumerate(class_names):
        is_highlighted = rank < len(COLORS)
        axes.plot(
            *np.transpose(getattr(classes[name], curve_name)),
            LINE_STYLES[rank % len(LINE_STYLES)] if is_highlighted else "-",
            color=COLORS[rank] if is_highlighted else "#ccc",
            linewidth=1.3 if is_highlighted else 0.6,
            zorder=3 if is_highlighted else 2,
            drawstyle="default" if curve_name == "roc" else "steps-post",
        )
    if curve_name == "roc":
        axes.set(title="ROC", xlabel="False positive rate", ylabel="True positive rate")
    else:
        axes.set(title="Precision and recall", xlabel="Recall", ylabel="Precision")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    legend_title = "Lowest average precision" if len(class_names) > len(COLORS) else None
    return add_legend(axes, class_names[: len(COLORS)], legend_title)


def _plot_confusion_matrix(result: ModelResult) -> Axes:
    class_names = list(result.evaluation.classes)
    num_classes = len(class_names)
    counts = np.zeros((num_classes, num_classes), int)
    np.add.at(counts, (result.evaluation.labels, result.evaluation.predictions), 1)
    row_fractions = counts / counts.sum(1, keepdims=True).clip(1)
    size_inches = max(2.2, 0.19 * num_classes)
    axes = create_axes(size_inches, size_inches)
    axes.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    for label, prediction in np.argwhere(counts).tolist():
        color = "white" if row_fractions[label, prediction] > 0.55 else "black"
        text = str(counts[label, prediction])
        axes.text(
            prediction, label, text, ha="center", va="center", color=color, size=7, in_layout=False
        )
    axes.set_xticks(range(num_classes), map(str, range(1, num_classes + 1)), size=7)
    row_labels = [
        f"{truncate_middle(name, MAX_CLASS_NAME_LENGTH)}  {class_number}"
        for class_number, name in enumerate(class_names, 1)
    ]
    axes.set_yticks(range(num_classes), row_labels, size=8)
    axes.set(title="Test photos by true class", xlabel="Predicted class")
    return axes


def _plot_embedding(result: ModelResult) -> Axes:
    class_names = list(result.evaluation.classes)
    size_inches = 2.8 if len(class_names) <= 12 else 6
    axes = create_axes(size_inches, size_inches)
    embedding = np.array(result.evaluation.embedding).reshape(-1, 3)
    points, point_labels = embedding[:, :2], embedding[:, 2]
    labels = np.unique(point_labels).astype(int)
    for label in labels:
        class_points = points[point_labels == label]
        style = get_series_style(label)
        axes.plot(*class_points.T, linestyle="", alpha=0.7, markeredgewidth=0, **style)
        # Put the class number on the point that is nearest to the class median.
        distances = np.abs(class_points - np.median(class_points, axis=0)).sum(1)
        anchor = class_points[distances.argmin()]
        axes.annotate(str(label + 1), anchor, (3, 3), textcoords="offset points", weight="bold")
    legend = [
        f"{label + 1}  {truncate_middle(class_names[label], MAX_CLASS_NAME_LENGTH)}"
        for label in labels
    ]
    axes.legend(axes.lines, legend, loc="upper left", bbox_to_anchor=(1, 1), labelspacing=0.25)
    axes.set(title="t-SNE of the test photos' features", xticks=[], yticks=[])
    return axes
