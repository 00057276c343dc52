"""PlantVillage's leaf map, which identifies the images that show the same leaf."""

import json
import posixpath
import re
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from ...base.errors import UserError
from ...io.files import SourceFile
from .labels import LabeledImage, normalize_name

# The fraction of a series' files that the map must list under another class or series name.
MIN_RENAMED_COVERAGE = 0.8
FRAME_START_REGEX = re.compile(r"(?<!\S)\d")


class _Series(NamedTuple):
    """The files of one class whose names are equal up to the frame number."""

    class_name: str  # Normalized.
    prefix: str


def apply_leaf_map(images: list[LabeledImage], leaf_map: SourceFile) -> list[LabeledImage]:
    """Return `images` with their missing leaf IDs taken from `leaf_map`.

    An entry has the form `"rs_early.b 8456": ["Potato___Early_blight:::200.0"]`.
    """
    map_series = _read_series(leaf_map)
    file_series: dict[_Series, dict[str, str]] = defaultdict(dict)  # The frame of each path.
    for image in images:
        prefix, frame = _split_key(_extract_key(image.path))
        file_series[_Series(normalize_name(image.label), prefix)][image.path] = frame
    # A series that has files under its own name cannot also be a renamed one.
    unmatched = {series: ids for series, ids in map_series.items() if series not in file_series}
    leaf_ids: dict[str, str] = {}
    for series, frames in file_series.items():
        if series in map_series:
            leaf_ids |= _look_up_frames(frames, map_series[series])
            continue
        matches = [
            _look_up_frames(frames, ids_by_frame)
            for candidate, ids_by_frame in unmatched.items()
            if _may_be_renamed(series, candidate)
        ]
        best_match = max(matches, key=len, default={})
        if len(best_match) >= MIN_RENAMED_COVERAGE * len(frames):
            leaf_ids |= best_match
    return [replace(image, leaf=image.leaf or leaf_ids.get(image.path)) for image in images]


def _read_series(leaf_map: SourceFile) -> dict[_Series, dict[str, str]]:
    """Return the leaf ID of each frame of each series."""
    map_series: dict[_Series, dict[str, str]] = defaultdict(dict)
    try:
        for key, leaf_ids in json.loads(leaf_map.read()).items():
            prefix, frame = _split_key(key)
            for leaf_id in leaf_ids:
                class_name = normalize_name(leaf_id.partition(":::")[0])
                map_series[_Series(class_name, prefix)][frame] = leaf_id
    except ValueError, AttributeError, TypeError:
        raise UserError(
            f"{leaf_map.path} is not a valid PlantVillage leaf map. Remove it."
        ) from None
    return dict(map_series)


def _may_be_renamed(series: _Series, candidate: _Series) -> bool:
    """Return whether only the class differs, or one prefix is the other with additional words."""
    if series.prefix == candidate.prefix:
        return True
    words, candidate_words = (
        set(re.findall(r"[^\W_]+", prefix)) for prefix in (series.prefix, candidate.prefix)
    )
    shorter, longer = sorted((words, candidate_words), key=len)
    return series.class_name == candidate.class_name or (len(shorter) > 1 and shorter <= longer)


def _look_up_frames(frames: dict[str, str], ids_by_frame: dict[str, str]) -> dict[str, str]:
    """Return the leaf ID by path. A copy that has no entry of its own gets its original's."""
    leaf_ids = {
        path: ids_by_frame.get(frame) or ids_by_frame.get(frame.partition("copy")[0].strip())
        for path, frame in frames.items()
    }
    return {path: leaf_id for path, leaf_id in leaf_ids.items() if leaf_id}


def _extract_key(image_path: str) -> str:
    name = posixpath.basename(image_path).rpartition("___")[2].lower()
    return re.sub(r"\.(jpe?g|png)", "", name).strip()


def _split_key(key: str) -> tuple[str, str]:
    """Split `key` before its first word that starts with a digit. Without one, it is all frame."""
    match = FRAME_START_REGEX.search(key)
    start = match.start() if match else 0
    return key[:start], key[start:]
