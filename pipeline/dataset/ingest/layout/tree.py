"""A mutable directory tree of image paths."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from ....records.audit import Exclusion
from ....records.split import SplitName
from ..labels import normalize_name
from .names import is_class_id, may_be_class

MAX_DEPTH = 100  # Bounds the recursion. Deeper directories are treated as their ancestor.

Exclusions = dict[str, Exclusion]  # By path.


@dataclass(eq=False)
class Directory:
    name: str
    images: dict[str, SplitName | None] = field(default_factory=dict)  # The split, by path.
    children: dict[str, Directory] = field(default_factory=dict)  # By name.

    def walk(self) -> Iterator[Directory]:
        """Yield this directory and its descendants, parents first."""
        stack = [self]
        while stack:
            yield (directory := stack.pop())
            stack.extend(reversed(directory.children.values()))

    def list_paths(self) -> list[str]:
        return [path for directory in self.walk() for path in directory.images]

    def has_splits(self) -> bool:
        return any(any(directory.images.values()) for directory in self.walk())

    def list_wrapped(self) -> list[Directory]:
        """Return this directory, then each only child that has subdirectories itself."""
        chain = [self]
        while len(chain[-1].children) == 1:
            (child,) = chain[-1].children.values()
            # With images and one flat subdirectory, `child` is a class.
            subdirectory_count = sum(1 for _ in islice(child.walk(), 1, 3))
            if subdirectory_count <= bool(child.images):
                break
            chain.append(child)
        return chain

    def get_class_keys(self) -> set[str]:
        """Return the normalized names of the children that can be classes."""
        return {
            normalize_name(name)
            for name in self.children
            if may_be_class(name) or is_class_id(name)
        }

    def holds_classes(self) -> bool:
        """Return whether at least two classes can be below this directory and its wrappers."""
        return len(self.list_wrapped()[-1].get_class_keys()) > 1

    def merge(self, other: Directory) -> None:
        """Move the content of `other` into this directory, joining children of the same name."""
        self.images |= other.images
        for child in other.children.values():
            self.add_child(child)

    def add_child(self, child: Directory) -> None:
        if child.name in self.children:
            self.children[child.name].merge(child)
        else:
            self.children[child.name] = child

    def dissolve_children(self, children: list[Directory]) -> None:
        """Replace `children` with their content."""
        for child in children:
            del self.children[child.name]
        for child in children:
            self.merge(child)

    def exclude_child(self, child: Directory, reason: str, exclusions: Exclusions) -> None:
        del self.children[child.name]
        exclusions |= dict.fromkeys(child.list_paths(), Exclusion(reason))

    def remove_empty_directories(self) -> None:
        for directory in reversed(list(self.walk())):
            directory.children = {
                name: child
                for name, child in directory.children.items()
                if child.images or child.children
            }


def build_tree(paths: Iterable[str]) -> Directory:
    """Return the tree of `paths`, whose order does not affect it."""
    root = Directory("")
    for path in sorted(paths):
        directory = root
        for name in path.split("/")[:-1][:MAX_DEPTH]:
            if name not in directory.children:
                directory.children[name] = Directory(name)
            directory = directory.children[name]
        directory.images[path] = None
    return root
