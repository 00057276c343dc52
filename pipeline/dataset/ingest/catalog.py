"""Lists and labels the images of a project's sources, without decoding them."""

import posixpath
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...base.errors import UserError
from ...io.archives import is_archive
from ...io.files import SourceFile
from .directory_labels import label_by_directory
from .label_options import DEFAULT_LABEL_OPTIONS, LabelOptions
from .labels import LabelingResult, unify_labels
from .leaf_map import apply_leaf_map
from .source_cards import read_source_card
from .sources import (
    LEAF_MAP_NAME,
    find_linked_directories,
    list_source_files,
    require_source,
    require_utf8_names,
)
from .tables.labeling import label_by_embedded_tables, label_by_table


class Catalog(NamedTuple):
    files: list[SourceFile]  # In the source's stored order.
    labeling: LabelingResult  # Its images are sorted by path.


def build_catalog(
    sources: Mapping[str, str], options: LabelOptions = DEFAULT_LABEL_OPTIONS
) -> Catalog:
    source = Path(sources["photos"])
    files = list_source_files(source)
    image_paths = sorted({file.path for file in files if file.may_be_image})
    if not image_paths:
        raise UserError(
            f"{source} contains no photos. Use a directory with one subdirectory per class."
        )
    if "labels" in sources:
        require_source(table_path := Path(sources["labels"]))
        labeling = label_by_table(image_paths, table_path, options)
    else:
        table_labeling = label_by_embedded_tables(files, image_paths, options)
        labeling = table_labeling or label_by_directory(image_paths, options.class_depth, files)
    labeling.images = sorted(unify_labels(labeling.images), key=lambda image: image.path)
    for file in files:
        if posixpath.basename(file.path) == LEAF_MAP_NAME:
            labeling.images = apply_leaf_map(labeling.images, file)
    require_two_classes(labeling, source)
    return Catalog(files, labeling)


def check_sources(
    sources: Mapping[str, str], options: LabelOptions = DEFAULT_LABEL_OPTIONS
) -> None:
    """Raise the errors that are detectable without downloading, decompressing or decoding."""
    for path in sources.values():
        require_source(Path(path))
    source = Path(sources["photos"])
    if read_source_card(source) or (is_archive(source) and source.suffix.lower() != ".zip"):
        return
    build_catalog(sources, options)
    require_utf8_names(source)
    source_paths = [Path(path).resolve() for path in sources.values()]
    for directory in find_linked_directories(source):
        if not any(directory.is_relative_to(path) for path in source_paths):
            raise UserError(
                f"{source} links to the directory {directory}, where DVC would not detect new "
                f"photos. Run `leafproof init . --data {source}`, which adds it to `sources`."
            )


def require_unambiguous(labeling: LabelingResult, source: Path) -> None:
    if labeling.ambiguity:
        raise UserError(f"The directory layout of {source} is ambiguous. {labeling.ambiguity}")


def require_two_classes(labeling: LabelingResult, source: Path) -> None:
    classes = {image.label for image in labeling.images}
    if len(classes) < 2:
        actual = f"only the class {classes.pop()}" if classes else "no class"
        reason_counts = Counter(exclusion.reason for exclusion in labeling.exclusions.values())
        exclusion_summary = "".join(
            f" {count} excluded: {reason}." for reason, count in reason_counts.most_common(3)
        )
        raise UserError(
            f"{source} must have usable photos of at least two classes, got {actual}."
            f"{exclusion_summary} Each class needs readable photos, in its own subdirectory "
            "or in a label table."
        )
