"""Converts the label cells of a table to classes, one per set of labels."""

import ast
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping

from ..labels import normalize_name
from ..layout.names import is_unlabeled

Labels = tuple[str, ...]  # The labels of one row.

LABEL_JOINER = " + "
LIST_SEPARATOR_PATTERN = re.compile(r"[;|]| \+ ")  # Rare inside a single label.
SEPARATOR_PATTERN = re.compile(r"[;|,+&/]| and ")
ID_LIST_PATTERN = re.compile(r"-?\d+([ ,;|]+\d+)*")
MAX_LABEL_WORDS = 20
MAX_LISTED_COMBINATIONS = 5


def parse_label_cell(cell: str) -> Labels:
    """Return the items of a JSON or Python list, or of Label Studio's {"choices": [...]}."""
    if cell.startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            try:
                with warnings.catch_warnings(action="ignore"):
                    value = parse(cell)
            except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
                continue
            items = value.get("choices") if isinstance(value, dict) else value
            if isinstance(items, list):
                return tuple(label for item in items if (label := str(item).strip()))
    return (cell,) if cell else ()


def list_class_ids(label_sets: Iterable[Labels]) -> set[str]:
    """Return the IDs in `label_sets`, or none if any label is not an integer or a list of them."""
    labels = {label for labels in label_sets for label in labels}
    if not all(map(ID_LIST_PATTERN.fullmatch, labels)):
        return set()
    return {class_id for label in labels for class_id in _split_ids(label)}


def name_classes(
    label_sets: set[Labels], class_names: Mapping[str, str]
) -> tuple[dict[Labels, str], list[str]]:
    """Return the class of each of `label_sets`, which is "" if it is unlabeled, and notes.

    `class_names` maps the IDs to names, and is empty unless all labels are IDs.
    """
    named_sets = {labels: _name_labels(labels, class_names) for labels in label_sets}
    single_labels = {labels[0] for labels in named_sets.values() if len(labels) == 1}
    known_labels = {normalize_name(label) for labels in named_sets.values() for label in labels}
    # An ID's name is one label, whatever it contains.
    classes = {} if class_names else _find_combinations(single_labels, known_labels)
    combinations = set(classes.values())
    classes_by_set = {}
    for labels, names in named_sets.items():
        name = LABEL_JOINER.join(names)
        classes_by_set[labels] = classes.get(name, name)
        if len(names) > 1:
            combinations.add(classes_by_set[labels])
    return classes_by_set, _describe_combinations(sorted(combinations))


def _split_ids(label: str) -> list[str]:
    return re.findall(r"-?\d+", label)


def _name_labels(labels: Labels, class_names: Mapping[str, str]) -> Labels:
    if class_names:
        labels = tuple(class_names.get(key, key) for label in labels for key in _split_ids(label))
    return tuple(sorted({label for label in labels if not is_unlabeled(label)}))


def _find_combinations(cells: set[str], known_labels: set[str]) -> dict[str, str]:
    """Map each of `cells` that lists several labels to one spelling of that set of labels.

    The evidence for a list is that its parts occur by themselves, or in another order.
    """
    orders_by_parts: dict[frozenset[str], dict[str, Labels]] = defaultdict(dict)
    for cell in cells:
        if len(parts := _split_cell(normalize_name(cell), known_labels)) > 1:
            orders_by_parts[frozenset(parts)][cell] = parts
    classes: dict[str, str] = {}
    for part_set, orders in orders_by_parts.items():
        has_list_separator = any(map(LIST_SEPARATOR_PATTERN.search, orders))
        if (
            part_set <= known_labels
            or len(set(orders.values())) > 1
            or (has_list_separator and part_set & known_labels)
        ):
            classes |= dict.fromkeys(orders, min(orders))
    return classes


def _split_cell(cell: str, known_labels: set[str]) -> Labels:
    for pattern in (LIST_SEPARATOR_PATTERN, SEPARATOR_PATTERN):
        parts = tuple(filter(None, map(str.strip, pattern.split(cell))))
        if len(parts) > 1:
            return parts
    words = cell.split()
    if len(words) > MAX_LABEL_WORDS:
        return (cell,)
    # Take the longest known label at each position. Adjacent unknown words form one part.
    labels: list[str] = []
    start = 0
    while start < len(words):
        ends = range(len(words) - (start == 0), start, -1)
        end = next((end for end in ends if " ".join(words[start:end]) in known_labels), None)
        if end is None and len(words) > 2 and labels and labels[-1] not in known_labels:
            labels[-1] += f" {words[start]}"
        else:
            labels.append(" ".join(words[start : end or start + 1]))
        start = end or start + 1
    return tuple(labels)


def _describe_combinations(classes: list[str]) -> list[str]:
    if not classes:
        return []
    if len(classes) == 1:
        subject = f"`{classes[0]}` combines several labels, and is"
    else:
        names = ", ".join(f"`{name}`" for name in classes[:MAX_LISTED_COMBINATIONS])
        remainder = len(classes) - MAX_LISTED_COMBINATIONS
        suffix = f" and {remainder:,} more" if remainder > 0 else ""
        subject = f"{names}{suffix} combine several labels, and each is"
    return [f"{subject} treated as one class, whatever the order of the labels."]
