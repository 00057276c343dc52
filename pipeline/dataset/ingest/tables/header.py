"""Finds the header row of a label table, and defines the column names that have a role."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from itertools import islice

from ..label_options import LabelOptions
from ..labels import split_words

CellGrid = list[list[str]]

HEADER_SEARCH_ROWS = 50  # A title and notes may precede the header.
IMAGE_SUFFIX_PATTERN = r"\.(?:jpe?g|jfif|png|webp|tiff?|bmp|hei[cf]|avif|gif)"
IMAGE_PATH_PATTERN = re.compile(rf"{IMAGE_SUFFIX_PATTERN}(\?\S*)?$", re.I)

# Column keys, in order of precedence.
PATH_KEYS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagefilename"),
    *("imagename", "imgname", "image", "images", "img", "photo", "picture"),
    *("imageid", "imgid", "photoid", "fileid", "idcode", "id"),
)
PRIMARY_LABEL_KEYS = ("label", "labels", "class", "classname", "category", "disease", "diagnosis")
LABEL_KEYS = (
    *PRIMARY_LABEL_KEYS,
    *("classes", "labelname", "categoryname", "diseasename", "choice", "classid", "labelid"),
    *("categoryid", "diseaseid", "classindex", "target"),
)


class HeaderRank(IntEnum):
    """The evidence that a grid is a label table, from weakest to strongest."""

    EMPTY = auto()
    ONE_COLUMN = auto()
    TABULAR = auto()
    PATH_NAME = auto()
    IMAGES = auto()
    PATH_NAME_AND_IMAGES = auto()
    PATH_AND_LABEL_NAMES = auto()


@dataclass(frozen=True)
class Header:
    names: list[str]
    first_row_index: int  # Of the first row that holds data.
    is_present: bool = True  # If False, every name is "".
    rank: HeaderRank = HeaderRank.TABULAR
    regular_rows: int = 0  # The number of sampled rows with the header's width.

    def is_repeated_in(self, cells: list[str]) -> bool:
        """Detect the header of a concatenated table, or the lower half of a merged header."""
        return (
            self.is_present
            and (not cells[0] or cells[0].lstrip("\ufeff ").startswith(self.names[0]))
            and all(
                cell.strip("\ufeff ") in (name, "")
                for cell, name in zip(cells, self.names, strict=False)
            )
        )


def make_column_key(name: str) -> str:
    """Return the key that `File name`, `file_name` and `FileName` share."""
    return "".join(split_words(name)) or name


def is_image_path(cell: str) -> bool:
    return bool(IMAGE_PATH_PATTERN.search(cell))


def find_header(grid: Iterable[list[str]], options: LabelOptions) -> Header:
    """Return the most plausible header. Its `names` are empty if `grid` has no cells."""
    rows = [[cell.strip() for cell in cells] for cells in islice(grid, 4 * HEADER_SEARCH_ROWS)]
    header = _select_header(rows, options)
    widths = [len(cells) for cells in rows[header.first_row_index :]]
    return replace(header, regular_rows=widths.count(len(header.names)))


def _select_header(rows: CellGrid, options: LabelOptions) -> Header:
    path_keys = {*PATH_KEYS, make_column_key(options.path_column or "path")}
    label_keys = {*LABEL_KEYS, make_column_key(options.label_column or "label")}
    cell_counts = [sum(map(bool, cells)) for cells in rows]
    wide_indices = [index for index, count in enumerate(cell_counts) if count > 1]
    if not wide_indices:
        index = next((index for index, count in enumerate(cell_counts) if count), None)
        return (
            Header([], 0, rank=HeaderRank.EMPTY)
            if index is None
            else Header(rows[index], index + 1, rank=HeaderRank.ONE_COLUMN)
        )
    image_index = next(
        (index for index, cells in enumerate(rows) if any(map(is_image_path, cells))), len(rows)
    )
    keys_by_index = {
        index: {make_column_key(cell) for cell in rows[index] if not cell.isdecimal()}
        for index in wide_indices
        if index < HEADER_SEARCH_ROWS
    }
    for index, keys in keys_by_index.items():
        if keys & path_keys and keys & label_keys and index != image_index:
            return Header(rows[index], index + 1, rank=HeaderRank.PATH_AND_LABEL_NAMES)
    # Above the data, a row with a known name is the header. Otherwise the last row is.
    candidates = [index for index in keys_by_index if index < image_index]
    has_images = image_index < len(rows)
    if named_indices := [index for index in candidates if keys_by_index[index] & path_keys]:
        index = max(named_indices, key=lambda index: cell_counts[index])
        rank = HeaderRank.PATH_NAME_AND_IMAGES if has_images else HeaderRank.PATH_NAME
        return Header(rows[index], index + 1, rank=rank)
    if has_images:
        if candidates and cell_counts[candidates[-1]] >= cell_counts[image_index] - 1:
            return Header(rows[candidates[-1]], candidates[-1] + 1, rank=HeaderRank.IMAGES)
        width = max(len(rows[image_index]), 2)
        return Header([""] * width, image_index, is_present=False, rank=HeaderRank.IMAGES)
    index = wide_indices[0]
    if _resembles_data(rows[index], rows[index + 1 :]):
        return Header([""] * len(rows[index]), index, is_present=False)
    return Header(rows[index], index + 1)


def _resembles_data(cells: list[str], later_rows: CellGrid) -> bool:
    """Return whether a cell starts with a digit, or recurs in its column."""
    return any(
        cell and (cell[0].isdecimal() or [cell] in (row[index : index + 1] for row in later_rows))
        for index, cell in enumerate(cells)
    )
