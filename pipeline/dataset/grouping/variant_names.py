"""Parses the affixes that augmentation tools add to a file name, as in `X_flipTB` or `aug_3_X`."""

import re
from collections.abc import Container
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from .filenames import UUID_PATTERN

EXTENSION_PATTERN = r"jpe?g|png|bmp|tiff?|webp|heic"
# Roboflow writes STEM_jpg.rf.HASH, and Augmentor writes CLASS_original_STEM.jpg_UUID.
EXPORT_REGEX = re.compile(
    rf"(.+?)(?:_(?:{EXTENSION_PATTERN}))?\.rf\.[0-9a-z]{{6,}}.*"
    rf"|.*?_original_(.+?)\.(?:{EXTENSION_PATTERN})_{UUID_PATTERN}"
)
# A number before "deg" belongs to the same word, even after a separator.
WORD_REGEX = re.compile(r"\d{1,3}[ _-]deg[a-z]*|[^\W_]+")
TRANSFORM_PATTERN = (
    r"aug(?:ment(?:ed|ation)?)?|flip(?:ped)?|mirror(?:ed)?|rotat(?:ed?|ion)|\d++[ _-]?deg(?:rees?)?"
    r"|transposed?|shear(?:ed)?|zoom(?:ed)?|shift(?:ed)?|translat(?:ed?|ion)|affine|perspective"
    r"|elastic|distort(?:ed|ion)?|warp(?:ed)?|resized?|(?:re)?scaled|cropped|padded|nois[ey]"
    r"|blur(?:red)?|sharpen(?:ed)?|bright(?:ness|e(?:r|ned))|dark(?:e(?:r|ned))|contrast|gamma"
    r"|saturat(?:ed|ion)|jitter(?:ed)?|clahe|equalized?|enhanced|gr[ae]yscale|masked|segmented"
    r"|cutout|pixel(?:ated)?|compressed|edited"
)
# These words also describe subjects, as in `black_rot_12`, or only qualify a transform.
QUALIFIER_PATTERN = (
    r"new(?:[a-z]{2,3}$)?|final|orig(?:inal)?|rot|crop|scale|bright|dark|gr[ae]y|colou?r|hue|mask"
    r"|sharp|random|gauss(?:ian)?|horizontal(?:ly)?|vertical(?:ly)?|left|right|top|bottom|up|down"
    rf"|high|low|and|out|in|{EXTENSION_PATTERN}|c?cw|lr|tb|ud|[hvxy]"
)
MORPHEME_REGEX = re.compile(rf"({TRANSFORM_PATTERN})|{QUALIFIER_PATTERN}|\d++")
MAX_AFFIX_WORDS = 8
MAX_PARAMETER_DIGITS = 3  # A longer number is part of the original's name.

Words = tuple[str, ...]


class Marker(IntEnum):
    """What a word or an affix says about a file, in order of increasing evidence."""

    UNKNOWN = 0
    NUMBER = 1
    QUALIFIER = 2
    TRANSFORM = 3


class FileStem(NamedTuple):
    words: Words  # In lowercase. For an exported file, the words of its source's name.
    is_exported: bool


class VariantName(NamedTuple):
    base: Words  # The name of the original.
    prefix: Words
    suffix: Words

    @property
    def marker(self) -> Marker:
        return max(map(_classify_word, self.prefix + self.suffix), default=Marker.UNKNOWN)


def parse_stem(path: str) -> FileStem:
    stem = path.rpartition("/")[2].rsplit(".", 1)[0].lower()
    match = EXPORT_REGEX.fullmatch(stem) if ".rf." in stem or "_original_" in stem else None
    return FileStem(tuple(WORD_REGEX.findall(match[1] or match[2] if match else stem)), bool(match))


def parse_variant_name(words: Words, existing_names: Container[Words]) -> VariantName | None:
    """Divide `words` into an original's name and affixes, or return None if it has no affix.

    A base in `existing_names` takes precedence, and only such a base can have an unknown suffix.
    """
    prefix_lengths, suffix_lengths = _find_prefix_lengths(words), _find_suffix_lengths(words)
    names = [
        VariantName(words[start:end], words[:start], words[end:])
        for start in prefix_lengths
        for end in (len(words) - length for length in suffix_lengths)
        if 0 < end - start < len(words)
    ]
    if names_with_original := [name for name in names if name.base in existing_names]:
        return max(names_with_original, key=lambda name: len(name.base))
    for end in range(len(words) - 1, 0, -1):
        base, suffix = words[:end], words[end:]
        if base in existing_names and has_digit(base) and not suffix[0].isdecimal():
            return VariantName(base, (), suffix)
    return max(names, key=_rank_name, default=None)


def has_digit(words: Words) -> bool:
    return not all(map(str.isalpha, words))


def _rank_name(name: VariantName) -> tuple[bool, bool, int]:
    """Prefer the shortest base that keeps a number, such as `rot_12` in `plot3_rot_12_flip`."""
    markers = [*map(_classify_word, name.suffix)]
    first_transform = markers.index(Marker.TRANSFORM) if Marker.TRANSFORM in markers else 0
    removes_counter = Marker.NUMBER in markers[:first_transform]
    return has_digit(name.base), not removes_counter, -len(name.base)


def _find_prefix_lengths(words: Words) -> list[int]:
    """Return 0 and each possible word count of a prefix, in which a number must follow a marker."""
    lengths, previous = [0], Marker.NUMBER
    for word in words[:MAX_AFFIX_WORDS]:
        marker = _classify_word(word)
        is_parameter = previous != Marker.NUMBER and len(word) <= MAX_PARAMETER_DIGITS
        if marker == Marker.UNKNOWN or (marker == Marker.NUMBER and not is_parameter):
            break
        lengths.append(len(lengths))
        previous = marker
    return lengths


def _find_suffix_lengths(words: Words) -> list[int]:
    """Return 0 and each possible word count of a suffix, which cannot start with a number."""
    lengths, following_digits = [0], 0
    for length, word in enumerate(reversed(words[-MAX_AFFIX_WORDS:]), 1):
        marker = _classify_word(word)
        is_series_name = marker == Marker.QUALIFIER and following_digits > MAX_PARAMETER_DIGITS
        if marker == Marker.UNKNOWN or is_series_name:
            break
        if marker != Marker.NUMBER:
            lengths.append(length)
        following_digits = len(word) if marker == Marker.NUMBER else 0
    return lengths


@lru_cache(maxsize=4096)
def _classify_word(word: str) -> Marker:
    """Classify a word that may concatenate several morphemes, such as `new30degfliplr`."""
    if word.isdecimal():
        return Marker.NUMBER
    position, marker = 0, Marker.QUALIFIER
    while position < len(word):
        match = MORPHEME_REGEX.match(word, position)
        # A leading number belongs to the original's name, unless it is an angle.
        if not match or (position == 0 and match[0].isdecimal()):
            return Marker.UNKNOWN
        position, marker = match.end(), Marker.TRANSFORM if match[1] else marker
    return marker
