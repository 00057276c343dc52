"""Derives labels and predefined splits from a source's directory layout."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ...io.files import SourceFile
from ...records.audit import Exclusion
from .labels import GENERIC_WORDS, LabeledImage, LabelingResult, parse_split_name, split_words
from .layout.classes import LEVEL_SEPARATOR, ClassReader
from .layout.copies import exclude_copies, merge_namesakes
from .layout.names import is_auxiliary, is_batch, is_unlabeled, may_be_class
from .layout.splits import OUTSIDE_SPLITS, UNLABELED, count_split_directories, merge_splits
from .layout.tree import Directory, Exclusions, build_tree
from .layout.variants import exclude_variants, find_repeated_variants

NO_CLASS = "not in a class directory"
MAX_EXAMPLE_DIRECTORIES = 3


def label_by_directory(
    paths: list[str], class_depth: int | None = None, files: Iterable[SourceFile] = ()
) -> LabelingResult:
    """Label or exclude each of `paths`. Their `files` reveal a data set that is packed twice.

    Without `class_depth`, one directory level forms a class, and `ambiguity` lists other readings.
    """
    exclusions: Exclusions = {}
    root = _find_class_root(build_tree(paths), exclusions)
    _reduce_tree(root, {file.path: file for file in files}, exclusions)
    root = _find_class_root(root, exclusions, exclude_auxiliary=True)
    reader = ClassReader(root)
    reading = reader.read_classes(class_depth or 1)
    images = [
        LabeledImage(path, LEVEL_SEPARATOR.join(class_path), split=split)
        for class_path, class_directory in reading.classes.items()
        for directory in class_directory.walk()
        for path, split in directory.images.items()
    ]
    if {image.split for image in images} in ({"val"}, {"test"}):  # No split without training.
        images = [replace(image, split=None) for image in images]
    for directory in reading.unlabeled:
        exclusions |= dict.fromkeys(directory.list_paths(), Exclusion(UNLABELED))
    remaining_paths = set(paths) - {image.path for image in images} - exclusions.keys()
    exclusions |= dict.fromkeys(sorted(remaining_paths), Exclusion(NO_CLASS))

    labeling = LabelingResult(images, exclusions, _describe_exclusions(exclusions))
    if class_depth is None and (ambiguity := reader.describe_ambiguity()):
        labeling.ambiguity = ambiguity
        labeling.notes.append(
            "The directories below the classes are ignored. If they are classes too, set "
            "data.class_depth to the number of directory levels that form a class."
        )
    return labeling


def _reduce_tree(root: Directory, files: dict[str, SourceFile], exclusions: Exclusions) -> None:
    """Remove the levels that are not classes: variants, copies, splits and batches."""
    repeated_variants = find_repeated_variants(root)
    has_several_splits = count_split_directories(root) > 1
    # Children first, so that each step compares subtrees that are already reduced.
    for parent in reversed([directory for directory in root.walk() if directory.children]):
        may_be_in_class = parent is not root and not parse_split_name(parent.name)
        exclude_variants(parent, may_be_in_class, repeated_variants, exclusions)
        exclude_copies(parent, files, exclusions)
        merge_namesakes(parent)
        merge_splits(parent, may_be_in_class and has_several_splits, exclusions)
        _merge_batches(parent)


def _merge_batches(parent: Directory) -> None:
    """Dissolve batches that hold the classes, as in 2024/rust and 2025/rust."""
    batches = [
        child
        for child in parent.children.values()
        if any(map(may_be_class, child.children)) and is_batch(child.name)
    ]
    if len(batches) < sum(not is_unlabeled(name) for name in parent.children):
        # Beside other directories, a batch must hold some of the same classes.
        class_keys = parent.get_class_keys()
        batches = [batch for batch in batches if batch.get_class_keys() & class_keys]
    parent.dissolve_children(batches)


def _find_class_root(
    root: Directory, exclusions: Exclusions, *, exclude_auxiliary: bool = False
) -> Directory:
    """Descend through the directories that only wrap the classes, excluding unlabeled ones."""
    while True:
        if len(root.children) > 1:
            for child in [child for child in root.children.values() if is_unlabeled(child.name)]:
                root.exclude_child(child, UNLABELED, exclusions)
            if exclude_auxiliary:
                _exclude_auxiliary_directories(root, exclusions)
        if len(chain := root.list_wrapped()) == 1:
            return root
        root = chain[1]


def _exclude_auxiliary_directories(root: Directory, exclusions: Exclusions) -> None:
    """Exclude the children of `root` that their siblings show not to be classes."""
    flat = [child for child in root.children.values() if not child.holds_classes()]
    nested = [child for child in root.children.values() if child.holds_classes()]
    flat_classes = [
        child for child in flat if not (parse_split_name(child.name) or is_auxiliary(child.name))
    ]
    if len(nested) > 1 and not any(map(_has_named_subdirectory, nested)):
        nested = []  # In rust/1 and scab/1, the numbers are batches.
    has_split_dataset = len(nested) == 1 and nested[0].has_splits()
    for child in flat:
        is_unlabeled_split = parse_split_name(child.name) and not child.has_splits()
        if has_split_dataset and not child.has_splits() and not _has_named_subdirectory(child):
            reason = UNLABELED if is_unlabeled_split else OUTSIDE_SPLITS
            root.exclude_child(child, reason, exclusions)
        elif (nested and not flat_classes and not _has_named_subdirectory(child)) or (
            # `test` can be a class, but `test_images` cannot.
            is_unlabeled_split and not GENERIC_WORDS.isdisjoint(split_words(child.name))
        ):
            root.exclude_child(child, UNLABELED, exclusions)


def _has_named_subdirectory(directory: Directory) -> bool:
    """Return whether `directory` can be a crop with one class, unlike test/test or docs/images."""
    return any(
        may_be_class(name) and not (parse_split_name(name) or name == directory.name)
        for name in directory.children
    ) and not is_auxiliary(directory.name)


def _describe_exclusions(exclusions: Exclusions) -> list[str]:
    paths_by_reason = defaultdict(list)
    for path, exclusion in exclusions.items():
        paths_by_reason[exclusion.reason].append(path)
    notes = []
    for reason, paths in sorted(paths_by_reason.items()):
        directories = sorted({posixpath.dirname(path) or "." for path in paths})
        examples = ", ".join(f"{name}/" for name in directories[:MAX_EXAMPLE_DIRECTORIES])
        if len(directories) > MAX_EXAMPLE_DIRECTORIES:
            examples += f" and {len(directories) - MAX_EXAMPLE_DIRECTORIES:,} more"
        subject = "1 file is" if len(paths) == 1 else f"{len(paths):,} files are"
        notes.append(f"{subject} {reason}, and excluded: {examples}.")
    return notes
