"""Describes how a source's labels were read, for `init` and the split stage."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from .split import SplitName

MAX_LISTED_CLASSES = 100
SPLIT_ORDER: tuple[SplitName | None, ...] = ("train", "val", "test", None)


class HasLabel(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def split(self) -> SplitName | None: ...


def describe_labels(images: Sequence[HasLabel], notes: Sequence[str]) -> list[str]:
    """Return lines with the classes and their image counts, the predefined splits, and `notes`."""
    class_counts = sorted(Counter(image.label for image in images).items())
    width = len(f"{max((count for _, count in class_counts), default=0):,}")
    lines = [f"Found {len(images):,} labeled photos in {len(class_counts):,} classes:"]
    lines += [f"  {count:>{width},}  {name}" for name, count in class_counts[:MAX_LISTED_CLASSES]]
    if len(class_counts) > MAX_LISTED_CLASSES:
        lines.append(f"  and {len(class_counts) - MAX_LISTED_CLASSES:,} more classes")
    return [*lines, _describe_splits(images), *notes]


def _describe_splits(images: Sequence[HasLabel]) -> str:
    split_counts = Counter(image.split for image in images)
    if not any(split_counts):
        return "The source has no predefined splits."
    counts = [
        f"{name or 'unassigned'} {split_counts[name]:,}"
        for name in SPLIT_ORDER
        if name in split_counts
    ]
    return f"Predefined splits: {', '.join(counts)}."
