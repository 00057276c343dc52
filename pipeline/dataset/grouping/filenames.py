"""Parses frame numbers and timestamps from file names."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

UUID_PATTERN = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# A letter after a digit distinguishes a hash from a camera's file name, such as DCF00012.
HASH_PATTERN = r"(?=[0-9a-f]*\d[a-f])[0-9a-f]{8,}"
RANDOM_ID_REGEX = re.compile(rf"(?<![0-9a-z])(?:{UUID_PATTERN}|{HASH_PATTERN})(?![0-9a-z])[ _-]*")
COPY_MARKER_REGEX = re.compile(r"^copy (?:\(\d+\) )?of |(?:[ _-]+\(?copy\)?(?: ?\(?\d+\)?)?)+$")
COUNTER_SUFFIX_REGEX = re.compile(r" ?\((\d{1,9})\)$")
NUMBER_REGEX = re.compile(r"\d{1,18}")
TIMESTAMP_REGEX = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)\D{0,5}(\d\d?)[-_.:]?(\d\d)[-_.:]?(\d\d)"
)


@dataclass(frozen=True)
class ParsedFilename:
    stem: str  # In lowercase, without the extension, random IDs or a "copy" marker.
    has_copy_marker: bool
    pattern: str  # The stem with "/" for each number. It is constant within a sequence.
    numbers: tuple[int, ...]  # The sort key in a sequence. The last is n of a suffix "(n)", or 0.
    timestamp: float | None  # In seconds.


def parse_filename(path: str) -> ParsedFilename:
    """Parse the last component of a POSIX `path`."""
    _, _, filename = path.rpartition("/")
    stem = RANDOM_ID_REGEX.sub("", filename.rsplit(".", 1)[0].lower())
    stem, marker_count = COPY_MARKER_REGEX.subn("", stem)
    suffix = COUNTER_SUFFIX_REGEX.search(stem)
    base_name = stem[: suffix.start()] if suffix else stem
    numbers = (*map(int, NUMBER_REGEX.findall(base_name)), int(suffix[1]) if suffix else 0)
    pattern = NUMBER_REGEX.sub("/", base_name)
    return ParsedFilename(stem, marker_count > 0, pattern, numbers, _parse_timestamp(stem))


def _parse_timestamp(stem: str) -> float | None:
    match = TIMESTAMP_REGEX.search(stem)
    if not match:
        return None
    year, month, day, hour, minute, second = map(int, match.groups())
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:  # The digits match the pattern, but are not a valid date and time.
        return None
