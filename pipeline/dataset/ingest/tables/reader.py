"""Parses a text, Excel, JSON or XML file into tables of named columns."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from json import detect_encoding
from pathlib import Path, PurePath

from ....base.errors import UserError
from ....io.csv_writer import FORMULA_PREFIXES
from ....io.files import SourceFile
from ..label_options import LabelOptions
from ..labels import parse_split_name
from .excel import read_worksheets
from .exports import parse_cvat_xml, parse_json_records
from .header import IMAGE_SUFFIX_PATTERN, CellGrid, Header, HeaderRank, find_header

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls")
EXPORT_SUFFIXES = (".json", ".jsonl", ".xml")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *EXCEL_SUFFIXES, *EXPORT_SUFFIXES)
DELIMITERS = ",;\t| "
MAX_LISTED_COLUMNS = 60
SAMPLE_SIZE = 200
MAX_TABLE_BYTES = 500 * 10**6
# The last two alternatives match Excel's error values, such as #N/A and #REF!.
MISSING_VALUE_PATTERN = re.compile(r"[-–?]|n/?a|nan|null|#n/a|#[a-z/0]+[!?]", re.I)
WHOLE_NUMBER_PATTERN = re.compile(r"(-?\d+)\.0+")
SPECIAL_CELL_PATTERN = re.compile(
    f"'.*|{MISSING_VALUE_PATTERN.pattern}|{WHOLE_NUMBER_PATTERN.pattern}", re.I | re.S
)
DECIMAL_COMMA_PATTERN = re.compile(r"-?\d+,0+")  # Beside other values, 1,0 is a list of two IDs.
# A line of an ImageNet list, without quotes: a path, which may contain spaces, then its labels.
LIST_LINE_PATTERN = re.compile(rf"(.+?{IMAGE_SUFFIX_PATTERN}|\S+)(?:\s+(.*))?", re.I)


@dataclass(frozen=True)
class Table:
    path: str  # Of the file.
    columns: dict[str, list[str]]  # Without a header, the names are "1", "2" and so on.
    row_numbers: list[int]
    has_header: bool = True
    sheet_name: str = ""  # Set only in a workbook with one worksheet per split.

    @cached_property
    def samples(self) -> dict[str, list[str]]:
        """Distinct values of each column, which do not depend on the order of the rows."""
        columns = {name: sorted(set(values) - {""}) for name, values in self.columns.items()}
        return {name: values[:: len(values) // SAMPLE_SIZE + 1] for name, values in columns.items()}


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and path.is_file()


def open_file(path: Path) -> SourceFile:
    """Return a SourceFile whose `path` is the path on disk."""
    return SourceFile(path.as_posix(), path.stat().st_size, path.read_bytes)


def decode_text(data: bytes) -> str:
    """Decode UTF-8 or UTF-16, with or without a BOM."""
    return data.decode(detect_encoding(data), "replace")


def describe_column_error(table: Table, problem: str) -> str:
    names = [
        f"`{name}`" if table.has_header else f"{name} (such as {values[0]!r})"
        for name, values in list(table.columns.items())[:MAX_LISTED_COLUMNS]
    ]
    return (
        f"{table.path} {problem}. Its columns are {', '.join(names) or 'empty'}. Choose with "
        "--path-column, --label-column and --group-column of `leafproof init`, or with "
        "data.path_column, data.label_column and data.group_column in params.yaml."
    )


def read_tables(file: SourceFile, options: LabelOptions) -> list[Table]:
    """Return the table in `file`, or one table per worksheet if those are named after splits."""
    if file.size > MAX_TABLE_BYTES:
        raise UserError(
            f"The label table {file.path} must be at most {MAX_TABLE_BYTES // 10**6} MB, "
            f"got {file.size:,} bytes."
        )
    try:
        data = file.load()
    except PermissionError:
        raise UserError(f"No permission to read {file.path}. Make it readable.") from None
    suffix = PurePath(file.path).suffix.lower()
    if suffix in EXCEL_SUFFIXES:
        return _read_workbook(file.path, data, options)
    if suffix not in EXPORT_SUFFIXES:
        return [_read_delimited_text(file.path, decode_text(data), options)]
    if suffix == ".xml":
        records = parse_cvat_xml(file.path, data)
    else:
        records = parse_json_records(file.path, decode_text(data))
    names = list({name: None for record in records for name in record})
    grid = [[record.get(name, "") for name in names] for record in records]
    return [_build_table(file.path, grid, Header(names, first_row_index=0))]


def _read_workbook(path: str, data: bytes, options: LabelOptions) -> list[Table]:
    grids = read_worksheets(path, data)
    headers = {name: find_header(grid, options) for name, grid in grids.items()}
    best_rank = max((header.rank for header in headers.values()), default=None)
    names = [name for name, header in headers.items() if header.rank == best_rank]
    if len(names) == 1:
        return [_build_table(path, grids[names[0]], headers[names[0]])]
    if not names or not all(map(parse_split_name, names)):
        raise UserError(
            f"{path} must contain one label table, got the worksheets {', '.join(names)}. "
            "Keep one, merge them, or name them train, val and test."
        )
    return [_build_table(path, grids[name], headers[name], name) for name in names]


def _read_delimited_text(path: str, text: str, options: LabelOptions) -> Table:
    """Parse `text` with the delimiter that gives the best header."""
    try:
        headers = {
            delimiter: find_header(_parse_rows(text, delimiter), options)
            for delimiter in DELIMITERS
        }
        # Titles and labels contain spaces too, so a space needs stronger evidence.
        space_header = headers.pop(" ")
        delimiter = max(headers, key=lambda key: (headers[key].rank, headers[key].regular_rows))
        rank = headers[delimiter].rank
        if space_header.rank > rank and (
            rank < HeaderRank.TABULAR or space_header.rank >= HeaderRank.IMAGES > rank
        ):
            delimiter, headers[" "] = " ", space_header
        return _build_table(path, list(_parse_rows(text, delimiter)), headers[delimiter])
    except csv.Error:
        raise UserError(f"{path} has an unclosed quote. Close it.") from None


def _parse_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline=None)
    if delimiter != " ":
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    matches = (LIST_LINE_PATTERN.fullmatch(line.replace('"', "").strip()) for line in lines)
    return (list(match.groups("")) if match else [] for match in matches)


def _build_table(path: str, grid: CellGrid, header: Header, sheet_name: str = "") -> Table:
    if not header.names:
        raise UserError(
            f"{path} is empty, or is not a table with a header row. It needs a column of photo "
            "paths and one of classes, such as `path` and `label`."
        )
    width = len(header.names)
    rows = {}
    for row_number, cells in enumerate(grid[header.first_row_index :], header.first_row_index + 1):
        if len(cells) > width and "".join(cells[width:]).strip():
            raise UserError(
                f"{path}, row {row_number} must have at most {width} cells, like the first row, "
                f"got {len(cells)}. Quote any value that contains the delimiter."
            )
        if "".join(cells).strip() and not header.is_repeated_in(cells):
            rows[row_number] = cells
    if not rows:
        raise UserError(f"{path} has no rows below its header. Add a row for each photo.")
    columns: dict[str, list[str]] = {}
    cell_columns = zip_longest(header.names, *rows.values(), fillvalue="")
    for number, (name, *cells) in enumerate(cell_columns, 1):
        values = _parse_cells(cells)
        if (name and header.is_present) or any(values):
            name = name or str(number)
            while columns.get(name, values) != values:
                name += "_"  # The same normalized name, which is an error only if it has a role.
            columns[name] = values
    return Table(path, columns, list(rows), header.is_present, sheet_name)


def _parse_cells(cells: Iterable[str]) -> list[str]:
    values = list(map(str.strip, cells))
    if all(DECIMAL_COMMA_PATTERN.fullmatch(value) for value in values if value):
        return [value.partition(",")[0] for value in values]
    replacements = {
        cell: _parse_cell(cell) for cell in filter(SPECIAL_CELL_PATTERN.fullmatch, set(values))
    }
    return [replacements.get(value, value) for value in values]


def _parse_cell(cell: str) -> str:
    """Remove a formula escape or the decimals of 1.0, and return "" for a missing value."""
    if cell.startswith("'") and cell[1:].startswith(FORMULA_PREFIXES):
        return cell[1:]
    if match := WHOLE_NUMBER_PATTERN.fullmatch(cell):
        return match[1]
    return "" if MISSING_VALUE_PATTERN.fullmatch(cell) else cell
