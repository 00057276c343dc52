"""Distinguishes one-hot label columns from other columns of 0 and 1."""

from itertools import combinations

from ....base.errors import UserError
from ..labels import split_words
from .reader import Table, describe_column_error

# A column with one of these words describes the photo or the row, and is never a class.
METADATA_WORDS = {
    *("id", "index", "unnamed", "annotator", "fold", "train", "valid", "val", "test", "severity"),
    *("verified", "checked", "reviewed", "blurry", "blurred", "augmented", "flash", "duplicate"),
}
TRUE_VALUES = frozenset(("1", "true", "yes", "y", "x"))
BINARY_VALUES = TRUE_VALUES | {"0", "false", "no", "n", ""}
MAX_FLAG_COLUMNS = 2
MIN_LABELED_FRACTION = 0.9  # Of the rows, if another column could be the label.

TrueRows = dict[str, set[int]]  # The indices of the rows with a 1, by column name.


def is_binary(values: list[str]) -> bool:
    return {value.lower() for value in set(values)} <= BINARY_VALUES


def is_nearly_binary(values: list[str]) -> bool:
    return sum(value.lower() not in BINARY_VALUES for value in values) <= len(values) / 5


def find_one_hot_columns(table: Table, candidates: list[str], has_label_name: bool) -> list[str]:
    """Return the one-hot columns among `candidates`, if any.

    `has_label_name` is True if a binary column has a name such as `disease`.
    """
    names = [name for name in candidates if METADATA_WORDS.isdisjoint(split_words(name))]
    row_count = len(table.row_numbers)
    true_rows = {
        name: {index for index, value in enumerate(values) if value.lower() in TRUE_VALUES}
        for name in names
        if any(values := table.columns[name]) and is_binary(values)
    }
    if sum(map(bool, true_rows.values())) > 1:  # Then a constant column is no class.
        true_rows = {name: rows for name, rows in true_rows.items() if len(rows) < row_count}
    if len(true_rows) < 2 or not table.has_header:
        return []
    true_rows = _remove_flag_columns(true_rows, row_count)
    labeled_count = _count_labeled_rows(true_rows)
    other_names = [name for name in names if name not in true_rows]
    if labeled_count < row_count:
        _reject_nearly_binary(table, other_names)
    has_alternative = any(
        2 <= len(set(values)) <= row_count / 2 and not is_binary(values)
        for values in map(table.columns.__getitem__, other_names)
    )
    is_exclusive = _is_mostly_exclusive(true_rows, row_count)
    is_complete = labeled_count >= MIN_LABELED_FRACTION * row_count
    if (has_label_name and not is_exclusive) or (
        has_alternative and not (is_exclusive and is_complete)
    ):
        problem = (
            "may be one-hot or have one label column. To read it as one-hot, use "
            f"--label-column {','.join(sorted(true_rows))!r}"
        )
        raise UserError(describe_column_error(table, problem))
    return list(true_rows)


def _count_labeled_rows(true_rows: TrueRows) -> int:
    return len(set[int]().union(*true_rows.values()))


def _remove_flag_columns(true_rows: TrueRows, row_count: int) -> TrueRows:
    """Remove columns such as `outdoor`, if exactly one of the others then has a 1 in each row."""
    surplus = sum(map(len, true_rows.values())) - row_count
    names = [name for name, rows in true_rows.items() if rows]
    results = []
    for flag_count in range(1, min(MAX_FLAG_COLUMNS, len(names) - 2) + 1):
        for flags in combinations(names, flag_count):
            if sum(len(true_rows[name]) for name in flags) == surplus:
                classes = {name: rows for name, rows in true_rows.items() if name not in flags}
                if _count_labeled_rows(classes) == row_count:
                    results.append(classes)
    return results[0] if len(results) == 1 else true_rows


def _is_mostly_exclusive(true_rows: TrueRows, row_count: int) -> bool:
    """Independent flags overlap about as often as chance predicts, and classes far less."""
    one_count = sum(map(len, true_rows.values()))
    pair_count = sum(len(rows) * (one_count - len(rows)) for rows in true_rows.values()) / 2
    return one_count - _count_labeled_rows(true_rows) <= 0.7 * pair_count / row_count


def _reject_nearly_binary(table: Table, names: list[str]) -> None:
    """A typo or a fraction in a one-hot column would otherwise remove its whole class."""
    for name in sorted(names):
        values = table.columns[name]
        if "1" in values and is_nearly_binary(values) and not is_binary(values):
            cells = zip(table.row_numbers, values, strict=True)
            row_number, value = next(cell for cell in cells if not is_binary([cell[1]]))
            raise UserError(
                f"{table.path}, row {row_number}: the one-hot column `{name}` must be 0 or 1, got "
                f"{value!r}. Correct it, or list the one-hot columns in --label-column."
            )
