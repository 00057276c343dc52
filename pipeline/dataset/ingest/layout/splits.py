"""Finds the split directories, records each image's split, and merges their content."""

from collections import Counter, defaultdict

from ....records.split import SplitName
from ..labels import normalize_name, parse_split_name, partition_split_name
from .names import is_auxiliary, is_unlabeled, may_be_class
from .tree import Directory, Exclusions

OUTSIDE_SPLITS = "beside the split directories"
UNLABELED = "in a directory of unlabeled photos"
# Keras and torchvision need a subdirectory, so unlabeled test images get one with such a name.
PLACEHOLDER_CLASSES = {"unknown", "none", "dummy", "unclassified"}

Splits = dict[Directory, SplitName]


def count_split_directories(root: Directory) -> int:
    return sum(bool(parse_split_name(name)) for parent in root.walk() for name in parent.children)


def merge_splits(parent: Directory, accept_single: bool, exclusions: Exclusions) -> None:
    """Dissolve the children of `parent` that are splits.

    With `accept_single`, a split directory needs no other split beside it, as in rust/test.
    """
    _merge_affixed_splits(parent, exclusions)
    splits = {
        child: split
        for child in parent.children.values()
        if (split := parse_split_name(child.name))
    }
    if not splits:
        return
    others = [child for child in parent.children.values() if child not in splits]
    if len(set(splits.values())) > 1 or _has_training_classes(splits, others):
        _dissolve_splits(parent, splits, others, exclusions)
    elif _repeats_siblings(splits, others):
        if len(others) == 1 and others[0].holds_classes():  # leaves/rust beside test/rust.
            splits[others[0]] = "train"
        _dissolve_splits(parent, splits, [], exclusions)
    elif accept_single and not any(may_be_class(child.name) for child in others):
        _dissolve_splits(parent, splits, [], exclusions)


def _merge_affixed_splits(parent: Directory, exclusions: Exclusions) -> None:
    """Merge siblings such as rust_train and rust_test into one directory, `rust`."""
    splits_by_subject: dict[str, Splits] = defaultdict(dict)
    for child in parent.children.values():
        if parts := partition_split_name(child.name):
            splits_by_subject[parts[1]][child] = parts[0]
    if not any(len(set(splits.values())) > 1 for splits in splits_by_subject.values()):
        return
    for splits in splits_by_subject.values():
        for child in splits:
            del parent.children[child.name]
    for subject, splits in splits_by_subject.items():
        merged = Directory(subject, children={child.name: child for child in splits})
        _dissolve_splits(merged, splits, [], exclusions)
        parent.add_child(merged)


def _has_training_classes(splits: Splits, others: list[Directory]) -> bool:
    """Detect a `train` with subdirectories. A flat one beside other directories is a class."""
    return bool(others) and any(
        split == "train" and child.holds_classes() for child, split in splits.items()
    )


def _repeats_siblings(splits: Splits, others: list[Directory]) -> bool:
    """Return whether the subdirectories of `splits` are the classes beside them."""
    keys = {key for child in splits for key in child.list_wrapped()[-1].get_class_keys()}
    if len(others) == 1 and len(keys) > 1 and others[0].holds_classes():
        # In control/1 and test/1, the numbers are replicates, and `test` is a class.
        return any(map(may_be_class, keys & others[0].list_wrapped()[-1].get_class_keys()))
    return any(normalize_name(child.name) in keys for child in others)


def _dissolve_splits(
    parent: Directory, splits: Splits, others: list[Directory], exclusions: Exclusions
) -> None:
    """Replace `splits` with their content. Exclude those of `others` that are not classes."""
    for child, split in splits.items():
        del parent.children[child.name]
        _strip_repeated_split(child, split)
        for directory in child.walk():
            # In train/val, the inner directory decides. Nothing leaves a held-out split.
            directory.images = {
                path: inner_split if inner_split and split == "train" else split
                for path, inner_split in directory.images.items()
            }
    _strip_unshared_wrappers(list(splits))
    training_keys = {
        normalize_name(name)
        for child, split in splits.items()
        if split == "train"
        for name in child.children
    }
    has_classes = any(child.holds_classes() for child in splits)
    merged = Directory("")
    for child, split in splits.items():
        if has_classes and split != "train":
            _exclude_placeholder_class(child, training_keys, exclusions)
        merged.merge(child)
    if any(map(may_be_class, merged.children)) or has_classes:
        class_keys = set(map(normalize_name, merged.children))
        for child in others:
            if normalize_name(child.name) not in class_keys:
                reason = UNLABELED if is_unlabeled(child.name) else OUTSIDE_SPLITS
                parent.exclude_child(child, reason, exclusions)
    parent.merge(merged)


def _strip_repeated_split(directory: Directory, split: SplitName) -> None:
    """Extracting train.zip often creates train/train."""
    while len(directory.children) == 1 and parse_split_name(min(directory.children)) == split:
        directory.dissolve_children(list(directory.children.values()))


def _strip_unshared_wrappers(directories: list[Directory]) -> None:
    """Descend in each directory to the first level whose classes another one has too."""
    chains = {directory: directory.list_wrapped() for directory in directories}
    key_counts = Counter(
        key
        for chain in chains.values()
        for key in {key for level in chain for key in level.get_class_keys()}
    )
    for directory, chain in chains.items():
        for depth, level in enumerate(chain):
            shared_keys = [key for key in level.get_class_keys() if key_counts[key] > 1]
            if len(shared_keys) > 1 or any(map(may_be_class, shared_keys)):
                for _ in range(depth):
                    directory.dissolve_children(list(directory.children.values()))
                break


def _exclude_placeholder_class(
    directory: Directory, training_keys: set[str], exclusions: Exclusions
) -> None:
    """Exclude the only child of a held-out split, if it is a placeholder: test/unknown."""
    if len(directory.children) == 1:
        (child,) = directory.children.values()
        key = normalize_name(child.name)
        is_placeholder = key in PLACEHOLDER_CLASSES or is_auxiliary(key) or is_unlabeled(key)
        if is_placeholder and training_keys and key not in training_keys and not child.children:
            directory.exclude_child(child, UNLABELED, exclusions)
