"""Affine image alignment, which distinguishes a duplicate from a merely similar image.

A warp is a 3x3 affine matrix that maps coordinates in the query image to coordinates in the
reference image. Both range from -1 to 1.
"""

from functools import cache

import cv2
import numpy as np

from .thumbnails import apply_orientation, resize_square

DETAIL_SIZE_PIXELS = 64  # The resolution at which fine detail is compared.
MAX_ITERATIONS = 5  # Of Gauss-Newton, at each resolution.
MAX_RESIDUAL_LEVELS = 40  # At any pixel after alignment. This rejects most non-duplicates.
CONVERGENCE_RATIO = 0.8  # Stop when an iteration leaves this fraction of the squared error.
MIN_OVERLAP_FRACTION = 0.65
MIN_DETAIL_CORRELATION = 0.94  # Over the entire overlap.
MAX_PATCH_MISMATCH = 0.5  # Of fine detail in any patch: 0 is identical, 1 is uncorrelated.
MAX_COLOR_DIFFERENCE_LEVELS = 20  # At any pixel, so that one additional lesion exceeds it.
COMPRESSION_NOISE_ENERGY = 2.0  # Of the detail that lossy compression adds or removes.


def compute_crop_warp(vertical_margins: np.ndarray, horizontal_margins: np.ndarray) -> np.ndarray:
    """Return the warp of a crop. Each argument is the fractions removed at (start, end)."""
    (top, bottom), (left, right) = vertical_margins, horizontal_margins
    warp = np.diag([1 - horizontal_margins.sum(), 1 - vertical_margins.sum(), 1])
    warp[:2, 2] = left - right, top - bottom
    return warp


def refine_warp(query: np.ndarray, reference: np.ndarray, warp: np.ndarray) -> np.ndarray | None:
    """Refine `warp` by Gauss-Newton. Return None if a residual exceeds MAX_RESIDUAL_LEVELS.

    OpenCV's alignment drifts on leaves with little texture, and is several times slower.
    """
    size = len(query)
    query, reference = (blur_image(image.astype(np.float32), 0.8) for image in (query, reference))
    interior = np.s_[2:-2, 2:-2]
    gradients = [
        cv2.Sobel(query, -1, dx, dy, scale=size / 16)[interior].ravel()
        for dx, dy in ((1, 0), (0, 1))
    ]
    jacobian = (np.array(gradients)[:, None] * _build_coordinate_grid(size)).reshape(6, -1)
    inverse_hessian = invert_hessian(jacobian)
    update, previous_error = np.eye(3), np.inf
    for _ in range(MAX_ITERATIONS):
        residuals = (warp_image(reference, warp, cv2.INTER_LINEAR) - query)[interior].ravel()
        update[:2] = np.eye(2, 3) - (inverse_hessian @ (jacobian @ residuals)).reshape(2, 3)
        warp = warp @ update
        squared_error = residuals @ residuals
        if squared_error >= CONVERGENCE_RATIO * previous_error:
            break
        previous_error = squared_error
    return warp if np.abs(residuals).max() <= MAX_RESIDUAL_LEVELS else None


def invert_hessian(jacobian: np.ndarray) -> np.ndarray:
    """Invert with damping, since a plain outline or parallel veins leave some parameters free."""
    hessian = jacobian @ jacobian.T
    return np.asarray(np.linalg.inv(hessian + (1e-3 * hessian.trace() + 1) * np.eye(6)))


def is_duplicate(
    query: np.ndarray, orientation: int, reference: np.ndarray, coarse_warp: np.ndarray
) -> bool:
    """Return whether `query`, in `orientation`, matches `reference` in color and fine detail."""
    size = min(DETAIL_SIZE_PIXELS, len(query))
    query = apply_orientation(resize_square(query, size), orientation).astype(np.float32, order="C")
    reference = resize_square(reference, size).astype(np.float32)
    warp = refine_warp(query, reference, coarse_warp)
    if warp is None:
        return False
    ones = np.ones((size, size), np.uint8)
    valid_mask = warp_image(ones, warp, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
    # Erode the mask, because the filters produce artifacts at its boundary.
    overlap = cv2.erode(valid_mask, ones[:5, :5], borderValue=(0,)) > 0
    aligned = warp_image(reference, warp, cv2.INTER_CUBIC)
    return bool(overlap.mean() >= MIN_OVERLAP_FRACTION) and _is_match(query, aligned, overlap)


@cache
def _build_coordinate_grid(size: int) -> np.ndarray:
    """Return homogeneous coordinates (x, y, 1), one column per channel of each interior pixel."""
    y, x, _ = (2 * np.mgrid[2 : size - 2, 2 : size - 2, :3].reshape(3, -1) + 1) / size - 1
    return np.array([x, y, np.ones_like(x)], np.float32)


def warp_image(
    image: np.ndarray, warp: np.ndarray, interpolation: int, border_mode: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """Resample the region of `image` that `warp` selects, at the size of `image`."""
    size = len(image)
    pixel_warp = warp[:2].copy()
    pixel_warp[:, 2] = warp[:2, 2] * size / 2 + (size - 1) / 2 * (1 - warp[:2, 0] - warp[:2, 1])
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, pixel_warp, (size, size), flags=flags, borderMode=border_mode)


def _is_match(query: np.ndarray, aligned: np.ndarray, overlap: np.ndarray) -> bool:
    """Compare color and fine detail within the mask `overlap`."""
    if np.abs(blur_image(query - aligned, 1.5)[overlap]).max() > MAX_COLOR_DIFFERENCE_LEVELS:
        return False
    query_detail, aligned_detail = (
        extract_detail(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)) * overlap
        for image in (query, aligned)
    )
    query_energy, aligned_energy = query_detail * query_detail, aligned_detail * aligned_detail
    norm_product = np.sqrt(query_energy.sum() * aligned_energy.sum())
    if (query_detail * aligned_detail).sum() <= MIN_DETAIL_CORRELATION * norm_product:
        return False
    # A common outline dominates the global correlation, so also compare each 9x9 patch.
    patch_error = cv2.blur((query_detail - aligned_detail) ** 2, (9, 9))
    patch_energy = cv2.blur(query_energy + aligned_energy, (9, 9)) + COMPRESSION_NOISE_ENERGY
    return bool((patch_error / patch_energy).max() <= MAX_PATCH_MISMATCH)


def extract_detail(image: np.ndarray) -> np.ndarray:
    """Band-pass filter each channel with a difference of Gaussians."""
    image = np.asarray(image, np.float32)
    return np.asarray(blur_image(image, 0.8) - blur_image(image, 2))


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)
