"""Excludes the second copy of a data set, or of a class, that a source contains twice."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ....io.files import SourceFile
from ....io.images import UnreadablePhoto
from ....records.audit import Exclusion
from ..labels import normalize_name, parse_split_name
from .names import is_batch, strip_copy_suffix
from .tree import Directory, Exclusions

COPIED = "in a second copy of a directory"
MIN_MATCHED_FRACTION = 0.8
# Uncompressed images all have one size, so the content of some is compared too.
COMPARED_FILE_COUNT = 3


class _Signature(NamedTuple):
    directory_key: str
    file_name: str
    size: int


class _Location(NamedTuple):
    path: str
    ancestors: tuple[Directory, ...]  # The last one holds the file.


def exclude_copies(
    parent: Directory, files: Mapping[str, SourceFile], exclusions: Exclusions
) -> None:
    """Exclude the files of each child of `parent` that repeats its siblings. Keep its others."""
    if not files or len(parent.children) < 2:
        return
    originals: dict[_Signature, _Location] = {}
    for child in sorted(parent.children.values(), key=_rank_as_original):
        locations = list(_iter_locations(child, (parent,), files))
        matches = [(copy, originals[key]) for key, copy in locations if key in originals]
        min_matches = MIN_MATCHED_FRACTION * min(len(locations), len(originals))
        if matches and len(matches) >= min_matches and _is_copy(child, matches, files):
            _remove_copies(parent, child, matches, exclusions)
        else:
            for key, location in locations:
                originals.setdefault(key, location)


def merge_namesakes(parent: Directory) -> None:
    """Merge the children that hold classes and whose names differ only in spelling."""
    first_by_key: dict[str, Directory] = {}
    for child in list(parent.children.values()):
        if child.holds_classes():
            first = first_by_key.setdefault(normalize_name(child.name), child)
            if first is not child:
                del parent.children[child.name]
                first.list_wrapped()[-1].merge(child.list_wrapped()[-1])


def _rank_as_original(directory: Directory) -> tuple[bool, bool, int, int, str]:
    """Prefer the copy with predefined splits, then the one with the shorter paths."""
    return (
        not parse_split_name(directory.name),
        not directory.has_splits(),
        min(path.count("/") for path in directory.list_paths()),
        len(directory.name),
        directory.name,
    )


def _iter_locations(
    directory: Directory, ancestors: tuple[Directory, ...], files: Mapping[str, SourceFile]
) -> Iterator[tuple[_Signature, _Location]]:
    ancestors = (*ancestors, directory)
    directory_key = _get_key(directory)
    for path in directory.images:
        signature = _Signature(directory_key, posixpath.basename(path), files[path].size)
        yield signature, _Location(path, ancestors)
    for child in directory.children.values():
        yield from _iter_locations(child, ancestors, files)


def _get_key(directory: Directory) -> str:
    return normalize_name(strip_copy_suffix(directory.name))


def _is_copy(
    directory: Directory,
    matches: list[tuple[_Location, _Location]],
    files: Mapping[str, SourceFile],
) -> bool:
    """False for a file that two splits or two classes share, which the split stage reports."""
    if parse_split_name(directory.name):
        return False
    matched_names = {copy.ancestors[-1].name for copy, _ in matches}
    has_same_name = _get_key(directory) in map(_get_key, matches[0][1].ancestors[1:])
    has_classes = sum(not is_batch(name) for name in matched_names) > 1
    if not (has_same_name or has_classes):
        return False
    # One side after the other, since each backward read restarts a compressed tar.
    copies, originals = zip(*matches[:COMPARED_FILE_COUNT], strict=True)
    try:
        contents = [files[location.path].read() for location in originals]
        return contents == [files[location.path].read() for location in copies]
    except UnreadablePhoto:
        return False


def _remove_copies(
    parent: Directory,
    directory: Directory,
    matches: list[tuple[_Location, _Location]],
    exclusions: Exclusions,
) -> None:
    """Exclude the matched files of `directory`, and move its other files to the original."""
    content = directory.list_wrapped()[-1]
    first_copy, first_original = matches[0]
    for copy, original in matches:
        del copy.ancestors[-1].images[copy.path]
        exclusions[copy.path] = Exclusion(COPIED, original.path)
    directory.remove_empty_directories()
    if not (directory.images or directory.children):
        del parent.children[directory.name]
    elif content in first_copy.ancestors and not parse_split_name(first_original.ancestors[1].name):
        level_count = len(first_copy.ancestors) - first_copy.ancestors.index(content)
        del parent.children[directory.name]
        first_original.ancestors[-level_count:][0].merge(content)
