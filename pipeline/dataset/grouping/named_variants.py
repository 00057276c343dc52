"""Links the files whose names mark them as variants of one original."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from posixpath import dirname
from typing import NamedTuple

import numpy as np

from ...records.audit import AuditedImage
from .filenames import NUMBER_REGEX, RANDOM_ID_REGEX
from .similarity import compute_win_rates, is_above_chance
from .variant_names import Marker, VariantName, Words, has_digit, parse_stem, parse_variant_name

TIMESTAMP_DIGITS_REGEX = re.compile(r"\d{8}-?\d{6}|\d{13}")
# More files than both limits share a series name, as in `rust_aug_1` to `rust_aug_500`.
MAX_SET_SIZE, MAX_SET_FRACTION_OF_CLASS = 12, 0.25
MIN_LINKS_TO_REFUTE = 10
MIN_PRESUMED_WIN_RATE, MIN_CANDIDATE_WIN_RATE = 0.62, 0.75
MIN_COMPARISON_SETS = 5  # With fewer, variants are compared with random images of their class.


class _Confidence(IntEnum):
    CANDIDATE = 0  # Accepted if the pixels confirm its naming scheme.
    PRESUMED = 1  # Accepted unless the pixels refute its naming scheme.
    CERTAIN = 2


class _Member(NamedTuple):
    image_index: int
    name: VariantName  # An original has no affixes.
    is_exported: bool

    @property
    def is_original(self) -> bool:
        return not (self.name.prefix or self.name.suffix or self.is_exported)


class _Scheme(NamedTuple):
    """Links with an equal scheme are accepted or rejected together."""

    confidence: _Confidence
    spans_directories: bool
    affix_pattern: str


def find_named_variants(images: Sequence[AuditedImage], descriptors: np.ndarray) -> np.ndarray:
    """Return (k, 2) pairs of image indices: an original or its first variant, and a variant."""
    class_indices = defaultdict(list)
    for index, image in enumerate(images):
        class_indices[image.label].append(index)
    links: dict[_Scheme, dict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for members in _collect_members(images):
        label = images[members[0].image_index].label
        max_size = max(MAX_SET_SIZE, MAX_SET_FRACTION_OF_CLASS * len(class_indices[label]))
        for scheme, anchor, member in _link_members(members, images, max_size):
            links[scheme][label].append((anchor.image_index, member.image_index))
    accepted_pairs = [
        pair
        for scheme, pairs_by_label in links.items()
        if _is_accepted(scheme.confidence, pairs_by_label, class_indices, descriptors)
        for pairs in pairs_by_label.values()
        for pair in pairs
    ]
    return np.array(accepted_pairs, np.int64).reshape(-1, 2)


def _collect_members(images: Sequence[AuditedImage]) -> Iterator[list[_Member]]:
    """Yield the files of a class that share a base name, with the shortest names first."""
    stems = [parse_stem(image.path) for image in images]
    names_by_label = defaultdict(set)
    for image, stem in zip(images, stems, strict=True):
        names_by_label[image.label].add(stem.words)
    members_by_base = defaultdict(list)
    for index, (image, stem) in enumerate(zip(images, stems, strict=True)):
        # A variant is also a possible original of further variants.
        own_name = VariantName(stem.words, (), ())
        for name in (own_name, parse_variant_name(stem.words, names_by_label[image.label])):
            if name and name.base:
                members_by_base[image.label, name.base].append(
                    _Member(index, name, stem.is_exported)
                )
    for members in members_by_base.values():
        if len(members) > 1 and not all(member.is_original for member in members):
            yield sorted(members, key=_rank_member)


def _rank_member(member: _Member) -> tuple[bool, bool, int]:
    has_affix = bool(member.name.prefix or member.name.suffix)
    return not member.is_original, has_affix, -member.name.marker


def _link_members(
    members: list[_Member], images: Sequence[AuditedImage], max_size: float
) -> Iterator[tuple[_Scheme, _Member, _Member]]:
    """Link the members of each directory to its first one, and those to each other."""
    base = members[0].name.base
    is_unique = _is_unique_name(base)
    if len(members) > max_size and not (is_unique or (members[0].is_original and has_digit(base))):
        return
    # A repeated name shows that each split, or each directory, numbers its own files.
    names = [
        (member.name, images[member.image_index]) for member in members if not member.is_exported
    ]
    repeats_across_splits = len({name for name, _ in names}) < len(names)
    split_counts = Counter((name, image.split) for name, image in names)
    ambiguous_splits = {split for (_, split), count in split_counts.items() if count > 1}
    directory_anchors: dict[str, _Member] = {}
    scope_anchors: dict[str | None, _Member] = {}
    for member in members:
        image = images[member.image_index]
        anchor = directory_anchors.setdefault(dirname(image.path), member)
        spans_directories = anchor is member
        if spans_directories and (is_unique or image.split not in ambiguous_splits):
            scope = image.split if repeats_across_splits and not is_unique else None
            anchor = scope_anchors.setdefault(scope, member)
        if anchor is not member and (is_unique or not member.is_original):
            yield _classify_link(anchor, member, spans_directories, is_unique), anchor, member


def _classify_link(
    anchor: _Member, member: _Member, spans_directories: bool, is_unique: bool
) -> _Scheme:
    base, prefix, suffix = member.name
    has_original = not (anchor.name.prefix or anchor.name.suffix)
    marker = member.name.marker
    if not prefix and not suffix:  # Two exports of one name, which two sources can both have.
        is_candidate, is_certain = spans_directories and not is_unique, is_unique
    elif is_unique:
        is_candidate, is_certain = marker < Marker.QUALIFIER, True
    else:
        is_supported = has_original or anchor.name.marker == Marker.TRANSFORM
        min_marker = Marker.QUALIFIER if is_supported and not prefix else Marker.TRANSFORM
        is_candidate = marker < min_marker or not (has_original or has_digit(base))
        is_certain = marker == Marker.TRANSFORM and not (
            spans_directories or prefix or anchor.name.prefix
        )
    if is_candidate:
        affix_pattern = NUMBER_REGEX.sub("", "_".join((*prefix, "/", *suffix)))
        return _Scheme(_Confidence.CANDIDATE, spans_directories, affix_pattern)
    confidence = _Confidence.CERTAIN if is_certain else _Confidence.PRESUMED
    return _Scheme(confidence, spans_directories, "prefix" if prefix else "")


def _is_unique_name(words: Words) -> bool:
    """Return whether `words` has a random ID or a timestamp, which no other photo shares."""
    name = "-".join(words)
    return bool(RANDOM_ID_REGEX.search(name) or TIMESTAMP_DIGITS_REGEX.search(name))


def _is_accepted(
    confidence: _Confidence,
    pairs_by_label: dict[str, list[tuple[int, int]]],
    class_indices: dict[str, list[int]],
    descriptors: np.ndarray,
) -> bool:
    """Test whether the originals are nearer to their own variants than to other variants."""
    if confidence == _Confidence.CERTAIN:
        return True
    if sum(map(len, pairs_by_label.values())) < MIN_LINKS_TO_REFUTE:
        return confidence == _Confidence.PRESUMED
    rng, class_win_rates = np.random.default_rng(0), []
    for label, links in pairs_by_label.items():
        pairs = np.array(links)
        has_enough_sets = len(set(pairs[:, 0])) >= MIN_COMPARISON_SETS
        indices = pairs[:, 1] if has_enough_sets else np.array(class_indices[label])
        class_win_rates.append(compute_win_rates(pairs, indices, descriptors, rng))
    win_rates = np.concatenate(class_win_rates)
    if confidence == _Confidence.PRESUMED:
        return bool(win_rates.mean() > MIN_PRESUMED_WIN_RATE)
    return is_above_chance(win_rates, MIN_CANDIDATE_WIN_RATE)
