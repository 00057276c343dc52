"""Reliability bins and the expected calibration error, which compare confidence with accuracy."""

from typing import NamedTuple

import numpy as np

BIN_COUNT = 15


class ReliabilityBin(NamedTuple):
    mean_confidence: float
    accuracy: float
    image_count: int


def compute_reliability_bins(confidences: np.ndarray, correct: np.ndarray) -> list[ReliabilityBin]:
    """Partition `confidences` into BIN_COUNT bins of equal width, and return the non-empty ones."""
    bin_indices = np.minimum((confidences * BIN_COUNT).astype(int), BIN_COUNT - 1)
    masks = (bin_indices == bin_index for bin_index in np.unique(bin_indices))
    return [
        ReliabilityBin(
            float(confidences[mask].mean()), float(correct[mask].mean()), int(mask.sum())
        )
        for mask in masks
    ]


def compute_calibration_error(confidences: np.ndarray, correct: np.ndarray) -> float:
    """Return the expected calibration error (Guo et al. 2017)."""
    weighted_errors = (
        abs(mean_confidence - accuracy) * image_count
        for mean_confidence, accuracy, image_count in compute_reliability_bins(confidences, correct)
    )
    return sum(weighted_errors) / len(correct)
