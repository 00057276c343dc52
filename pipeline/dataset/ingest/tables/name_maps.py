"""Finds the file beside a label table that gives names to its class IDs."""

import json
import posixpath
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from ....base.errors import UserError
from ....io.files import SourceFile
from .header import is_image_path
from .reader import decode_text

MAX_NAME_MAP_BYTES = 10**6
NAME_MAP_PATTERN = re.compile(r"label|class|categor|disease|synset|name|map", re.I)
NAME_MAP_SUFFIXES = (".json", ".txt", ".csv", ".tsv", ".names")
NESTED_MAP_KEYS = ("id2label", "label2id", "names", "labels", "classes", "categories")
ID_FIRST_PATTERN = re.compile(r'(?P<id>\d+)(\s*[,;:]\s*|\s+)"?(?P<name>.+?)"?')
ID_LAST_PATTERN = re.compile(r'"?(?P<name>.+?)"?\s*[,;:\t]\s*(?P<id>\d+)')


class NameMap(NamedTuple):
    path: str
    names: dict[str, str]  # By ID.


def find_name_map(class_ids: set[str], files: Iterable[SourceFile]) -> NameMap | None:
    """Return the map in `files` that names the most of `class_ids`, and more than half of them."""
    name_maps = []
    for file in sorted(files, key=lambda file: file.path):
        names = _read_names(file, class_ids)
        used_names = {key: names[key] for key in sorted(class_ids) if key in names}
        if 2 * len(used_names) > len(class_ids):
            name_maps.append(NameMap(file.path, used_names))
    best_map = max(name_maps, key=lambda name_map: len(name_map.names), default=None)
    for name_map in name_maps:
        if best_map and not name_map.names.items() <= best_map.names.items():
            raise UserError(
                f"{best_map.path} and {name_map.path} give different names to the class IDs. "
                "Move one of them to another directory."
            )
    return best_map


def _read_names(file: SourceFile, class_ids: set[str]) -> dict[str, str]:
    """Return the names by ID, or none if `file` is not a name map."""
    stem, suffix = posixpath.splitext(posixpath.basename(file.path).lower())
    has_map_name = bool(NAME_MAP_PATTERN.search(stem + suffix))
    if file.size > MAX_NAME_MAP_BYTES or suffix not in NAME_MAP_SUFFIXES:
        return {}
    if not (has_map_name or suffix == ".json"):
        return {}
    try:
        text = decode_text(file.load())
        content = json.loads(text) if suffix == ".json" else _parse_lines(text, suffix)
    except ValueError, RecursionError, PermissionError:
        return {}
    nested_keys = [key for key in NESTED_MAP_KEYS if isinstance(content, dict) and key in content]
    if nested_keys and isinstance(content, dict):
        content, has_map_name = content[nested_keys[0]], True
    names = _index_names(content, class_ids, has_map_name)
    if not all(isinstance(name, str) and not is_image_path(name) for name in names.values()):
        return {}
    if not any(character.isalpha() for name in names.values() for character in name):
        return {}
    return {key: " ".join(name.split()) for key, name in names.items() if name.strip()}


def _index_names(content: Any, class_ids: set[str], has_map_name: bool) -> dict[str, Any]:
    """Only an object with ID keys is a name map in a file whose name does not say so."""
    if isinstance(content, dict) and all(key.isdecimal() for key in content):
        return content
    if not has_map_name:
        return {}
    if isinstance(content, dict):
        return {str(value): name for name, value in content.items()}
    if not isinstance(content, list):
        return {}
    if all(isinstance(item, dict) for item in content):
        return {str(item.get("id")): item.get("name") for item in content}
    is_one_based = "0" not in class_ids and str(len(content)) in class_ids
    return {str(index): name for index, name in enumerate(content, int(is_one_based))}


def _parse_lines(text: str, suffix: str) -> dict[str, str] | list[str]:
    """Parse lines that pair an ID with a name, below an optional header, or one name per line."""
    lines = [line.strip() for line in text.strip().splitlines()]
    for pattern in (ID_FIRST_PATTERN, ID_LAST_PATTERN):
        matches = [pattern.fullmatch(line) for line in lines]
        if len(lines) > 1 and all(matches[1:]):
            pairs = [(match["id"], match["name"]) for match in matches if match]
            # Another label table also pairs numbers with text, but repeats one of them.
            is_one_to_one = len(dict(pairs)) == len({name for _, name in pairs}) == len(pairs)
            return dict(pairs) if is_one_to_one else {}
    is_name_list = suffix in (".txt", ".names") and not any(
        is_image_path(word) for line in lines for word in re.split(r"[\s,;]", line)
    )
    return lines if is_name_list else {}
