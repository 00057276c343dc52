"""Searches the disk around a label table for the tables of other splits and for the images."""

import os
import posixpath
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ....io.files import NON_IMAGE_SUFFIXES, SourceFile, is_hidden
from ..labels import parse_split_name, split_words
from ..layout.names import is_generic
from .matching import PathIndex, find_matches
from .reader import is_table, open_file
from .rows import TableRow, get_table_split

MAX_SEARCH_DEPTH = 8
MAX_SEARCH_FILES = 2_000_000
MAX_SIBLING_SEARCH_FILES = 300_000


def get_table_family(table_path: str) -> tuple[str, ...]:
    """Return the key that train.csv shares with val.csv, and train/a.csv with val/a.csv."""
    *directories, name = table_path.split("/")
    return (
        *(directory for directory in directories if not parse_split_name(directory)),
        *("" if parse_split_name(word) else word for word in split_words(name)),
    )


def find_split_tables(table_path: Path) -> list[Path]:
    """If `table_path` is the table of the training split, return the tables of the other splits."""
    if get_table_split(table_path.as_posix()) != "train":
        return []
    directories = [table_path.parent]
    if parse_split_name(table_path.parent.name):
        siblings = _list_directory(table_path.parent.parent)
        directories = [path for path in siblings if parse_split_name(path.name) and path.is_dir()]
    family = get_table_family(table_path.as_posix())
    return [
        path
        for directory in directories
        for path in _list_directory(directory)
        if path.suffix == table_path.suffix
        and get_table_family(path.as_posix()) == family
        and get_table_split(path.as_posix()) in ("val", "test")
        and is_table(path)
    ]


def list_neighbor_files(table_path: Path) -> Iterator[SourceFile]:
    """Yield the documents beside `table_path`, and above it if its directory is a split."""
    directories = [table_path.parent]
    if parse_split_name(table_path.parent.name):
        directories.append(table_path.parent.parent)
    for directory in directories:
        for path in _list_directory(directory):
            if path != table_path and (
                is_table(path) or (path.suffix == ".names" and path.is_file())
            ):
                yield open_file(path)


def search_image_root(table_directory: Path, rows: list[TableRow]) -> Path:
    """Return the deepest directory with the files of `rows`, or else `table_directory`.

    The search covers `table_directory`, and then its parent.
    """
    paths = [
        posixpath.normpath(posixpath.join(row.table_path.rpartition("/")[0], row.path))
        for row in rows
    ]
    found_paths = [path for path in paths if os.path.isfile(path)]
    if len(found_paths) < 0.9 * len(rows):
        matches = _search_directory(table_directory, rows, MAX_SEARCH_FILES)
        found_paths = max(found_paths, matches, key=len)
    if 2 * len(found_paths) <= len(rows) and len(table_directory.parents) > 1:
        matches = _search_directory(table_directory.parent, rows, MAX_SIBLING_SEARCH_FILES)
        if 2 * len(matches) > len(rows):  # A few equal names may be in an unrelated directory.
            found_paths = matches
    directories = {os.path.dirname(path) for path in found_paths}
    return Path(os.path.commonpath(directories)) if directories else table_directory


def _search_directory(directory: Path, rows: list[TableRow], max_files: int) -> list[str]:
    """Return the absolute paths of the files in `directory` that match `rows`."""
    index = PathIndex(islice(_walk_image_paths(directory), max_files))
    matches = list(filter(None, find_matches(index, rows)))
    if any(len(paths) > 1 for paths in matches):
        # Of images/ and masks/, or of images/ and a partial copy, select the first.
        complete_names = set.intersection(
            *({path.partition("/")[0] for path in paths} for paths in matches)
        )
        names = {name for name in complete_names if is_generic(name)} or complete_names
        if len(names) == 1:
            prefix = f"{names.pop()}/"
            matches = [[path for path in paths if path.startswith(prefix)] for paths in matches]
    return [f"{directory.as_posix()}/{path}" for paths in matches for path in paths]


def _walk_image_paths(root: Path) -> Iterator[str]:
    """Yield relative paths. Unlike a source, the directories around it may have broken links."""
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        parts = Path(directory).relative_to(root).parts
        subdirectories[:] = sorted(
            name for name in subdirectories if not is_hidden(name) and len(parts) < MAX_SEARCH_DEPTH
        )
        prefix = "".join(f"{part}/" for part in parts)
        for name in sorted(names):
            if not is_hidden(name) and os.path.splitext(name)[1].lower() not in NON_IMAGE_SUFFIXES:
                yield prefix + name


def _list_directory(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*") if not is_hidden(path.name))
