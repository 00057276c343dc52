"""Derives the groups of a label table from its columns for plots, plants and leaves."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from ..label_options import LabelOptions
from ..labels import normalize_name
from .columns import find_named_columns
from .header import make_column_key
from .reader import Table

ID_SUFFIX = r"(id|no|nr|num|number|code|index|tag|uid|uuid)"
# Each list is in order of precedence.
PLOT_WORDS = ("plot", "subplot")
PLANT_WORDS = (
    "plant",
    "tree",
    "vine",
    "bush",
    "shrub",
    "palm",
    "seedling",
    "individual",
    "specimen",
)
# These may also number a few replicates, so they count only if they give enough groups.
SAMPLE_WORDS = ("subject", "pot", "sample", "video", "clip")
CROP_WORDS = ("crop", "species", "host", "cultivar", "variety")
# A name such as Tomato has no digit and ends in a word. An ID may end in letters, as in Tree AB.
NAME_PATTERN = re.compile(r"\D*([A-Za-z][a-z]{2}|[A-Z]{4}|[^\W\x00-\x7f][a-z]*)\W*")
# The default split needs this many groups of a class: five folds and the test split.
MIN_GROUPS_PER_CLASS = 6
NO_GROUP_COLUMN = "none"

Columns = dict[str, list[str]]


@dataclass(frozen=True)
class Grouping:
    groups: list[str | None]  # One per row.
    columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def assign_groups(
    tables: list[Table], columns: Columns, labels: list[str], options: LabelOptions
) -> Grouping:
    """Group the concatenated rows of `tables`. `columns` are the columns without another role."""
    if options.group_column == NO_GROUP_COLUMN:
        return Grouping([None] * len(labels))
    if options.group_column:
        names = find_named_columns(tables[0], options.group_column, "--group-column")
        keys = [make_column_key(name) for name in names]
        columns = concatenate_columns(tables)
        return Grouping(_join_ids([columns[key] for key in keys]), keys)
    if keys := [key for key in ("group", "groupid") if any(columns.get(key, ()))]:
        return Grouping(_join_ids([columns[keys[0]]]), keys[:1])

    plots, plants, samples, leaves, crops = (
        _find_keys(columns, words)
        for words in (PLOT_WORDS, PLANT_WORDS, SAMPLE_WORDS, ("leaf",), CROP_WORDS)
    )
    name_keys = [key for key in plants + samples if _holds_names(key, columns[key], labels)]
    coarse_keys = [key for key in plots + samples if not has_enough_groups(columns[key], labels)]
    plants = [key for key in plants + samples if key not in name_keys + coarse_keys]
    notes = [
        f"The column `{key}` holds names, not IDs, so it forms no groups." for key in name_keys
    ]
    repeated_plants = [key for key in plants if _repeats(columns[key])]
    if plots and plots[0] not in coarse_keys and _repeats(columns[plots[0]]):
        keys = plots[:1]
    elif repeated_plants or (plants and leaves):
        keys = [*plots[:1], (repeated_plants or plants)[0]]
    elif leaves:
        keys = [*plots[:1], *name_keys, *crops[:1], leaves[0]]
    else:
        notes += [
            f"The column `{key}` has fewer than {MIN_GROUPS_PER_CLASS} values in most classes, so "
            "it forms no groups."
            for key in coarse_keys
            if key not in name_keys
        ]
        return Grouping([None] * len(labels), notes=notes)

    # A number may restart in each plot or crop. Qualify it only where it does.
    id_column = columns[keys[-1]]
    keys = [key for key in keys[:-1] if not _determines(id_column, columns[key])] + keys[-1:]
    groups = _join_ids([columns[key] for key in keys])
    for key in [*plants, *leaves]:  # A row without the coarser ID keeps a finer, unambiguous one.
        if key not in keys and None in groups and _determines(columns[key], id_column):
            groups = _fill_missing_groups(groups, _join_ids([columns[key]]), key)
    return Grouping(groups, keys, notes)


def concatenate_columns(tables: list[Table]) -> Columns:
    """Return the rows of all `tables` by column key. A table that lacks a column has "" in it."""
    keyed_tables = [
        {make_column_key(name): values for name, values in sorted(table.columns.items())}
        for table in tables
    ]
    columns: Columns = {key: [] for keyed_table in keyed_tables for key in keyed_table}
    for table, keyed_table in zip(tables, keyed_tables, strict=True):
        for key, values in columns.items():
            values += keyed_table.get(key) or [""] * len(table.row_numbers)
    return columns


def has_enough_groups(groups: Sequence[str | None], labels: list[str]) -> bool:
    """Return whether the median class has enough `groups` for the split."""
    counts = Counter(label for label, group in set(zip(labels, groups, strict=True)) if group)
    return median(counts.values() or [0]) >= MIN_GROUPS_PER_CLASS


def _find_keys(columns: Columns, words: tuple[str, ...]) -> list[str]:
    return [
        key
        for word in words
        for key in sorted(columns)
        if re.fullmatch(f"{word}({ID_SUFFIX}|name)?", key) and any(columns[key])
    ]


def _join_ids(columns: list[list[str]]) -> list[str | None]:
    """Return an ID per row, or None where the last of `columns` is empty."""
    rows = list(zip(*columns, strict=True))
    ids = {row: "/".join(map(normalize_name, row)) if row[-1] else None for row in set(rows)}
    return [ids[row] or None for row in rows]


def _fill_missing_groups(
    groups: list[str | None], finer_ids: list[str | None], key: str
) -> list[str | None]:
    pairs = list(zip(finer_ids, groups, strict=True))
    known_groups = {finer_id: group for finer_id, group in pairs if finer_id and group}
    return [
        group or (finer_id and known_groups.get(finer_id, f"{key} {finer_id}"))
        for finer_id, group in pairs
    ]


def _holds_names(key: str, values: list[str], labels: list[str]) -> bool:
    """Detect a column of crops. Words are IDs if each class has many that no other class has."""
    distinct_values = set(values) - {""}
    name_count = sum(bool(NAME_PATTERN.fullmatch(value)) for value in distinct_values)
    return (
        2 * name_count > len(distinct_values)
        and not re.search(f"{ID_SUFFIX}$", key)
        and not (any(labels) and _determines(values, labels) and has_enough_groups(values, labels))
    )


def _repeats(ids: list[str]) -> bool:
    present_ids = [value for value in ids if value]
    return len(set(present_ids)) < len(present_ids)


def _determines(first: list[str], second: list[str]) -> bool:
    """Return whether each value of `first` occurs with only one value of `second`."""
    pairs = {pair for pair in zip(first, second, strict=True) if all(pair)}
    return len(pairs) == len(dict(pairs))
