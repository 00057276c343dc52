"""Figures of a study's validation curves."""

from functools import partial
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes

from ...records.study import StudyRecord
from .style import add_legend, create_axes, format_epoch_axes, get_series_style, render_svg

MAX_LINEAR_SCALE_LOSS = 10


def render_study_figures(name: str, study: StudyRecord) -> dict[str, str]:
    """Return SVG text, keyed by file stem."""
    return {
        f"validation-{metric}": render_svg(
            partial(_plot_validation_curves, study, metric), name, study.get_score_tags()
        )
        for metric in ("accuracy", "loss")
    }


def _plot_validation_curves(study: StudyRecord, metric: str) -> Axes:
    axes = create_axes(3.2, 2.6)
    for index, case in enumerate(study.cases):
        histories = [result.training.history for result in case.seed_results if result.training]
        # Seeds may stop at different epochs, so average over those that reached each epoch.
        means = [
            np.mean([getattr(epoch, f"val_{metric}") for epoch in epochs if epoch])
            for epochs in zip_longest(*histories)
        ]
        marker_step = max(len(means) // 10, 1)
        axes.plot(range(1, len(means) + 1), means, markevery=marker_step, **get_series_style(index))
    _, y_max = axes.get_ylim()
    if metric == "loss" and y_max > MAX_LINEAR_SCALE_LOSS:
        axes.set_yscale("log")  # On a linear scale, one outlier would flatten the other curves.
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    axes.set_title(f"Validation {metric}")
    format_epoch_axes(axes, metric)
    labels = [
        case.label if case.list_finished() else f"{case.label} (diverged)" for case in study.cases
    ]
    return add_legend(axes, labels)
