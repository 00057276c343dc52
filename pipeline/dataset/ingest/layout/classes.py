"""Reads the classes from a tree that holds only class directories, at a given class depth."""

from collections import Counter
from dataclasses import dataclass, field

from ..labels import normalize_name
from .names import get_series_key, get_specific_words, is_unlabeled, may_be_class
from .tree import Directory
from .variants import is_variant_keyword

LEVEL_SEPARATOR = "___"  # The report reads it as CROP___DISEASE.
MAX_READINGS = 3
MAX_EXAMPLE_CLASSES = 6

ClassPath = tuple[str, ...]  # One directory name per level.


@dataclass
class Reading:
    classes: dict[ClassPath, Directory] = field(default_factory=dict)
    unlabeled: list[Directory] = field(default_factory=list)


class ClassReader:
    def __init__(self, root: Directory) -> None:
        self.root = root
        # A name is in a series, as `vine1` with `vine2`, if it is in one in any directory.
        self.series_keys = {
            key
            for directory in root.walk()
            if directory is not root
            for key, count in Counter(map(get_series_key, directory.children)).items()
            if key and count > 1
        }

    def read_classes(self, class_depth: int) -> Reading:
        """Return the classes of `class_depth` levels. A directory with fewer is one class."""
        reading = Reading({(name,): child for name, child in self.root.children.items()})
        for depth in range(1, class_depth):
            parents = {
                path: _skip_generic_directories(directory)
                for path, directory in reading.classes.items()
                if len(path) == depth
            }
            # Where no name looks like a class, `class_depth` applies to all: tomato/0, tomato/1.
            divided = [path for path, parent in parents.items() if self._is_divided(parent)]
            for path in divided or [path for path, parent in parents.items() if parent.children]:
                del reading.classes[path]
                for name, child in parents[path].children.items():
                    if is_unlabeled(name):
                        reading.unlabeled.append(child)
                    else:
                        reading.classes[*path, name] = child
        return reading

    def describe_ambiguity(self) -> str | None:
        """Return the plausible readings and how to choose, or None if there is only one."""
        readings = [self.read_classes(1)]
        while len(readings) < MAX_READINGS and any(
            self._is_divided(_skip_generic_directories(directory))
            for path, directory in readings[-1].classes.items()
            if len(path) == len(readings)
        ):
            readings.append(self.read_classes(len(readings) + 1))
        if len(readings) == 1 or len(self.root.children) < 2:
            return None
        return "\n".join(
            [
                "Choose how many directory levels form a class:",
                *(
                    f"  --class-depth {depth} gives {_format_classes(reading)}"
                    for depth, reading in enumerate(readings, 1)
                ),
                "Pass the option to `leafproof init`, or set data.class_depth in params.yaml. "
                "If no reading is right, use one subdirectory as the source, or a label table.",
            ]
        )

    def _is_divided(self, directory: Directory) -> bool:
        """Return whether the subdirectories of `directory` can be classes."""
        own_words = get_specific_words(directory.name)
        classes = [
            child
            for name, child in directory.children.items()
            if may_be_class(name)
            and not is_variant_keyword(name)
            and get_series_key(name) not in self.series_keys
            and get_specific_words(name) != own_words
        ]
        if len(classes) == 1:  # One small subdirectory does not divide a class.
            return 2 * len(classes[0].list_paths()) > len(directory.list_paths())
        return bool(classes)


def _skip_generic_directories(directory: Directory) -> Directory:
    """Descend through each only child that adds no information: rust/images, rust/rust."""
    own_key = normalize_name(directory.name)
    while len(directory.children) == 1:
        (child,) = directory.children.values()
        if not (is_variant_keyword(child.name) or normalize_name(child.name) == own_key):
            break
        directory = child
    return directory


def _format_classes(reading: Reading) -> str:
    labels = {normalize_name(label): label for label in map(LEVEL_SEPARATOR.join, reading.classes)}
    names = sorted(labels.values())
    ellipsis = ", ..." if len(names) > MAX_EXAMPLE_CLASSES else ""
    return f"{len(names):,} classes: {', '.join(names[:MAX_EXAMPLE_CLASSES])}{ellipsis}"
