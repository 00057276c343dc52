"""Aligns two grayscale images whose brightness, contrast and corners may differ.

Warps are as defined in `alignment`.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from .alignment import blur_image, invert_hessian, warp_image

NOISE_ENERGY = 1.0  # Weaker detail is not amplified by the normalization.
MAX_ITERATIONS = 8
MIN_INITIAL_CORRELATION = 0.35  # A warp below this is not refined.
MIN_CORRELATION_GAIN = 0.01  # Stop when an iteration gains less.
MAX_AXIS_ALIGNED_SINE = 0.04  # Of the angle by which a warp may differ from a multiple of 90°.
# A rotation fills the corners. Even in an expanded canvas, the fill is outside this radius.
UNFILLED_RADIUS = 0.64


class Alignment(NamedTuple):
    warp: np.ndarray
    correlation: float


def normalize_detail(detail: np.ndarray) -> np.ndarray:
    """Equalize the local contrast, so that an outline weighs no more than the texture inside it."""
    return np.asarray(detail / np.sqrt(blur_image(detail * detail, 2) + NOISE_ENERGY))


def compute_overlap(warp: np.ndarray, size: int) -> np.ndarray:
    """Return a 0/1 mask of the query's pixels that are in both images, and in no filled corner."""
    is_rotated = np.abs(warp[:2, :2]).min(1).max() > MAX_AXIS_ALIGNED_SINE
    disk = _build_disk(size, UNFILLED_RADIUS if is_rotated else 1 - 4 / size)
    return intersect_masks(disk, disk, warp)


def intersect_masks(query: np.ndarray, reference: np.ndarray, warp: np.ndarray) -> np.ndarray:
    return np.asarray(query & warp_image(reference, warp, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT))


def maximize_correlation(
    query: np.ndarray, reference: np.ndarray, warp: np.ndarray, mask: np.ndarray
) -> Alignment:
    """Refine `warp` by Gauss-Newton. The images hold normalized detail, compared within `mask`."""
    size, weights = len(query), mask.astype(np.float32).ravel()

    def compute_unit_vector(image: np.ndarray) -> np.ndarray:
        vector = image.ravel() * weights
        return np.asarray(vector / (float(vector @ vector) ** 0.5 + 1e-6))

    target = compute_unit_vector(query)
    aligned = compute_unit_vector(warp_image(reference, warp, cv2.INTER_LINEAR))
    best = Alignment(warp, float(aligned @ target))
    if best.correlation < MIN_INITIAL_CORRELATION:
        return best
    gradients = np.array(
        [cv2.Sobel(query, -1, dx, dy, scale=size / 16).ravel() for dx, dy in ((1, 0), (0, 1))]
    )
    jacobian = ((gradients * weights)[:, None] * _build_coordinate_grid(size)).reshape(6, -1)
    inverse_hessian = invert_hessian(jacobian) * float(query.ravel() @ target)
    update = np.eye(3)
    for _ in range(MAX_ITERATIONS):
        # Only the correlated part of `aligned` responds to the warp, so scale the step up.
        residuals = aligned / max(best.correlation, 0.5) - target
        update[:2] = np.eye(2, 3) - (inverse_hessian @ (jacobian @ residuals)).reshape(2, 3)
        warp = best.warp @ update
        aligned = compute_unit_vector(warp_image(reference, warp, cv2.INTER_LINEAR))
        gain = float(aligned @ target) - best.correlation
        if gain > 0:
            best = Alignment(warp, best.correlation + gain)
        if gain < MIN_CORRELATION_GAIN:
            break
    return best


@cache
def _build_coordinate_grid(size: int) -> np.ndarray:
    """Return homogeneous coordinates (x, y, 1), one column per pixel."""
    y, x = (2 * np.mgrid[:size, :size].reshape(2, -1) + 1) / size - 1
    return np.array([x, y, np.ones_like(x)], np.float32)


@cache
def _build_disk(size: int, radius: float) -> np.ndarray:
    x, y, _ = _build_coordinate_grid(size)
    return np.asarray(np.hypot(x, y) < radius, np.uint8).reshape(size, size)
