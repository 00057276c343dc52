"""Finds image pairs in which several keypoint matches agree on one affine warp."""

from typing import NamedTuple

import numpy as np

from .ivf_index import IVFIndex
from .keypoints import KEYPOINT_COUNT, MIRROR_SIGNS, Keypoints

MAX_ZOOM = 1.9
MAX_CENTER_OFFSET = 0.6  # In image coordinates, which range from -1 to 1.
MAX_SEEDS_PER_PAIR = 4  # The nearest matches of an image pair, whose warps the others vote on.
MAX_LINEAR_DIFFERENCE = 0.75  # The Frobenius distance of the warps of two matches that agree.
MAX_POSITION_ERROR = 0.05  # Of a match under a seed's warp, at the position of the seed.
MAX_POSITION_ERROR_SLOPE = 0.3  # Its increase with the distance from the seed.
MIN_INLIER_COUNTS = (3, 6, 10)  # For the first, second and third candidate of a query image.
AXIS_LENGTH_PIXELS = 1.5  # A keypoint's axes count as two more point matches at this distance.


class Candidate(NamedTuple):
    inlier_count: int
    query: int
    reference: int
    warp: np.ndarray  # As defined in `alignment`.


class _Matches(NamedTuple):
    """Each field has one entry per keypoint match."""

    queries: np.ndarray
    references: np.ndarray
    query_frames: np.ndarray
    reference_frames: np.ndarray
    linear_maps: np.ndarray  # The 2x2 part of the warp that the two frames imply.
    zooms: np.ndarray


def find_candidates(
    keypoints: Keypoints, search_index: IVFIndex, query_indices: np.ndarray, set_ids: np.ndarray
) -> list[Candidate]:
    """Return the best candidates of each query image, outside its duplicate set."""
    matches = _match_keypoints(keypoints, search_index, query_indices, set_ids)
    pair_ids = matches.queries * len(set_ids) + matches.references
    seeds, inliers = _find_inliers(matches, pair_ids)
    counts = np.bincount(seeds, minlength=len(pair_ids))
    # Keep the best seed of each image pair, and then the best pairs of each query.
    best_seeds = np.lexsort((-counts, pair_ids))[_compute_ranks(pair_ids) == 0]
    best_seeds = best_seeds[np.lexsort((-counts[best_seeds], matches.queries[best_seeds]))]
    ranks = _compute_ranks(matches.queries[best_seeds])
    min_counts = np.take([*MIN_INLIER_COUNTS, np.inf], ranks, mode="clip")
    best_seeds = np.sort(best_seeds[counts[best_seeds] >= min_counts])
    inliers = inliers[np.isin(seeds, best_seeds)]
    warps = _fit_warps(
        matches.query_frames[inliers], matches.reference_frames[inliers], counts[best_seeds]
    )
    columns = (
        field[best_seeds].tolist() for field in (counts, matches.queries, matches.references)
    )
    return list(map(Candidate, *columns, warps, strict=True))


def _match_keypoints(
    keypoints: Keypoints, search_index: IVFIndex, query_indices: np.ndarray, set_ids: np.ndarray
) -> _Matches:
    """Return the matches that imply a plausible warp, sorted by query, reference and distance."""
    descriptors, frames = keypoints.descriptors[query_indices], keypoints.frames[query_indices]
    descriptors = np.concatenate([descriptors, descriptors * MIRROR_SIGNS], 1)
    query_frames = np.concatenate([frames, frames * np.float32([1, -1, 1])], 1).reshape(-1, 2, 3)
    queries = query_indices.repeat(2 * KEYPOINT_COUNT)
    point_indices, distances = search_index.find_nearest(
        descriptors.reshape(len(queries), -1), set_ids[queries], set_ids
    )
    references = point_indices // KEYPOINT_COUNT
    reference_frames = keypoints.frames.reshape(-1, 2, 3)[point_indices]
    linear_maps = reference_frames[..., :2] @ _invert_matrices(query_frames[..., :2])
    centers = reference_frames[..., 2] - np.einsum("nij,nj->ni", linear_maps, query_frames[..., 2])
    zooms = np.sqrt(np.abs(_compute_determinants(linear_maps)))
    indices = np.flatnonzero(
        np.isfinite(distances)
        & (np.maximum(zooms, 1 / zooms) <= MAX_ZOOM)
        & (np.hypot(*centers.T) <= MAX_CENTER_OFFSET)
    )
    pair_ids = queries[indices] * len(set_ids) + references[indices]
    _, inverse, match_counts = np.unique(pair_ids, return_inverse=True, return_counts=True)
    indices = indices[match_counts[inverse] >= MIN_INLIER_COUNTS[0]]
    indices = indices[np.lexsort((distances[indices], references[indices], queries[indices]))]
    fields = (queries, references, query_frames, reference_frames, linear_maps, zooms)
    return _Matches(*(field[indices] for field in fields))


def _find_inliers(matches: _Matches, pair_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (seed, inlier) of the matches that agree, sorted by seed."""
    seeds = np.flatnonzero(_compute_ranks(pair_ids) < MAX_SEEDS_PER_PAIR)
    starts, ends = (np.searchsorted(pair_ids, pair_ids[seeds], side) for side in ("left", "right"))
    seeds = seeds.repeat(ends - starts)
    voters = starts.repeat(ends - starts) + _compute_ranks(seeds)
    query_offsets, reference_offsets = (
        frames[voters, :, 2] - frames[seeds, :, 2]
        for frames in (matches.query_frames, matches.reference_frames)
    )
    seed_maps = matches.linear_maps[seeds]
    errors = np.hypot(*(reference_offsets - np.einsum("nij,nj->ni", seed_maps, query_offsets)).T)
    tolerances = MAX_POSITION_ERROR + MAX_POSITION_ERROR_SLOPE * np.hypot(*query_offsets.T)
    differences = np.linalg.norm(seed_maps - matches.linear_maps[voters], axis=(1, 2))
    is_inlier = (errors <= tolerances) & (
        differences <= MAX_LINEAR_DIFFERENCE * matches.zooms[seeds]
    )
    return seeds[is_inlier], voters[is_inlier]


def _fit_warps(
    query_frames: np.ndarray, reference_frames: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Fit a warp by least squares to each run of `counts[i]` consecutive frames."""
    weights = np.array([AXIS_LENGTH_PIXELS, AXIS_LENGTH_PIXELS, 1])
    sources, targets = (
        np.insert(frames, 2, (0, 0, 1), 1) * weights for frames in (query_frames, reference_frames)
    )
    covariances, products = (
        np.add.reduceat(frames @ sources.mT, counts.cumsum() - counts)
        for frames in (sources, targets)
    )
    return np.asarray(products @ np.linalg.inv(covariances))


def _compute_ranks(sorted_ids: np.ndarray) -> np.ndarray:
    """Return the position of each entry among the entries with the same ID."""
    return np.arange(len(sorted_ids)) - np.searchsorted(sorted_ids, sorted_ids)


def _compute_determinants(matrices: np.ndarray) -> np.ndarray:
    """Like `np.linalg.det`, which is much slower for 2x2 matrices."""
    return np.asarray(matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0])


def _invert_matrices(matrices: np.ndarray) -> np.ndarray:
    adjugates = matrices[:, ::-1, ::-1].swapaxes(1, 2) * np.float32([[1, -1], [-1, 1]])
    return np.asarray(adjugates / _compute_determinants(matrices)[:, None, None])
