"""Excludes directories of augmented or rendered images that lie beside their originals."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple, cast

from ..labels import parse_split_name, split_words
from .names import get_specific_words, is_batch, is_generic, may_be_class
from .tree import Directory, Exclusions

AUGMENTED = "in a directory of augmented copies"
RENDERED = "in a directory of other renderings of the photos"

Role = Literal["original", "augmented", "rendering", "appearance"]
# In order of precedence. An `appearance` word is also a plausible class, so it needs more evidence.
ROLE_PATTERNS: list[tuple[Role, re.Pattern[str]]] = [
    (cast(Role, role), re.compile(rf"\b({pattern})\b"))
    for role, pattern in (
        ("original", r"(without|non|not|no|un|before|pre) ?aug(ment\w*)?"),
        ("augmented", r"((with|after) )?aug(ment\w*|umented)?"),
        (
            "rendering",
            r"gr[ae]y ?scaled?|segment(ed|ations?)|masks?|masked|resized|thumb(nail)?s"
            r"|(pre ?)?processed|(no|without|removed?) ?(bg|background)|(bg|background) removed",
        ),
        (
            "appearance",
            r"gr[ae]y|bw|black (and )?white|mono(chrome)?|binary|seg|cropped|enhanced|annotated"
            r"|annotations|edges|hsv|rotated|flipped",
        ),
        ("original", r"originals?|orig|raw|colou?r(ed)?|rgb"),
    )
]
STEM_BOUNDARY_PATTERN = re.compile(r"[\W_]+")


class _ParsedName(NamedTuple):
    role: Role | None
    subject: tuple[str, ...]  # The other specific words: ("mango",) for `Mango Raw Images`.


def is_variant_keyword(name: str) -> bool:
    """Return whether `name` only says which version of the images it holds, as `Raw Images`."""
    role, subject = _parse_name(name)
    return role in ("original", "augmented", "rendering") and not subject


def find_repeated_variants(root: Directory) -> set[str]:
    """Return the names that lie beside an original in several classes, as in CLASS/gray."""
    parents_by_name = defaultdict(set)
    for parent in root.walk():
        is_class = parent is not root and not parse_split_name(parent.name)
        if is_class and any(map(_is_original, parent.children)):
            for name in parent.children:
                parents_by_name[name].add(split_words(parent.name))
    return {name for name, parents in parents_by_name.items() if len(parents) > 1}


def exclude_variants(
    parent: Directory, may_be_in_class: bool, repeated_names: set[str], exclusions: Exclusions
) -> None:
    """Exclude the children of `parent` that are variants, and dissolve their originals.

    `may_be_in_class` is False where the children of `parent` can be the classes themselves.
    """
    candidates = [child for child in parent.children.values() if _is_variant(child.name)]
    if not candidates:
        return
    originals = _Originals(parent, may_be_in_class, repeated_names)
    variants = [child for child in candidates if originals.have_variant(child)]
    for child in variants:
        reason = AUGMENTED if _parse_name(child.name).role == "augmented" else RENDERED
        parent.exclude_child(child, reason, exclusions)
    named_originals = [child for child in parent.children.values() if _is_bare_original(child.name)]
    # Beside class directories, a flat `original` is one more class.
    if variants and (len(parent.children) == 1 or all(child.children for child in named_originals)):
        parent.dissolve_children(named_originals)


class _Originals:
    """The content of a directory without the children that are named like variants."""

    def __init__(self, parent: Directory, may_be_in_class: bool, repeated_names: set[str]) -> None:
        self.may_be_in_class = may_be_in_class
        self.repeated_names = repeated_names
        self.siblings = [child for child in parent.children.values() if not _is_variant(child.name)]
        self.by_subject = {_parse_name(child.name).subject: child for child in self.siblings}
        self.named = [child for child in self.siblings if _is_original(child.name)]
        self.others = [child for child in self.siblings if not _is_original(child.name)]
        self.has_other_classes = any(may_be_class(child.name) for child in self.others)
        self.sibling_keys = {_get_key(child.name) for child in self.others}
        self.named_keys = _collect_keys(self.named)
        self.unsplit_others = [child for child in self.others if not parse_split_name(child.name)]
        self.other_keys = _collect_keys(self.unsplit_others)
        self.stem_counts = Counter(map(_get_stem, parent.images))
        for child in self.siblings:
            self.stem_counts.update(set(map(_get_stem, child.list_paths())))

    def have_variant(self, candidate: Directory) -> bool:
        role, subject = _parse_name(candidate.name)
        keys = _collect_keys([candidate])
        if subject and (original := self.by_subject.get(subject)):  # rust_augmented beside rust.
            return (
                role == "augmented"
                or _overlap(keys, _collect_keys([original]))
                or self._shares_stems(candidate)
            )
        if self._repeats_classes(keys, role, has_subject=bool(subject)):
            return True
        if subject or (role == "appearance" and self.has_other_classes):
            return False
        if self.may_be_in_class and self.stem_counts:  # rust/gray beside rust/color.
            return (
                role == "augmented"
                or candidate.name in self.repeated_names
                or self._shares_stems(candidate)
            )
        # Beside the classes, a stem is evidence only if one class has it, unlike 1.jpg.
        return (
            role != "appearance"
            and len(self.siblings) > 1
            and self._shares_stems(candidate, max_count=1)
        )

    def _repeats_classes(self, keys: set[str], role: Role | None, has_subject: bool) -> bool:
        """Return whether `keys`, a candidate's subdirectories, are classes of the originals."""
        if role == "appearance":
            # If every sibling has these subdirectories, the siblings are the classes.
            return _overlap(keys, self.named_keys) and not _overlap(keys, self.other_keys)
        if has_subject:  # Tomato_augmented is no variant of Potato_original.
            is_bare = any(_is_bare_original(child.name) for child in self.named)
            return is_bare and _overlap(keys, self.named_keys)
        if len(self.unsplit_others) > 1:  # The siblings are the classes, or crops.
            return _overlap(keys, self.sibling_keys)
        has_named_dataset = any(child.holds_classes() for child in self.named)
        return has_named_dataset or _overlap(keys, self.named_keys | self.other_keys)

    def _shares_stems(self, candidate: Directory, max_count: float = float("inf")) -> bool:
        """Return whether most file names in `candidate` start or end with an original's stem."""
        stems = list(map(_get_stem, candidate.list_paths()))
        match_count = sum(
            any(0 < self.stem_counts[part] <= max_count for part in _list_stem_parts(stem))
            for stem in stems
        )
        return 2 * match_count > len(stems)


@lru_cache(maxsize=2**17)
def _parse_name(name: str) -> _ParsedName:
    text, roles = " ".join(split_words(name)), []
    for role, pattern in ROLE_PATTERNS:
        text, count = pattern.subn("", text)
        roles += [role] * count
    subject = get_specific_words(text)
    if not roles:
        return _ParsedName("original" if is_generic(name) else None, subject)
    # In `gray leaf spot`, the keyword is part of a class name.
    if roles[0] == "appearance" and subject:
        return _ParsedName(None, get_specific_words(name))
    return _ParsedName(roles[0], subject)


def _is_variant(name: str) -> bool:
    return _parse_name(name).role not in (None, "original")


def _is_original(name: str) -> bool:
    return _parse_name(name).role == "original"


def _is_bare_original(name: str) -> bool:
    return _parse_name(name) == ("original", ())


def _get_key(name: str) -> str:
    """Ignore numbers and role keywords, so that `rust_aug 500` matches `Rust`."""
    return " ".join(_parse_name(name).subject) or name.casefold()


def _collect_keys(directories: Iterable[Directory]) -> set[str]:
    return {
        _get_key(name)
        for directory in directories
        for descendant in directory.walk()
        for name in descendant.children
        if not (is_batch(name) or is_generic(name))
    }


def _overlap(first: set[str], second: set[str]) -> bool:
    return 2 * len(first & second) >= max(1, min(len(first), len(second)))


def _get_stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0].casefold()


def _list_stem_parts(stem: str) -> list[str]:
    """Return `stem` with each of its prefixes and suffixes that ends at a separator."""
    parts = [stem]
    for boundary in STEM_BOUNDARY_PATTERN.finditer(stem):
        parts += [stem[: boundary.start()], stem[: boundary.start() + 1], stem[boundary.end() :]]
    return parts
