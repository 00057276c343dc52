"""Classifies directory names. A keyword only proposes a role, which the structure must confirm."""

import re
from functools import lru_cache

from ..labels import GENERIC_WORDS, split_words

# Units of photo collection, which may hold any class: batch_2, plot A.
BATCH_WORDS = {
    *("archive", "batch", "part", "lot", "chunk", "shard", "fold", "session", "round", "run"),
    *("visit", "trip", "survey", "upload", "download", "drive", "export", "import", "plot"),
    *("field", "farm", "site", "location", "block", "row", "bed", "greenhouse", "orchard", "tray"),
    *("pot", "tree", "plant", "leaf", "specimen", "sample", "clip", "video", "vid", "seq"),
    *("sequence", "frame", "frames", "camera", "cam", "phone", "dcim", "flight", "scan", "shot"),
    *("rep", "replicate", "date", "year", "season", "jan", "feb", "mar", "apr", "may", "jun"),
    *("jul", "aug", "sep", "sept", "oct", "nov", "dec", "january", "february", "march", "april"),
    *("june", "july", "august", "september", "october", "november", "december"),
}
# Below a class, these are no classes either. Above the classes, they can be experimental factors.
CONDITION_WORDS = {
    *("day", "week", "month", "group", "lab", "north", "south", "east", "west", "morning"),
    *("afternoon", "evening", "am", "pm", "new", "old", "extra", "more", "untitled", "id", "no"),
    *("copy", "canon", "nikon"),
}
# With a number, these name a class: stage_2.
ORDINAL_WORDS = {
    *("class", "label", "category", "type", "stage", "grade", "level", "severity", "score"),
    *("disease", "race", "species"),
}
# Unlabeled only as a flat directory beside one that holds the classes.
AUXILIARY_WORDS = {
    *("predict", "prediction", "predictions", "pred", "inference", "sample", "samples", "example"),
    *("examples", "demo", "doc", "docs", "assets", "figures", "preview", "previews"),
    *("screenshots", "results", "single", "new", "all"),
}
UNLABELED_PATTERN = re.compile(
    r"(no|without)(labels?|class)|(un|non|not)(labell?ed|annotated|sorted)|unlabel"
    r"|to(label|sort|belabell?ed)"
)
YEAR_PATTERN = re.compile(r"(?<!\d)(19|20)\d\d")
CLASS_ID_PATTERN = re.compile(r"([a-z][ _-]?)?\d+", re.IGNORECASE)
HEXADECIMAL_ID_PATTERN = re.compile(r"(?=.*\d)[0-9a-f-]{8,}", re.IGNORECASE)
COPY_SUFFIX_PATTERN = re.compile(r"([ _-]+copy( ?\d+)?| ?\(\d+\))+$", re.IGNORECASE)


@lru_cache(maxsize=2**17)
def get_specific_words(name: str) -> tuple[str, ...]:
    """Return the words of `name` without numbers and without generic words such as `images`."""
    return tuple(
        word for word in split_words(name) if not (word.isdecimal() or word in GENERIC_WORDS)
    )


def is_generic(name: str) -> bool:
    """Return whether `name` says nothing about its content, as `images` or `data_set`."""
    words = split_words(name)
    return bool(words) and GENERIC_WORDS.issuperset(words)


def is_unlabeled(name: str) -> bool:
    return bool(UNLABELED_PATTERN.fullmatch("".join(get_specific_words(name))))


def is_auxiliary(name: str) -> bool:
    words = get_specific_words(name)
    return AUXILIARY_WORDS.issuperset(words) if words else is_generic(name)


def is_class_id(name: str) -> bool:
    """Return whether `name` is a number, with an optional letter before it, that is no date."""
    return bool(CLASS_ID_PATTERN.fullmatch(name)) and not YEAR_PATTERN.match(name)


def is_batch(name: str) -> bool:
    """Return whether `name` is a date, or a batch word with a number or a letter."""
    words = get_specific_words(name)
    keywords = [word for word in words if not _is_letter(word)]
    if not keywords:
        has_generic_word = not GENERIC_WORDS.isdisjoint(split_words(name))  # dataset_2
        return bool(YEAR_PATTERN.search(name)) or (has_generic_word and has_number(name))
    is_enumerated = len(keywords) < len(words) or has_number(name)
    return is_enumerated and BATCH_WORDS.issuperset(keywords)


@lru_cache(maxsize=2**17)
def may_be_class(name: str) -> bool:
    """False for a name that is plainly no class: a number, a date, `clip07` or `images`."""
    keywords = [word for word in get_specific_words(name) if not _is_letter(word)]
    if not keywords:
        return not (has_number(name) or is_generic(name))
    if HEXADECIMAL_ID_PATTERN.fullmatch(name) or is_unlabeled(name):
        return False
    return any(word not in BATCH_WORDS and word not in CONDITION_WORDS for word in keywords)


def get_series_key(name: str) -> tuple[str, ...] | None:
    """Return the key that `vine1` shares with `vine2`, or None if `name` is in no such series."""
    words = get_specific_words(name)
    return words if has_number(name) and ORDINAL_WORDS.isdisjoint(words) else None


def strip_copy_suffix(name: str) -> str:
    """Remove what a file manager appends to a copy: `rust - Copy`, `rust (1)`."""
    return COPY_SUFFIX_PATTERN.sub("", name)


def has_number(name: str) -> bool:
    return any(word.isdecimal() for word in split_words(name))


def _is_letter(word: str) -> bool:
    return len(word) == 1 and word.isascii()
