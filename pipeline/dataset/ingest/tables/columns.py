"""Selects the columns of a table that hold the path, the label and the split."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from ....base.errors import UserError
from ..label_options import LabelOptions
from ..labels import parse_split_name
from .header import LABEL_KEYS, PATH_KEYS, PRIMARY_LABEL_KEYS, is_image_path, make_column_key
from .one_hot import find_one_hot_columns, is_binary, is_nearly_binary
from .reader import Table, describe_column_error

SPLIT_KEYS = ("split", "partition", "subset", "set")
# These are the split only if every value names one.
OPTIONAL_SPLIT_KEYS = ("cvatsubset", "splitname", "dataset", "datasplit", "phase", "usage", "fold")
# With a column of these names, the values 0 and 1 may mean "has this condition".
ONE_HOT_LABEL_KEYS = ("disease", "diagnosis")
LABEL_STUDIO_KEYS = {"annotationid", "annotator", "createdat", "id", "leadtime", "updatedat"}
# A column with one of these words, in order of precedence, can name the IDs of the label column.
NAME_WORDS = ("label", "class", "disease", "diagnosis", "category", "species", "name", "condition")
SUMMARY_ROW_PATTERN = re.compile(r"|((grand |sub)?totals?|sum):?", re.I)
INTEGER_PATTERN = re.compile(r"-?\d{1,9}")


class MissingLabelsError(UserError):
    """No column of a table is recognizable as its label."""


@dataclass(frozen=True)
class ColumnRoles:
    path: str
    labels: list[str]
    is_one_hot: bool
    class_name: str | None  # Names the IDs in the label column.
    split: str | None

    def list_columns(self) -> list[str]:
        return [self.path, *self.labels, *filter(None, (self.class_name, self.split))]


def assign_column_roles(table: Table, options: LabelOptions) -> ColumnRoles:
    path = find_path_column(table, options)
    split = _find_split_column(table)
    candidates = [name for name in table.columns if name not in (path, split)]
    if options.label_column:
        labels = find_named_columns(table, options.label_column, "--label-column")
        class_name = None
    else:
        labels = _find_label_columns(table, candidates)
        class_name = _find_name_column(table, labels[0], candidates) if len(labels) == 1 else None
    is_one_hot = len(labels) > 1 and all(is_binary(table.columns[name]) for name in labels)
    return ColumnRoles(
        path, sorted(labels) if is_one_hot else labels, is_one_hot, class_name, split
    )


def remove_summary_rows(table: Table, options: LabelOptions) -> Table:
    """Remove the rows without a path, whose totals would hide that a column is one-hot."""
    paths = table.columns[find_path_column(table, options)]
    is_kept = [not SUMMARY_ROW_PATTERN.fullmatch(path) for path in paths]
    if not any(is_kept):
        raise UserError(f"{table.path} has no rows with a path. Add a row for each photo.")
    if all(is_kept):
        return table
    columns = {name: list(compress(values, is_kept)) for name, values in table.columns.items()}
    return replace(table, columns=columns, row_numbers=list(compress(table.row_numbers, is_kept)))


def find_path_column(table: Table, options: LabelOptions) -> str:
    if options.path_column:
        return find_named_columns(table, options.path_column, "--path-column")[0]
    image_columns = [name for name, values in table.samples.items() if _holds_image_paths(values)]
    if name := _find_by_key(table, table.columns, ["path"]):  # It may hold only directories.
        values = table.columns[name]
        if 2 * len(set(values)) > len(values):
            return name
    if name := _find_by_key(table, image_columns or table.columns, PATH_KEYS):
        return name
    if not (image_columns or table.has_header):
        counts = {name: len(set(values)) for name, values in table.columns.items()}
        image_columns = [name for name, count in counts.items() if count == max(counts.values())]
    if len(image_columns) != 1:
        raise UserError(describe_column_error(table, "has no recognizable path column"))
    return image_columns[0]


def find_named_columns(table: Table, names: str, flag: str) -> list[str]:
    """Return the column `names`, or the columns that `names` lists with commas."""
    columns = {make_column_key(name): name for name in table.columns}
    for parts in ([names], names.split(",")):
        matches = [
            part if part in table.columns else columns.get(make_column_key(part), "")
            for part in parts
        ]
        if all(matches):
            return matches
    raise MissingLabelsError(describe_column_error(table, f"has no column {names!r} for {flag}"))


def _find_by_key(table: Table, names: Iterable[str], keys: Sequence[str]) -> str | None:
    """Return the one of `names` whose key comes first in `keys`."""
    column_keys = {name: make_column_key(name) for name in names}
    for key in keys:
        matches = [name for name, column_key in column_keys.items() if column_key == key]
        if len(matches) > 1:
            raise UserError(describe_column_error(table, f"has {len(matches)} columns named {key}"))
        if matches:
            return matches[0]
    return None


def _find_split_column(table: Table) -> str | None:
    if name := _find_by_key(table, table.columns, SPLIT_KEYS):
        return name
    names = [
        name
        for name, values in table.columns.items()
        if (make_column_key(name) in OPTIONAL_SPLIT_KEYS or not table.has_header)
        and any(values)
        and all(parse_split_name(value) for value in values if value)
    ]
    return min(names, default=None)


def _find_label_columns(table: Table, candidates: list[str]) -> list[str]:
    keys = {name: make_column_key(name) for name in candidates}
    if "annotator" in keys.values() and {"annotationid", "leadtime"} & {*keys.values()}:
        controls = [name for name in candidates if keys[name] not in LABEL_STUDIO_KEYS]
        if len(controls) == 1:
            return controls
        if name := _find_by_key(table, controls, ["choice"]):
            return [name]
    if not table.has_header and len(candidates) == 1:
        return candidates
    if name := _find_by_key(table, candidates, ["label"]):
        return [name]
    names = [name for name in candidates if keys[name] in LABEL_KEYS]
    names = [name for name in names if keys[name] in PRIMARY_LABEL_KEYS] or names
    if all(
        keys[name] in ONE_HOT_LABEL_KEYS and is_nearly_binary(table.columns[name]) for name in names
    ):
        names = find_one_hot_columns(table, candidates, bool(names)) or names
        if not names:
            raise MissingLabelsError(
                describe_column_error(table, "has no recognizable label column")
            )
        if len(names) == 1 or all(is_binary(table.columns[name]) for name in names):
            return names
    if not all(_is_bijection(table.columns[names[0]], table.columns[name]) for name in names):
        problem = f"must have one label column, got {' and '.join(names)}"
        raise UserError(describe_column_error(table, problem))
    return [min(names, key=lambda name: (LABEL_KEYS.index(keys[name]), name))]


def _find_name_column(table: Table, label: str, candidates: list[str]) -> str | None:
    ids = table.columns[label]
    if not _holds_integers(ids):
        return None
    names = [
        name for word in NAME_WORDS for name in sorted(candidates) if word in make_column_key(name)
    ]
    for name in names:
        values = table.columns[name]
        if not (
            _holds_integers(values) or _holds_image_paths(table.samples[name])
        ) and _is_bijection(ids, values):
            return name
    return None


def _holds_image_paths(sample: list[str]) -> bool:
    return 2 * sum(map(is_image_path, sample)) > len(sample)


def _holds_integers(values: list[str]) -> bool:
    return all(INTEGER_PATTERN.fullmatch(value) for value in set(values) if value)


def _is_bijection(first: list[str], second: list[str]) -> bool:
    pairs = {pair for pair in zip(first, second, strict=True) if all(pair)}
    return (
        0 < len(pairs) == len(dict(pairs)) == len({value for _, value in pairs}) or first == second
    )
