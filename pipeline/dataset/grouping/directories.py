"""Finds the directories below a class that hold video frames or several shots of one subject."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from posixpath import basename, dirname
from typing import NamedTuple

import cv2
import numpy as np

from ...records.audit import AuditedImage
from .descriptors import compute_pair_distances
from .filenames import NUMBER_REGEX, ParsedFilename
from .thumbnails import resize_square

FRAME_SIZE_PIXELS = 64
TEMPLATE_MARGIN_PIXELS = 16  # The largest shift between two frames that is searched.
MIN_FRAME_CORRELATION = 0.6
MIN_FRAME_PAIRS, MAX_FRAME_PAIRS = 3, 12  # Consecutive pairs that are compared per directory.
MAX_CUT_FRACTION = 0.1  # Of those pairs, the fraction that may show different scenes.
MAX_SHOT_COUNT = 40  # A larger directory of merely similar images is a session, not a subject.
MAX_DISTANCE_RATIO = 0.6  # The median distance within a directory, relative to that between two.
SAMPLE_PAIRS = 32
MIN_CONFIRMED_FRACTION = 1 / 3  # Of the directories with one name pattern.
MAX_SIZE_RATIO = 2  # Relative to the largest confirmed directory with that pattern.


class _Directory(NamedTuple):
    name_pattern: str  # The directory's name without its numbers.
    indices: np.ndarray  # In the order of the numbers in the file names.
    is_video: bool
    is_compact: bool


def find_subject_directories(
    images: Sequence[AuditedImage],
    filenames: Sequence[ParsedFilename],
    pixels: np.ndarray,
    descriptors: np.ndarray,
    leaves: np.ndarray,
    min_groups: int,
) -> list[np.ndarray]:
    """Return the image indices of each directory that shows one subject.

    Only videos can reduce the training images of a class to fewer than `min_groups` of `leaves`.
    """
    indices_by_directory: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index in sorted(range(len(images)), key=lambda index: filenames[index].numbers):
        image = images[index]
        indices_by_directory[image.label][dirname(image.path)].append(index)
    directories_by_label = {
        label: _measure_directories(class_directories, images, pixels, descriptors)
        for label, class_directories in indices_by_directory.items()
    }
    size_limits = _compute_size_limits([*chain.from_iterable(directories_by_label.values())])
    is_train = np.array([image.split in (None, "train") for image in images])
    subjects = []
    for label, directories in directories_by_label.items():
        videos = [directory.indices for directory in directories if directory.is_video]
        candidates = [
            directory.indices
            for directory in directories
            if directory.is_video or len(directory.indices) <= size_limits[directory.name_pattern]
        ]
        class_indices = np.concatenate(list(indices_by_directory[label].values()))
        train_indices = class_indices[is_train[class_indices]]
        has_enough_groups = _count_groups(train_indices, candidates, leaves) >= min_groups
        subjects += candidates if has_enough_groups else videos
    return subjects


def _compute_size_limits(directories: list[_Directory]) -> dict[str, int]:
    """Return, per name pattern, the most images of a subject directory, or 0 for batches.

    Directories such as clip01 and clip02 have one purpose, so they are judged together. So are all
    directories with a name of their own.
    """
    pattern_counts = Counter(directory.name_pattern for directory in directories)
    families = defaultdict(list)
    for directory in directories:
        is_shared = pattern_counts[directory.name_pattern] > 1
        families[directory.name_pattern if is_shared else None].append(directory)
    size_limits: dict[str, int] = {}
    for family in families.values():
        sizes = [len(member.indices) for member in family if member.is_video or member.is_compact]
        is_confirmed = len(sizes) > MIN_CONFIRMED_FRACTION * len(family)
        size_limit = MAX_SIZE_RATIO * max(sizes) if is_confirmed else 0
        size_limits |= {member.name_pattern: size_limit for member in family}
    return size_limits


def _count_groups(indices: np.ndarray, subjects: list[np.ndarray], leaves: np.ndarray) -> int:
    """Count the leaves of the images at `indices`, with each of `subjects` as one leaf."""
    merged_leaves = {
        leaf: leaves[subject[0]] for subject in subjects for leaf in leaves[subject].tolist()
    }
    return len({merged_leaves.get(leaf, leaf) for leaf in leaves[indices].tolist()})


def _measure_directories(
    indices_by_directory: dict[str, list[int]],
    images: Sequence[AuditedImage],
    pixels: np.ndarray,
    descriptors: np.ndarray,
) -> list[_Directory]:
    """Measure the directories of one class, except one that is the only directory of its split."""
    directory_counts: Counter[str | None] = Counter()
    for members in indices_by_directory.values():
        directory_counts.update({images[index].split for index in members})
    class_indices = np.concatenate(list(indices_by_directory.values()))
    rng, directories, start = np.random.default_rng(0), [], 0
    for path, members in indices_by_directory.items():
        indices, count = np.array(members), len(members)
        start += count
        has_leaf_ids = all(images[index].leaf is not None for index in members)
        if count < 2 or has_leaf_ids or directory_counts[images[members[0]].split] < 2:
            continue
        positions = rng.integers(count, size=SAMPLE_PAIRS)
        inside = indices[(positions + rng.integers(1, count, SAMPLE_PAIRS)) % count]
        offsets = rng.integers(len(class_indices) - count, size=SAMPLE_PAIRS)
        outside = class_indices[(start + offsets) % len(class_indices)]
        inside_distance, outside_distance = (
            np.median(
                compute_pair_distances(descriptors, np.column_stack([indices[positions], others]))
            )
            for others in (inside, outside)
        )
        is_compact = (
            count <= MAX_SHOT_COUNT and inside_distance < MAX_DISTANCE_RATIO * outside_distance
        )
        name_pattern = NUMBER_REGEX.sub("", basename(path))
        directories.append(
            _Directory(name_pattern, indices, _is_video(pixels, indices), bool(is_compact))
        )
    return directories


def _is_video(pixels: np.ndarray, indices: np.ndarray) -> bool:
    """Return whether nearly each image at `indices` is a shifted view of its predecessor."""
    pair_count = min(len(indices) - 1, MAX_FRAME_PAIRS)
    if pair_count < MIN_FRAME_PAIRS:
        return False
    # The positions are random, because a fixed stride could skip each cut between short series.
    positions = np.random.default_rng(0).choice(len(indices) - 1, pair_count, replace=False)
    margin, cut_count = TEMPLATE_MARGIN_PIXELS, 0
    for position in positions:
        frame, successor = (_extract_detail(pixels[index]) for index in indices[position:][:2])
        template = successor[margin:-margin, margin:-margin]
        correlation = cv2.matchTemplate(frame, template, cv2.TM_CCORR_NORMED).max()
        cut_count += bool(correlation < MIN_FRAME_CORRELATION)
        if cut_count > MAX_CUT_FRACTION * pair_count:
            return False
    return True


def _extract_detail(image: np.ndarray) -> np.ndarray:
    """Band-pass filter the green channel of a thumbnail."""
    green = resize_square(image, FRAME_SIZE_PIXELS)[..., 1].astype(np.float32)
    return np.asarray(cv2.GaussianBlur(green, (0, 0), 0.8) - cv2.GaussianBlur(green, (0, 0), 3))
